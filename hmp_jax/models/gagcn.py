"""GAGCN (Zhong et al., 2022): STSGCN with graphs that gates blend for each sample."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax.models import keys, register, setting
from hmp_jax.models.layers import Dropout, Linear, make_uniform_initializer
from hmp_jax.models.stsgcn import (
    Convolution,
    Features,
    TemporalDecoder,
    normalise_channels,
    prelu,
    to_channels_first,
)
from hmp_jax.models.task import Cues, Encoder, Model, Past


class GatedGraph(nn.Module):
    """A weighted sum of `candidates` learned graphs of `shape`. An MLP computes the weights."""

    model: "GAGCN"
    candidates: int
    shape: tuple[int, int, int]

    @nn.compact
    def __call__(self, x: Features, train: bool) -> Float[Array, "batch a b b"]:
        hidden = x.swapaxes(0, 1).reshape(x.shape[1], -1)
        dropout = Dropout(self.model.gate_dropout, 0)
        for _ in range(2):
            hidden = nn.elu(Linear(4 * self.model.width)(dropout(hidden, train)))
        weights = nn.softmax(Linear(self.candidates)(dropout(hidden, train)))
        graphs = self.param(
            "graphs", make_uniform_initializer(self.shape[-1]), (self.candidates, *self.shape)
        )
        return jnp.tensordot(weights, graphs, 1)


class GatedEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Features:
        model = self.model
        frame_count = self.task.past
        joint_count = self.task.joints
        x = to_channels_first(past)
        for channels in (model.width // 2, *[model.width] * 3, model.width // 2, 3):
            temporal_graph = GatedGraph(model, 3, (joint_count, frame_count, frame_count))(x, train)
            spatial_graph = GatedGraph(model, 4, (frame_count, joint_count, joint_count))(x, train)
            y = jnp.einsum(
                "cbsv,bvst->cbtv", x.reshape(len(x), -1, frame_count, joint_count), temporal_graph
            )
            y = Convolution(channels)(
                jnp.einsum("cbtv,btvw->cbtw", y, spatial_graph).reshape(x.shape)
            )
            y = Dropout(model.dropout, 1)(normalise_channels(y, train), train)
            skip = x if channels == len(x) else normalise_channels(Convolution(channels)(x), train)
            x = prelu(y + skip)
        return x


@register("gagcn")
@dataclasses.dataclass(frozen=True)
class GAGCN(Model):
    width: int = keys.width(64)
    dropout: float = keys.dropout(0.1)
    gate_dropout: float = setting(0.7, "dropout rate in the gating networks", high=0.99)
    unit_mm: float = keys.unit_mm(1.0)

    parts = (GatedEncoder, TemporalDecoder)
