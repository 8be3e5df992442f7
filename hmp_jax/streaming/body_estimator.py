"""Estimation of a tracked humanoid's size, up direction and handedness.

The body statistics are those of `Retargeting.compute_body_statistics`: the leg length, the vector
from the feet to the chest, and the forward offset of the knees and toes.
"""

from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hmp_jax.retargeting.humanoid import make_canonical_transform
from hmp_jax.retargeting.joint_attachment import Anchors, JointAttachment
from hmp_jax.retargeting.layout_detection import estimate_up
from hmp_jax.retargeting.proportions import require_plausible_layout
from hmp_jax.retargeting.up_axis import Direction
from hmp_jax.streaming.body_shifts import Frames

# The maximum weight of a stream's history in each statistic, in observations. More is steadier, and
# follows a change later. One pose shows the size, but only an average shows up, since people bend.
_MAX_WEIGHTS = np.array([2, 300, 300, 300, 300])
_MAX_WEIGHTS_AFTER_RESET = np.array([0, 300, 300, 300, 4])
_MAX_POSES = 300  # of a stream, from which up is estimated; more are steadier and slower
_POSES_PER_WINDOW = 6  # the stored poses that the model's window overlaps
# A stream's up is estimated again when its poses have grown by 1 in `_GROWTH_DIVISOR`, or after
# `_MAX_REFRESH_INTERVAL` observations. Each estimate takes about 2 ms, and follows the floor.
_GROWTH_DIVISOR = 5
_MAX_REFRESH_INTERVAL = 50
_MAX_CLIP_FRAMES = 20_000  # read from the end of a clip; bounds the time that a long clip takes
# In leg lengths. Smaller values detect more changes of person, and mistake more noise for one.
_MAX_SIZE_CHANGE = 0.2
_MAX_STATISTIC = 3  # a frame with a larger statistic is an outlier


class BodyEstimate(NamedTuple):
    transform: Float[np.ndarray, "3 3"]  # from the rig's row vectors to the model's axes, in mm
    marker_anchors: Anchors | None  # None for a rig with bones


class BodyEstimator:
    """Accumulates body statistics from a stream or a clip, and estimates the body from them.

    A stream's older observations decay. A clip's frames all have the same weight.
    """

    def __init__(self, attachment: JointAttachment, declared_up: Direction | None) -> None:
        self._attachment = attachment
        self._retargeting = attachment.rig
        self._declared_up = declared_up
        self._totals = np.zeros((2, 5))  # the sum and the count of each body statistic
        self._previous_statistics = np.zeros(5)
        self._poses: deque[Float[np.ndarray, "joint 3"]] = deque(maxlen=_MAX_POSES)
        self._observations_until_refresh = 0  # a refresh is due when this is negative
        self._up: Direction | None = None
        self._marker_anchors: Anchors | None = None

    def observe_stream(self, frames: Frames, is_reset: bool) -> None:
        """Adds a stream's newest `frames`. `is_reset` if they do not continue the previous ones."""
        totals = self._retargeting.sum_body_statistics(frames)
        statistics = totals[0] / np.maximum(totals[1], 1)
        max_weights = _MAX_WEIGHTS
        if is_reset:
            max_weights = _MAX_WEIGHTS_AFTER_RESET
            if _is_different_body(statistics - self._previous_statistics, statistics[0]):
                max_weights = np.zeros_like(max_weights)
                self._poses.clear()
            self._observations_until_refresh = 0
        self._totals *= np.minimum(max_weights / np.maximum(self._totals[1], 1), 1)
        self._totals += totals
        self._previous_statistics = statistics
        self._poses.extend(frames[::-3][::-1])
        self._observations_until_refresh -= 1

    def observe_clip(self, frames: Frames, past: Frames) -> None:
        """Adds the last `frames` that have the same body and axes as the window `past`."""
        leg_length = np.median(self._retargeting.compute_body_statistics(past)[:, 0])
        frames = frames[-_MAX_CLIP_FRAMES:]
        with np.errstate(over="ignore", invalid="ignore"):
            statistics = self._retargeting.compute_body_statistics(frames)
        frames = frames[~_find_excluded_frames(statistics, leg_length)]
        for segment in (frames, _remove_padding(past)):
            if len(segment):
                self._totals += self._retargeting.sum_body_statistics(segment)
        self._refresh_estimates(np.concatenate([frames, past[-1:]]))

    def estimate_body(self, past: Frames) -> BodyEstimate:
        """Returns the estimate from all observations. `past` is the current window."""
        if self._observations_until_refresh < 0:
            # A new stream has too few poses to show the foot contacts, so the window is added.
            older_poses = np.array(self._poses)[:-_POSES_PER_WINDOW]
            self._refresh_estimates(np.concatenate([older_poses, _remove_padding(past)]))
            interval = min(len(self._poses) // _GROWTH_DIVISOR, _MAX_REFRESH_INTERVAL)
            self._observations_until_refresh = interval - 1
        transform = make_canonical_transform(self._totals, self._up)
        return BodyEstimate(transform, self._marker_anchors)

    def _refresh_estimates(self, frames: Frames) -> None:
        """Estimates up and the marker anchors, which is too slow for every observation."""
        require_plausible_layout(frames, self._retargeting)
        leg_length = self._totals[0, 0] / max(self._totals[1, 0], 1)
        self._up = estimate_up(self._retargeting, frames, leg_length, self._declared_up)
        if not len(self._retargeting.skeleton.bones):
            self._marker_anchors = self._attachment.attach_to_nearest_bones(frames, leg_length)


def _is_different_body(
    change: Float[np.ndarray, "*batch 5"], leg_length: float
) -> Bool[np.ndarray, "*batch"]:
    """Returns whether a sudden `change` of the statistics means another person, unit or up axis."""
    is_resized = abs(change[..., 0]) > _MAX_SIZE_CHANGE * leg_length
    is_rotated = np.linalg.norm(change[..., 1:4], axis=-1) > leg_length
    return is_resized | is_rotated


def _find_excluded_frames(
    statistics: Float[np.ndarray, "frame 5"], leg_length: float
) -> Bool[np.ndarray, " frame"]:
    """Returns the frames that are outliers, or that show another body than the last frame does."""
    is_excluded = (abs(statistics) > _MAX_STATISTIC * leg_length).any(1)
    valid_indices = np.flatnonzero(np.isfinite(statistics).all(1) & ~is_excluded)
    changes = np.diff(statistics[valid_indices], axis=0)
    jumps = changes * _is_different_body(changes, leg_length)[:, None]
    # In a cumulative sum from the end, the jumps into and out of a glitch cancel.
    later_jumps = jumps[::-1].cumsum(0)[::-1]
    is_excluded[valid_indices[:-1]] = _is_different_body(later_jumps, leg_length)
    return is_excluded


def _remove_padding(past: Frames) -> Frames:
    """Returns a window without the repetitions of its first pose."""
    first_change = int((abs(past - past[0]) > 0).any((1, 2)).argmax())
    return past[max(first_change - 1, 0) :]
