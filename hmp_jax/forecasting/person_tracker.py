"""The state of one person in a stream or a crowd."""

import math
from collections import deque
from typing import Any

import numpy as np
from jaxtyping import Bool, Float
from numpy.typing import ArrayLike

from hmp_jax._internal.arguments import to_float_array
from hmp_jax._internal.errors import UserError
from hmp_jax.forecasting.rig_forecaster import Forecast, RigForecaster, Window
from hmp_jax.forecasting.rig_selection import (
    RigFactory,
    create_rig_without,
    find_hidden_joints,
)
from hmp_jax.motion.clip import Clip
from hmp_jax.retargeting.matching import list_missing_parts
from hmp_jax.streaming.body_shifts import Frames
from hmp_jax.streaming.frame_buffer import (
    LOOKBACK_SECONDS,
    MAX_BUFFERED_FRAMES,
    FrameBuffer,
    mask_invalid_joints,
)
from hmp_jax.streaming.radius_correction import RadiusCorrection
from hmp_jax.streaming.side_swaps import Pose

# Seconds between estimates of size, axes and visible limbs: just under an integer number of frames
# at common rates. A shorter interval follows changes sooner, and slows each push.
_UPDATE_INTERVAL = 0.19
_MIN_VISIBLE_FRACTION = 0.8  # of recent frames; less lets a flickering limb into the model's input
# Seconds between searches for limbs that names do not identify; it doubles after each search.
# Shorter intervals find such limbs sooner, and each search delays one push.
_MIN_INFERENCE_INTERVAL = 0.5
_MAX_INFERENCE_INTERVAL = 16.0


