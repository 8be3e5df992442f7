"""A trained model as a pytree, and as a function of arrays of poses."""

import functools
import math
import os
from collections.abc import Callable, Sequence
from typing import Any

import jax
import numpy as np
from jaxtyping import Array, Float, PRNGKeyArray
from ml_collections import ConfigDict

from hmp_jax._internal.arguments import require_type, to_integer
from hmp_jax._internal.compilation import is_outermost, jit_for_platform
from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import PathLike, write_output
from hmp_jax.forecasting import options, pose_arrays, reference_forecast, uncertainty
from hmp_jax.forecasting.clip_methods import ClipMethods
from hmp_jax.forecasting.pose_arrays import Future, Observed
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.forecasting.sharded_forecast import make_sharded_forecast
from hmp_jax.methods.method import Variables
from hmp_jax.runs.weights import Tree, Weights, serialize_weights


@jax.tree_util.register_pytree_node_class
class Forecaster(ClipMethods):
    """A trained model, as returned by `hmp_jax.load`.

    Calling it maps arrays of poses to arrays of poses, in the unit and at the rate of its dataset.
    `forecast`, `continuations`, `forecast_along`, `stream` and `crowd` take the caller's joints,
    unit and rate instead. A forecaster is a pytree of its weights, so it can be an argument of a
    jitted function.

    Attributes:
        past: the maximum number of observed frames.
        least_past: the minimum number of observed frames.
        future: the number of frames in a forecast.
        fps: the frame rate of the input and the output.
        joint_names: the joints that it forecasts, in order.
        skeleton: all joints of its dataset, including constant and duplicate ones.
    """

    def __init__(
        self, spec: InferenceSpec, variables: Variables, loss: Tree, calibration: Tree
    ) -> None:
        self.inference_spec = spec
        self.description = spec.metadata.description
        self.calibration = calibration
        self.skeleton = self.description.skeleton
        self.fps = self.description.fps
        self.joint_names = self.skeleton.reduced.names
        self.past = spec.method.task.past
        self.least_past = spec.min_past
        self.future = spec.future
        self._variables = variables
        self._loss = loss
        self._forecast_single: Any = functools.partial(_forecast_single_jitted, self)

    def tree_flatten(self) -> tuple[tuple[Any, ...], InferenceSpec]:
        return (self.variables, self._loss, self.calibration), self.inference_spec

    @classmethod
    def tree_unflatten(cls, spec: InferenceSpec, arrays: Sequence[Any]) -> "Forecaster":
        return cls(spec, *arrays)

    def with_constant_weights(self) -> "Forecaster":
        """Compiles the weights into single forecasts, which makes those up to a third faster."""
        self._forecast_single = jit_for_platform(
            self._compute_forecast, single_threaded=True, static_argnums=(1, 2)
        )
        return self

    @property
    def variables(self) -> Variables:
        """The weights: `params` and, where the model has them, `batch_stats`."""
        return self._variables

    @functools.cached_property
    def config(self) -> ConfigDict:
        return ConfigDict(self.inference_spec.metadata.config)

    def __call__(self, past: Observed, frames: int | None = None) -> Future:
        """Returns the point forecast of the next poses. This works under `jit`, `vmap` and `grad`.

        Args:
            past: `least_past` to `past` poses of the `joint_names`, or of the complete `skeleton`.
            frames: how many poses to forecast. More than `future` are made autoregressively.

        Returns:
            Poses with the joints and the leading axes of `past`.

        Raises:
            UserError: for another shape. Outside JAX's transformations, also for NaN and for
                bodies that are eight times too small or too large.
        """
        return self._validate_and_forecast(past, frames, None)[0]

    def apply(self, variables: Variables, past: Observed, frames: int | None = None) -> Future:
        """Forecasts as a pure function of the weights, to differentiate with respect to them.

        Args:
            variables: weights with the keys and shapes of `.variables`.
            past: as in a call.
            frames: as in a call.

        Returns:
            The result of a call with those weights.
        """
        return self.replace(variables=variables)(past, frames)

    def replace(self, *, variables: Variables) -> "Forecaster":
        """Returns the same model with other weights.

        Args:
            variables: weights with the keys and shapes of `.variables`.

        Returns:
            A new forecaster. Its radii keep their calibration.

        Raises:
            UserError: if the keys or shapes differ.
        """
        options.require_matching_variables(variables, self.variables)
        return Forecaster(self.inference_spec, variables, self._loss, self.calibration)

    def save(self, path: PathLike) -> None:
        """Writes a weights file, which `hmp_jax.load` and `--workdir` take.

        Args:
            path: the NPZ file to write or replace.

        Raises:
            UserError: if the path is a part of a run.
        """
        require_type("path", path, (str, os.PathLike), "a file name or a path object")
        reference = reference_forecast.make_reference_forecast(
            self.inference_spec, self.make_batched_forecast(1)
        )
        write_output(path, serialize_weights(self.to_weights(reference)))

    def to_weights(self, reference: Tree) -> Weights:
        variables, loss, calibration = jax.device_get(self.tree_flatten()[0])
        return Weights(self.inference_spec.metadata, variables, loss, calibration, reference)

    def with_radii(
        self, past: Observed, probability: float = 0.9, frames: int | None = None
    ) -> tuple[Future, Float[Array, "*batch future joint"]]:
        """Returns the point forecast and its prediction radii.

        Args:
            past: as in a call.
            probability: how often a true position should lie within its radius; 0.01 to 0.99.
            frames: as in a call.

        Returns:
            The poses, and a radius for each frame and joint. Radii past `future` frames are NaN.

        Raises:
            UserError: if the model's run had no validation split to calibrate radii on.
        """
        require(self.calibration, "with_radii requires a finished run with a validation split.")
        return self._validate_and_forecast(past, frames, options.to_probability(probability))

    def sample(
        self, past: Observed, key: PRNGKeyArray, count: int, frames: int | None = None
    ) -> Float[Array, "*batch count future joint 3"]:
        """Samples possible futures. This works under `jit` and `vmap`.

        Args:
            past: as in a call.
            key: a JAX random key. The same key and count give the same samples.
            count: the number of samples for each window.
            frames: as in a call. Count times frames may be up to a million.

        Returns:
            Poses with an axis of samples before the frames.

        Raises:
            UserError: if the model's method cannot sample.
        """
        count = to_integer("count", count, 1)
        options.require_random_key(key)
        past = pose_arrays.pad_past(self.inference_spec, past)
        frames = options.to_frame_count(frames, self.future)
        options.require_sample_limit(count, frames)
        pose_arrays.validate_values(self.inference_spec, past)
        compute_samples = _sample_jitted if is_outermost() else Forecaster._compute_samples
        return compute_samples(self, past, key, count, frames)

    def graphs(self, past: Observed) -> Float[Array, "*batch block joint joint"]:
        """Returns the attention of `saggb` or `joint_attention`, or of an ensemble's first member.

        Args:
            past: as in a call.

        Returns:
            Each block's weights over the `joint_names`. Row i is the attention of joint i.

        Raises:
            UserError: for a model without attention over joints.
        """
        past = pose_arrays.pad_past(self.inference_spec, past)
        pose_arrays.validate_values(self.inference_spec, past)
        windows = pose_arrays.to_model_input(self.inference_spec, past)
        with jax.default_matmul_precision("highest"):
            graphs = self.inference_spec.method.graphs(self.variables, windows)
        return graphs.reshape(*past.shape[:-3], *graphs.shape[1:])

    @property
    def sigma(self) -> Float[np.ndarray, " future"]:
        """The Adaptive loss's learned sigma_t; its square is about the frame's error in metres."""
        require("sigma" in self.summary, f"{self.config.name} did not learn sigma.")
        return np.array(self.summary["sigma"])

    @property
    def summary(self) -> dict[str, Any]:
        """The learned parameters of the loss."""
        return self.inference_spec.method.summary(self._loss)

    def make_batched_forecast(self, batch_size: int) -> Callable[[np.ndarray], np.ndarray]:
        """Returns a function that forecasts up to `batch_size` windows on all local devices."""
        batch_size = to_integer("batch_size", batch_size, 1)
        return make_sharded_forecast(self.inference_spec, self.variables, batch_size)

    def _validate_and_forecast(
        self, past: Observed, frames: int | None, probability: float | None
    ) -> Any:
        past = pose_arrays.pad_past(self.inference_spec, past)
        outputs = self._dispatch_forecast(past, frames, probability)
        # After the dispatch, so that it overlaps with the device's computation.
        pose_arrays.validate_values(self.inference_spec, past)
        return outputs

    def _dispatch_forecast(
        self, past: Observed, frames: int | None, probability: float | None
    ) -> Any:
        window_count = math.prod(past.shape[:-3])
        frames = options.to_frame_count(frames, self.future)
        if not is_outermost():
            reference_forecast.verify_traced_model(
                self.inference_spec, self.variables, window_count
            )
            return self._compute_forecast(past, frames, probability)
        if window_count == 1:
            return self._forecast_single(past, frames, probability)
        return _forecast_batch_jitted(self, past, frames, probability)

    def _compute_forecast(self, past: Observed, frames: int, probability: float | None) -> Any:
        spec = self.inference_spec
        windows = pose_arrays.to_model_input(spec, past)
        future, errors = spec.predict_with_errors(self.variables, windows, frames)
        if probability is None:
            return pose_arrays.restore_poses(spec, past, future), None
        radii = uncertainty.compute_radii(self.calibration, windows, future, probability, errors)
        radii = pose_arrays.restore_radii(spec, past, radii)
        return pose_arrays.restore_poses(spec, past, future), radii

    def _compute_samples(
        self, past: Observed, key: PRNGKeyArray, count: int, frames: int
    ) -> Future:
        windows = pose_arrays.to_model_input(self.inference_spec, past)
        samples = self.inference_spec.sample(self.variables, windows, key, count, frames)
        return pose_arrays.restore_poses(self.inference_spec, past, samples)


_forecast_single_jitted = jit_for_platform(
    Forecaster._compute_forecast, single_threaded=True, static_argnums=(2, 3)
)
_forecast_batch_jitted = jit_for_platform(Forecaster._compute_forecast, static_argnums=(2, 3))
_sample_jitted = jit_for_platform(Forecaster._compute_samples, static_argnums=(3, 4))
