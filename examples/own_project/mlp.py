"""A model: an encoder, a decoder, and a class whose fields become the `model.*` keys."""

import dataclasses

import flax.linen as nn
from jaxtyping import Array, Float

from hmp_jax.models import Decoder, Encoder, Model, register
from hmp_jax.models.task import Cues, Frames, Past

Features = Float[Array, "batch width"]


class FlatEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Features:
        x = self.task.normalisation.standardise(past).reshape(len(past), -1)
        features = nn.gelu(nn.Dense(self.model.width)(x))
        self.sow("losses", "sparsity", self.model.sparsity * abs(features).mean())
        return features


class OffsetDecoder(Decoder):
    @nn.compact
    def __call__(self, features: Features, past: Past, train: bool) -> Frames:
        shape = (len(self.frames), self.task.joints, 3)
        offsets = nn.DenseGeneral(shape, kernel_init=nn.initializers.zeros)(features)
        return past[:, -1:] + self.task.normalisation.spread * offsets


@register("mlp")
@dataclasses.dataclass(frozen=True)
class MLP(Model):
    width: int = 64
    sparsity: float = 0.01

    parts = (FlatEncoder, OffsetDecoder)
