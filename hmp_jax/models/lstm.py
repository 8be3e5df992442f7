"""A plain LSTM, as in TD2IP's Figures 1 and 2. The paper gives no sizes."""

import dataclasses

import flax.linen as nn

from hmp_jax.models import keys, register
from hmp_jax.models.layers import Dropout
from hmp_jax.models.sequence_layers import DenseDecoder, Sequence, embed_frames
from hmp_jax.models.task import Cues, Encoder, Model, Past


class RecurrentEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Sequence:
        x = embed_frames(past, self.task.normalisation, self.model.width)
        for _ in range(self.model.blocks):
            x = nn.RNN(nn.OptimizedLSTMCell(self.model.width))(x)  # type: ignore[assignment]
            x = Dropout(self.model.dropout, 0)(x, train)
        return x


@register("lstm")
@dataclasses.dataclass(frozen=True)
class LSTM(Model):
    width: int = keys.width(256)
    blocks: int = keys.blocks(2)
    dropout: float = keys.dropout(0.1)

    parts = (RecurrentEncoder, DenseDecoder)
