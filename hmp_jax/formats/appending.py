"""Aligning a forecast with the observed clip, and with that clip's source file."""

import dataclasses
import math
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hmp_jax._internal.errors import require
from hmp_jax.formats.captures import Capture
from hmp_jax.formats.uniform_resampling import resample_uniformly
from hmp_jax.motion.clip import Clip
from hmp_jax.retargeting.units import estimate_unit_mm

_RATE_TOLERANCE = 1e-4  # relative; covers a rate that was rounded, as 29.97 is


class PointUpdates(NamedTuple):
    """What to write into a source file. Points that are not listed are blank in new frames."""

    source_frame_count: int  # how many of the file's frames to keep
    point_indices: list[int]  # among the file's points
    positions: Float[np.ndarray, "frame point 3"]  # of the source frames, and then the new ones
    mask: Bool[np.ndarray, "frame point"]  # the positions that are new, or that the caller edited


def align_clip(clip: Clip, after: Clip, append: bool) -> Clip:
    """Returns `clip` in the unit and joint order of `after` and, to `append`, at its frame rate."""
    if clip.unit_mm and clip.unit_mm != after.unit_mm:
        clip = _convert_unit(clip, clip.unit_mm, after)
    if clip.joint_names != after.joint_names and (
        append or set(clip.joint_names) == set(after.joint_names)
    ):
        clip = _reorder_joints(clip, after)
    if append and not math.isclose(clip.fps, after.fps, rel_tol=_RATE_TOLERANCE):
        clip = _resample_continuation(clip, after)
    return clip


def _convert_unit(clip: Clip, unit_mm: float, after: Clip) -> Clip:
    """If `after` declares no unit, assumes `unit_mm` unless that implies an implausible size."""
    target_mm = after.unit_mm or estimate_unit_mm(dataclasses.replace(after, unit_mm=unit_mm))
    if not target_mm or target_mm == unit_mm:
        return clip
    return clip.convert_unit(unit_mm / target_mm, target_mm)


def _reorder_joints(clip: Clip, after: Clip) -> Clip:
    """Returns `clip` in the joint order of `after`, with NaN for the joints missing from it."""
    unknown = [name for name in clip.joint_names if name not in after.joint_names]
    require(
        not unknown,
        "append=True requires every joint of clip in after.joint_names; missing: "
        f"{', '.join(unknown[:6])}.",
    )
    indices = [after.joint_names.index(name) for name in clip.joint_names]

    def scatter_joints(values: np.ndarray) -> np.ndarray:
        scattered = np.full((len(values), len(after.joint_names), *values.shape[2:]), np.nan)
        scattered[:, indices] = values
        return scattered

    return dataclasses.replace(
        clip,
        positions=scatter_joints(clip.positions),
        radii=None if clip.radii is None else scatter_joints(clip.radii),
        joint_names=after.joint_names,
        parents=after.parents,
    )


def _resample_continuation(clip: Clip, after: Clip) -> Clip:
    """The last frame of `after` is at time 0, and the first of `clip` at 1 / `clip.fps`."""
    from hmp_jax.motion.resampling import resample_positions  # imports JAX, which takes a second

    frame_count = max(int(len(clip.positions) * after.fps / clip.fps + 1e-6), 1)
    new_times = np.arange(1, frame_count + 1) / after.fps
    times = np.arange(1, len(clip.positions) + 1) / clip.fps
    positions = resample_positions(clip.positions, times, new_times)
    if len(after.positions):
        joined = np.concatenate([after.positions[-1:], clip.positions])
        anchored = resample_positions(joined, np.concatenate([[0], times]), new_times)
        positions = np.where(np.isnan(anchored), positions, anchored)
    radii = clip.radii
    if radii is not None:
        radii = np.column_stack([np.interp(new_times, times, column) for column in radii.T])
    return dataclasses.replace(
        clip, positions=positions, radii=radii, fps=after.fps, animation=None
    )


def find_point_updates(
    capture: Capture, forecasts: Sequence[Clip], observed: Sequence[Clip]
) -> PointUpdates | None:
    """Compares each person's `observed` clip with the `capture` that it was read from.

    Returns None if a clip's frames no longer correspond to the file's, as when its start was cut
    off, or if its rate, unit or joint names were changed.
    """
    point_indices = []
    positions = []
    masks = []
    for forecast, clip in zip(forecasts, observed, strict=True):
        indices = clip.source.point_indices if clip.source else {}
        is_converted = (clip.fps, clip.unit_mm) != (capture.fps, capture.unit_mm)
        if is_converted or not indices.keys() >= set(clip.joint_names):
            return None
        rows = capture.positions.take(list(indices.values()), 1)
        original = resample_uniformly("after", rows, capture.frame_positions, capture.fps)
        frame_count = min(len(original), len(clip.positions))
        actual = clip.positions[:frame_count]
        expected = original[:frame_count, list(map(list(indices).index, clip.joint_names))]
        is_edited = ((actual != expected) & ~(np.isnan(actual) & np.isnan(expected))).any(-1)
        if len(original) != len(clip.positions) and 2 * is_edited.sum() > is_edited.size:
            return None
        point_indices += [indices[name] for name in clip.joint_names]
        positions.append(np.concatenate([clip.positions, forecast.positions]))
        new_count = len(positions[-1]) - frame_count
        masks.append(np.pad(is_edited, ((0, new_count), (0, 0)), constant_values=True))
    return PointUpdates(frame_count, point_indices, np.hstack(positions), np.hstack(masks))
