"""Removal of sudden translations of the whole body, as when a tracker revises its depth or origin.

A shift is an impulse in the velocity that the joints share. Real acceleration differs from it in
three ways: it builds up over frames, it differs between joints, and the new velocity persists.
"""

import numpy as np
from jaxtyping import Float, Int

from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.streaming.outlier_filter import compute_median, measure_body

Frames = Float[np.ndarray, "frame joint 3"]
Velocities = Float[np.ndarray, "step joint 3"]
Predictor = Float[np.ndarray, " tap"]

# Weights of the previous velocities, newest first. The first suit smooth motion, and the last
# averages noise away. Each window uses the one that predicts it best.
_PREDICTORS = np.array(
    [[1, 0, 0, 0, 0, 0], [3, -1, 0, 0, 0, 0], [1, 1, 0, 0, 0, 0], [3, 5, 6, 6, 5, 3]]
) / [[1], [2], [2], [28]]
_OUTLIER_COUNT = (
    4  # residuals excluded from the noise level: a shift and its reversal cause so many
)
# Lowering any of these five removes smaller shifts, and mistakes more real impacts for shifts.
_MIN_SHIFT = 0.08  # body sizes: about 30 mm
_MAX_ACCELERATION = 60.0  # body sizes/s²: about 2 g
_MIN_NOISE_RATIO = 4.0  # of a shift to the window's RMS residual
_MIN_SCREENING_RATIO = 2.8  # the same for the first predictor, as a quick test of each window
_MIN_ONSET_RATIO = 2.5  # of a shift to the largest residual in the `_ONSET_SECONDS` before it
_ONSET_SECONDS = 0.11  # spans the repeated frames of a tracker that is sampled too fast
# The median joint may deviate from a shift by this fraction of it, or by this multiple of the
# median residual. Larger values mistake more movements of a few limbs for shifts.
_MAX_DEVIATION_FRACTION = 0.5
_MAX_DEVIATION_RATIO = 1.5


def get_min_shift[T: (float, np.ndarray)](duration: T) -> T:
    """Returns the smallest shift, in body sizes, that is detected in a step of `duration` seconds.

    A caller may skip `remove_body_shifts` while the body's mean stays this close to its
    extrapolated position.
    """
    return _MIN_SHIFT + _MAX_ACCELERATION * duration**2 / 2


def remove_body_shifts(
    frames: Frames, times: Float[np.ndarray, " frame"], body_joints: Int[np.ndarray, " body"]
) -> Frames:
    """Returns `frames` with those before each shift of the `body_joints` translated by that shift.

    The last frame never changes, so a forecast continues from the last observed position.
    Missing joints are NaN.
    """
    body = frames.take(body_joints, 1)
    rows = np.arange(len(frames))
    if np.isnan(body.sum()):
        rows = np.flatnonzero(np.isfinite(body[..., 0]).any(1))
        body = body[rows]
        times = times[rows]
    if len(rows) <= _OUTLIER_COUNT + 2:
        return frames
    durations = times[1:] - times[:-1]
    velocities = (body[1:] - body[:-1]) / durations[:, None, None]
    mean_changes = _average_joints(velocities[1:] - velocities[:-1])
    distances = compute_lengths(mean_changes) * durations[1:]
    if not distances.max() > _MIN_SCREENING_RATIO * _estimate_noise(distances):
        return frames
    mean_velocities = np.concatenate([np.zeros((1, 3)), mean_changes.cumsum(0)])
    lagged = _stack_previous(mean_velocities)
    distances = compute_lengths(mean_velocities - np.tensordot(_PREDICTORS, lagged, 1)) * durations
    noise_levels = _estimate_noise(distances[:, 1:])
    best = noise_levels.argmin()
    predictor = _PREDICTORS[best]
    thresholds = measure_body(body[-1])[1] * get_min_shift(durations)
    thresholds = np.maximum(thresholds, _MIN_NOISE_RATIO * noise_levels[best])
    if not (distances[best] > thresholds).any():
        return frames
    steps = _detect_shifts(velocities, times, predictor, thresholds)
    if not steps:
        return frames
    impulses = _fit_impulses(velocities, predictor, steps)
    extents = compute_lengths(np.fmax.reduce(frames) - np.fmin.reduce(frames))
    frames = frames.copy()
    for step, shift in zip(steps, impulses * durations[steps, None], strict=True):
        # Static points, such as props and a fixed root, took no part in the shift.
        frames[: rows[step + 1], extents > compute_lengths(shift) / 4] += shift
    return frames


