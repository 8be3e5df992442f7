"""Layers shared by the LSTM and the Transformer: a frame embedding and a dense decoder."""

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax.models.layers import Linear
from hmp_jax.models.task import Decoder, Frames, Normalisation, Past

Sequence = Float[Array, "batch frame width"]


def embed_frames(past: Past, scales: Normalisation, width: int) -> Sequence:
    """Embeds each pose and its velocity, as TD2IP does. Call it inside a compact module."""
    velocity = jnp.diff(past, axis=1, prepend=past[:, :1]) / (2 * scales.speed)
    x = jnp.concatenate([scales.standardise(past), velocity], axis=-1).reshape(*past.shape[:2], -1)
    return Linear(width)(nn.gelu(Linear(width)(x)))


class DenseDecoder(Decoder):
    """Predicts each frame's offset from the last pose, using only the last token."""

    @nn.compact
    def __call__(self, features: Sequence, past: Past, train: bool) -> Frames:
        hidden = nn.gelu(Linear(2 * self.model.width)(features[:, -1]))
        zeros = nn.initializers.zeros
        head = Linear(len(self.frames) * 3 * self.task.joints, kernel_init=zeros, bias_init=zeros)
        offsets = head(hidden).reshape(-1, len(self.frames), *past.shape[2:])
        return past[:, -1:] + self.task.normalisation.spread * offsets
