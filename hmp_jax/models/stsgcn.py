"""STSGCN (Sofianos et al., 2021): graph convolutions factored into space and time."""

import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax.models import keys, register
from hmp_jax.models.layers import (
    BatchNorm,
    Dropout,
    make_uniform_initializer,
    matmul,
    mix_first_axis,
)
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past

# Channels come first and (frame, joint) nodes last, so mixing either is a matrix product.
Features = Float[Array, "channel batch frame*joint"]


def to_channels_first(past: Past) -> Features:
    return past.reshape(past.shape[0], -1, 3).transpose(2, 0, 1)


def normalise_channels(x: Float[Array, "channel ..."], train: bool) -> Float[Array, "channel ..."]:
    """Applies batch normalisation per channel. Call it inside a compact module."""
    return BatchNorm(tuple(range(1, x.ndim)), (1, 1, 1, len(x)))(x, train)


def prelu(x: Float[Array, " *shape"]) -> Float[Array, " *shape"]:
    return nn.PReLU(negative_slope_init=0.25)(x)


class SeparableEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Features:
        frame_count = self.task.past
        joint_count = self.task.joints
        width = self.model.width
        x = to_channels_first(past)
        for layer, channels in enumerate((width, width // 2, width, 3)):
            temporal_graph = self.param(
                f"time_{layer}",
                make_uniform_initializer(frame_count),
                (joint_count, frame_count, frame_count),
            )
            spatial_graph = self.param(
                f"space_{layer}",
                make_uniform_initializer(joint_count),
                (frame_count, joint_count, joint_count),
            )
            # Their product takes more arithmetic than the two, but no transposes.
            graph = jnp.einsum("vst,tvw->svtw", temporal_graph, spatial_graph).reshape(
                frame_count * joint_count, -1
            )
            y = Convolution(channels, name=f"Linear_{2 * layer}")(x, graph)
            y = Dropout(self.model.dropout, 1)(normalise_channels(y, train), train)
            skip = Convolution(channels, name=f"Linear_{2 * layer + 1}")(x)
            x = prelu(y + normalise_channels(skip, train))
        return x


class Convolution(nn.Module):
    """A 1x1 convolution, with a graph on its narrower side."""

    width: int

    @nn.compact
    def __call__(self, x: Features, graph: Float[Array, "node node"] | None = None) -> Features:
        kernel = self.param("kernel", make_uniform_initializer(len(x)), (len(x), self.width)).T
        bias = self.param("bias", make_uniform_initializer(len(x)), (self.width,))
        if graph is None:
            x = mix_first_axis(kernel, x)
        elif len(x) > self.width:
            x = matmul(mix_first_axis(kernel, x), graph)
        else:
            x = mix_first_axis(kernel, matmul(x, graph))
        return x + jax.lax.stop_gradient(bias)[:, None, None]


class _ImageConvolution(nn.Module):
    """A 3x3 convolution: shifted copies along joints, a banded matrix along the 3 coordinates."""

    width: int

    @nn.compact
    def __call__(self, x: Float[Array, "a 3 joint batch"]) -> Float[Array, "b 3 joint batch"]:
        kernel = self.param(
            "kernel", make_uniform_initializer(9 * len(x)), (9 * len(x), self.width)
        )
        bias = self.param("bias", make_uniform_initializer(9 * len(x)), (self.width,))
        bands = np.stack([np.eye(3, k=tap - 1, dtype=np.float32) for tap in range(3)])
        banded = jnp.einsum("jkab,koc->bojac", kernel.reshape(3, 3, len(x), -1), bands)
        padded = jnp.pad(x.reshape(-1, *x.shape[2:]), ((0, 0), (1, 1), (0, 0)))
        taps = jnp.concatenate([padded[:, j : j + x.shape[2]] for j in range(3)])
        y = mix_first_axis(banded.reshape(-1, len(taps)), taps).reshape(-1, *x.shape[1:])
        return y + jax.lax.stop_gradient(bias)[:, None, None, None]


class TemporalDecoder(Decoder):
    """Four 3x3 convolutions of the joint-by-coordinate image, with frames as channels."""

    @nn.compact
    def __call__(self, features: Features, past: Past, train: bool) -> Frames:
        x = features.reshape(3, -1, self.task.past, self.task.joints).transpose(2, 0, 3, 1)
        for layer in range(4):
            y = _ImageConvolution(len(self.frames), name=f"Linear_{layer}")(x)
            y = prelu(normalise_channels(y, train))
            x = x + y if layer else y
        return self.model.unit_mm * x.transpose(3, 0, 2, 1)


@register("stsgcn")
@dataclasses.dataclass(frozen=True)
class STSGCN(Model):
    width: int = keys.width(64)
    dropout: float = keys.dropout(0.1)
    unit_mm: float = keys.unit_mm(1.0)

    parts = (SeparableEncoder, TemporalDecoder)
