"""siMLPe (Guo et al., 2023): linear layers along the DCT axis, with no activation."""

import dataclasses
from functools import partial

import flax.linen as nn
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.errors import require
from hmp_jax.models import keys, register
from hmp_jax.models.layers import Linear, exact_einsum
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past
from hmp_jax.motion.dct import make_dct_matrix

Features = Float[Array, "coordinate batch coefficient"]
_NearZeroLinear = partial(
    Linear,
    kernel_init=nn.initializers.variance_scaling(1e-16, "fan_avg", "uniform"),
    bias_init=nn.initializers.zeros,
)


class MixingEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Features:
        past_metres = past.reshape(*past.shape[:2], -1) / 1000
        x = exact_einsum("kt,btn->bkn", make_dct_matrix(self.task.past), past_metres)
        x = Linear(x.shape[-1])(x).transpose(2, 0, 1)
        norm = partial(
            nn.LayerNorm, 1e-5, reduction_axes=0, feature_axes=0, use_fast_variance=False
        )
        for block in range(self.model.blocks):
            x += norm()(_NearZeroLinear(self.task.past, freeze_bias=True, name=f"block_{block}")(x))
        return x


class OffsetDecoder(Decoder):
    @nn.compact
    def __call__(self, features: Features, past: Past, train: bool) -> Frames:
        task = self.task
        require(
            task.future <= task.past,
            f"siMLPe needs train.future no larger than data.past={task.past}, got {task.future}.",
        )
        # The output has as many frames as the input; the future is read from its start.
        basis = make_dct_matrix(task.past)[:, np.array(self.frames) % task.past]
        offsets = exact_einsum(
            "kt,bkn->btn", basis, _NearZeroLinear(len(features))(features.transpose(1, 2, 0))
        )
        return past[:, -1:] + 1000 * offsets.reshape(*offsets.shape[:2], -1, 3)


@register("simlpe")
@dataclasses.dataclass(frozen=True)
class SiMLPe(Model):
    blocks: int = keys.blocks(48)

    parts = (MixingEncoder, OffsetDecoder)
