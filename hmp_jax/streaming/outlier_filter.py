"""Rejection of a tracker's outliers, by limits on a body's motion between two frames.

Lengths are in body sizes, so that the unit does not matter. A body's size is the median distance of
its joints from their centre: about 0.35 m for a person.
"""

import dataclasses
import functools
import math
from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax.motion.resampling import MAX_EXTRAPOLATION_SECONDS
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.streaming.side_swaps import Pose, SwapCorrector

# Larger limits accept more abrupt motion, and also larger faults.
_MAX_RADIUS = 10  # body sizes from the centre to any part of a person
_TOLERANCE = 0.6  # body sizes from the predicted position; a single joint gets twice as much
_BODY_ACCELERATION = 30.0  # body sizes/s², added to the tolerance of the whole body
_JOINT_ACCELERATION = 250.0  # body sizes/s², added to the tolerance of a single joint
_NOISE_FACTOR = 4  # the tolerance is at least this multiple of the tracker's typical error
_INITIAL_SPEED = 30.0  # body sizes/s that a body may have when first observed
_MIN_SWAP_DISTANCE = 0.15  # body sizes; closer joints are not worth exchanging
_SWAP_NOISE_FACTOR = 2  # nor are joints closer than this multiple of the tracker's typical error
_MEASUREMENT_INTERVAL = 0.2  # seconds between measurements of the size in regular motion
_SMOOTHING_SECONDS = 0.02  # of velocities; more suppresses noise, and lags behind acceleration


