"""SAGGB (Wang et al., "Existence Is Chaos", 2024): one attention graph per sample and block."""

import dataclasses
from collections.abc import Sequence

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax.models import keys, register, setting
from hmp_jax.models.convolutions import (
    Features,
    convolve_frames,
    get_frame_axis,
    select_joint_convolution,
)
from hmp_jax.models.layers import (
    Dropout,
    Linear,
    cast_activations,
    compute_inverse_rms,
    exact_einsum,
    lecun_normal,
    make_summation_matrix,
    make_uniform_initializer,
    matmul,
    relu,
    rms_normalise,
)
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past

ScoreMatrix = Float[Array, "channel channel"]


class TemporalConvolution(nn.Module):
    """A zero-padded 3-tap convolution over time."""

    @nn.compact
    def __call__(self, x: Features) -> Features:
        width = x.shape[-1]
        kernel = self.param("kernel", make_uniform_initializer(3 * width), (3 * width, width))
        return convolve_frames(x, kernel.reshape(3, width, width))


class Block(nn.Module):
    """A_t = softmax(Q_t K_t^T / sqrt(d)), A = mean_t A_t, then a convolution of relu(A X W).

    X is the input, under RMSNorm if `normalise` is set. Q K^T is computed as X (Wq Wk^T) X^T,
    which saves one product over all tokens.
    """

    model: "SAGGB"
    channel_count: int
    normalise: bool

    def setup(self) -> None:
        if self.model.attention:
            self.query = self.param("query", lecun_normal, (self.channel_count, self.model.width))
            self.key = self.param("key", lecun_normal, (self.channel_count, self.model.width))

    @nn.compact
    def __call__(self, x: Features, score_matrix: ScoreMatrix | None, train: bool) -> Features:
        frame_axis = get_frame_axis()
        joint_count = x.shape[2]
        width = self.model.width
        # The norm scales each joint, so it is applied to the graphs, which are smaller than `x`.
        scales = compute_inverse_rms(x) if self.normalise else jnp.ones((*x.shape[:3], 1))
        if score_matrix is not None:
            scores = jnp.einsum("abic,abjc->abij", matmul(x, score_matrix), x)
            graph = nn.softmax(scores * scales * scales.mT).mean(frame_axis)
        else:
            shape = (joint_count, joint_count)
            adjacency = self.param("adjacency", nn.initializers.normal(1 / joint_count), shape)
            graph = jnp.broadcast_to(adjacency, (x.shape[1 - frame_axis], *shape))
        self.sow("intermediates", "graph", graph)
        if not self.model.paper_letter:
            graph += jnp.eye(joint_count)
        messages = (jnp.expand_dims(graph, frame_axis) * scales.mT).astype(x.dtype) @ x
        mixed = relu(Linear(width, use_bias=False, name="graph_weights")(messages))
        convolved = jnp.moveaxis(TemporalConvolution(name="temporal")(mixed), frame_axis, 0)
        return jnp.moveaxis(Dropout(self.model.dropout, 1)(convolved, train), 0, frame_axis)


def _compute_score_matrices(blocks: Sequence[Block]) -> Sequence[ScoreMatrix | None]:
    """Returns Wq Wk^T / sqrt(d) of equally shaped `blocks`, or None for fixed graphs."""
    if not blocks or not blocks[0].model.attention:
        return [None] * len(blocks)
    queries = jnp.stack([block.query for block in blocks])
    keys = jnp.stack([block.key for block in blocks])
    return jnp.unstack(cast_activations(queries @ keys.mT / keys.shape[-1] ** 0.5))


class GraphEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Features:
        model = self.model
        scales = self.task.normalisation
        x = scales.standardise(past)
        if not model.paper_letter:
            velocity = jnp.diff(past, axis=1, prepend=past[:, :1]) / (2 * scales.speed)
            x = jnp.concatenate([x, velocity], axis=-1)
        x = cast_activations(jnp.moveaxis(x, 1, get_frame_axis()))
        skip = Linear(model.width, name="skip")(x)
        if not model.paper_letter:
            embedding = self.param("embedding", nn.initializers.normal(0.5), skip.shape[2:])
            skip += cast_activations(embedding)
        first_block = Block(model, x.shape[-1], False, name="first")
        x = skip + first_block(x, _compute_score_matrices([first_block])[0], train)
        blocks = [
            Block(model, model.width, True, name=f"block_{i}") for i in range(1, model.blocks)
        ]
        for block, score_matrix in zip(blocks, _compute_score_matrices(blocks), strict=True):
            x += block(x, score_matrix, train)
        return rms_normalise(x)


class ConvolutionDecoder(Decoder):
    """Four 3-tap convolutions along the joints, with time as their channels, then width -> 3."""

    @nn.compact
    def __call__(self, features: Features, past: Past, train: bool) -> Frames:
        convolution = select_joint_convolution(self.task.joints)
        frame_count = len(self.frames)
        x = convolution.to_layout(features)
        for layer in range(4):
            skip = layer > 0
            fan_in = 3 * (frame_count if skip else self.task.past) + 1
            kernel = self.param(
                f"kernel_{layer}", make_uniform_initializer(fan_in), (frame_count, fan_in)
            )
            y = relu(convolution.convolve(x, kernel, skip))
            x = x + y if skip else y
        outputs = Linear(3, use_bias=False, kernel_init=nn.initializers.zeros, name="head")(x)
        outputs = convolution.from_layout(outputs, frame_count).astype(jnp.float32)
        scales = self.task.normalisation
        if self.model.paper_letter:
            return past[:, -1:] + scales.spread * outputs.swapaxes(0, 1)
        summation_matrix = make_summation_matrix(self.frames, self.task.past) * scales.speed
        return past[:, -1:] + exact_einsum("ts,sbjc->btjc", summation_matrix, outputs)


@register("saggb")
@dataclasses.dataclass(frozen=True)
class SAGGB(Model):
    width: int = keys.width(128)
    blocks: int = keys.blocks(6)
    dropout: float = keys.dropout(0.0)
    attention: bool = setting(True, "False learns one fixed graph per block, as a plain GCN does")
    paper_letter: bool = setting(
        False,
        "follow the paper exactly: no velocity input, joint embedding, self-loop or integration",
    )

    parts = (GraphEncoder, ConvolutionDecoder)
