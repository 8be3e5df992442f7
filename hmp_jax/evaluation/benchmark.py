"""Cuts a split into the windows of a protocol, and scores forecasts of those windows."""

import functools
import math
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Array, Bool, Float, Int
from numpy.typing import ArrayLike

from hmp_jax._internal.compilation import jit_for_platform
from hmp_jax._internal.errors import require
from hmp_jax.data.dataset import MotionData
from hmp_jax.data.windows import prepend_padding_frames
from hmp_jax.evaluation import metrics, statistics
from hmp_jax.evaluation.protocol import EvaluationSettings, describe_protocol, select_window_starts
from hmp_jax.motion.geometry import expand_to_all_joints
from hmp_jax.motion.resampling import fill_gaps
from hmp_jax.motion.skeleton import Skeleton

Poses = Float[np.ndarray, "window frame joint 3"]
Indices = Int[np.ndarray, " window"]
Errors = Float[np.ndarray, "window frame"]
# Maps the past of all joints to the future of all or of the modelled joints, in the dataset's unit.
Forecast = Callable[[Poses], ArrayLike]
# Windows used for the Frechet distance. More lowers its bias, and takes more memory and time.
_MAX_FEATURE_WINDOWS = 4096
# Jitter is averaged from these fractions of the horizon onwards: 0, 400 and 800 ms of one second.
_JITTER_START_FRACTIONS = (0.0, 0.4, 0.8)


class Window(NamedTuple):
    """One window, without input noise or gaps. `poses` is a view of its past and future, in mm."""

    recording_name: str
    start_index: int
    poses: Float[np.ndarray, "frame joint 3"]


@functools.partial(jit_for_platform, static_argnums=(0, 1))
def _compute_batch_metrics(
    skeleton: Skeleton, fps: float, last_pose: Array, modelled_forecast: Array, target: Array
) -> dict[str, Array]:
    forecast = expand_to_all_joints(modelled_forecast, last_pose, skeleton)
    joints = skeleton.modelled
    return metrics.compute_window_metrics(forecast, target, last_pose, skeleton, fps) | {
        f"features/{name}": metrics.compute_motion_features(frames, last_pose[:, joints])
        for name, frames in (("forecast", modelled_forecast), ("truth", target[:, :, joints]))
    }


