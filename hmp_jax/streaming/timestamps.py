"""Estimation of capture times from timestamps that may be invalid or arrive in bursts."""

import math
from collections import deque

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError

_MIN_TIME_GAP = 0.25  # seconds; a longer step is a time gap, unless the model's input is longer
_RATE_SECONDS = 1.5  # over which the frame rate is measured; longer is steadier, and adapts later
# A frame is in a burst if its step is below this fraction of the mean step. A larger value mistakes
# more uneven timing for bursts.
_BURST_STEP_FRACTION = 0.3
_MIN_SPACED_FRACTION = 0.8  # if more frames are outside bursts, their timestamps are reliable
# A stream that starts with more time gaps than this, over more seconds than this, has a clock in
# another unit. Larger values tolerate a slower start of the tracker, and report the unit later.
_MAX_INITIAL_GAP_COUNT = 10
_MAX_INITIAL_GAP_SECONDS = 60.0


class TimestampBuffer:
    """Stores the timestamps since the last time gap, enough of them to cover `min_seconds`."""

    def __init__(self, min_seconds: float) -> None:
        self._max_step = max(min_seconds, _MIN_TIME_GAP)
        self._retention_seconds = min_seconds + _RATE_SECONDS
        self._timestamps: deque[float] = deque(maxlen=4096)
        # The last time of a second clock. A next timestamp that continues it confirms that clock.
        self._alternative_time = math.inf
        self._initial_gap_count = 0.0  # minus infinity after the first step that is no time gap
        self._total_gap_seconds = 0.0

    def add_timestamp(self, time: float) -> float:
        """Returns the duration of the time gap before `time`, or 0 if there is none."""
        if not math.isfinite(time):
            raise UserError(f"time must be a finite number of seconds, got {time}.")
        timestamps = self._timestamps
        if not timestamps:
            timestamps.append(time)
            return 0
        previous_time = timestamps[-1]
        step = time - previous_time
        is_gap = abs(step) > self._max_step
        if step <= 0 and not (is_gap and time > self._alternative_time):
            self._alternative_time = time if is_gap else math.inf
            raise UserError(f"time must increase, got {time} after {previous_time}.")
        time_gap = abs(step) if is_gap else 0
        self._alternative_time = previous_time if is_gap else math.inf
        while timestamps and (is_gap or timestamps[0] < time - self._retention_seconds):
            timestamps.popleft()
        timestamps.append(time)
        self._initial_gap_count += 1 if step > self._max_step else -math.inf
        self._total_gap_seconds += time_gap
        return time_gap

    def check_unit(self, time_gap: float) -> None:
        """Rejects a clock whose steps have all been time gaps."""
        if (
            self._initial_gap_count > _MAX_INITIAL_GAP_COUNT
            and self._total_gap_seconds > _MAX_INITIAL_GAP_SECONDS
        ):
            raise UserError(
                f"Frames are {time_gap:g} s apart, and the limit is {self._max_step:g} s. "
                "time must be in seconds."
            )

    def estimate_capture_times(self) -> Float[np.ndarray, " frame"]:
        """Returns the times with the newest at 0. A burst is spread over the pause before it."""
        times = np.array(self._timestamps) - self._timestamps[-1]
        mean_step = -times[0] / max(len(times) - 1, 1)
        is_spaced = times[1:] - times[:-1] >= _BURST_STEP_FRACTION * mean_step
        if is_spaced.all():
            return times
        indices = np.arange(len(times))
        burst_ends = np.flatnonzero(is_spaced)
        if is_spaced.mean() > _MIN_SPACED_FRACTION:
            burst_ends = np.union1d(burst_ends, [0, indices[-1]])
            return np.interp(indices, burst_ends, times[burst_ends])
        # Only a burst's last frame has no delay, and the newest burst may be incomplete.
        if len(burst_ends) > 1:
            first, last = burst_ends[0], burst_ends[-1]
            mean_step = (times[last] - times[first]) / (last - first)
        return (indices - indices[-1]) * mean_step
