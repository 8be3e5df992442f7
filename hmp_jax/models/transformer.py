"""A plain Transformer over frames, as in TD2IP's Figures 1 and 2. The paper gives no sizes."""

import dataclasses

import flax.linen as nn

from hmp_jax._internal.errors import require
from hmp_jax.models import keys, register, setting
from hmp_jax.models.layers import Dropout, Linear
from hmp_jax.models.sequence_layers import DenseDecoder, Sequence, embed_frames
from hmp_jax.models.task import Cues, Encoder, Model, Past


class AttentionEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Sequence:
        model = self.model
        dropout = Dropout(model.dropout, 0)
        require(
            model.width % model.heads == 0,
            f"model.heads={model.heads} must divide model.width={model.width}.",
        )
        x = embed_frames(past, self.task.normalisation, model.width)
        x += self.param("times", nn.initializers.normal(0.1), x.shape[1:])
        for _ in range(model.blocks):
            x += dropout(nn.MultiHeadAttention(model.heads)(nn.LayerNorm()(x)), train)
            hidden = nn.gelu(Linear(2 * model.width)(nn.LayerNorm()(x)))
            x += dropout(Linear(model.width)(hidden), train)
        return nn.LayerNorm()(x)


@register("transformer")
@dataclasses.dataclass(frozen=True)
class Transformer(Model):
    width: int = keys.width(256)
    blocks: int = keys.blocks(3)
    heads: int = setting(4, "attention heads", low=1)
    dropout: float = keys.dropout(0.1)

    parts = (AttentionEncoder, DenseDecoder)
