"""The optimiser that a config describes."""

from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jaxtyping import Array, Float

from hmp_jax._internal.backend import get_backend
from hmp_jax.training.packing import WeightGroup
from hmp_jax.training.settings import OptimizerSettings

_MIN_STAGE_STEPS = 100  # a short run whose rate decayed any faster would barely learn
_ADAM_UPDATE_RMS = 0.2  # Muon's updates are scaled to this, so that one learning rate suits both
_NEWTON_SCHULZ_COEFFICIENTS = (3.4445, -4.7750, 2.0315)  # Jordan et al., 2024
_NEWTON_SCHULZ_STEPS = 5


def make_schedule(settings: OptimizerSettings, step_count: int) -> optax.Schedule:
    """Returns the learning rate divided by its peak. Stages are fractions of `step_count`."""
    step_count = max(step_count, 1)
    warmup_steps = min(settings.warmup_steps, step_count // 5)
    if settings.schedule == "cosine":
        decay = optax.cosine_decay_schedule(1.0, step_count - warmup_steps)
        decay = optax.join_schedules([optax.constant_schedule(1.0), decay], [warmup_steps])
    elif settings.decay_at:
        boundaries = np.array(settings.decay_at, np.float32) * step_count
        repeats = Counter(boundaries.tolist())
        factors = {boundary: settings.decay**count for boundary, count in repeats.items()}
        decay = optax.piecewise_constant_schedule(1.0, factors)
    else:
        stage_steps = max(step_count // settings.decay_stages, _MIN_STAGE_STEPS)
        decay = optax.exponential_decay(1.0, stage_steps, settings.decay, staircase=True)
    warmup = optax.linear_schedule(0.0, 1.0, max(warmup_steps, 1))
    # The warm-up is one step ahead, so that the rate of step 0 is not zero.
    return lambda step: warmup(step + 1) * decay(step)


def _map_groups(function: Callable[[WeightGroup, Any], Any], packed: Any) -> Any:
    """Replaces each packed array with `function(its group, the array)`."""
    return jax.tree.map_with_path(lambda path, array: function(path[-1].key, array), packed)


def _orthogonalise(group: WeightGroup, stack: Float[Array, "matrix short long"]) -> Array:
    """Runs Muon's Newton-Schulz iteration on a `stack` of unit norm, and scales the result.

    Optax's iteration takes twice the kernels, and cannot run in the backend's lower precision.
    """
    a, b, c = _NEWTON_SCHULZ_COEFFICIENTS
    identity = np.eye(stack.shape[1], dtype=np.float32)
    x = stack.astype(get_backend().activation_dtype)
    for _ in range(_NEWTON_SCHULZ_STEPS):
        gram = x @ x.mT
        square = jnp.matmul(gram, gram, preferred_element_type=jnp.float32)
        x = (a * identity + b * gram.astype(jnp.float32) + c * square).astype(x.dtype) @ x
    # An orthogonal matrix's entries have an RMS of 1 / sqrt(its longer side).
    scales = _ADAM_UPDATE_RMS * np.max(group.shapes, axis=1)[:, None, None] ** 0.5
    return scales * x.astype(stack.dtype)


def _scale_by_muon() -> optax.GradientTransformation:
    """Muon on stacks of matrices. Optax keeps the momentum, and normalises each matrix."""
    matrix_axes = optax.contrib.MuonDimensionNumbers(reduction_axis=1, output_axis=2)
    return optax.chain(
        optax.contrib.scale_by_muon(
            ns_steps=0, weight_dimension_numbers=partial(_map_groups, lambda *_: matrix_axes)
        ),
        optax.stateless(lambda updates, _: _map_groups(_orthogonalise, updates)),
    )


def make_optimizer(settings: OptimizerSettings, step_count: int) -> optax.GradientTransformation:
    """Returns an optimiser of {"network": packed weights, "loss": the loss's weights}.

    The loss's weights are neither decayed nor clipped.
    """
    schedule = make_schedule(settings, step_count)
    direction = optax.scale_by_adam()
    if settings.name == "muon":
        direction = optax.partition(
            {"muon": _scale_by_muon(), "adam": direction},
            partial(_map_groups, lambda group, _: "muon" if group.is_muon else "adam"),
        )
    if settings.name == "adam":  # as in PyTorch, the decay is part of the gradient
        update = [optax.add_decayed_weights(settings.weight_decay), direction]
    else:
        decay_mask = partial(_map_groups, lambda group, _: group.is_decayed)
        update = [direction, optax.add_decayed_weights(settings.weight_decay, decay_mask)]
    network = optax.chain(
        optax.clip_by_global_norm(settings.clip) if settings.clip else optax.identity(),
        *update,
        optax.scale_by_learning_rate(lambda step: settings.learning_rate * schedule(step)),
    )
    loss = optax.adam(lambda step: settings.sigma_rate * schedule(step), b2=0.99)
    optimizers = {"network": network, "loss": loss}
    return optax.partition(optimizers, {name: name for name in optimizers})
