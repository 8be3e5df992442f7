"""The baseline that repeats the last observed pose."""

import dataclasses

import jax.numpy as jnp

from hmp_jax.models import register
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past


class NoEncoder(Encoder):
    def __call__(self, past: Past, cues: Cues, train: bool) -> None:
        return None


class LastPoseDecoder(Decoder):
    def __call__(self, features: None, past: Past, train: bool) -> Frames:
        return jnp.repeat(past[:, -1:], len(self.frames), axis=1)


@register("zero_velocity")
@dataclasses.dataclass(frozen=True)
class ZeroVelocity(Model):
    parts = (NoEncoder, LastPoseDecoder)
