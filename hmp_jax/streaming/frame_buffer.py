"""The recent frames of a tracked body, corrected for uneven timing, outliers and missing joints."""

import functools
from collections import deque
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax.motion.resampling import MAX_EXTRAPOLATION_SECONDS, fill_gaps, make_cubic_matrix
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.streaming.body_shifts import Frames, get_min_shift, remove_body_shifts
from hmp_jax.streaming.outlier_filter import JointRoles, OutlierFilter
from hmp_jax.streaming.side_swaps import Pose, find_counterparts
from hmp_jax.streaming.timestamps import TimestampBuffer

MAX_BUFFERED_FRAMES = 4096
# How far back a joint is searched for before it counts as hidden. A longer time bridges longer
# occlusions, and delays the forecast of the remaining limbs.
LOOKBACK_SECONDS = 2.0


@functools.lru_cache(8)  # all people in a crowd have the same timestamps
def _compute_weights(times: bytes, new_times: bytes) -> Float[np.ndarray, "new frame"]:
    return make_cubic_matrix(np.frombuffer(times), np.frombuffer(new_times))


class FrameBuffer:
    """Buffers the frames for a model whose input is a number of poses in `input_lengths` at `fps`.

    It resets after a time gap or a jump, and when most of the `required_joints` are occluded.

    Attributes:
        offsets: the times of the model's input frames, with the newest at 0.
        min_seconds: the duration of the model's shortest input.
        max_seconds: the duration of its longest.
        has_moved: the joints observed off the origin since the last jump or time gap.
        reset_count: how often the buffer has been cleared.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        required_joints: list[int],
        attached_joints: list[int],
        input_lengths: range,
        fps: float,
        match: Mapping[str, str] | None = None,
    ) -> None:
        joint_count = len(skeleton)
        is_attached = np.zeros(joint_count, bool)
        is_attached[attached_joints] = True
        counterparts = find_counterparts(skeleton, match or {})
        self.roles = JointRoles(np.array(required_joints), is_attached, counterparts)
        self.offsets = np.arange(1 - input_lengths[-1], 1) / fps
        self.min_seconds = (input_lengths[0] - 1) / fps
        self.max_seconds = (input_lengths[-1] - 1) / fps
        self.has_moved = np.zeros(joint_count, bool)
        self.reset_count = 0
        self._reset_cause = ""
        self._frames_without_shift = 0
        self._skeleton = skeleton
        self._timestamps = TimestampBuffer(self.min_seconds)
        self._filter = OutlierFilter(self.roles, swap_timeout=self.max_seconds)
        self._frames: deque[tuple[Pose, Pose]] = deque(maxlen=MAX_BUFFERED_FRAMES)
        self._times = np.zeros(0)  # of the frames, with the newest at 0
        # Each joint where it was last observed, moved along with its parent since.
        self._propagated = np.full((joint_count, 3), np.nan)
        self._seconds_missing = np.full(joint_count, np.inf)

    @property
    def is_occluded(self) -> Bool[np.ndarray, " joint"]:
        """The joints that have been missing for too long to extrapolate."""
        return self._seconds_missing > MAX_EXTRAPOLATION_SECONDS

    @property
    def unavailable_reason(self) -> str:
        """Why the frames make no input for a model; empty if they do."""
        if self._filter.is_rejected:
            return "a frame that jumps away from those before it"
        past = self._resample_frames()
        is_missing = self.is_occluded if past is None else np.isnan(past[-1, :, 0])
        if joints := [joint for joint in self.roles.required if is_missing[joint]]:
            names = ", ".join(self._skeleton.names[joint] for joint in joints)
            if self._filter.is_distant[joints].any():
                return f"only NaN or impossible positions for {names}"
            return f"only NaN for {names}"
        if past is None:
            return f"less than {self.min_seconds:.2f} s of continuous motion{self._reset_cause}"
        return ""

    def add_frame(self, time: float, pose: Pose) -> None:
        if time_gap := self._timestamps.add_timestamp(time):
            self._reset(f" since the clock jumped by {time_gap:.3g} s")
            self._filter.reset()
            self._timestamps.check_unit(time_gap)
        times = self._timestamps.estimate_capture_times()
        step = -times[-2] if len(times) > 1 else time_gap
        previous_size = self._filter.size
        filtered = self._filter.filter_pose(step, mask_invalid_joints(pose))
        pose, has_jumped, relabelling, body_error = filtered
        self._frames_without_shift += 1
        if not body_error <= get_min_shift(step):  # NaN too
            self._frames_without_shift = 0
        if relabelling is not None:
            pose = pose[relabelling]
            self._relabel_joints(relabelling)
        if has_jumped:
            self._reset(" since the body jumped")
        if not self._frames and previous_size > 0:
            scale = self._filter.size / previous_size
            if not 0.5 < scale < 2:  # the unit has changed
                self._propagated = self._propagated * scale
        is_observed = np.isfinite(pose[:, 0])
        if has_jumped or time_gap:
            self.has_moved = np.zeros_like(is_observed)
        if not self.has_moved.all():
            self.has_moved = self.has_moved | (is_observed & pose.any(1))
        if is_observed.all():
            self._propagated = pose
            self._seconds_missing[:] = 0
        else:
            self._propagate_joints(pose, is_observed)
            self._seconds_missing = np.where(is_observed, 0, self._seconds_missing + step)
            if 2 * self.is_occluded[self.roles.required].sum() > len(self.roles.required):
                self._reset("")
                return
        self._frames.append((pose, self._propagated))
        stale_count = max(int(times.searchsorted(-self.max_seconds)) - 2, 0)
        while len(self._frames) > max(len(times) - stale_count, min(len(times), 4)):
            self._frames.popleft()
        self._times = times[-len(self._frames) :]

    def get_complete_window(self) -> Frames | None:
        """Returns the model's input, or None if there is an `unavailable_reason`."""
        past = self._resample_frames()
        return None if past is None or np.isnan(past[-1, self.roles.required, 0]).any() else past

    def _resample_frames(self) -> Frames | None:
        """Returns the frames at the `offsets`, or None if they last under `min_seconds`.

        If they last under `max_seconds`, the first pose is repeated.
        """
        if not self._frames or self._filter.is_rejected:
            return None
        if -self._times[0] < self.min_seconds * 0.999:
            return None
        poses = np.array([pose for pose, _ in self._frames])
        is_missing = np.isnan(poses[..., 0])
        has_missing = is_missing.any()
        if has_missing and self.is_occluded.any():
            is_propagated = np.logical_and.accumulate(is_missing[::-1])[::-1] & self.is_occluded
            propagated_poses = np.array([propagated for _, propagated in self._frames])
            poses[is_propagated] = propagated_poses[is_propagated]
        if self._frames_without_shift < len(poses):
            poses = remove_body_shifts(poses, self._times, self.roles.required)
        start = self._times[0]
        if has_missing:
            # Long before a joint first appeared, its position cannot be extrapolated.
            appearance = is_missing[:, self.roles.required].argmin(0).max()
            start = min(self._times[appearance], -self.min_seconds)
            has_gaps = is_missing.any(0)
            poses[:, has_gaps] = fill_gaps(poses[:, has_gaps], self._times)
        first = self.offsets[self.offsets.searchsorted(start - 1e-3 * self.min_seconds - 1e-9)]
        times = self._times.round(12)  # so that evenly spaced frames hit the cache
        weights = _compute_weights(times.tobytes(), np.maximum(self.offsets, first).tobytes())
        return (weights @ poses.reshape(len(poses), -1)).reshape(len(weights), -1, 3)

    def _reset(self, cause: str) -> None:
        self._frames.clear()
        self.reset_count += 1
        self._reset_cause = cause

    def _relabel_joints(self, permutation: Int[np.ndarray, " joint"]) -> None:
        frames = [(pose[permutation], propagated[permutation]) for pose, propagated in self._frames]
        self._frames = deque(frames, MAX_BUFFERED_FRAMES)
        self._propagated = self._propagated[permutation]
        self._seconds_missing = self._seconds_missing[permutation]

    def _propagate_joints(self, pose: Pose, is_observed: Bool[np.ndarray, " joint"]) -> None:
        displacements = pose - self._propagated
        is_tracked = is_observed & (self._seconds_missing == 0)
        if not is_tracked.any():  # all joints were missing, so the body may have moved
            is_tracked = np.isfinite(displacements[:, 0])
        mean_displacement = displacements[is_tracked].sum(0) / max(is_tracked.sum(), 1)
        propagated = np.where(is_observed[:, None], pose, self._propagated + mean_displacement)
        for joint in np.flatnonzero(~is_observed).tolist() if len(self._skeleton.bones) else ():
            if ancestors := [a for a in self._skeleton.iter_ancestors(joint) if is_tracked[a]]:
                propagated[joint] = self._propagated[joint] + displacements[ancestors[0]]
        self._propagated = propagated


def mask_invalid_joints(poses: Float[np.ndarray, "*batch 3"]) -> Float[np.ndarray, "*batch 3"]:
    """Returns `poses` with NaN for each joint that has a NaN, or a value whose square overflows."""
    is_valid = abs(poses) < 1e100
    return poses if is_valid.all() else np.where(is_valid.all(-1, keepdims=True), poses, np.nan)
