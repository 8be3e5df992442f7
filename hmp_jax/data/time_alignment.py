"""Testing whether two segments are one performance, up to noise, speed and a similarity transform.

The segments are aligned in time and space. Between copies the residual is then only noise, which is
uncorrelated after 0.1 s. Between two performances of one action it is smooth.
"""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.resampling import resample_positions

Trajectory = Float[np.ndarray, "frame joint 3"]  # at 30 Hz
# Frames at 30 Hz. A longer window separates repeated performances better, and takes more time.
_MAX_HALF_WINDOW = 45
_MIN_WINDOW = 27
_NOISE_LAG = 3  # frames after which noise is uncorrelated, also if it was added at 12 Hz
_MOTION_LAG = 9  # frames over which the amount of motion is measured
_ITERATION_COUNT = 5
# The maximum smooth residual, as a fraction of the motion. Among 1,899 CMU recordings, the two
# most similar walks differ by 0.046.
_TOLERANCE = 0.03
_EARLY_STOP_RESIDUAL = 0.3  # the same fraction, above which the alignment stops early
_MIN_MOTION = 0.01  # in body sizes; with less, a segment is a still pose


class Alignment(NamedTuple):
    """Frame `first_frame + n` of one trajectory shows `second_frame + speed * n` of another."""

    first_frame: float
    second_frame: float
    speed: float


def is_same_performance(first: Trajectory, second: Trajectory, initial: Alignment) -> bool:
    """Returns whether the trajectories are equal around the `initial` alignment, but for noise."""
    return measure_difference(first, second, initial) < _TOLERANCE


def measure_difference(first: Trajectory, second: Trajectory, initial: Alignment) -> float:
    """Returns the RMS of the smooth residual after alignment, as a fraction of the motion.

    The result is infinite if the overlap is too short, barely moves or follows another path.
    """
    centre = round(initial.first_frame)
    speed = initial.speed
    second_centre = initial.second_frame + speed * (centre - initial.first_frame)
    frames = np.arange(
        max(centre - _MAX_HALF_WINDOW, 0), min(centre + _MAX_HALF_WINDOW, len(first))
    )
    for iteration in range(_ITERATION_COUNT):
        second_frames = second_centre + speed * (frames - centre)
        is_inside = (second_frames >= 0) & (second_frames <= len(second) - 1)
        if is_inside.sum() < _MIN_WINDOW:
            return np.inf
        target, target_path = _split_path(first[frames[is_inside]])
        resampled = resample_positions(second, np.arange(len(second)), second_frames[is_inside])
        source, source_path = _split_path(resampled)
        transform = _fit_similarity(source, target)
        residual = target - source @ transform
        smooth_variance = (residual[_NOISE_LAG:] * residual[:-_NOISE_LAG]).mean()
        displacements = ((target[_MOTION_LAG:] - target[:-_MOTION_LAG]) ** 2).mean((1, 2))
        motion_variance = np.median(displacements)
        if iteration and not smooth_variance < _EARLY_STOP_RESIDUAL**2 * motion_variance:
            return np.inf
        # A Gauss-Newton step on the offset and the speed.
        velocity = np.gradient(target - residual / 2, axis=0)
        gains = (velocity * velocity).sum((1, 2))
        basis = np.vander(frames[is_inside] - centre, 2)
        normal_matrix = basis.T * gains @ basis + 1e-12 * np.eye(2)
        step = np.linalg.solve(normal_matrix, (velocity * residual).sum((1, 2)) @ basis)
        speed, second_centre = [speed, second_centre] + speed * step
    noise_variance = max((residual**2).mean() - smooth_variance, 0)
    # Noise adds up to twice its variance to a displacement.
    motion_variance -= 2 * noise_variance
    if not motion_variance > max(noise_variance, _MIN_MOTION**2 * (target**2).sum(-1).mean()):
        return np.inf
    # One cyclic gait at two cadences has equal poses, but a retimed copy also has the same path.
    path_error = ((target_path - source_path @ transform) ** 2).mean()
    if path_error > _TOLERANCE**2 * ((target_path**2).mean() + motion_variance) + noise_variance:
        return np.inf
    sampling_error = 3 * noise_variance / residual.size**0.5
    return float(np.sqrt(max(smooth_variance - sampling_error, 0) / motion_variance))


def _split_path(trajectory: Trajectory) -> tuple[Trajectory, Float[np.ndarray, "frame 3"]]:
    """Returns the poses relative to their centroids, and the centroids relative to their mean."""
    centroids = trajectory.mean(1)
    return trajectory - centroids[:, None], centroids - centroids.mean(0)


def _fit_similarity(source: Trajectory, target: Trajectory) -> Float[np.ndarray, "3 3"]:
    """Returns the scaled rotation or reflection that takes `source` nearest to `target`."""
    points = source.reshape(-1, 3)
    left, singular_values, right = np.linalg.svd(points.T @ target.reshape(-1, 3))
    return left @ right * singular_values.sum() / ((points**2).sum() + 1e-30)
