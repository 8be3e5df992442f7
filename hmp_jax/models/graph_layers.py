"""The graph convolutions of Traj-GCN, which SPGSN, STBMP and PGBIG build on."""

from collections.abc import Callable

import flax.linen as nn
import jax
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax.models.layers import (
    BatchNorm,
    Dropout,
    exact_einsum,
    make_uniform_initializer,
    matmul,
    mix_first_axis,
    pad_with_last_pose,
)
from hmp_jax.models.task import Decoder, Frames, Past
from hmp_jax.motion.dct import make_dct_matrix

# Nodes come first, so that mixing nodes and mixing features are both plain matrix products.
Nodes = Float[Array, "node batch feature"]


def add_bias(x: Nodes, bias: Float[Array, " feature"], normalised: bool) -> Nodes:
    """Adds `bias`, with no gradient if `normalised`: batch normalisation then cancels it."""
    return x + (jax.lax.stop_gradient(bias) if normalised else bias)


class GraphConvolution(nn.Module):
    """A X W + b, with a learned dense adjacency A."""

    width: int
    normalised: bool = False

    @nn.compact
    def __call__(self, x: Nodes) -> Nodes:
        initializer = make_uniform_initializer(self.width)
        adjacency = self.param("adjacency", initializer, (len(x), len(x)))
        kernel = self.param("kernel", initializer, (x.shape[-1], self.width))
        bias = self.param("bias", initializer, (self.width,))
        if x.shape[-1] > self.width:
            return add_bias(mix_first_axis(adjacency, matmul(x, kernel)), bias, self.normalised)
        # Nodes are mixed on the narrower side. On a tie this order leaves the feature axis unsplit
        # for the normalisation's gradient, which XLA otherwise fails to vectorise.
        return add_bias(matmul(mix_first_axis(adjacency, x), kernel), bias, self.normalised)


class Unit(nn.Module):
    """A layer, batch normalisation with per-element statistics, tanh and dropout."""

    layer: Callable[..., nn.Module]
    dropout: float
    batch_axis: int = 1

    @nn.compact
    def __call__(self, x: Nodes, train: bool) -> Nodes:
        normed = BatchNorm((self.batch_axis,))(self.layer(normalised=True)(x), train)
        return Dropout(self.dropout, self.batch_axis)(jnp.tanh(normed), train)


def apply_residual_blocks(
    x: Nodes, make_unit: Callable[..., Unit], blocks: int, train: bool
) -> Nodes:
    """Applies `blocks` residual blocks of two units each. Call it inside a compact module."""
    for block in range(blocks):
        x += make_unit(name=f"block_{block}_b")(make_unit(name=f"block_{block}_a")(x, train), train)
    return x


def encode_trajectories(past: Past, length: int, coefficient_count: int | None = None) -> Nodes:
    """Returns one node per coordinate: the DCT of its trajectory, padded with the last pose."""
    padded = pad_with_last_pose(past, length).reshape(past.shape[0], length, -1)
    return exact_einsum(
        "nbt,kt->nbk", padded.transpose(2, 0, 1), make_dct_matrix(length, coefficient_count)
    )


def decode_trajectories(coefficients: Nodes, length: int, frames: range) -> Frames:
    basis = make_dct_matrix(length, coefficients.shape[-1])[:, frames]
    poses = exact_einsum("nbk,kt->nbt", coefficients, basis).transpose(1, 2, 0)
    return poses.reshape(*poses.shape[:2], -1, 3)


class CoefficientDecoder(Decoder):
    """One graph convolution that corrects the input's DCT coefficients."""

    @nn.compact
    def __call__(self, features: Nodes, past: Past, train: bool) -> Frames:
        length = self.task.length
        coefficients = encode_trajectories(past, length, self.model.coefficients)
        correction = self.model.unit_mm * GraphConvolution(coefficients.shape[-1])(features)
        return decode_trajectories(coefficients + correction, length, self.frames)
