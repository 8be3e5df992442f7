"""Forecasting from the end of a recording, or from each of its frames."""

import contextlib
import functools
import itertools
import math
from collections.abc import Iterable, Iterator
from typing import Any

from hmp_jax._internal.errors import UserError
from hmp_jax.forecasting.rig_forecaster import RigForecaster, Window
from hmp_jax.forecasting.rig_selection import RigFactory, create_rig_without, find_hidden_joints
from hmp_jax.motion.clip import Clip
from hmp_jax.streaming.clip_replay import ClipReplay

_FIT_INTERVAL = 1.0  # seconds; refitting more often is slower, and follows a changing rig sooner
# Limits on a batch, in windows and in joint positions. Larger batches are faster, and take memory.
_MAX_BATCH_SIZE = 64
_MAX_BATCH_POSITIONS = 4_000_000


class _WindowReader:
    """Reads one rig's windows from a clip, and fits the rig to them."""

    def __init__(self, rig: RigForecaster, clip: Clip, only_end: bool) -> None:
        self.rig = rig
        self.replay = ClipReplay(clip, rig.create_frame_buffer, rig.adapter.mark_gaps, only_end)
        self._fps = clip.fps
        self._fit: Any = None
        self._fit_expiry_frame = 0.0

    def get_fitted_window(self, frame: int) -> Window | None:
        """Returns the window with a recent fit. `frame` must increase from call to call."""
        window = self.replay.get_window(frame)
        if window is None:
            self._fit_expiry_frame = 0
            return None
        past, is_occluded = window
        if frame >= self._fit_expiry_frame:
            self._fit = self.rig.adapter.fit_rig(past)
            self._fit_expiry_frame = frame + _FIT_INTERVAL * self._fps
        return Window(past, is_occluded, self._fit)

    def observe_clip(self, frames: Iterable[int]) -> Window | None:
        """Passes the adapter the clip up to the first of these `frames` that has a window.

        Returns that window, without a fit.
        """
        for frame in frames:
            if window := self.replay.get_window(frame):
                past, is_occluded = window
                self.rig.adapter.observe_clip(self.replay.positions[: frame + 1], past)
                return Window(past, is_occluded, None)
        return None

    def observe_complete_clip(self) -> bool:
        """Passes the adapter as much of the clip as ends in a window. Returns whether any does."""
        stride = math.ceil(self._fps / 4)
        return self.observe_clip(range(len(self.replay.positions) - 1, 0, -stride)) is not None


def forecast_from_end(rig: RigForecaster, clip: Clip) -> list[Clip]:
    reader = _WindowReader(rig, clip, only_end=True)
    window = reader.observe_clip([len(clip.positions) - 1])
    if window is None:
        raise UserError(f"The end of the clip has {reader.replay.unavailable_reason}.")
    return rig.forecast_clips(window._replace(fit=rig.adapter.fit_rig(window.past)))


def forecast_along(
    rig: RigForecaster, create_rig: RigFactory, clip: Clip, every: int
) -> Iterator[tuple[int, Clip]]:
    """Rejects an unusable clip eagerly, and forecasts lazily as the iterator is read."""
    reader = _WindowReader(rig, clip, only_end=False)
    if not reader.observe_complete_clip():
        reason = reader.replay.unavailable_reason
        raise UserError(f"The clip has no window to forecast from: it has {reason}.")
    position_count = rig.resampler.seconds * clip.fps * len(clip.joint_names)
    batch_size = min(_MAX_BATCH_SIZE, math.ceil(_MAX_BATCH_POSITIONS / position_count))
    return _forecast_batches(_iterate_windows(reader, create_rig, clip, every), batch_size)


def _iterate_windows(
    reader: _WindowReader, create_rig: RigFactory, clip: Clip, every: int
) -> Iterator[tuple[RigForecaster, int, Window]]:
    """Yields the windows of `reader`, or of a rig with fewer limbs while some are hidden."""
    readers: dict[tuple[int, ...], _WindowReader | None] = {
        tuple(reader.rig.adapter.required_joints): None
    }

    @functools.lru_cache(64)
    def get_partial_reader(hidden_joints: frozenset[int]) -> _WindowReader | None:
        if not (rig := create_rig_without(create_rig, hidden_joints, clip.positions)):
            return None
        key = tuple(rig.adapter.required_joints)
        if key not in readers:
            readers[key] = None
            partial_reader = _WindowReader(rig, clip, only_end=False)
            with contextlib.suppress(UserError):  # the remaining limbs make no plausible body
                if partial_reader.observe_complete_clip():
                    readers[key] = partial_reader
        return readers[key]

    replay = reader.replay
    for frame in range(0, len(clip.positions), every):
        if window := reader.get_fitted_window(frame):
            yield reader.rig, frame, window
            continue
        recent_frames = replay.positions[max(frame - replay.lookback_count, 0) : frame + 1]
        hidden_joints = find_hidden_joints(reader.rig, recent_frames)
        partial_reader = get_partial_reader(hidden_joints) if hidden_joints else None
        if partial_reader and (window := partial_reader.get_fitted_window(frame)):
            yield partial_reader.rig, frame, window


def _forecast_batches(
    windows: Iterator[tuple[RigForecaster, int, Window]], batch_size: int
) -> Iterator[tuple[int, Clip]]:
    previous_batch: Iterable[tuple[int, Clip]] = ()
    for rig, group in itertools.groupby(windows, lambda item: item[0]):
        for batch in itertools.batched(group, batch_size):
            _, frames, batch_windows = zip(*batch, strict=True)
            forecasts = rig.forecast_batch(batch_windows, batch_size)
            yield from previous_batch  # overlaps with the device's computation of this batch
            previous_batch = zip(frames, itertools.starmap(rig.create_clip, forecasts), strict=True)
    yield from previous_batch
