"""Scores a forecaster and the baselines on one clip."""

import dataclasses
import math
from collections import defaultdict
from typing import Any

import numpy as np
from jaxtyping import Int

from hmp_jax._internal.errors import UserError, require
from hmp_jax.evaluation.baselines import compute_baselines
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.vectors import compute_lengths

MODEL_LABEL = "model"
_SHORT_HORIZON_SECONDS = 0.4
# These two limits make the run time independent of the clip's length. More windows give a less
# noisy mean; a longer context gives the forecaster more frames to estimate the body from.
_MAX_WINDOW_COUNT = 30
_MAX_CONTEXT_SECONDS = 20
# The minimum spacing of windows. Closer ones are nearly identical, and only take time.
_WINDOW_STRIDE_SECONDS = 0.1


def score_clip(
    forecaster: Forecaster, clip: Clip, hips: list[int], seconds: float, **options: Any
) -> dict[str, Any]:
    """Returns mean errors by horizon in ms, and the fraction of points inside the radii.

    Errors are in the clip's unit. Each kind of baseline is reported with its best velocity span.
    Gaps in `clip` are NaN. `options` are passed to `Forecaster.forecast`.
    """
    horizon_frames = {
        round(1000 * horizon): max(round(horizon * clip.fps), 1)
        for horizon in (min(_SHORT_HORIZON_SECONDS, seconds), seconds)
    }
    past_count = math.ceil((forecaster.least_past - 1) / forecaster.fps * clip.fps) + 1
    min_future_count = min(horizon_frames.values())
    errors: dict[int, dict[str, list[float]]] = {ms: defaultdict(list) for ms in horizon_frames}
    inside_radii: list[bool] = []
    last_error = None
    for start in _select_forecast_starts(clip, past_count, min_future_count).tolist():
        try:
            future = forecaster.forecast(_get_context(clip, start), seconds=seconds, **options)
        except UserError as error:  # the input has a gap or an outlier at this frame
            last_error = error
            continue
        # Exclude points missing from the last observed frame: the baselines cannot forecast them.
        target = np.where(
            np.isfinite(clip.positions[start - 1]),
            clip.positions[start : start + len(future.positions)],
            np.nan,
        )
        past = clip.positions[start - past_count : start]
        visible_hips = [joint for joint in hips if np.isfinite(past[:, joint]).any()]
        baselines = dict(compute_baselines(past, clip.fps, len(target), visible_hips or hips))
        distances = {
            name: compute_lengths(poses[: len(target)] - target)
            for name, poses in ({MODEL_LABEL: future.positions} | baselines).items()
        }
        is_scored = np.isfinite(distances[MODEL_LABEL])
        for ms, frame in horizon_frames.items():
            if frame <= len(target) and is_scored[frame - 1].any():
                for name, distance in distances.items():
                    errors[ms][name].append(distance[frame - 1, is_scored[frame - 1]].mean())
        if future.radii is not None:
            radii = future.radii[: len(target)]
            inside_radii += (distances[MODEL_LABEL] <= radii)[
                is_scored & np.isfinite(radii)
            ].tolist()
    errors = {ms: by_method for ms, by_method in errors.items() if by_method}
    if last_error and not errors:
        raise last_error
    require(
        errors,
        f"A test needs {(past_count + min_future_count) / clip.fps:.1f} s in which the body is "
        f"visible. The clip of {len(clip.positions) / clip.fps:.1f} s has no such interval.",
    )
    return {
        "windows": {ms: len(by_method[MODEL_LABEL]) for ms, by_method in errors.items()},
        "errors": {ms: _select_best_spans(by_method) for ms, by_method in errors.items()},
        "inside_radii": float(np.mean(inside_radii)) if inside_radii else None,
    }


def _select_forecast_starts(
    clip: Clip, past_count: int, future_count: int
) -> Int[np.ndarray, " window"]:
    """Returns first future frames, evenly spaced over the time in which most points are visible."""
    point_counts = np.isfinite(clip.positions[..., 0]).sum(1)
    is_visible = 2 * point_counts > point_counts.max(initial=0)
    stride = max(round(_WINDOW_STRIDE_SECONDS * clip.fps), 1)
    starts = np.arange(past_count, len(is_visible) - future_count + 1, stride)
    starts = starts[
        is_visible[starts - past_count]
        & is_visible[starts - 1]
        & is_visible[starts + future_count - 1]
    ]
    return starts[np.linspace(0, len(starts) - 1, min(len(starts), _MAX_WINDOW_COUNT)).astype(int)]


def _get_context(clip: Clip, end_index: int) -> Clip:
    """Returns at most `_MAX_CONTEXT_SECONDS` of `clip` before the frame `end_index`."""
    frames = slice(max(end_index - round(_MAX_CONTEXT_SECONDS * clip.fps), 0), end_index)
    animation = clip.animation
    if animation is not None:
        animation = animation._replace(values=animation.values[frames])
    return dataclasses.replace(clip, positions=clip.positions[frames], animation=animation)


def _select_best_spans(errors: dict[str, list[float]]) -> dict[str, float]:
    """Returns the lowest mean error among names that differ only in their velocity span."""
    min_errors: dict[str, float] = {}
    for name, window_errors in errors.items():
        if np.isfinite(mean := float(np.mean(window_errors))):
            method = name.rstrip("0123456789 ")
            min_errors[method] = min(min_errors.get(method, math.inf), mean)
    return min_errors
