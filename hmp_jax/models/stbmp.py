"""STBMP's temporal and spatial branches (Wang et al., 2023), on positions as TD2IP uses them."""

import dataclasses
from functools import partial

import flax.linen as nn

from hmp_jax.models import keys, register
from hmp_jax.models.graph_layers import (
    GraphConvolution,
    Nodes,
    Unit,
    apply_residual_blocks,
    decode_trajectories,
    encode_trajectories,
)
from hmp_jax.models.layers import Linear, pad_with_last_pose
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past


class BranchEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Nodes:
        model = self.model
        length = self.task.length
        if isinstance(model, SpatialSTBMP):
            x = encode_trajectories(past, length)
        else:
            x = pad_with_last_pose(past, length).reshape(past.shape[0], length, -1).swapaxes(0, 1)
        x = nn.LayerNorm(epsilon=1e-5)(Linear(model.width)(x / model.unit_mm))
        x = Linear(model.width)(nn.relu(x))
        make_layer = partial(GraphConvolution, model.width)
        make_unit = partial(Unit, make_layer, model.dropout)
        return make_layer()(
            apply_residual_blocks(make_unit()(x, train), make_unit, model.blocks, train)
        ) + make_layer()(x)


class BranchDecoder(Decoder):
    @nn.compact
    def __call__(self, features: Nodes, past: Past, train: bool) -> Frames:
        length = self.task.length
        if isinstance(self.model, SpatialSTBMP):
            offsets = decode_trajectories(GraphConvolution(length)(features), length, self.frames)
        else:
            by_frame = GraphConvolution(3 * self.task.joints)(features).swapaxes(0, 1)
            offsets = by_frame[:, self.frames.start : self.frames.stop]
        padded = pad_with_last_pose(past, length)[:, self.frames.start : self.frames.stop]
        return padded + self.model.unit_mm * offsets.reshape(padded.shape)


@register("stbmp_t")
@dataclasses.dataclass(frozen=True)
class STBMP(Model):
    """The temporal branch, whose nodes are frames."""

    width: int = keys.width(512)
    blocks: int = keys.blocks(4)
    dropout: float = keys.dropout(0.3)
    unit_mm: float = keys.unit_mm(1.0)

    parts = (BranchEncoder, BranchDecoder)


@register("stbmp_s")
class SpatialSTBMP(STBMP):
    """The spatial branch, whose nodes are coordinates."""
