"""Inference with a method: mirror averaging, ground contact and autoregressive roll-out."""

import dataclasses
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jaxtyping import PRNGKeyArray

from hmp_jax.forecasting.candidate_selection import make_selection_pass
from hmp_jax.forecasting.ground_contact import GroundContact
from hmp_jax.methods.method import LogErrors, Method, Samples, Variables
from hmp_jax.models.task import Frames, Past
from hmp_jax.motion.geometry import reflect_poses
from hmp_jax.runs.metadata import RunMetadata

# A point forecast has less foot skate than a sample, and a larger weight would cost it accuracy.
_POINT_FORECAST_LOCK_WEIGHT = 0.5
# Point forecasts that are fed back more often converge to a sliding, rigid pose, so a longer
# forecast continues as a sample, which has a larger error.
_MAX_POINT_FORECAST_PASSES = 3


@dataclasses.dataclass(frozen=True, eq=False)
class InferenceSpec:
    """The static part of a forecaster. Poses are the modelled joints, in mm.

    All matrix products are float32, so that a score does not depend on the hardware.

    Attributes:
        future: the frames of a forecast, which is rolled out if one pass gives fewer.
        mirror: whether each pass is averaged with the mirrored forecast of the mirrored input.
        verified_batch_sizes: the cache of `reference_forecast.verify_traced_model`.
    """

    method: Method
    metadata: RunMetadata
    future: int
    mirror: bool
    verified_batch_sizes: set[int] = dataclasses.field(default_factory=set)

    @property
    def min_past(self) -> int:
        """The minimum number of observed frames."""
        return self.method.task.past - self.method.task.lead

    def predict(self, variables: Variables, past: Past, frames: int | None = None) -> Frames:
        return self.predict_with_errors(variables, past, frames)[0]

    @jax.default_matmul_precision("highest")
    def predict_with_errors(
        self, variables: Variables, past: Past, frames: int | None = None
    ) -> tuple[Frames, LogErrors | None]:
        """Returns the point forecast, and the method's error estimate for its first pass."""
        task = self.method.task
        frames = frames or self.future
        first_pass, errors = self._predict_pass(variables, past)
        contact = self._estimate_ground_contact(past)

        def apply_constraints(future: Frames) -> Frames:
            if contact is None:
                return future
            return contact.apply_constraints(future, task.skeleton, _POINT_FORECAST_LOCK_WEIGHT)

        def predict_next(recent: Past, _: int) -> Frames:
            return apply_constraints(self._predict_pass(variables, recent)[0])

        first_pass = apply_constraints(first_pass)
        if frames <= task.future:
            return first_pass[:, :frames], errors
        run_pass: Callable[[Past, int], Frames] = predict_next
        is_long = frames > _MAX_POINT_FORECAST_PASSES * task.future
        if contact and self.method.can_sample and is_long:
            key = jax.random.PRNGKey(0)
            run_pass = make_selection_pass(self.method, variables, past, contact, key)
        elif errors is None:  # one loop for all passes compiles the network once
            return _roll_out(past, predict_next, frames), None
        remainder = _roll_out(_advance_window(past, first_pass), run_pass, frames - task.future)
        return jnp.concatenate([first_pass, remainder], axis=1), errors

    @jax.default_matmul_precision("highest")
    def sample(
        self,
        variables: Variables,
        past: Past,
        key: PRNGKeyArray,
        count: int,
        frames: int | None = None,
    ) -> Samples:
        task = self.method.task
        frames = frames or self.future
        pasts = jnp.repeat(past, count, axis=0)
        contact = jax.tree.map(
            lambda leaf: jnp.repeat(leaf, count, axis=0), self._estimate_ground_contact(past)
        )

        def sample_next(recent: Past, index: int) -> Frames:
            return self.method.sample(variables, recent, jax.random.fold_in(key, index), 1)[:, 0]

        if frames <= task.future:
            samples = self.method.sample(variables, past, key, count)
            future = samples.reshape(-1, *samples.shape[2:])
            if contact:
                future = contact.apply_constraints(future, task.skeleton)
            future = future[:, :frames]
        elif contact:
            run_pass = make_selection_pass(self.method, variables, pasts, contact, key)
            future = _roll_out(pasts, run_pass, frames)
        else:
            future = _roll_out(pasts, sample_next, frames)
        return future.reshape(-1, count, *future.shape[1:])

    def _predict_pass(self, variables: Variables, past: Past) -> tuple[Frames, LogErrors | None]:
        """Runs the network once, with mirror averaging if that applies."""
        skeleton = self.method.task.skeleton
        if not (self.mirror and skeleton.is_symmetric):
            return self.method.forecast_with_errors(variables, past)
        pairs = jnp.stack([past, reflect_poses(past, skeleton)], axis=1)
        future, errors = jax.tree.map(
            lambda output: output.reshape(-1, 2, *output.shape[1:]),
            self.method.forecast_with_errors(variables, pairs.reshape(-1, *past.shape[1:])),
        )
        if errors is not None:
            errors = (errors[:, 0] + errors[:, 1][..., skeleton.mirror]) / 2
        return (future[:, 0] + reflect_poses(future[:, 1], skeleton)) / 2, errors

    def _estimate_ground_contact(self, past: Past) -> GroundContact | None:
        """Called once for all passes, so that the bone lengths and the floor do not drift."""
        if not self.method.model.rigid:
            return None
        return GroundContact.from_past(past, self.method.task.skeleton)


def _advance_window(past: Past, future: Frames) -> Past:
    return jnp.concatenate([past, future], axis=1)[:, -past.shape[1] :]


def _roll_out(past: Past, run_pass: Callable[[Past, int], Frames], frames: int) -> Frames:
    """Returns `frames` poses, with the output of each pass fed back as the input of the next."""
    run_pass = jax.jit(run_pass, inline=True)  # so that `eval_shape` and `scan` share one trace
    pass_count = -(-frames // jax.eval_shape(run_pass, past, jnp.int32(0)).shape[1])

    def run_step(past: Past, index: int) -> tuple[Past, Frames]:
        future = run_pass(past, index)
        return _advance_window(past, future), future

    _, segments = jax.lax.scan(run_step, past, jnp.arange(pass_count))  # type: ignore[arg-type]
    return segments.swapaxes(0, 1).reshape(len(past), -1, *past.shape[2:])[:, :frames]
