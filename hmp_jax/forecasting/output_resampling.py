"""Resampling of a model's output to the requested frame rate and duration."""

import dataclasses
import functools
import math
from typing import Any

import numpy as np
from jaxtyping import Float

from hmp_jax._internal import limits
from hmp_jax._internal.arguments import to_float
from hmp_jax._internal.errors import require
from hmp_jax.motion.resampling import compute_cubic_taps

_MAX_SECONDS = 600


@dataclasses.dataclass(frozen=True)
class OutputResampler:
    """Resamples from `model_fps` to `seconds` at `fps`. Its methods take NumPy or JAX arrays.

    The model has radii for its first `calibrated_frame_count` frames.
    """

    model_fps: float
    calibrated_frame_count: int
    fps: float
    seconds: float

    def __post_init__(self) -> None:
        to_float("fps", self.fps, *limits.FPS_RANGE)
        require(
            0 < self.seconds <= _MAX_SECONDS,
            f"seconds must be in (0, {_MAX_SECONDS}], got {self.seconds}.",
        )

    @functools.cached_property
    def _output_times(self) -> Float[np.ndarray, " new"]:
        """The times of the output frames, in model frames after the last observed one."""
        frame_count = max(round(self.seconds * self.fps), 1)
        return np.arange(1, frame_count + 1) * self.model_fps / self.fps

    @functools.cached_property
    def model_frame_count(self) -> int:
        """The number of frames that the model must forecast."""
        return math.ceil(self._output_times[-1] - 1e-6)

    def resample_offsets[T: Any](
        self, offsets: Float[T, "*sample frame joint 3"]
    ) -> Float[T, "*sample new joint 3"]:
        """Interpolates `offsets` from the last observed pose cubically."""
        if self.fps == self.model_fps:
            return offsets
        knot_times = np.arange(self.model_frame_count + 1.0)
        knots, weights = compute_cubic_taps(knot_times, self._output_times)
        # Knot 0 is the last observed pose, whose offset is zero.
        taps = zip(np.maximum(knots.T - 1, 0), (weights * (knots > 0)).T, strict=True)
        return sum(offsets[..., index, :, :] * weight[:, None, None] for index, weight in taps)  # type: ignore[return-value]

    def resample_radii[T: Any](self, radii: Float[T, "frame joint"]) -> Float[T, "new joint"]:
        """Interpolates `radii` linearly."""
        if self.fps == self.model_fps:
            return radii
        last_frame = self.model_frame_count
        if self.seconds * self.model_fps - 1e-6 <= self.calibrated_frame_count:
            # An integer number of output frames may end just after the calibrated horizon.
            last_frame = min(self.calibrated_frame_count, last_frame)
        frame_positions = np.clip(self._output_times, 1, last_frame) - 1
        before = radii[np.floor(frame_positions).astype(int)]
        after = radii[np.ceil(frame_positions).astype(int)]
        return before + (frame_positions % 1)[:, None] * (after - before)
