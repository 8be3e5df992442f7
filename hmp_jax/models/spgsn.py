"""SPGSN (Li et al., 2022): graph scattering over the whole body and its upper and lower parts."""

import dataclasses
from functools import partial

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hmp_jax._internal.errors import require
from hmp_jax.models import keys, register
from hmp_jax.models.graph_layers import (
    CoefficientDecoder,
    GraphConvolution,
    Nodes,
    Unit,
    encode_trajectories,
)
from hmp_jax.models.layers import (
    BatchNorm,
    Dropout,
    Linear,
    make_uniform_initializer,
    mix_first_axis,
)
from hmp_jax.models.task import Cues, Encoder, Model, Past
from hmp_jax.motion.skeleton import Skeleton

Branches = Float[Array, "2 node batch feature"]
_xavier = nn.initializers.xavier_normal()
_EDGE_KEEP_RATE = 0.4  # probability that an edge is unmasked in training


def split_body_coordinates(
    skeleton: Skeleton,
) -> tuple[Int[np.ndarray, " upper"], Int[np.ndarray, " lower"]]:
    """Returns the upper and lower body's coordinate indices, or two halves if there are no legs."""
    require(len(skeleton) > 1, f"SPGSN needs at least two joints, got {len(skeleton)}.")
    lower = np.isin(skeleton.names, skeleton.lower_body) if skeleton.lower_body else skeleton.legs
    if lower.all() or not lower.any():
        lower = np.arange(len(skeleton)) < len(skeleton) // 2
    return np.flatnonzero(~lower.repeat(3)), np.flatnonzero(lower.repeat(3))


def compute_lazy_walk(graph: Float[Array, "node node"], train: bool) -> Float[Array, "node node"]:
    """Returns the lazy random-walk matrix of a masked graph or, in evaluation, its expectation.

    The authors also sample masks at test time. The expectation makes scores deterministic.
    """
    # Masking scales the norm by the square root of the keep rate, and the mean by the keep rate.
    norm = jnp.linalg.norm(jax.lax.stop_gradient(graph)) / (1 if train else _EDGE_KEEP_RATE**0.5)
    return (jnp.eye(len(graph)) + graph / (norm + 1e-3)) / 2


class ScatteringBlock(nn.Module):
    skeleton: Skeleton
    dropout: float

    @nn.compact
    def __call__(self, x: Nodes, train: bool) -> Nodes:
        width = x.shape[-1]
        small_normal = nn.initializers.normal((2 / (width**2 + width)) ** 0.5)
        low_pass, band_pass, second_band_pass, output_layer = (
            Linear(width, kernel_init=small_normal, bias_init=make_uniform_initializer(width**2))
            for _ in range(4)
        )
        identity_gain, walk_gain = self.param("wavelet", nn.initializers.uniform(1e-4), (2,))
        low_x = low_pass(x)
        band_x = band_pass(x)

        def scatter(name: str, nodes: np.ndarray | slice) -> Branches:
            eye = jnp.eye(len(x[nodes]))
            graph = self.param(name, make_uniform_initializer(width), eye.shape)
            graph = _EDGE_KEEP_RATE * Dropout(1 - _EDGE_KEEP_RATE, None)(graph, train)
            wavelet = (1 + identity_gain) * eye - (1 - walk_gain) * compute_lazy_walk(graph, train)
            second = second_band_pass(jnp.tanh(mix_first_axis(wavelet, band_x[nodes])))
            return jnp.stack([mix_first_axis(graph, low_x[nodes]), mix_first_axis(wavelet, second)])

        def embed_part(part: Branches) -> Nodes:
            first, second = (Linear(64, use_bias=False, kernel_init=_xavier) for _ in range(2))
            return second(nn.relu(first(part.mean(0))))

        upper_nodes, lower_nodes = split_body_coordinates(self.skeleton)
        upper = scatter("upper", upper_nodes)
        lower = scatter("lower", lower_nodes)
        affinity = jnp.einsum("lbc,ubc->blu", embed_part(lower), embed_part(upper))
        lower += jnp.einsum("blu,kubc->klbc", nn.softmax(affinity, axis=2), upper)
        upper += jnp.einsum("blu,klbc->kubc", nn.softmax(affinity, axis=1), lower)
        order = np.argsort(np.concatenate([upper_nodes, lower_nodes]))
        y = scatter("whole", slice(None)) + jnp.concatenate([upper, lower], axis=1)[:, order]
        y = jnp.tanh(BatchNorm((2,))(y, train))

        make_square_linear = partial(Linear, width, kernel_init=_xavier)
        z = make_square_linear(use_bias=False)(y)
        hidden = jnp.tanh(
            make_square_linear(use_bias=False)(z) + make_square_linear()(nn.relu(z.mean(0)))
        )
        attention = nn.softmax(Linear(1, kernel_init=_xavier)(hidden), axis=0)
        y = Dropout(self.dropout, 1)((y * (1 + 0.1 * attention)).mean(0), train)
        y = mix_first_axis(
            self.param("adjacency", make_uniform_initializer(width), (len(x), len(x))),
            output_layer(y),
        )
        return x + Dropout(self.dropout, 1)(nn.relu(BatchNorm((1,))(y, train)), train)


class ScatteringEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Nodes:
        model = self.model
        x = encode_trajectories(past / model.unit_mm, self.task.length, model.coefficients)
        x = Unit(partial(GraphConvolution, model.width), model.dropout)(x, train)
        for block in range(model.blocks):
            x = ScatteringBlock(self.task.skeleton, model.dropout, name=f"block_{block}")(x, train)
        return x


@register("spgsn")
@dataclasses.dataclass(frozen=True)
class SPGSN(Model):
    width: int = keys.width(256)
    blocks: int = keys.blocks(9)
    coefficients: int = keys.coefficients(30)
    dropout: float = keys.dropout(0.5)
    unit_mm: float = keys.unit_mm(1.0)

    parts = (ScatteringEncoder, CoefficientDecoder)
