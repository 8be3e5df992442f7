"""A model bound to one rig, which forecasts single windows or batches."""

import dataclasses
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any, NamedTuple

import jax
import numpy as np
from jaxtyping import Bool

from hmp_jax._internal.compilation import jit_for_platform
from hmp_jax.forecasting.adapters import Adapter, Pasts
from hmp_jax.forecasting.output_resampling import OutputResampler
from hmp_jax.motion.clip import Clip
from hmp_jax.streaming.body_shifts import Frames
from hmp_jax.streaming.frame_buffer import FrameBuffer
from hmp_jax.streaming.radius_correction import Radii

# Maps windows and a frame count to point forecasts and their radii, or to samples and None.
ModelFunction = Callable[[Pasts, int], Any]
Forecast = tuple[Frames, Radii | None]


class Window(NamedTuple):
    past: Frames  # at the model's rate
    is_occluded: Bool[np.ndarray, " joint"]
    fit: Any  # from the adapter's `fit_rig`


@functools.lru_cache(64)
def _jit_to_rig(to_rig: Callable[..., Any], resampler: OutputResampler, is_batched: bool) -> Any:
    """Returns `to_rig` jitted. The cache lets all streams of a rig share one program."""
    function = jax.default_matmul_precision("highest")(functools.partial(to_rig, resampler))
    return jit_for_platform(
        jax.vmap(function) if is_batched else function, single_threaded=not is_batched
    )


@dataclasses.dataclass(frozen=True)
class RigForecaster:
    """`input_lengths` are the numbers of observed frames that the model accepts."""

    run_model: ModelFunction
    adapter: Adapter
    resampler: OutputResampler
    input_lengths: range

    def create_frame_buffer(self) -> FrameBuffer:
        adapter = self.adapter
        return FrameBuffer(
            adapter.skeleton,
            adapter.required_joints,
            adapter.attached_joints,
            self.input_lengths,
            self.resampler.model_fps,
            adapter.match,
        )

    def create_clip(self, positions: Frames, radii: Radii | None) -> Clip:
        skeleton = self.adapter.skeleton
        fps = self.resampler.fps
        return Clip.from_trusted_fields(positions, skeleton.names, fps, skeleton.parents, radii)

    def forecast_clips(self, window: Window) -> list[Clip]:
        """Returns the point forecast, or each sample. It compiles nothing for the rig."""
        inputs, observation = self.adapter.to_model(window.fit, window.past)
        outputs = self.run_model(inputs, self.resampler.model_frame_count)
        outputs = jax.tree.map(lambda array: np.array(array, float), outputs)
        offsets, radii = self.adapter.to_rig(self.resampler, observation, *outputs)
        futures, radii = _apply_offsets(window, offsets, radii)
        futures = futures.reshape(-1, *futures.shape[-3:])
        return [self.create_clip(future, radii) for future in futures]

    def forecast_window(self, window: Window) -> Forecast:
        """Returns the point forecast. It compiles a program for the rig, for repeated calls."""
        offsets, radii = self._dispatch_forecast(self._to_rig_jitted, window.fit, window.past)
        return _apply_offsets(window, offsets, radii)

    def forecast_batch(self, windows: Sequence[Window], batch_size: int) -> Iterator[Forecast]:
        """Dispatches up to `batch_size` windows. The iterator blocks until they are computed."""
        padded = [*windows, *[windows[-1]] * (batch_size - len(windows))]
        fits = jax.tree.map(lambda *leaves: np.array(leaves), *(window.fit for window in padded))
        to_rig = _jit_to_rig(self.adapter.to_rig, self.resampler, True)
        pasts = np.array([window.past for window in padded])
        outputs = self._dispatch_forecast(to_rig, fits, pasts)

        def iterate_forecasts() -> Iterator[Forecast]:
            offsets, radii = jax.device_get(outputs)
            for index, window in enumerate(windows):
                window_radii = None if radii is None else radii[index]
                yield _apply_offsets(window, offsets[index], window_radii)

        return iterate_forecasts()

    @functools.cached_property
    def _to_rig_jitted(self) -> Any:
        return _jit_to_rig(self.adapter.to_rig, self.resampler, False)

    def _dispatch_forecast(self, to_rig: Callable[..., Any], fit: Any, past: Pasts) -> Any:
        inputs, observation = self.adapter.to_model(fit, past)
        return to_rig(observation, *self.run_model(inputs, self.resampler.model_frame_count))


def _apply_offsets(window: Window, offsets: Any, radii: Any) -> Forecast:
    if radii is not None:
        # An occluded joint's input is synthetic and smooth, so its radius would be too small.
        radii = np.where(window.is_occluded, np.nan, np.asarray(radii, float))
    return window.past[-1] + np.asarray(offsets), radii
