"""Random access to the windows that a `FrameBuffer` would return along a clip."""

import math
from collections.abc import Callable

import numpy as np
from jaxtyping import Bool, Int

from hmp_jax._internal.errors import require
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.resampling import make_cubic_matrix
from hmp_jax.streaming.body_shifts import Frames, get_min_shift, remove_body_shifts
from hmp_jax.streaming.frame_buffer import LOOKBACK_SECONDS, FrameBuffer
from hmp_jax.streaming.outlier_filter import check_recording

JointMask = Bool[np.ndarray, " joint"]
# A root that leaves the origin in at most this fraction of the frames is fixed there. A larger
# value tolerates more glitches, and mistakes more missing roots for fixed ones.
_MAX_GLITCH_FRACTION = 0.05


class ClipReplay:
    """Replays a clip through a frame buffer, to get the model's input at any frame.

    The outlier filter accepts regular frames unchanged, so a window of them is resampled directly.

    Attributes:
        positions: the clip's positions, with NaN for the gaps that `mark_gaps` finds.
        lookback_count: the number of frames that are replayed before a window.
    """

    def __init__(
        self,
        clip: Clip,
        create_buffer: Callable[[], FrameBuffer],
        mark_gaps: Callable[[Frames, JointMask], Frames],
        only_end: bool,
    ) -> None:
        """With `only_end`, only the last frame's window may be requested."""
        self._clip = clip
        self._create_buffer = create_buffer
        self._mark_gaps = mark_gaps
        self._buffer = create_buffer()
        frame_count = len(clip.positions)
        min_seconds = self._buffer.min_seconds
        max_seconds = self._buffer.max_seconds
        min_count = math.ceil(min_seconds * clip.fps * 0.999) + 1
        require(
            frame_count >= min_count,
            f"The clip is too short: it has {frame_count} frames, and the model needs "
            f"{min_seconds:.2f} s, which is {min_count} frames at {clip.fps:g} Hz.",
        )
        self.positions = clip.positions
        self._has_moved = np.zeros(len(clip.joint_names), bool)
        if not clip.animation:
            self._has_moved = (np.abs(clip.positions) > 0).any(2).mean(0) > _MAX_GLITCH_FRACTION
            self.positions = mark_gaps(clip.positions, self._has_moved)
        self.lookback_count = 2 + math.ceil(max(LOOKBACK_SECONDS, max_seconds) * clip.fps)
        self._next_frame = -math.inf
        self._times = np.arange(-math.ceil(max_seconds * clip.fps) - 2, 1) / clip.fps
        self._weights = make_cubic_matrix(self._times, self._buffer.offsets)
        start = max(frame_count - 1 - self.lookback_count, 0) if only_end else 0
        is_regular, may_have_shifted = self._classify_frames(start)
        self._ends_regular_window = _count_consecutive(is_regular) >= len(self._times) + 2
        self._ends_unshifted_window = _count_consecutive(~may_have_shifted) >= len(self._times)

    @property
    def unavailable_reason(self) -> str:
        """Why `get_window` last returned None."""
        return self._buffer.unavailable_reason

    def get_window(self, frame: int) -> tuple[Frames, JointMask] | None:
        """Returns the model's input that ends at `frame` and its occluded joints, or None."""
        if self._ends_regular_window[frame]:
            frames = self.positions[frame + 1 - len(self._times) : frame + 1]
            if not self._ends_unshifted_window[frame]:
                frames = remove_body_shifts(frames, self._times, self._buffer.roles.required)
            past = self._weights @ frames.reshape(len(frames), -1)
            return past.reshape(len(past), -1, 3), np.isnan(frames[-1, :, 0])
        if not frame - self.lookback_count <= self._next_frame <= frame:
            self._buffer = self._create_buffer()
            self._buffer.has_moved = self._has_moved
            self._next_frame = max(frame - self.lookback_count, 0)
        for index in range(int(self._next_frame), frame + 1):
            pose = self._clip.positions[index : index + 1]
            if not self._clip.animation:
                pose = self._mark_gaps(pose, self._buffer.has_moved)
            self._buffer.add_frame(index / self._clip.fps, pose[0])
        self._next_frame = frame + 1
        past = self._buffer.get_complete_window()
        return None if past is None else (past, self._buffer.is_occluded)

    def _classify_frames(
        self, start: int
    ) -> tuple[Bool[np.ndarray, " frame"], Bool[np.ndarray, " frame"]]:
        """Returns which frames are regular, and which may follow a shift. Reads from `start` on."""
        frames = self.positions[start:]
        regularity = check_recording(frames, self._buffer.roles)
        is_observed = np.isfinite(frames[..., 0])
        is_regular = np.ones(len(self.positions), bool)
        is_regular[start:] = (is_observed == np.logical_or.accumulate(is_observed)).all(1)
        is_regular[start + 2 :] &= regularity.is_regular
        may_have_shifted = np.zeros(len(self.positions), bool)
        may_have_shifted[start + 2 :] = regularity.body_error > get_min_shift(1 / self._clip.fps)
        return is_regular, may_have_shifted


def _count_consecutive(flags: Bool[np.ndarray, " frame"]) -> Int[np.ndarray, " frame"]:
    """Returns the length of the run of true `flags` that ends at each index."""
    indices = np.arange(len(flags))
    return indices - np.maximum.accumulate(np.where(flags, -1, indices))
