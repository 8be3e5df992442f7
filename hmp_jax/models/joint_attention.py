"""The default model: SAGGB's sample-specific graphs over one token per joint."""

import dataclasses
from typing import NamedTuple

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.errors import require
from hmp_jax.models import keys, register, setting
from hmp_jax.models.layers import (
    Dropout,
    Linear,
    cast_activations,
    exact_einsum,
    lecun_normal,
    make_summation_matrix,
    matmul,
    rms_normalise,
)
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past
from hmp_jax.motion.bones import measure_bone_lengths, set_bone_lengths
from hmp_jax.motion.dct import make_dct_matrix
from hmp_jax.motion.geometry import length

Tokens = Float[Array, "batch joint width"]
Trajectories = Float[Array, "batch joint 3 frame"]
# Mixed only across channels and joints, so that they are equivariant to rotation.
Vectors = Float[Array, "batch joint 3 channel"]
_zeros = nn.initializers.zeros
_KEY_WIDTH = 8


class Features(NamedTuple):
    tokens: Tokens
    velocity: Trajectories
    # Observed velocities and accelerations that the decoder scales, so that it need not copy them.
    basis_vectors: Float[Array, "batch joint 3 vector"]


def _project(name: str, source: Float[Array, "*batch a"], size: int) -> Float[Array, "*batch b"]:
    return Linear(size, use_bias=False, kernel_init=lecun_normal, name=name)(source)


class _Kernel(nn.Module):
    @nn.compact
    def __call__(self, *shape: int) -> Float[Array, "a b"]:
        return self.param("kernel", lecun_normal, shape)


def _project_twice(names: tuple[str, str], source: Tokens, size: int) -> list[Tokens]:
    """Fuses two projections, so that `source` is read once and its gradient is written once."""
    kernels = [_Kernel(name=name)(source.shape[-1], size) for name in names]
    return jnp.split(matmul(source, jnp.concatenate(kernels, axis=1)), 2, axis=-1)


class Block(nn.Module):
    """Attention over joints and a SwiGLU, which reads the vectors and gates their update."""

    heads: int
    unit_keys: bool = False
    dropout: float = 0.0

    @nn.compact
    def __call__(self, x: Tokens, vectors: Vectors | None) -> tuple[Tokens, Vectors | None]:
        normed = rms_normalise(x)
        width = x.shape[-1]

        def split_heads(values: Float[Array, "batch joint *row width"]) -> Float[Array, "..."]:
            return jnp.moveaxis(values.reshape(*values.shape[:-1], self.heads, -1), -2, 1)

        def attend(*values: Float[Array, "batch joint *row width"]) -> list[Float[Array, "..."]]:
            split = [split_heads(value) for value in values]
            flat = [part.reshape(*part.shape[:3], -1) for part in split]
            widths = [part.shape[3] for part in flat]
            means = jax.lax.split(graph.astype(x.dtype) @ jnp.concatenate(flat, -1), widths, 3)
            return [
                jnp.moveaxis(mean.reshape(part.shape), 1, -2).reshape(value.shape)
                for mean, part, value in zip(means, split, values, strict=True)
            ]

        query, key = map(
            split_heads, _project_twice(("query", "key"), normed, self.heads * _KEY_WIDTH)
        )
        if self.unit_keys:
            query = 1.5 * rms_normalise(query)
            key = 1.5 * rms_normalise(key)
        # The factor makes the bias learn five times as fast as the other weights.
        bias = 5 * self.param("graph_bias", _zeros, (self.heads, x.shape[1], x.shape[1]))
        logits = jnp.einsum("bhic,bhjc->bhij", query, key) / _KEY_WIDTH**0.5 + bias.astype(x.dtype)
        graph = nn.softmax(logits.astype(jnp.float32))
        self.sow("intermediates", "graph", graph.mean(1))
        if vectors is None:
            parts = [normed, *attend(normed)]
        else:
            # Without this norm, each block would scale the vectors by its weights' gain.
            normed_vectors = rms_normalise(vectors.reshape(*x.shape[:2], -1)).reshape(vectors.shape)
            attended_tokens, attended_vectors = attend(normed, normed_vectors)
            mixed = _project(
                "vectors",
                jnp.concatenate([normed_vectors, attended_vectors], -1),
                3 * normed_vectors.shape[-1],
            )
            first, second, update = jnp.split(mixed, 3, axis=-1)
            dots = jnp.asarray(sum(jnp.unstack(first * second, axis=2)))
            compressed_dots = dots * jax.lax.rsqrt(jnp.sqrt(1 + dots * dots))  # cheaper than asinh
            parts = [normed, attended_tokens, compressed_dots]
        gate_logits, value = _project_twice(
            ("gate", "value"), jnp.concatenate(parts, axis=-1), width
        )
        hidden = Dropout(self.dropout, 0)(nn.silu(gate_logits) * value, train=True)
        if vectors is not None:
            gate = Linear(update.shape[-1], use_bias=False, kernel_init=_zeros, name="vector_gate")
            vectors += update * jnp.tanh(gate(hidden))[:, :, None]
        return x + Linear(width, use_bias=False, kernel_init=_zeros, name="out")(hidden), vectors


