"""Online correction of a stream's prediction radii, from the errors of its earlier forecasts."""

import math
from collections import deque
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.streaming.body_shifts import Frames
from hmp_jax.streaming.side_swaps import Pose

Radii = Float[np.ndarray, "frame joint"]
_UPDATE_INTERVAL = 0.1  # seconds; a shorter interval adapts sooner, and slows each push
_LEARNING_RATE = 0.06  # per update; a larger rate adapts sooner, and makes the radii noisier
# Bounds on the log of the factor. Wider bounds correct more, and take longer to recover from.
_MIN_LOG_FACTOR = -0.8
_MAX_LOG_FACTOR = 1.6


class _PendingForecast(NamedTuple):
    time: float
    trajectory: Frames  # the observed pose, followed by the forecast
    radii: Radii


class RadiusCorrection:
    """Adaptive conformal inference (Gibbs and Candès, 2021) on the log of a factor for each frame.

    The factor rises while too many joints fall outside their radii, and falls while too few do.
    """

    def __init__(self, probability: float, fps: float) -> None:
        self._probability = probability
        self._fps = fps
        self._pending: deque[_PendingForecast] = deque()
        self._log_factors: Float[np.ndarray, " frame"] | float = 0.0

    def clear_forecasts(self) -> None:
        """Discards the pending forecasts, which the poses after a reset cannot test."""
        self._pending.clear()

    def correct_radii(self, time: float, pose: Pose, future: Frames, radii: Radii) -> Radii:
        """Tests earlier forecasts against `pose` at `time`, and returns the corrected `radii`."""
        if not self._pending or time - self._pending[-1].time >= 0.99 * _UPDATE_INTERVAL:
            calibrated_count = int(np.isfinite(radii).any(1).sum())
            self._update_factors(time, pose, len(radii))
            trajectory = np.concatenate([pose[None], future[:calibrated_count]])
            self._pending.append(_PendingForecast(time, trajectory, radii[:calibrated_count]))
        return radii * np.exp(self._log_factors)[..., None]

    def _update_factors(self, time: float, pose: Pose, frame_count: int) -> None:
        pending = self._pending
        while pending and (time - pending[0].time) * self._fps > len(pending[0].radii):
            pending.popleft()
        if not pending:
            return
        rows = []
        for start_time, trajectory, radii in reversed(pending):
            age = (time - start_time) * self._fps
            frame = math.ceil(age) - 1
            before, after = trajectory[frame], trajectory[frame + 1]
            rows.append((frame, age - frame, before, after, radii[frame]))
        frames, fractions, before, after, radii = map(np.array, zip(*rows, strict=True))
        predicted = before + fractions[:, None, None] * (after - before)
        ratios = compute_lengths(pose - predicted) / np.maximum(radii, 1e-30)
        log_factors = np.broadcast_to(self._log_factors, frame_count)
        is_tested = np.isfinite(ratios)
        is_outside = is_tested & (ratios > np.exp(log_factors[frames, None]))
        tested_counts = is_tested.sum(1)
        has_tests = tested_counts > 0
        if has_tests.any():
            miss_rates = is_outside[has_tests].sum(1) / tested_counts[has_tests]
            miss_rates = np.interp(np.arange(frame_count), frames[has_tests], miss_rates)
            log_factors = log_factors + _LEARNING_RATE * (miss_rates - (1 - self._probability))
            self._log_factors = np.clip(log_factors, _MIN_LOG_FACTOR, _MAX_LOG_FACTOR)