def _average_joints(vectors: Float[np.ndarray, "*batch joint 3"]) -> Float[np.ndarray, "*batch 3"]:
    """Returns the mean over the joints that are not NaN, or zero if there are none."""
    mean = np.full(vectors.shape[-2], 1 / vectors.shape[-2]) @ vectors
    if not np.isnan(mean.sum()):
        return mean
    is_observed = np.isfinite(vectors)
    return vectors.sum(-2, where=is_observed) / np.maximum(is_observed.sum(-2), 1)


def _estimate_noise(distances: Float[np.ndarray, "*batch step"]) -> Float[np.ndarray, " *batch"]:
    """Returns the RMS of all but the largest `distances`."""
    inliers = np.sort(distances)[..., :-_OUTLIER_COUNT]
    return compute_lengths(inliers) / inliers.shape[-1] ** 0.5


def _stack_previous(
    velocities: Float[np.ndarray, "step ..."],
) -> Float[np.ndarray, "tap step ..."]:
    """Returns the velocities that precede each one. The first is repeated as padding."""
    lags = np.arange(1, _PREDICTORS.shape[1] + 1)
    return velocities.take(np.arange(len(velocities)) - lags[:, None], 0, mode="clip")


def _compute_residuals(velocities: Velocities, predictor: Predictor) -> Velocities:
    """Returns each velocity minus its prediction."""
    taps = predictor != 0  # a zero weight would still spread NaN
    predicted = predictor[taps] @ _stack_previous(velocities)[taps].reshape(taps.sum(), -1)
    return velocities - predicted.reshape(velocities.shape)


def _detect_shifts(
    velocities: Velocities,
    times: Float[np.ndarray, " frame"],
    predictor: Predictor,
    thresholds: Float[np.ndarray, " step"],
) -> list[int]:
    """Returns the steps that contain a shift of more than their distance in `thresholds`."""
    velocities = velocities.copy()
    durations = np.diff(times)
    residuals = _compute_residuals(velocities, predictor)
    distances = compute_lengths(_average_joints(residuals)) * durations
    steps = []
    for step in np.flatnonzero(distances > thresholds).tolist():
        onset = min(int(times.searchsorted(times[step] - _ONSET_SECONDS)), step - 1)
        if distances[step] <= max(thresholds[step], _MIN_ONSET_RATIO * distances[onset:step].max()):
            continue
        impulse = _average_joints(residuals[step])
        # With the impulse removed, the next velocity shows whether the change persists.
        changes = velocities[step + 1 : step + 2] - velocities[step] + impulse
        if (_average_joints(changes) @ impulse > impulse @ impulse / 2).any():
            continue
        max_deviation = max(
            _MAX_DEVIATION_FRACTION * compute_lengths(impulse),
            _MAX_DEVIATION_RATIO * compute_median(compute_lengths(residuals).ravel()),
        )
        if compute_median(compute_lengths(residuals[step] - impulse)) <= max_deviation:
            steps.append(step)
            velocities[step] -= impulse
            residuals = _compute_residuals(velocities, predictor)
            distances = compute_lengths(_average_joints(residuals)) * durations
    return steps


def _fit_impulses(
    velocities: Velocities, predictor: Predictor, steps: list[int]
) -> Float[np.ndarray, "shift 3"]:
    """Returns the common velocities at `steps` whose removal minimises the squared residuals.

    Joints are weighted by how predictable they are, so a planted foot counts more than a hand.
    """
    unit_impulses = np.zeros((len(velocities), len(steps), 1))
    unit_impulses[steps, range(len(steps))] = 1
    responses = _compute_residuals(unit_impulses, predictor)[..., 0]
    residuals = _compute_residuals(velocities, predictor)
    is_observed = np.isfinite(residuals[..., 0])
    residuals = np.nan_to_num(residuals)
    is_inlier = is_observed & ~responses.any(1, keepdims=True)
    variances = np.vecdot(residuals, residuals).sum(0, where=is_inlier)
    variances /= np.maximum(is_inlier.sum(0), 1)
    # The floor keeps one still joint, such as a frozen marker, from deciding alone.
    weights = is_observed / (variances + compute_median(variances) / 10 + 1e-30)
    totals = weights.sum(1, keepdims=True)
    means = (weights[..., None] * residuals).sum(1) / np.maximum(totals, 1e-300)
    return np.linalg.lstsq(responses * (totals > 0), means)[0]