def compute_median(values: Float[np.ndarray, " joint"]) -> float:
    """Returns the lower median without NaN. On so few values, NumPy's takes ten times as long."""
    ordered = sorted(value for value in values.tolist() if value == value)
    return ordered[(len(ordered) - 1) // 2] if ordered else math.nan


def measure_body(joints: Float[np.ndarray, "body 3"]) -> tuple[Float[np.ndarray, " 3"], float]:
    """Returns the centre and the size of the `joints` that are not NaN."""
    ordered = np.sort(joints, axis=0)  # NaN comes last
    centre = ordered[np.isfinite(ordered[:, 0]).sum() // 2]
    return centre, compute_median(compute_lengths(joints - centre))


@dataclasses.dataclass(frozen=True, eq=False)
class JointRoles:
    """The `required` joints move as one body, and the attached ones are never far from it."""

    required: Int[np.ndarray, " required"]
    is_attached: Bool[np.ndarray, " joint"]
    counterparts: Int[np.ndarray, " joint"]

    @functools.cached_property
    def pairs(self) -> Int[np.ndarray, "2 pair"]:
        """The required joints that have a counterpart, and those counterparts."""
        pairs = {tuple(sorted((joint, self.counterparts[joint]))) for joint in self.required}
        return np.array([pair for pair in pairs if pair[0] != pair[1]], int).reshape(-1, 2).T

    @functools.cached_property
    def _mean_weights(self) -> Float[np.ndarray, " required"]:
        return np.full(len(self.required), 1 / len(self.required))

    def average_required(
        self, vectors: Float[np.ndarray, "*batch joint 3"]
    ) -> Float[np.ndarray, "*batch 3"]:
        return self._mean_weights @ vectors.take(self.required, -2)


class Regularity(NamedTuple):
    is_regular: Bool[np.ndarray, " *batch"]
    body_error: Float[np.ndarray, " *batch"]  # of the required joints' mean, in body sizes


def check_regularity(
    poses: Float[np.ndarray, "*batch joint 3"],
    extrapolated: Float[np.ndarray, "*batch joint 3"],
    size: Float[np.ndarray, " *batch"] | float,
    roles: JointRoles,
) -> Regularity:
    """Tests whether `poses` smoothly continue the two frames that they are `extrapolated` from.

    `OutlierFilter` accepts a regular pose as it is, so a run of them need not pass through it.
    """
    errors = poses - extrapolated
    distances = compute_lengths(errors)
    max_distance = distances.max(-1)
    if math.isnan(max_distance.sum()):  # a joint may be missing on both sides
        is_missing = np.isnan(poses[..., 0]) & np.isnan(extrapolated[..., 0])
        max_distance = np.where(is_missing & ~is_missing.all(-1)[..., None], 0, distances).max(-1)
    is_regular = max_distance < _TOLERANCE / 2 * size
    if (max_distance > _MIN_SWAP_DISTANCE * size).any():
        left, right = roles.pairs
        actual, expected = (x.take(left, -2) - x.take(right, -2) for x in (poses, extrapolated))
        is_regular &= ~(np.vecdot(actual, expected) < 0).any(-1)
    return Regularity(is_regular, compute_lengths(roles.average_required(errors)) / size)


def check_recording(frames: Float[np.ndarray, "frame joint 3"], roles: JointRoles) -> Regularity:
    """Applies `check_regularity` to evenly spaced `frames`, from the third on.

    The filter measures the body periodically, so here a joint near `_MAX_RADIUS` is irregular.
    """
    with np.errstate(all="ignore"):
        radii = compute_lengths(frames[2:] - roles.average_required(frames[2:])[:, None])
        size = np.median(radii[:, roles.required], axis=1)
        is_distant = (radii[:, roles.is_attached] >= _MAX_RADIUS / 2 * size[:, None]).any(1)
        extrapolated = 2 * frames[1:-1] - frames[:-2]
        is_regular, body_error = check_regularity(frames[2:], extrapolated, size, roles)
    return Regularity(is_regular & ~is_distant, body_error)


class FilteredPose(NamedTuple):
    pose: Pose  # with swaps corrected, and NaN for outliers
    is_discontinuous: bool  # the pose begins another motion
    relabelling: Int[np.ndarray, " joint"] | None  # permutes this and all earlier poses
    body_error: float  # as in `Regularity`


class OutlierFilter:
    """Tracks each joint at constant velocity, and tests each pose against that prediction.

    Attributes:
        size: the body's size, in the unit of the poses.
        is_distant: the joints that were too far from the body at the last measurement.
        is_rejected: whether the newest frame was rejected entirely.
    """

    def __init__(self, roles: JointRoles, swap_timeout: float) -> None:
        joint_count = len(roles.counterparts)
        self._roles = roles
        self._swap_corrector = SwapCorrector(roles.counterparts, roles.required, swap_timeout)
        self._recent_errors = deque([0.0] * 16, maxlen=16)
        self._previous_step = 0.0
        self._position = np.zeros((joint_count, 3))
        self._velocity = np.zeros((joint_count, 3))
        self._seconds_since_accepted = np.zeros(joint_count)
        self._seconds_since_observed = np.zeros(joint_count)
        self.size = math.nan
        self.is_distant = np.zeros(joint_count, bool)
        self.reset()

    def reset(self) -> None:
        """Accepts the next frame, wherever it is."""
        self._previous_poses = [np.full_like(self._position, np.nan)] * 2
        self._position[:] = np.nan
        self._velocity[:] = 0
        self._speed_uncertainty = _INITIAL_SPEED
        self._seconds_since_measured = math.inf
        self._swap_corrector.reset()
        self.is_rejected = False

    def filter_pose(self, step: float, pose: Pose) -> FilteredPose:
        """Takes the `pose` that follows the previous one by `step` seconds."""
        self._position[self._seconds_since_accepted > MAX_EXTRAPOLATION_SECONDS] = np.nan
        self._seconds_since_accepted += step
        self._seconds_since_observed += step
        self._seconds_since_measured += step
        older_pose, previous_pose = self._previous_poses
        step_ratio = step / self._previous_step if self._previous_step else 1.0
        extrapolated = previous_pose + (previous_pose - older_pose) * step_ratio
        is_regular, body_error = check_regularity(pose, extrapolated, self.size, self._roles)
        predicted = self._position + self._velocity * self._seconds_since_accepted[:, None]
        typical_error = sorted(self._recent_errors)[4]
        residuals = pose - predicted
        errors = compute_lengths(residuals)
        swaps = None
        min_distance = max(_MIN_SWAP_DISTANCE * self.size, _SWAP_NOISE_FACTOR * typical_error)
        if not is_regular and np.fmax.reduce(errors[self._roles.required]) > min_distance:
            swaps = self._swap_corrector.find_swaps(pose, predicted, min_distance)
        if swaps is not None:
            pose = pose[self._swap_corrector.to_permutation(swaps)]
            residuals = pose - predicted
            errors = compute_lengths(residuals)
        if (median_error := compute_median(errors[self._roles.required])) >= 0:
            self._recent_errors.append(median_error)

        size = self.size
        is_observed = pose[:, 0] == pose[:, 0]
        min_limit = max(_TOLERANCE * size, _NOISE_FACTOR * typical_error)
        is_suspect = not is_regular and (
            self.is_rejected or not errors.max(where=is_observed, initial=0) < min_limit
        )
        if is_suspect or self._seconds_since_measured > _MEASUREMENT_INTERVAL:
            pose, size = self._remove_distant_joints(pose)
            is_observed = pose[:, 0] == pose[:, 0]
        is_discontinuous = False
        if is_suspect:
            # min(size, self.size), so that an outlier cannot raise its own threshold.
            errors = np.where(is_observed, errors, np.nan)
            is_outlier, has_jumped = self._test_errors(errors, min(size, self.size), typical_error)
            # One frame that jumps is a glitch. A second in a row shows that the jump is permanent.
            is_permanent = is_outlier & (self._seconds_since_accepted > MAX_EXTRAPOLATION_SECONDS)
            is_discontinuous = bool(
                is_permanent[self._roles.required].any() or (has_jumped and self.is_rejected)
            )
            if is_discontinuous:
                self.reset()
                residuals[:] = np.nan
            else:
                pose = np.where((is_outlier | has_jumped)[:, None], np.nan, pose)
                self.is_rejected = has_jumped
        self._previous_poses = [self._previous_poses[1], pose]
        self._previous_step = step
        self._seconds_since_observed[is_observed] = 0
        if self.is_rejected:
            return FilteredPose(pose, False, None, body_error)
        self._update_tracks(step, pose, residuals)
        self.size = size
        relabelling = self._swap_corrector.count_vote(step, swaps)
        if relabelling is not None:
            self._relabel_joints(relabelling)
        return FilteredPose(pose, is_discontinuous, relabelling, body_error)

    def _relabel_joints(self, permutation: Int[np.ndarray, " joint"]) -> None:
        self._previous_poses = [pose[permutation] for pose in self._previous_poses]
        self._position = self._position[permutation]
        self._velocity = self._velocity[permutation]
        self._seconds_since_accepted = self._seconds_since_accepted[permutation]
        self._seconds_since_observed = self._seconds_since_observed[permutation]

    def _test_errors(
        self, errors: Float[np.ndarray, " joint"], size: float, typical_error: float
    ) -> tuple[Bool[np.ndarray, " joint"], bool]:
        """Returns which joints are too far from their prediction, and whether the whole body is."""
        if not size > 0:
            return np.zeros(len(errors), bool), False
        seconds = self._seconds_since_observed
        tolerance = _TOLERANCE + self._speed_uncertainty * seconds
        body_limit = size * (tolerance + _BODY_ACCELERATION * seconds**2)
        joint_limit = size * (tolerance + _TOLERANCE + _JOINT_ACCELERATION * seconds**2)
        is_displaced = errors > np.maximum(body_limit, _NOISE_FACTOR * typical_error)
        is_outlier = errors > np.maximum(joint_limit, 2 * _NOISE_FACTOR * typical_error)
        flags = np.array([is_displaced, is_outlier, errors >= 0])
        displaced_count, outlier_count, tested_count = flags[:, self._roles.required].sum(1)
        return is_outlier, bool(max(2 * displaced_count, 3 * outlier_count) > tested_count)

    def _remove_distant_joints(self, pose: Pose) -> tuple[Pose, float]:
        """Returns `pose` with NaN for the joints beyond `_MAX_RADIUS`, and the body's size."""
        body = pose[self._roles.required]
        if 2 * np.isfinite(body[:, 0]).sum() <= len(body):
            return pose, self.size
        centre, size = measure_body(body)
        self._seconds_since_measured = 0
        is_distant = self._roles.is_attached & (
            compute_lengths(pose - centre) >= _MAX_RADIUS * size
        )
        # A frame whose joints all have one value means that no person was detected.
        self.is_distant = is_distant | is_distant[self._roles.required].all()
        return np.where(self.is_distant[:, None], np.nan, pose), size or self.size

    def _update_tracks(self, step: float, pose: Pose, residuals: Pose) -> None:
        change = residuals / (_SMOOTHING_SECONDS + self._seconds_since_accepted[:, None])
        is_tracked = np.isfinite(change + pose)
        if is_tracked.all():
            self._velocity += change
            self._position[:] = pose
            self._seconds_since_accepted[:] = 0
        else:
            is_observed = np.isfinite(pose)
            velocity = np.where(is_tracked, self._velocity + change, 0)
            np.copyto(self._velocity, velocity, where=is_observed)
            np.copyto(self._position, pose, where=is_observed)
            self._seconds_since_accepted[is_observed[:, 0]] = 0
            if not is_tracked.any():
                self._speed_uncertainty = _INITIAL_SPEED
                return
        self._speed_uncertainty *= _SMOOTHING_SECONDS / (_SMOOTHING_SECONDS + step)
