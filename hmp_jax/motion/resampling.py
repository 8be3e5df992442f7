"""Interpolation of motion in time: frame rate conversion and gap filling."""

import numpy as np
from jaxtyping import Array, Float, Int

# For how many seconds a missing joint is assumed to move at constant velocity. A longer limit
# bridges more occlusions, with larger position errors.
MAX_EXTRAPOLATION_SECONDS = 0.11
_MAX_NOISE_SAMPLE_COUNT = 2000
_NORMAL_MAD = 0.6745  # the median absolute value of a standard normal variable
_FOURTH_DIFFERENCE_STD = 70**0.5  # of white noise with variance 1


def compute_cubic_taps(
    times: Float[np.ndarray, " frame"], new_times: Float[np.ndarray, " new"]
) -> tuple[Int[np.ndarray, "new tap"], Float[np.ndarray, "new tap"]]:
    """Returns the indices of the four samples around each new time, and their Lagrange weights."""
    tap_count = min(4, len(times))
    starts = np.minimum(np.maximum(times.searchsorted(new_times) - 2, 0), len(times) - tap_count)
    indices = starts[:, None] + np.arange(tap_count)
    knots = times[indices]
    is_diagonal = np.eye(tap_count, dtype=bool)
    spans = knots[:, :, None] - knots[:, None, :] + is_diagonal
    factors = np.where(is_diagonal, 1, (new_times[:, None] - knots)[:, None, :] / spans)
    return indices, factors.prod(-1)


def make_cubic_matrix(
    times: Float[np.ndarray, " frame"], new_times: Float[np.ndarray, " new"]
) -> Float[np.ndarray, "new frame"]:
    """Returns `compute_cubic_taps` as a dense matrix, for short windows.

    In a product with it, a NaN in one frame propagates to all new frames.
    """
    indices, weights = compute_cubic_taps(times, new_times)
    matrix = np.zeros((len(indices), len(times)))
    np.put_along_axis(matrix, indices, weights, 1)
    return matrix


def resample_positions(
    positions: Float[np.ndarray, "frame joint 3"],
    times: Float[np.ndarray, " frame"],
    new_times: Float[np.ndarray, " new"],
) -> Float[np.ndarray, "new joint 3"]:
    """Interpolates with piecewise cubics. `times` must increase, and need not be uniform."""
    indices, weights = compute_cubic_taps(times, new_times)
    interpolated = weights[:, None] @ positions.reshape(len(times), -1)[indices]
    return interpolated.reshape(len(new_times), *positions.shape[1:])


def change_frame_rate(
    positions: Float[np.ndarray, "frame joint 3"], fps: float, new_fps: float
) -> Float[np.ndarray, "new joint 3"]:
    """Resamples from `fps` to `new_fps`, starting at the first frame."""
    times = np.arange(len(positions)) / fps
    new_frame_count = int(times[-1] * new_fps + 1e-3) + 1
    return resample_positions(positions, times, np.arange(new_frame_count) / new_fps)


def fill_gaps[T: (np.ndarray, Array)](
    positions: Float[T, "frame joint 3"], times: Float[np.ndarray, " frame"]
) -> Float[T, "frame joint 3"]:
    """Fills each joint's NaN frames by linear interpolation, or extrapolation at the ends.

    Takes NumPy and JAX arrays. A joint that is observed once is constant, and one that is never
    observed stays NaN.
    """
    xp = positions.__array_namespace__()
    frame_count = len(times)
    frames = np.arange(frame_count)[:, None]
    is_observed = xp.isfinite(positions).all(-1)
    # Each frame's nearest observed frame at or before it, and at or after it.
    before = xp.maximum.accumulate(xp.where(is_observed, frames, -1))
    after = xp.minimum.accumulate(xp.where(is_observed, frames, frame_count)[::-1])[::-1]
    first = after[0]
    last = before[-1]
    second = xp.minimum(xp.where(is_observed & (frames > first), frames, frame_count).min(0), last)
    next_to_last = xp.maximum(xp.where(is_observed & (frames < last), frames, -1).max(0), first)
    start = xp.where(before < 0, first, xp.where(after == frame_count, next_to_last, before))
    end = xp.where(before < 0, second, xp.where(after == frame_count, last, after))
    start = xp.clip(start, 0, frame_count - 1)
    end = xp.clip(end, 0, frame_count - 1)
    timestamps = xp.asarray(times)
    joints = np.arange(positions.shape[1])
    elapsed = timestamps[:, None] - timestamps[start]
    fractions = elapsed / xp.where(end > start, timestamps[end] - timestamps[start], 1)
    origins = positions[start, joints]
    return origins + fractions[..., None] * (positions[end, joints] - origins)


def estimate_noise_std(positions: Float[np.ndarray, "frame joint 3"]) -> float:
    """Estimates the standard deviation of white noise from the median absolute fourth difference.

    Smooth motion contributes little to that difference.
    """
    starts = np.arange(0, len(positions) - 4, len(positions) // _MAX_NOISE_SAMPLE_COUNT + 1)
    differences = abs(np.diff(positions[starts[:, None] + np.arange(5)], 4, axis=1))
    differences = differences[np.isfinite(differences)]
    if not len(differences):
        return 0.0
    return float(np.median(differences) / _NORMAL_MAD / _FOURTH_DIFFERENCE_STD)


def split_tracked_segments(
    positions: Float[np.ndarray, "frame joint 3"], fps: float
) -> list[Float[np.ndarray, "frame joint 3"]]:
    """Splits at gaps longer than `MAX_EXTRAPOLATION_SECONDS`, and fills the shorter ones.

    Joints that are never observed stay NaN.
    """
    is_observed = np.isfinite(positions).all(-1)
    if (is_observed == is_observed[0]).all():
        return [positions]
    is_observed = is_observed[:, is_observed.any(0)]
    frames = np.arange(len(positions))[:, None]
    before = np.maximum.accumulate(np.where(is_observed, frames, -np.inf))
    after = np.minimum.accumulate(np.where(is_observed, frames, np.inf)[::-1])[::-1]
    is_usable = (after - before - 1 <= MAX_EXTRAPOLATION_SECONDS * fps).all(1)
    bounds = np.flatnonzero(np.diff(is_usable, prepend=False, append=False)).reshape(-1, 2)
    filled = fill_gaps(positions, frames[:, 0] / fps)
    return [filled[start:end] for start, end in bounds]
