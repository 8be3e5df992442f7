"""Resampling rows with irregular times, dropped frames and duplicate poses to a uniform rate."""

import numpy as np
from jaxtyping import Float, Int

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require

Positions = Float[np.ndarray, "row point 3"]
Column = Float[np.ndarray, " row"]

# A longer interval without rows is a gap, and a longer run of duplicate poses is a stationary body.
# Raising it fills more dropouts, but with less accurate poses.
_MAX_INTERPOLATED_SECONDS = 0.25
# Above this fraction of duplicate poses, the logger is assumed to be faster than the tracker.
# Lowering it detects milder oversampling, but also interpolates over real pauses.
_MAX_DUPLICATE_FRACTION = 0.05
_CHUNK_FRAME_COUNT = 1024  # interpolated at a time; bounds the memory of temporary arrays
_MAX_DECIMALS = 9
_MAX_ROUNDING_FRAMES = 0.45  # a larger rounding error of a timestamp could hide a skipped frame
_TIME_UNITS = {1e3: "milliseconds", 1e6: "microseconds", 1e9: "nanoseconds", 1e7: "100 ns ticks"}
# In Hz. A wider range rejects more files as ambiguous, and a narrower one misreads more rare rates.
_TYPICAL_FPS = (8.0, 220.0)


def count_decimals(values: Float[np.ndarray, "..."]) -> int:
    finite = values[np.isfinite(values)]
    exact_counts = (
        decimals for decimals in range(_MAX_DECIMALS) if (finite.round(decimals) == finite).all()
    )
    return next(exact_counts, _MAX_DECIMALS)


def infer_ticks_per_second(name: str, times: Column, fps: float | None) -> float | None:
    """Infers the unit of a time column whose title declares none.

    Args:
        name: the file's name, for errors.
        times: the column's values.
        fps: the frame rate, if the header or the caller provides it.

    Returns:
        The column's units per second, or None if it is a counter or no known unit fits.

    Raises:
        UserError: if `fps` is None and two units both give a typical frame rate.
    """
    distinct_steps = np.diff(np.unique(times))
    step = np.median(distinct_steps) if len(distinct_steps) else 1
    if step == 1:
        return None
    if step < 1:
        return 1.0
    rates = {ticks: ticks / step for ticks in _TIME_UNITS}
    matching = [ticks for ticks, rate in rates.items() if fps and 0.5 < rate / fps < 2]
    typical = [ticks for ticks, rate in rates.items() if _TYPICAL_FPS[0] <= rate < _TYPICAL_FPS[1]]
    possible = [ticks for ticks, rate in rates.items() if 5 <= rate < 1e3]
    alternatives = " or ".join(
        f"{rates[ticks]:.4g} Hz in {_TIME_UNITS[ticks]}" for ticks in typical
    )
    require(
        fps or len(typical) < 2,
        f"{name} declares no time unit, and a step of {step:g} means {alternatives}. Give the "
        "rate with --fps, or data.source_fps for training.",
    )
    return next(iter(matching or typical or possible), None)


def compute_frame_positions(
    name: str,
    row_count: int,
    frames: Column | None,
    seconds: Column | None,
    declared_fps: float | None,
    requested_fps: float | None,
) -> tuple[Column, float]:
    """Returns each row's time in frames since the first row, and the frame rate."""
    frame_positions = np.arange(row_count, dtype=float)
    if seconds is not None and np.ptp(seconds) > 0 and (not declared_fps or frames is None):
        _require_non_decreasing(name, "time", seconds)
        frame_positions, fps = _fit_frame_rate(seconds, frames, declared_fps, requested_fps)
    else:
        fps = declared_fps or requested_fps or 0
        require(
            fps,
            f"{name} has no frame rate, and no times in seconds or milliseconds: give the rate "
            "with --fps, or data.source_fps for training.",
        )
        if frames is not None and np.ptp(frames) > 0:
            _require_non_decreasing(name, "frame number", frames)
            # Some files keep the frame numbers of a faster original.
            if seconds is None or np.ptp(frames) < 1.1 * fps * np.ptp(seconds):
                frame_positions = frames - frames[0]
    limits.check_fps(name, fps)
    return frame_positions, fps


def _require_non_decreasing(name: str, kind: str, values: Column) -> None:
    steps = np.diff(values)
    if (steps < 0).any():
        row = int((steps < 0).argmax())
        raise UserError(
            f"{name}: the {kind} decreases from {values[row]:.12g} to {values[row + 1]:.12g} in "
            f"data row {row + 2}. Sort the rows, and keep one recording per file."
        )