class PoseSummary(nn.Module):
    """A summary of all tokens, which gives each joint global context before the first block."""

    hidden: int

    @nn.compact
    def __call__(self, x: Tokens) -> Float[Array, "batch 1 width"]:
        bottleneck = Linear(8, use_bias=False, kernel_init=lecun_normal)(rms_normalise(x))
        hidden = nn.silu(
            Linear(self.hidden, kernel_init=lecun_normal, name="block_in")(
                bottleneck.reshape(x.shape[0], -1)
            )
        )
        return Linear(x.shape[-1], kernel_init=_zeros, name="block_out")(hidden)[:, None]


class JointEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Features:
        scales = self.task.normalisation
        parents = np.array(self.task.skeleton.parents)

        require(
            self.task.past > 2,
            f"joint_attention needs data.past of 3 or more, got {self.task.past}.",
        )
        for name in ("width", "vectors"):
            value = getattr(self.model, name)
            require(
                value % self.model.heads == 0,
                f"model.heads={self.model.heads} must divide model.{name}={value}.",
            )

        def gather_parents(values: Trajectories) -> Trajectories:
            return values[:, parents] * (parents >= 0)[:, None, None]

        position = past.transpose(0, 2, 3, 1)
        velocity = jnp.diff(position)
        acceleration = jnp.diff(velocity)
        bone = (position - gather_parents(position))[..., -1]
        direction = (bone / (length(bone)[..., None] + 1))[..., None]
        motion = [
            velocity / (2 * scales.speed),
            acceleration[..., -3:] / (2 * scales.acceleration),
            (velocity - gather_parents(velocity))[..., -4:] / scales.speed,
            (acceleration - gather_parents(acceleration))[..., -2:] / scales.acceleration,
        ]
        parts = [scales.standardise(past[:, -1])[..., None], direction, *map(jnp.arcsinh, motion)]
        inputs = jnp.concatenate(parts, axis=-1).reshape(*bone.shape[:2], -1)
        x = Linear(self.model.width, use_bias=False, kernel_init=lecun_normal)(
            cast_activations(inputs)
        )
        x += self.param("embedding", nn.initializers.normal(0.5), x.shape[1:])
        x += Linear(self.model.width, use_bias=False, name="cues")(cues)[:, None]
        if self.model.heights:
            heights = past[..., self.task.skeleton.up]
            relative_height = (heights[:, -1] - heights.min((1, 2))[:, None]) / scales.size
            floor_proximity = jnp.exp(
                -relative_height[..., None] * np.array([1, 4, 16], np.float32)
            )
            x += Linear(self.model.width, use_bias=False, name="heights")(floor_proximity)
        vectors = None
        if self.model.vectors:
            last_pose = past[:, -1]
            mean_pose = np.array(scales.mean_pose, np.float32)
            centred_pose = last_pose - last_pose.mean(1, keepdims=True)
            centred_position = centred_pose[..., None] / scales.size
            input_vectors = jnp.concatenate([centred_position, direction, *motion], axis=-1)
            norm = length(input_vectors, 2)[:, :, None] + 1e-4
            vectors = _project(
                "vectors",
                cast_activations(input_vectors * (jnp.arcsinh(norm) / norm)),
                self.model.vectors,
            )
            distances = length(last_pose[:, :, None] - last_pose[:, None])
            mean_distances = np.linalg.norm(mean_pose[:, None] - mean_pose, axis=-1)
            distances = (distances - mean_distances) / scales.spread
            x += Linear(self.model.width, use_bias=False, name="distances")(
                cast_activations(distances)
            )
        x = cast_activations(x)
        if self.model.pose_width:
            x += PoseSummary(self.model.pose_width, name="WholePose_0")(x)  # the stored weight path
        for block in range(self.model.blocks):
            dropout = self.model.dropout if train else 0.0
            layer = Block(self.model.heads, self.model.unit_keys, dropout, name=f"block_{block}")
            x, vectors = layer(x, vectors)
        last_derivatives = jnp.concatenate([velocity[..., -1:], acceleration[..., -1:]], axis=-1)
        basis_vectors = jnp.concatenate(
            [last_derivatives, acceleration[..., -3:-1], gather_parents(last_derivatives)], axis=-1
        )
        if vectors is not None:
            learned_vectors = _project("carriers", vectors, max(self.model.vectors // 2, 1))
            basis_vectors = jnp.concatenate(
                [basis_vectors, scales.speed * learned_vectors.astype(jnp.float32)], axis=-1
            )
        return Features(rms_normalise(x).astype(jnp.float32), velocity, basis_vectors)


class VelocityDecoder(Decoder):
    """Predicts DCT coefficients of each joint's velocity, and integrates from the last pose."""

    @nn.compact
    def __call__(self, features: Features, past: Past, train: bool) -> Frames:
        tokens, velocity, basis_vectors = features
        summation_matrix = make_summation_matrix(self.frames, self.task.past)
        steps = make_dct_matrix(len(self.frames), self.model.coefficients, self.model.warp)
        basis = steps @ summation_matrix.T
        if self.model.denoise:
            basis = np.concatenate([basis, np.ones_like(basis[:1])])

        def apply_head(name: str, rows: int) -> Float[Array, "batch joint row coefficient"]:
            layer = Linear(rows * len(basis), kernel_init=_zeros, bias_init=_zeros, name=name)
            out = layer(cast_activations(tokens)).astype(jnp.float32)
            return out.reshape(*tokens.shape[:2], rows, -1)

        gains = 0.3 * apply_head("gains", basis_vectors.shape[-1])
        coefficients = 2 * self.task.normalisation.speed * apply_head("direct", 3)
        coefficients += exact_einsum("bjcn,bjnk->bjck", basis_vectors, gains)
        # With `warp`, the filter also outputs DCT coefficients: a separate output for a late step
        # would affect few positions, and so receive little gradient.
        outputs = basis if self.model.warp else summation_matrix.T
        linear_filter = self.param("filter", _zeros, (velocity.shape[-1], len(outputs)))
        offsets = exact_einsum(
            "bjck,kt->btjc",
            jnp.concatenate([coefficients, velocity], axis=-1),
            jnp.concatenate([basis, exact_einsum("ks,st->kt", linear_filter, outputs)]),
        )
        poses = past[:, -1:] + offsets
        skeleton = self.task.skeleton
        if self.model.rigid:
            return set_bone_lengths(poses, measure_bone_lengths(past, skeleton)[:, None], skeleton)
        return poses


@register("joint_attention")
@dataclasses.dataclass(frozen=True)
class JointAttention(Model):
    width: int = keys.width(96)
    blocks: int = keys.blocks(6)
    heads: int = setting(4, "attention heads", low=1)
    coefficients: int = keys.coefficients(16)
    pose_width: int = setting(256, "width of the whole-pose summary; 0 disables it")
    vectors: int = setting(0, "number of rotation-equivariant 3D vector features per joint")
    unit_keys: bool = setting(
        False, "normalise queries and keys, which bounds attention logits at high learning rates"
    )
    denoise: bool = setting(False, "also correct the last observed pose, for noisy input")
    warp: float = setting(0.0, "time warp of the DCT basis; higher values favour early frames")
    dropout: float = keys.dropout(0.0)
    heights: bool = setting(False, "input each joint's height above the lowest observed position")
    rigid: bool = setting(False, "preserve bone lengths, and keep the feet above the floor")

    parts = (JointEncoder, VelocityDecoder)
