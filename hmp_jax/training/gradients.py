"""The gradient of a batch that is sharded over devices and, on a CPU, over tiles."""

import math
from typing import Any

import jax
import jax.numpy as jnp
from jax.flatten_util import ravel_pytree
from jaxtyping import Array, Float, Int, PRNGKeyArray

from hmp_jax._internal.batch_shards import DEVICE_AXIS, BatchShard, use_shard
from hmp_jax.methods.method import Method, Outcome
from hmp_jax.runs.weights import Tree
from hmp_jax.training.packing import WeightPacker, map_networks

Metrics = dict[str, Float[Array, ""]]


def compute_gradients(
    method: Method,
    packer: WeightPacker,
    tile_size: int,
    packed: Tree,
    state: Tree,
    batch: Any,
    key: PRNGKeyArray,
) -> tuple[Metrics, Tree, Tree]:
    """Returns the metrics, the new `state` and the gradient of `packed` on one device's windows.

    If `state` is empty, windows are independent, and are differentiated `tile_size` at a time so
    that their activations stay in a CPU's cache. A `tile_size` of 0 takes all at once.
    """
    window_count = len(jax.tree.leaves(batch)[0])
    tile_count = 1 if state else window_count // math.gcd(window_count, tile_size)

    def compute_loss(trainable: Tree, tile: Any, index: Int[Array, ""]) -> tuple[Array, Any]:
        index += tile_count * jax.lax.axis_index(DEVICE_AXIS)
        variables = {**state, "params": trainable["network"], "loss": trainable["loss"]}
        with use_shard(BatchShard(index, tile_count * jax.lax.axis_size(DEVICE_AXIS), key)):
            output = method.loss(variables, tile, jax.random.fold_in(key, index))
        output = output if isinstance(output, Outcome) else Outcome(output)
        return output.loss, ({**output.metrics, "loss": output.loss}, {**state, **output.state})

    trainable = map_networks(packer.unpack, packed)

    def differentiate(tile: Any, index: Int[Array, ""]) -> tuple[Tree, Any]:
        gradients, outputs = jax.grad(compute_loss, has_aux=True)(trainable, tile, index)
        return map_networks(packer.pack, gradients), outputs

    if tile_count == 1:
        gradients, (metrics, state) = differentiate(batch, jnp.int32(0))
        return metrics, state, gradients

    def accumulate_tile(total: Tree, indexed_tile: Any) -> tuple[Tree, Metrics]:
        gradients, (metrics, _) = differentiate(*indexed_tile)
        return jax.tree.map(lambda a, b: a + b / tile_count, total, gradients), metrics

    tiles = jax.tree.map(lambda x: x.reshape(tile_count, -1, *x.shape[1:]), batch)
    zeros = jax.tree.map(jnp.zeros_like, packed)
    gradients, metrics = jax.lax.scan(accumulate_tile, zeros, (tiles, jnp.arange(tile_count)))
    return jax.tree.map(jnp.mean, metrics), state, gradients


def average_over_devices(tree: Any, is_accelerator: bool) -> Any:
    """Returns the mean of `tree` over the mapped devices."""
    if jax.lax.axis_size(DEVICE_AXIS) == 1:
        return tree
    if is_accelerator:
        return jax.tree.map(lambda x: jax.lax.pmean(x, DEVICE_AXIS).astype(x.dtype), tree)
    # As one array, since CPU devices synchronise at every array that they exchange.
    flat, unflatten = ravel_pytree(tree)
    return unflatten(jax.lax.pmean(flat, DEVICE_AXIS))
