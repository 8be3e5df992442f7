"""The methods of `Forecaster` that take a caller's joints, unit and frame rate."""

import functools
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from hmp_jax._internal.arguments import require_type, to_float, to_integer
from hmp_jax.forecasting import options, pose_arrays, recordings
from hmp_jax.forecasting.adapters import create_adapter
from hmp_jax.forecasting.output_resampling import OutputResampler
from hmp_jax.forecasting.pose_arrays import Future, Observed
from hmp_jax.forecasting.rig_forecaster import ModelFunction, RigForecaster
from hmp_jax.forecasting.rig_selection import RigFactory
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.forecasting.stream import Crowd, Stream
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.layout_detection import (
    find_missing_joints,
    resolve_joint_names,
    restore_source_joints,
)
from hmp_jax.runs.weights import Tree
from hmp_jax.streaming.body_shifts import Frames
from hmp_jax.streaming.frame_buffer import LOOKBACK_SECONDS

_MAX_CROWD_BATCH = 1024  # people


class ClipMethods:
    """The base class of `Forecaster`. It validates options, and delegates to rigs and streams."""

    # Provided by `Forecaster`.
    inference_spec: InferenceSpec
    calibration: Tree
    sample: Callable[..., Future]
    _validate_and_forecast: Callable[..., Any]
    _dispatch_forecast: Callable[..., Any]

    def forecast(
        self,
        clip: Clip,
        *,
        seconds: float | None = None,
        probability: float = 0.9,
        match: Mapping[str, str] | None = None,
        up: str | None = None,
    ) -> Clip:
        """Returns the point forecast of the motion that follows a clip.

        Args:
            clip: the observed motion, of which the last second or less is read.
            seconds: how far to forecast, up to 600; by default the model's horizon.
            probability: how often a true position should lie within its radius.
            match: the clip's joints for body parts that are not identified by name, such as
                `{"left_knee": "Shin.L"}`. Names joined by "+" denote their mean.
            up: an axis such as "z" or "-y", or a direction such as "0,0.95,0.31". By default it
                is estimated from the motion.

        Returns:
            A clip in the same joints, unit, axes and rate, with `radii` if the model has them.

        Raises:
            UserError: if the clip is too short, ends in a gap or a jump, or cannot be matched.
        """
        run_model = self._bind_point_forecast(probability)
        return self._forecast_from_end(clip, seconds, match, up, run_model)[0]

    def continuations(
        self,
        clip: Clip,
        count: int,
        seed: int = 0,
        seconds: float = 1.0,
        *,
        match: Mapping[str, str] | None = None,
        up: str | None = None,
    ) -> list[Clip]:
        """Samples continuations of a clip. Unlike the point forecast, they keep moving.

        Args:
            clip: as in `forecast`.
            count: the number of samples.
            seed: the same seed and count give the same clips.
            seconds: the duration of each sample.
            match: as in `forecast`.
            up: as in `forecast`.

        Returns:
            Clips like that of `forecast`, but without radii.

        Raises:
            UserError: as `forecast` does, and if the model's method cannot sample.
        """
        count = to_integer("count", count, 1)
        key = np.array([0, to_integer("seed", seed, 0, 2**32 - 1)], np.uint32)

        def sample_model(past: Observed, frames: int) -> tuple[Future, None]:
            return self.sample(past, key, count, frames), None

        return self._forecast_from_end(clip, seconds, match, up, sample_model)

    def forecast_along(
        self,
        clip: Clip,
        every: int = 1,
        *,
        seconds: float | None = None,
        probability: float = 0.9,
        match: Mapping[str, str] | None = None,
        up: str | None = None,
    ) -> Iterator[tuple[int, Clip]]:
        """Forecasts from every frame of a recording, in batches, as the result is read.

        No forecast reads a later frame. The body's size and up are estimated once, from the
        complete recording.

        Args:
            clip: the recording.
            every: forecasts start at frames 0, `every`, 2 * `every` and so on.
            seconds: as in `forecast`.
            probability: as in `forecast`.
            match: as in `forecast`.
            up: as in `forecast`.

        Returns:
            Pairs of a frame's index and the forecast that follows it. Frames at which a stream
                would give no forecast, such as the first few, are omitted.

        Raises:
            UserError: if the clip cannot be matched, or has no segment to forecast from.
        """
        every = to_integer("every", every, 1)
        resolved = self.resolve_clip(clip, match)
        run_model = self._bind_point_forecast(probability)
        create_rig = self._bind_rig(resolved.skeleton, clip.fps, seconds, match, up, run_model)
        rig = create_rig(find_missing_joints(resolved), resolved.positions)
        futures = recordings.forecast_along(rig, create_rig, resolved, every)
        return (
            (frame, restore_source_joints(future, resolved, clip, frame + 1))
            for frame, future in futures
        )

    def stream(
        self,
        joints: str | Sequence[str] | Skeleton,
        *,
        fps: float | None = None,
        seconds: float | None = None,
        probability: float = 0.9,
        match: Mapping[str, str] | None = None,
        up: str | None = None,
    ) -> Stream:
        """Creates a stream of live forecasts for one person.

        Args:
            joints: the name of a layout such as "h36m17", a list of joint names, or a skeleton.
            fps: the frame rate of the forecasts; by default the model's.
            seconds: as in `forecast`.
            probability: as in `forecast`.
            match: as in `forecast`.
            up: as in `forecast`.

        Returns:
            A stream to `push` frames into.

        Raises:
            UserError: for an invalid option, or joints that cannot be matched to the model's.
        """
        run_model = self._bind_point_forecast(probability)
        create_rig = self._bind_rig(options.to_skeleton(joints), fps, seconds, match, up, run_model)
        return Stream(create_rig, float(probability))

    def crowd(
        self,
        joints: str | Sequence[str] | Skeleton,
        people: int,
        *,
        fps: float | None = None,
        seconds: float | None = None,
        probability: float = 0.9,
        match: Mapping[str, str] | None = None,
        up: str | None = None,
    ) -> Crowd:
        """Creates a multi-person stream, which forecasts all people in one call of the model.

        Args:
            joints: as in `stream`, and the same for all people.
            people: the batch size, up to 1,024. A call takes as long with fewer people, and more
                people take further calls. Nothing is compiled as they enter and leave.
            fps: as in `stream`.
            seconds: as in `stream`.
            probability: as in `stream`.
            match: as in `stream`.
            up: as in `stream`.

        Returns:
            A crowd to `push` frames into.

        Raises:
            UserError: as `stream` does.
        """
        batch_size = to_integer("people", people, 1, _MAX_CROWD_BATCH)
        run_batch = self._bind_point_forecast(probability)

        def run_model(pasts: Observed, frames: int) -> Any:
            if not self.inference_spec.metadata.description.humanoid:
                for past in pasts:  # a batch's mean size would hide one person in another unit
                    pose_arrays.validate_values(self.inference_spec, past)
            return run_batch(pasts, frames)

        create_rig = self._bind_rig(options.to_skeleton(joints), fps, seconds, match, up, run_model)
        return Crowd(create_rig, float(probability), batch_size)

    def match(self, clip: Clip, match: Mapping[str, str] | None = None) -> dict[str, str]:
        """Matches the clip's joints to the model's.

        Args:
            clip: as in `forecast`.
            match: as in `forecast`.

        Returns:
            For each matched body part, the joint's name, or several names joined by " + ".
        """
        resolved = self.resolve_clip(clip, match)
        hidden_joints = find_missing_joints(resolved)
        return create_adapter(
            self.inference_spec, resolved.skeleton, match, None, hidden_joints, resolved.positions
        ).match

    def resolve_clip(self, clip: Clip, match: Mapping[str, str] | None = None) -> Clip:
        """Returns the clip with numbered joints named and End Sites added, for a humanoid model."""
        require_type("clip", clip, Clip, "a Clip, as from `read_clip` or `Clip.from_layout`")
        match = options.to_match(match)
        if self.inference_spec.metadata.description.humanoid:
            return resolve_joint_names(clip, match)
        return clip

    def _bind_point_forecast(self, probability: float) -> ModelFunction:
        probability = options.to_probability(probability)
        # `HumanoidAdapter` returns finite and scaled poses, which need no second validation.
        is_validated = self.inference_spec.metadata.description.humanoid
        run_model = self._dispatch_forecast if is_validated else self._validate_and_forecast
        return functools.partial(run_model, probability=probability if self.calibration else None)

    def _forecast_from_end(
        self,
        clip: Clip,
        seconds: float | None,
        match: Mapping[str, str] | None,
        up: str | None,
        run_model: ModelFunction,
    ) -> list[Clip]:
        resolved = self.resolve_clip(clip, match)
        create_rig = self._bind_rig(resolved.skeleton, clip.fps, seconds, match, up, run_model)
        rig = create_rig(find_missing_joints(resolved, LOOKBACK_SECONDS), resolved.positions)
        futures = recordings.forecast_from_end(rig, resolved)
        return [restore_source_joints(future, resolved, clip) for future in futures]

    def _bind_rig(
        self,
        skeleton: Skeleton,
        fps: float | None,
        seconds: float | None,
        match: Mapping[str, str] | None,
        up: str | None,
        run_model: ModelFunction,
    ) -> RigFactory:
        """Validates the options, and returns a factory of rigs that call `run_model`."""
        match = options.to_match(match)
        require_type("up", up, str | None, "a string such as 'z', '-y' or '0,0.95,0.31'")
        spec = self.inference_spec
        model_fps = spec.metadata.description.fps
        resampler = OutputResampler(
            model_fps=model_fps,
            calibrated_frame_count=len(self.calibration.get("weights", ())),
            fps=model_fps if fps is None else to_float("fps", fps),
            seconds=spec.future / model_fps if seconds is None else to_float("seconds", seconds),
        )
        options.to_frame_count(resampler.model_frame_count, spec.future)
        input_lengths = range(spec.min_past, spec.method.task.past + 1)

        def create_rig(hidden_joints: frozenset[int], frames: Frames | None) -> RigForecaster:
            adapter = create_adapter(spec, skeleton, match, up, hidden_joints, frames)
            return RigForecaster(run_model, adapter, resampler, input_lengths)

        return create_rig
