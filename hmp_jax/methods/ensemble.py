"""Several copies of a model, trained together from different initial weights, and averaged."""

import dataclasses
import operator
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jaxtyping import Array, Float, PRNGKeyArray

from hmp_jax._internal.backend import get_backend
from hmp_jax._internal.errors import require
from hmp_jax._internal.settings import setting
from hmp_jax.methods.method import Outcome, Variables, register_method
from hmp_jax.methods.supervised import DirectionalBatch, Supervised
from hmp_jax.models.task import Frames, Past


def _map_losses(compute_loss: Callable[[Any, Any], Outcome], stacked: Any, shared: Any) -> Outcome:
    """`lax.map` of `compute_loss(row of stacked, shared)`, differentiated inside its loop.

    The gradient of a plain `lax.map` would store every member's activations in a stack.
    """

    @jax.custom_vjp
    def map_losses(stacked: Any, shared: Any) -> Outcome:
        return jax.lax.map(lambda row: compute_loss(row, shared), stacked)

    def compute_loss_and_output(row: Any, shared: Any) -> tuple[Array, Outcome]:
        output = compute_loss(row, shared)
        return output.loss, output

    def forward(stacked: Any, shared: Any) -> tuple[Outcome, Any]:
        differentiate = jax.grad(compute_loss_and_output, (0, 1), has_aux=True)
        gradients, outputs = jax.lax.map(lambda row: differentiate(row, shared), stacked)
        return outputs, gradients

    def backward(gradients: Any, cotangents: Outcome) -> tuple[Any, Any]:
        scaled = jax.tree.map(lambda x: jax.vmap(jnp.multiply)(cotangents.loss, x), gradients)
        return scaled[0], jax.tree.map(lambda x: x.sum(0), scaled[1])

    map_losses.defvjp(forward, backward)
    return map_losses(stacked, shared)


@register_method("ensemble")
@dataclasses.dataclass(frozen=True)
class Ensemble(Supervised):
    """Each member minimises its own loss, so that they overfit in different ways."""

    members: int = setting(2, "number of ensemble members", low=1, high=64)

    def _split_members(self, variables: Variables) -> list[Variables]:
        return [
            {**variables, "params": member} for _, member in sorted(variables["params"].items())
        ]

    def init(self, key: PRNGKeyArray) -> Variables:
        stacked = jax.vmap(super().init)(jax.random.split(key, self.members))
        require(
            "batch_stats" not in stacked,
            "method.name=ensemble requires a model without batch statistics, got "
            f"{type(self.model).__name__}.",
        )
        members = [jax.tree.map(operator.itemgetter(i), stacked) for i in range(self.members)]
        params = {f"member_{index}": member["params"] for index, member in enumerate(members)}
        return {**members[0], "params": params}

    def loss(self, variables: Variables, batch: DirectionalBatch, key: PRNGKeyArray) -> Outcome:
        def compute_member_loss(weights: Variables, shared: Any) -> Outcome:
            variables, batch = shared
            return self.compute_point_loss({**variables, "params": weights}, batch, key)[0]

        members = [member["params"] for member in self._split_members(variables)]
        stacked = jax.tree.map(lambda *weights: jnp.stack(weights), *members)
        shared = {**variables, "params": None}, batch
        if get_backend().is_accelerator:  # each kernel serves all members
            outputs = jax.vmap(compute_member_loss, (0, None))(stacked, shared)
        else:
            outputs = _map_losses(compute_member_loss, stacked, shared)
        return jax.tree.map(lambda values: values.mean(0), outputs)

    def forecast(self, variables: Variables, past: Past) -> Frames:
        forecasts = [
            Supervised.forecast(self, member, past) for member in self._split_members(variables)
        ]
        return jnp.asarray(sum(forecasts)) / self.members

    def graphs(self, variables: Variables, past: Past) -> Float[Array, "batch block joint joint"]:
        """Returns the attention graphs of the first member."""
        return super().graphs(self._split_members(variables)[0], past)
