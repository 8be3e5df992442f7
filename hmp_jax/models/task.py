"""The task that a model is built for, and the base classes of models."""

import abc
import dataclasses
from collections.abc import Mapping
from typing import Any

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.errors import UserError
from hmp_jax.data.windows import WindowTable
from hmp_jax.motion.geometry import compute_heading, rotate_about_axis
from hmp_jax.motion.skeleton import Skeleton

Past = Float[Array, "batch past joint 3"]
Frames = Float[Array, "batch frame joint 3"]
# The conditioning vector, which encodes each window's augmentation. It is zero when forecasting.
Cues = Float[Array, "batch 4"]
CONDITIONING_SIZE = 4


@dataclasses.dataclass(frozen=True)
class Normalisation:
    """Statistics of the training poses, in mm."""

    mean_pose: tuple[tuple[float, ...], ...]
    spread: float  # root mean square coordinate about the mean pose
    speed: float  # mean absolute change of a coordinate per frame
    acceleration: float  # mean absolute change of velocity per frame
    size: float  # median distance of a pose's joints from their centre

    @classmethod
    def from_json(cls, fields: Mapping[str, Any]) -> "Normalisation":
        return cls(**{**fields, "mean_pose": tuple(map(tuple, fields["mean_pose"]))})

    def standardise(self, poses: Float[Array, "*batch joint 3"]) -> Float[Array, "*batch joint 3"]:
        return (poses - np.array(self.mean_pose, np.float32)) / self.spread

    def require_same_unit(self, poses: Float[np.ndarray, "*batch joint 3"], unit_mm: float) -> None:
        """Rejects `poses` whose size differs from the training poses' by a factor of 8 or more."""
        size = float(compute_pose_size(poses).mean())
        expected_size = self.size / unit_mm
        if size and not expected_size / 8 < size < expected_size * 8:
            unit = "millimetres" if unit_mm == 1 else "the unit of its training data"
            raise UserError(
                f"The joints' RMS distance from their centre is {size:.3g}, but was about "
                f"{expected_size:.3g} in training. This model expects {unit}; are these metres or "
                "another unit?"
            )


def compute_pose_size(poses: Float[np.ndarray, "*batch joint 3"]) -> Float[np.ndarray, " *batch"]:
    """Returns the root mean square distance of the joints from their centre."""
    centred = poses - poses.mean(-2, keepdims=True)
    return np.sqrt((centred * centred).sum((-2, -1)) / poses.shape[-2])


@dataclasses.dataclass(frozen=True)
class Task:
    """Forecast `future` frames of the skeleton's joints from `past` frames, in mm.

    Attributes:
        travels: whether windows are translated to their last observed root position (joint 0).
        faces: whether windows are rotated to their last observed heading.
        joint_weights: the weight of each joint in the benchmark's metric.
        lead: the maximum number of `past` frames that are padding, which repeats the first frame.
    """

    skeleton: Skeleton
    past: int
    future: int
    normalisation: Normalisation
    travels: bool = False
    faces: bool = False
    joint_weights: tuple[float, ...] = ()
    lead: int = 0

    @property
    def length(self) -> int:
        return self.past + self.future

    @property
    def joints(self) -> int:
        return len(self.skeleton)

    def to_local(self, frames: Frames, last_pose: Float[Array, "batch joint 3"]) -> Frames:
        """Transforms `frames` to the root position and heading of `last_pose`, where enabled."""
        if self.travels:
            frames = frames - last_pose[:, None, :1]
        if self.faces:
            angle = compute_heading(last_pose, self.skeleton)[:, None, None]
            frames = rotate_about_axis(frames, -angle, self.skeleton.up)
        return frames

    def to_world(self, frames: Frames, last_pose: Float[Array, "batch joint 3"]) -> Frames:
        """The inverse of `to_local`."""
        if self.faces:
            angle = compute_heading(last_pose, self.skeleton)[:, None, None]
            frames = rotate_about_axis(frames, angle, self.skeleton.up)
        return frames + last_pose[:, None, :1] if self.travels else frames


def measure_normalisation(task: Task, table: WindowTable) -> Normalisation:
    """Returns statistics of up to 10,000 evenly spaced training windows, in local coordinates."""
    start_indices = table.spans[:: len(table.spans) // 10_000 + 1, :1] + task.lead
    frame_triples = table.frames[np.minimum(start_indices + np.arange(3), len(table.frames) - 1)]
    local = np.asarray(task.to_local(frame_triples, frame_triples[:, -1]), np.float64)
    mean_pose = local[:, -1].mean(0)
    min_scale_mm = 1e-3  # prevents division by zero on a static dataset

    def round_statistic(value: float) -> float:
        # Four significant digits, so that floating-point differences between machines vanish.
        return float(f"{max(value, min_scale_mm):.4g}")

    return Normalisation(
        mean_pose=tuple(map(tuple, mean_pose.round(1).tolist())),
        spread=round_statistic((local[:, -1] - mean_pose).std()),
        speed=round_statistic(np.abs(np.diff(local, axis=1)).mean()),
        acceleration=round_statistic(np.abs(np.diff(local, 2, axis=1)).mean()),
        size=round_statistic(float(np.median(compute_pose_size(local[:, -1])))),
    )


class Encoder(nn.Module):
    """Called as `(past, cues, train) -> features`, which may be any tree of arrays."""

    task: Task
    model: Any  # the `Model` that built it, for its settings


class Decoder(nn.Module):
    """Called as `(features, past, train) -> poses` at `frames`, indices into the whole window."""

    task: Task
    model: Any
    frames: range


class Model(abc.ABC):
    """An encoder, a decoder and, as fields of a frozen dataclass, the `model.*` config keys."""

    rigid = False  # whether forecasts are constrained to the observed bone lengths and floor

    @property
    @abc.abstractmethod
    def parts(self) -> tuple[type[Encoder], type[Decoder]]: ...

    def is_hidden_matrix(self, path: tuple[str, ...], weight: Array) -> bool:
        """Returns whether Muon updates `weight`: a matrix in a block, not in an input or head."""
        name = "/".join(path).lower()
        is_kernel = any(word in name for word in ("kernel", "query", "key"))
        return weight.ndim == 2 and "block" in name and is_kernel
