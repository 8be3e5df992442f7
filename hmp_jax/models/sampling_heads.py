"""Heads on the default model's tokens that model the uncertainty of its point forecast."""

import flax.linen as nn
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax.models.joint_attention import Block, Tokens
from hmp_jax.models.layers import Linear, exact_einsum, lecun_normal, rms_normalise
from hmp_jax.models.task import Task
from hmp_jax.motion.dct import make_dct_matrix

NOISE_WIDTH = 32
_HEAD_COUNT = 4
_RAMP_FRAMES = 4  # a longer ramp makes the start of samples smoother, and delays their divergence
_ERROR_TERM_COUNT = 5  # cosine terms of each joint's error curve; more terms make it less smooth
_zeros = nn.initializers.zeros


class SampleOffsetHead(nn.Module):
    """Maps each noise vector to offsets from the point forecast, in one pass."""

    task: Task
    width: int
    blocks: int
    coefficients: int

    @nn.compact
    def __call__(
        self, tokens: Tokens, noise: Float[Array, "batch sample noise"], frames: slice = slice(None)
    ) -> Float[Array, "batch sample frame joint 3"]:
        task = self.task
        batch_size, sample_count, _ = noise.shape
        style = nn.silu(Linear(self.width, kernel_init=lecun_normal, name="style")(noise))
        shifts = Linear(task.joints * self.width, use_bias=False, name="shifts")(noise)
        x = Linear(self.width, kernel_init=lecun_normal, name="narrow")(tokens)[:, None]
        x *= 1 + Linear(self.width, name="gains")(style)[:, :, None]
        x = x.reshape(-1, task.joints, self.width) + shifts.reshape(-1, task.joints, self.width)
        for block in range(self.blocks):
            x, _ = Block(_HEAD_COUNT, unit_keys=True, name=f"block_{block}")(x, None)

        # The offsets' velocity ramps up from zero, so that a sample is continuous with the past.
        ramp = np.minimum((np.arange(task.future) + 0.5) / _RAMP_FRAMES, 1)
        steps = make_dct_matrix(task.future, self.coefficients) * ramp
        basis = (steps.cumsum(1) / (1 + np.arange(len(steps))[:, None] / 6))[:, frames]
        # Nonzero initialisation: identical samples get no gradient that would separate them.
        head = Linear(3 * len(basis), kernel_init=nn.initializers.normal(0.03), name="head")
        coefficients = head(rms_normalise(x)).reshape(batch_size, sample_count, task.joints, 3, -1)
        # A log scale per joint: offsets differ a hundredfold between rest and fast motion.
        offset_scale = jnp.exp(
            Linear(1, kernel_init=_zeros, bias_init=_zeros, name="spread")(tokens) / 2
        )
        coefficients *= 3 * task.normalisation.speed * offset_scale[:, None, :, :, None]
        if task.travels:  # add the root's offset to all other joints
            coefficients += coefficients[:, :, :1] * (np.arange(task.joints) > 0)[:, None, None]
        return exact_einsum("bdjck,kt->bdtjc", coefficients, basis.astype(np.float32))


class ErrorQuantileHead(nn.Module):
    """Predicts the log of a quantile of each joint's point-forecast error, in mm."""

    task: Task

    @nn.compact
    def __call__(self, tokens: Tokens) -> Float[Array, "batch future joint"]:
        frames = np.arange(1, self.task.future + 1)
        # Errors grow about as a power of the time, so they are smooth in its logarithm.
        phase = np.pi * np.log(frames) / np.log(len(frames) + 1)
        basis = np.cos(np.arange(_ERROR_TERM_COUNT)[:, None] * phase).astype(np.float32)
        hidden = nn.silu(
            Linear(tokens.shape[-1] // 2, kernel_init=lecun_normal, name="hidden")(tokens)
        )
        terms = Linear(_ERROR_TERM_COUNT, kernel_init=_zeros, bias_init=_zeros, name="terms")(
            hidden
        )
        log_prior = np.log(self.task.normalisation.speed * frames).astype(np.float32)
        return log_prior[:, None] + exact_einsum("bjk,kt->btj", terms, basis)