class PersonTracker:
    """Converts one person's frames to windows for a model, and its forecasts to clips.

    Attributes:
        rig: the model on the limbs that are visible.
        error: the message of the error that the newest frame caused, if any.
    """

    def __init__(self, create_rig: RigFactory, probability: float) -> None:
        self._create_rig = create_rig
        rig = create_rig(frozenset(), None)
        self.rig = rig
        self._frame_buffer = rig.create_frame_buffer()
        self._observed_reset_count = -1  # of the frame buffer, when the adapter last observed it
        self._next_fit_time = -math.inf
        self._fit: Any = None
        self._correction = RadiusCorrection(probability, rig.resampler.fps)
        self._frames: deque[tuple[float, Pose]] = deque(maxlen=MAX_BUFFERED_FRAMES)
        self._hidden_joints = frozenset[int]()
        self._last_rig_check = (-math.inf, b"")  # its time, and the joints observed then
        self._inference_frames: Frames | None = None  # whose geometry has identified limbs
        self._inference_interval = _MIN_INFERENCE_INTERVAL / 2
        self._last_inference_time = -math.inf
        self.error = ""

    @property
    def unavailable_reason(self) -> str:
        return self.error or self._frame_buffer.unavailable_reason

    def add_frame(self, time: float, positions: ArrayLike) -> None:
        """Raises `UserError` for `positions` of another type or shape, or an invalid `time`."""
        self.error = ""
        pose = to_float_array("positions", positions).copy()
        shape = (len(self.rig.adapter.skeleton), 3)
        if pose.shape != shape:
            raise UserError(f"positions must have shape {shape}, got {pose.shape}.")
        _append_frame(self.rig, self._frame_buffer, time, pose)
        while self._frames and not 0 < time - self._frames[0][0] <= LOOKBACK_SECONDS:
            self._frames.popleft()
        if self._frames and time <= self._frames[-1][0]:  # the clock was reset
            self._frames.clear()
        self._frames.append((time, pose))

    def get_window(self) -> Window | None:
        """Returns the model's input at the newest frame. Raises `UserError` for an invalid body."""
        time = self._frames[-1][0]
        past = self._frame_buffer.get_complete_window()
        if (past is None or self._hidden_joints) and self._update_rig(past is not None):
            past = self._frame_buffer.get_complete_window()
        if past is not None and self.rig.adapter.has_candidates and self._infer_limbs():
            past = self._frame_buffer.get_complete_window()
        if past is None:
            return None
        is_new_motion = self._observed_reset_count != self._frame_buffer.reset_count
        if is_new_motion:
            self._correction.clear_forecasts()
        if is_new_motion or time >= self._next_fit_time:
            self._observed_reset_count = -1  # so that a rejected body is examined in full again
            frame_count = self.rig.input_lengths[0] if is_new_motion else 1
            self.rig.adapter.observe_stream(past[-frame_count:], is_new_motion)
            self._fit = self.rig.adapter.fit_rig(past)
            self._next_fit_time = time + _UPDATE_INTERVAL
            self._observed_reset_count = self._frame_buffer.reset_count
        return Window(past, self._frame_buffer.is_occluded, self._fit)

    def create_clip(self, window: Window, forecast: Forecast) -> Clip:
        """Returns the `forecast` from the newest frame's `window`, with its radii corrected."""
        future, radii = forecast
        if radii is not None:
            time, pose = self._frames[-1]
            observed = np.where(np.isnan(pose), np.nan, window.past[-1])
            radii = self._correction.correct_radii(time, observed, future, radii)
        return self.rig.create_clip(future, radii)

    def _update_rig(self, has_window: bool) -> bool:
        """Drops hidden limbs if there is no window, and else restores those that have reappeared.

        Returns whether the rig has changed.
        """
        time, pose = self._frames[-1]
        check_time, check_mask = self._last_rig_check
        mask = _find_observed_joints(pose).tobytes()
        if 0 < time - check_time < _UPDATE_INTERVAL and (has_window or mask == check_mask):
            return False
        self._last_rig_check = (time, mask)
        if has_window:
            start = time - self._frame_buffer.min_seconds
            frames = np.array([pose for frame_time, pose in self._frames if frame_time >= start])
            is_visible = _find_observed_joints(frames).mean(0) >= _MIN_VISIBLE_FRACTION
            hidden_joints = self._hidden_joints - set(np.flatnonzero(is_visible).tolist())
        else:
            frames = np.array([pose for _, pose in self._frames])
            hidden_joints = find_hidden_joints(self.rig, mask_invalid_joints(frames))
        if hidden_joints == self._hidden_joints:
            return False
        return self._replace_rig(hidden_joints, self._inference_frames, has_window)

    def _infer_limbs(self) -> bool:
        """Searches the recent frames for limbs if that is due. Returns whether the rig has changed.

        A complete body is final once the search has had the longest history, `LOOKBACK_SECONDS`.
        """
        time = self._frames[-1][0]
        if 0 <= time - self._last_inference_time < self._inference_interval:
            return False
        is_complete = not list_missing_parts(self.rig.adapter.match)
        if is_complete and self._inference_interval > LOOKBACK_SECONDS:
            return False
        self._last_inference_time = time
        self._inference_interval = min(2 * self._inference_interval, _MAX_INFERENCE_INTERVAL)
        frames = mask_invalid_joints(np.array([pose for _, pose in self._frames]))
        return self._replace_rig(self._hidden_joints, frames, True)

    def _replace_rig(
        self, hidden_joints: frozenset[int], inference_frames: Frames | None, needs_window: bool
    ) -> bool:
        """Matches the body again, and returns whether the rig has changed.

        If `needs_window`, a rig that would have no window is not adopted.
        """
        if not (rig := create_rig_without(self._create_rig, hidden_joints, inference_frames)):
            return False
        is_changed = rig.adapter.match != self.rig.adapter.match
        if is_changed:
            frame_buffer = rig.create_frame_buffer()
            for frame_time, frame_pose in self._frames:
                _append_frame(rig, frame_buffer, frame_time, frame_pose)
            if needs_window and frame_buffer.get_complete_window() is None:
                return False
            self.rig = rig
            self._frame_buffer = frame_buffer
            self._observed_reset_count = -1
        self._hidden_joints = hidden_joints
        self._inference_frames = inference_frames
        return is_changed


def _append_frame(rig: RigForecaster, frame_buffer: FrameBuffer, time: float, pose: Pose) -> None:
    frame_buffer.add_frame(time, rig.adapter.mark_gaps(pose[None], frame_buffer.has_moved)[0])


def _find_observed_joints(poses: Float[np.ndarray, "*batch 3"]) -> Bool[np.ndarray, " *batch"]:
    """Trackers mark a hidden joint with NaN or with (0, 0, 0)."""
    return np.isfinite(poses).all(-1) & poses.any(-1)
