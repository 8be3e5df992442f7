"""PGBIG (Ma et al., 2022): four stages, each refining the previous stage's forecast."""

import dataclasses
from functools import partial

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax.models import keys, register, setting
from hmp_jax.models.graph_layers import (
    Unit,
    add_bias,
    apply_residual_blocks,
    decode_trajectories,
    encode_trajectories,
)
from hmp_jax.models.layers import (
    broadcast_to_mapped_axes,
    make_uniform_initializer,
    matmul,
    mix_first_axis,
)
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past

Grid = Float[Array, "channel joint batch coefficient"]


class Layer(nn.Module):
    """Mixes channels, joints and coefficients, each with a separate matrix."""

    width: int
    normalised: bool = False

    @nn.compact
    def __call__(self, x: Grid) -> Grid:
        channels, joints, _, length = x.shape
        initializer = make_uniform_initializer(joints)
        adjacency = self.param("adjacency", initializer, (joints, joints))
        channel_kernel = self.param("channel_kernel", initializer, (self.width, channels))

        def mix_joints(x: Grid) -> Grid:
            channel_adjacency = broadcast_to_mapped_axes(
                jnp.broadcast_to(adjacency, (len(x), joints, joints)), x
            )
            return (channel_adjacency @ x.reshape(len(x), joints, -1)).reshape(x.shape)

        if channels > self.width:  # joints are mixed on the narrower side
            x = mix_joints(mix_first_axis(channel_kernel, x))
        else:
            x = mix_first_axis(channel_kernel, mix_joints(x))
        x = matmul(x, self.param("kernel", initializer, (length, length)))
        return add_bias(x, self.param("bias", initializer, (length,)), self.normalised)


class HalfStage(nn.Module):
    """A unit, blocks and a layer, with a 1x1 convolution as the skip."""

    model: "PGBIG"
    blocks: int
    channels: int

    @nn.compact
    def __call__(self, x: Grid, train: bool) -> Grid:
        make_unit = partial(
            Unit, partial(Layer, self.model.width), self.model.dropout, batch_axis=2
        )
        y = Layer(self.channels)(
            apply_residual_blocks(make_unit()(x, train), make_unit, self.blocks, train)
        )
        skip = mix_first_axis(
            self.param("skip", make_uniform_initializer(len(x)), (self.channels, len(x))), x
        )
        return (
            y
            + skip
            + self.param("skip_bias", make_uniform_initializer(len(x)), (self.channels, 1, 1, 1))
        )


def decode_stage(model: "PGBIG", features: Grid, train: bool) -> Grid:
    doubled = jnp.concatenate([features, features], axis=-1)
    return HalfStage(model, 2, 3)(doubled, train)[..., : features.shape[-1]]


def to_poses(x: Grid, frames: range, unit_mm: float) -> Frames:
    nodes = x.swapaxes(0, 1).reshape(-1, *x.shape[2:])
    return unit_mm * decode_trajectories(nodes, x.shape[-1], frames)


class StagedEncoder(Encoder):
    """All stages up to the last decoder. Intermediate forecasts are sown into `drafts`."""

    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Grid:
        model = self.model
        length = self.task.length
        x = encode_trajectories(past / model.unit_mm, length)
        x = x.reshape(-1, 3, *x.shape[1:]).swapaxes(0, 1)
        for _ in range(model.stages - 1):
            x = decode_stage(model, HalfStage(model, 1, model.width)(x, train), train)
            self.sow("drafts", "poses", to_poses(x, range(length), model.unit_mm))
        return HalfStage(model, 1, model.width)(x, train)


class FinalStageDecoder(Decoder):
    @nn.compact
    def __call__(self, features: Grid, past: Past, train: bool) -> Frames:
        return to_poses(decode_stage(self.model, features, train), self.frames, self.model.unit_mm)


@register("pgbig")
@dataclasses.dataclass(frozen=True)
class PGBIG(Model):
    width: int = keys.width(16)
    stages: int = setting(4, "number of refinement stages", low=1)
    dropout: float = keys.dropout(0.3)
    unit_mm: float = keys.unit_mm(1.0)

    parts = (StagedEncoder, FinalStageDecoder)
