"""Traj-GCN, also called LTD (Mao et al., 2019): graph convolutions over DCT trajectories."""

import dataclasses
from functools import partial

import flax.linen as nn

from hmp_jax.models import keys, register
from hmp_jax.models.graph_layers import (
    CoefficientDecoder,
    GraphConvolution,
    Nodes,
    Unit,
    apply_residual_blocks,
    encode_trajectories,
)
from hmp_jax.models.task import Cues, Encoder, Model, Past


class TrajectoryEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Nodes:
        model = self.model
        make_unit = partial(Unit, partial(GraphConvolution, model.width), model.dropout)
        x = encode_trajectories(past / model.unit_mm, self.task.length, model.coefficients)
        return apply_residual_blocks(make_unit()(x, train), make_unit, model.blocks, train)


@register("traj_gcn")
@dataclasses.dataclass(frozen=True)
class TrajGCN(Model):
    width: int = keys.width(256)
    blocks: int = keys.blocks(12)
    coefficients: int = keys.coefficients(30)
    dropout: float = keys.dropout(0.5)
    unit_mm: float = keys.unit_mm(1.0)

    parts = (TrajectoryEncoder, CoefficientDecoder)