class Benchmark:
    """The windows of `settings.split`, each with `past` input frames and `future` target frames.

    Each recording is prefixed with `padding_frames` copies of its first pose.

    Attributes:
        protocol: everything that must be equal for two results to be comparable.
        actions: each window's action.
        recordings: the name of each window's recording.
        start_indices: the index of each window's first observed frame in its padded recording.
    """

    def __init__(
        self,
        data: MotionData,
        settings: EvaluationSettings,
        past: int,
        future: int,
        holdout: int = 0,
        padding_frames: int = 0,
    ) -> None:
        self.description = data.description
        self.settings = settings
        self.past = past
        self.future = future
        recordings = [
            prepend_padding_frames(recording, padding_frames)
            for recording in data.split(settings.split)
        ]
        starts = select_window_starts(
            recordings, self.description, settings.windows, past, future, settings.split
        )
        window_counts = [len(recording_starts) for recording_starts in starts]
        frame_counts = [len(recording.positions) for recording in recordings]
        self.start_indices = np.concatenate(starts)
        self.actions = np.repeat([recording.action for recording in recordings], window_counts)
        self.recordings = np.repeat([recording.name for recording in recordings], window_counts)
        self._frames = np.concatenate([recording.positions for recording in recordings])
        # The index in `_frames` of each window's first frame.
        self._offsets = self.start_indices + np.repeat(
            np.cumsum([0, *frame_counts[:-1]]), window_counts
        )
        present_actions = dict.fromkeys(self.actions.tolist())
        ordered_actions = dict.fromkeys([*self.description.actions, *present_actions])
        self._scored_actions = [action for action in ordered_actions if action in present_actions]
        options = {
            "split": settings.split,
            "windows": settings.windows,
            "past": past,
            "future": future,
            "holdout": holdout,
            "noise": settings.noise,
            "gaps": settings.gaps,
            "samples": settings.samples,
        }
        if padding_frames:
            options["lead"] = padding_frames
        self.protocol = describe_protocol(self.description, self._scored_actions, options)

    @classmethod
    def from_protocol(cls, data: MotionData, protocol: Mapping[str, Any]) -> "Benchmark":
        """Rebuilds the benchmark that wrote `protocol` into a results file."""
        keys = ("split", "windows", "noise", "gaps", "samples")
        return cls(
            data,
            EvaluationSettings(**{key: protocol[key] for key in keys}),
            protocol["past"],
            protocol["future"],
            protocol["holdout"],
            protocol.get("lead", 0),
        )

    def __len__(self) -> int:
        return len(self._offsets)

    def select_evenly_spaced_windows(self, max_count: int) -> Indices:
        """Returns the indices of at most `max_count` evenly spaced windows."""
        return np.arange(0, len(self), math.ceil(len(self) / max_count))

    def get_window(self, index: int) -> Window:
        offset = self._offsets[index]
        poses = self._frames[offset : offset + self.past + self.future]
        return Window(str(self.recordings[index]), int(self.start_indices[index]), poses)

    @functools.cached_property
    def _input_corruption(
        self,
    ) -> tuple[Float[np.ndarray, "frame joint 3"], Bool[np.ndarray, "frame joint"]]:
        """The noise and the gap mask, sampled per frame so that they do not depend on batching."""
        random = np.random.RandomState(0)
        source_indices = self.description.skeleton.source_indices
        shape = len(self._frames), len(self.description.skeleton.modelled)
        noise = self.settings.noise * random.standard_normal((*shape, 3)).astype(np.float32)
        is_missing = random.random_sample(shape) < self.settings.gaps
        has_source = source_indices >= 0
        return noise[:, source_indices] * has_source[:, None], is_missing[:, source_indices]

    def get_observed_poses(self, windows: Indices) -> Poses:
        """Returns the input poses in mm, with `settings.noise` and `settings.gaps` applied."""
        frame_indices = self._offsets[windows, None] + np.arange(self.past)
        if not (self.settings.noise or self.settings.gaps):
            return self._frames[frame_indices]
        noise, is_missing = (array[frame_indices.T] for array in self._input_corruption)
        is_missing &= ~is_missing.all(0)
        past = np.where(is_missing[..., None], np.nan, self._frames[frame_indices.T] + noise)
        # Gaps are filled per window, since interpolating from a later frame would leak the target.
        filled = fill_gaps(past.reshape(self.past, -1, 3), np.arange(self.past, dtype=np.float32))
        return filled.reshape(past.shape).swapaxes(0, 1).astype(np.float32)

    def get_target_poses(self, windows: Indices, frames: range) -> Poses:
        """Returns the recorded poses in mm. Index 0 in `frames` is the first future frame."""
        return self._frames[self._offsets[windows, None] + self.past + np.array(frames)]

    def split_into_batches(self, windows: Indices) -> list[Indices]:
        batch_size = self.settings.batch_size
        return np.split(windows, range(batch_size, len(windows), batch_size))

    def to_modelled_mm(
        self, forecasts: ArrayLike, window_count: int
    ) -> Float[np.ndarray, "window ... 3"]:
        """Validates the shape of forecasts or samples, and returns their modelled joints in mm."""
        skeleton = self.description.skeleton
        poses = np.asarray(forecasts)
        self.require_shape(poses.shape, window_count)
        if poses.shape[-2] == len(skeleton):
            poses = poses[..., skeleton.modelled, :]
        return poses.astype(np.float32) * np.float32(self.description.unit_mm)

    def require_shape(self, shape: tuple[int, ...], windows: int) -> None:
        """Raises UserError unless `shape` is that of forecasts or samples of `windows` windows."""
        skeleton = self.description.skeleton
        valid_sizes = {"windows": [windows]}
        if len(shape) == 5:
            valid_sizes["samples (eval.samples)"] = [self.settings.samples]
        valid_sizes["frames"] = [self.future]
        valid_sizes["joints"] = sorted({len(skeleton), len(skeleton.modelled)})
        valid_sizes["coordinates"] = [3]
        expected_shape = ", ".join(" or ".join(map(str, sizes)) for sizes in valid_sizes.values())
        message = f"The forecasts have shape {shape}, not ({expected_shape})"
        require(len(shape) == len(valid_sizes), f"{message}: {', '.join(valid_sizes)}.")
        for (axis_name, sizes), size in zip(valid_sizes.items(), shape, strict=True):
            require(size in sizes, f"{message}: they have {size} {axis_name}.")

    def compute_validation_error(self, forecast: Forecast, max_window_count: int) -> float:
        """Returns the MPJPE over all future frames, with actions weighted equally."""
        windows = self.select_evenly_spaced_windows(max_window_count)
        batches = self._measure_batches(forecast, windows)
        errors = np.concatenate([batch_metrics["mpjpe"] for _, batch_metrics in batches])
        actions = self.actions[windows]
        means = [errors[actions == action].mean(dtype=float) for action in np.unique(actions)]
        return float(np.mean(means))

    def _measure_batches(
        self, forecast: Forecast | Poses, windows: Indices
    ) -> Iterator[tuple[Indices, dict[str, np.ndarray]]]:
        """Yields the window indices and the per-window metrics of each batch."""
        unit_mm = np.float32(self.description.unit_mm)
        for batch in self.split_into_batches(windows):
            past = self.get_observed_poses(batch)
            outputs = forecast(past / unit_mm) if callable(forecast) else forecast[batch]
            predicted = self.to_modelled_mm(outputs, len(batch))
            target = self.get_target_poses(batch, range(self.future))
            # Pad a short last batch to the compiled batch size, to avoid a second compilation.
            padded = (
                np.resize(array, (self.settings.batch_size, *array.shape[1:]))
                for array in (past[:, -1], predicted, target)
            )
            curves = _compute_batch_metrics(
                self.description.skeleton, self.description.fps, *padded
            )
            yield batch, {name: np.asarray(values)[: len(batch)] for name, values in curves.items()}

    def score(self, forecast: Forecast | Poses) -> tuple[dict[str, Any], Errors]:
        """Returns every metric, in the schema of `results.json`, and each window's MPJPE."""
        masks = {action: self.actions == action for action in self._scored_actions}
        weights = np.array([mask / mask.sum() for mask in masks.values()])
        errors = np.empty((len(self), self.future), np.float32)
        is_feature_window = np.zeros(len(self), bool)
        is_feature_window[self.select_evenly_spaced_windows(_MAX_FEATURE_WINDOWS)] = True
        means: dict[str, Any] = {}
        features: dict[str, list[np.ndarray]] = {"forecast": [], "truth": []}
        for batch, batch_metrics in self._measure_batches(forecast, np.arange(len(self))):
            errors[batch] = batch_metrics["mpjpe"]
            for name, chunks in features.items():
                chunks.append(batch_metrics.pop(f"features/{name}")[is_feature_window[batch]])
            for name, values in batch_metrics.items():
                means[name] = means.get(name, 0) + weights[:, batch] @ values
        invalid_windows = np.flatnonzero(~np.isfinite(errors).all(1))
        require(
            not invalid_windows.size,
            f"The forecasts are not finite in windows {invalid_windows[:5]}.",
        )

        means["mpjpe_running_mean"] = means["mpjpe"].cumsum(1) / np.arange(1, self.future + 1)
        is_averaged = np.isin(self._scored_actions, self.protocol["averaged_actions"])
        scores: dict[str, Any] = {
            name: dict(zip(masks, curves.tolist(), strict=True))
            | {"average": curves[is_averaged].mean(0).tolist()}
            for name, curves in means.items()
        }
        jitter_keys = [key for key in scores if key.startswith("jitter/")]
        jitter = self._summarize_jitter({key: scores.pop(key)["average"] for key in jitter_keys})
        frechet_distance = metrics.compute_frechet_distance(*map(np.concatenate, features.values()))
        return {
            "protocol": self.protocol,
            **scores,
            "jitter": jitter,
            "frechet_distance": frechet_distance,
            "windows": {action: int(mask.sum()) for action, mask in masks.items()},
            "examples": {action: _select_examples(errors[mask]) for action, mask in masks.items()},
            "stretches": {
                action: self._summarize_segments(errors, mask) for action, mask in masks.items()
            },
        }, errors

    def _summarize_jitter(self, curves: Mapping[str, list[float]]) -> dict[str, Any]:
        """Averages each curve, keyed "jitter/QUANTITY/SOURCE", from each start frame onwards."""
        candidates = {round(fraction * self.future) for fraction in _JITTER_START_FRACTIONS}
        starts = sorted(candidates & set(range(self.future - 3)))
        jitter: dict[str, Any] = {"from_frame": [start + 1 for start in starts]}
        for key, curve in curves.items():
            _, quantity, source = key.split("/")
            means = [float(np.mean(curve[start:])) for start in starts]
            jitter.setdefault(quantity, {})[source] = means
        return jitter

    def _summarize_segments(
        self, errors: Errors, mask: Bool[np.ndarray, " window"]
    ) -> statistics.SegmentErrors:
        horizon_indices = [horizon["frame"] - 1 for horizon in self.protocol["horizons"]]
        return statistics.average_by_segment(
            errors[mask][:, horizon_indices],
            self.recordings[mask],
            self.start_indices[mask],
            self.past + self.future,
        )


def _select_examples(errors: Errors) -> dict[str, int]:
    """Returns the indices of the windows with the lowest, median and highest mean error."""
    ranking = np.argsort(errors.mean(1), kind="stable").tolist()
    return {"best": ranking[0], "median": ranking[len(ranking) // 2], "worst": ranking[-1]}