def _fit_frame_rate(
    seconds: Column, frames: Column | None, declared_fps: float | None, requested_fps: float | None
) -> tuple[Column, float]:
    """Returns each row's position in frames and the frame rate, from non-decreasing `seconds`."""
    resolution = max(10.0 ** -count_decimals(seconds), 1e-6)
    seconds = seconds - seconds[0]
    steps = np.diff(seconds)
    median_step = np.median(steps[steps > 0])
    row_indices = np.arange(len(seconds), dtype=float)
    step_counts = np.rint(steps / median_step)
    known_fps = declared_fps or requested_fps

    def list_rates(estimate: float) -> list[float]:
        rates = [requested_fps, round(estimate), round(estimate, 2), estimate]
        return [declared_fps] if declared_fps else [float(rate) for rate in rates if rate]

    def fit_fine_clock(indices: Column) -> tuple[Column, float] | None:
        """Fits times that are rounded to less than half a frame."""
        for fps in list_rates(indices[-1] / seconds[-1]):
            if np.abs(seconds - indices / fps).max() <= min(resolution, _MAX_ROUNDING_FRAMES / fps):
                return indices, fps
        return None

    def fit_coarse_clock(indices: Column) -> tuple[Column, float] | None:
        """Fits times whose rounding looks like regularly repeated or skipped frames."""
        is_periodic = np.count_nonzero(step_counts != 1) > 2  # one or two skips are likely real
        for fps in list_rates(1 / np.polyfit(indices, seconds, 1)[0]):
            # A clock with one tick per frame has no rounding error, so its skips are real too.
            is_coarse = fps * resolution > _MAX_ROUNDING_FRAMES and not np.isclose(
                fps * resolution, 1
            )
            is_rounded = np.ptp(seconds - indices / fps) <= 1.05 * resolution
            if is_coarse and is_rounded and (is_periodic or fps == known_fps):
                return indices, fps
        return None

    frame_indices = _normalize_frame_numbers(frames, len(seconds))
    fitted = (
        fit_fine_clock(frame_indices)
        or fit_fine_clock(row_indices)
        or fit_coarse_clock(frame_indices)
        or fit_fine_clock(np.concatenate([[0], step_counts.cumsum()]))
    )
    if fitted:
        return fitted
    fps = declared_fps or 1 / steps[(steps > 0) & (steps < 2.5 * median_step)].mean()
    if known_fps and abs(known_fps / fps - 1) < 0.1:  # the camera's nominal rate
        fps = known_fps
    # A logger's timestamps jitter about a uniform camera's frames.
    is_jitter = (
        np.abs(seconds * fps - row_indices).max() < 0.5 and np.std(steps) < 0.05 * median_step
    )
    return row_indices if is_jitter else seconds * fps, float(fps)


def _normalize_frame_numbers(frames: Column | None, row_count: int) -> Column:
    """Returns `frames` in their median step from 0, or the row indices if those are irregular."""
    if frames is not None and np.ptp(frames) and ((steps := np.diff(frames)) >= 0).all():
        indices = (frames - frames[0]) / np.quantile(steps[steps > 0], 0.5, method="lower")
        if (indices % 1 == 0).all():
            return indices
    return np.arange(row_count, dtype=float)


def resample_uniformly(
    name: str, positions: Positions, frame_positions: Column, fps: float
) -> Positions:
    """Resamples the rows at `frame_positions` to the frames 0, 1, 2 and so on."""
    frame_count = int(frame_positions[-1] + 0.5) + 1
    limits.check_clip_size(name, frame_count, positions.shape[1])
    rows = _find_measured_rows(name, positions, frame_positions, fps)
    if np.array_equal(frame_positions[rows], np.arange(frame_count)):
        return positions if len(rows) == len(positions) else positions[rows]
    if len(rows) == 1:
        return positions[rows].repeat(frame_count, 0)

    knots = frame_positions[rows]
    max_interval = max(_MAX_INTERPOLATED_SECONDS * fps, 2.5)  # in frames
    resampled = np.empty((frame_count, *positions.shape[1:]))
    for start in range(0, frame_count, _CHUNK_FRAME_COUNT):
        frames = np.arange(start, min(start + _CHUNK_FRAME_COUNT, frame_count))
        # Extrapolate after the last measured pose, or else a forecast would start at zero velocity.
        left_indices = np.minimum(np.searchsorted(knots, frames, "right"), len(knots) - 1) - 1
        interval = (knots[left_indices + 1] - knots[left_indices])[:, None, None]
        fraction = (frames - knots[left_indices])[:, None, None] / interval
        left = positions[rows[left_indices]]
        right = positions[rows[left_indices + 1]]
        is_short = interval <= max_interval
        linear = np.where(is_short, left + np.minimum(fraction, 2) * (right - left), np.nan)
        # Many trackers write (0, 0, 0) for a missing joint, which must not be interpolated either.
        use_nearest = np.isnan(linear) | ~(left.any(-1) & right.any(-1))[..., None]
        has_neighbor = is_short | (np.minimum(fraction, 1 - fraction) * interval <= 0.5)
        nearest = np.where(has_neighbor, np.where(fraction < 0.5, left, right), np.nan)
        resampled[frames] = np.where(use_nearest, nearest, linear)
    return resampled


def _find_measured_rows(
    name: str, positions: Positions, frame_positions: Column, fps: float
) -> Int[np.ndarray, " measured"]:
    """Returns the indices of the rows that duplicate neither a time nor an oversampled pose."""
    bits = positions.reshape(len(positions), -1).view(np.int64)  # so that NaN equals NaN
    is_new_pose = np.concatenate([[True], (bits[1:] != bits[:-1]).any(1)])
    is_same_time = np.concatenate([[False], np.diff(frame_positions) == 0])
    require(
        (is_same_time & is_new_pose).mean() < 0.2,
        f"{name} has different poses with the same time or frame number. Write times with more "
        "digits, or identify people with a column named Person.",
    )
    pose_durations = np.diff(frame_positions[is_new_pose], append=frame_positions[-1] + 1)
    is_brief = pose_durations[is_new_pose.cumsum() - 1] <= _MAX_INTERPOLATED_SECONDS * fps
    is_duplicate = ~is_new_pose & is_brief
    is_duplicate[is_duplicate] = ~np.isnan(positions[is_duplicate]).all((1, 2))
    if is_duplicate.mean() > _MAX_DUPLICATE_FRACTION:
        return np.flatnonzero(~(is_same_time | is_duplicate))
    return np.flatnonzero(~is_same_time)
