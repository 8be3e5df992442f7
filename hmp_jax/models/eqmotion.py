"""EqMotion (Xu et al., 2023): layers that are equivariant to rotation and translation."""

import dataclasses

import flax.linen as nn
import jax.numpy as jnp
from jaxtyping import Array, Float

from hmp_jax.models import keys, register
from hmp_jax.models.layers import Linear, exact_einsum, make_uniform_initializer, matmul
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past
from hmp_jax.motion.dct import make_dct_matrix
from hmp_jax.motion.geometry import length

Geometry = Float[Array, "3 batch joint channel"]  # equivariant
Pattern = Float[Array, "batch joint feature"]  # invariant
Pairs = Float[Array, "batch joint joint feature"]
_UNIT_MM = 100.0
_HIDDEN_WIDTH = 64


def _apply_mlp(x: Pattern, hidden: int, width: int) -> Pattern:
    return nn.silu(Linear(width)(nn.silu(Linear(hidden)(x))))


def _mix_channels(x: Geometry, width: int) -> Geometry:
    return Linear(width, use_bias=False)(x)


def _compute_centre(x: Geometry) -> Geometry:
    return x.mean((2, 3), keepdims=True)


def _compute_distances(x: Geometry) -> Pairs:
    return length(x[:, :, :, None] - x[:, :, None], axis=0)


def _sum_over_others(pairs: Pairs) -> Pattern:
    return (pairs * (1 - jnp.eye(pairs.shape[1]))[..., None]).sum(2)


class PairMLP(nn.Module):
    """An MLP of [h_i, h_j, d_ij], whose first layer projects each h once, not once per pair."""

    width: int

    @nn.compact
    def __call__(self, pattern: Pattern, pairs: Pairs) -> Pairs:
        size = pattern.shape[-1]
        initializer = make_uniform_initializer(2 * size + pairs.shape[-1])
        kernel = self.param("kernel", initializer, (2 * size + pairs.shape[-1], _HIDDEN_WIDTH))
        source_kernel, target_kernel, pair_kernel = jnp.split(kernel, [size, 2 * size])
        preactivation = (
            matmul(pattern, source_kernel)[:, :, None]
            + matmul(pattern, target_kernel)[:, None]
            + matmul(pairs, pair_kernel)
        )
        bias = self.param("bias", initializer, (_HIDDEN_WIDTH,))
        return nn.silu(Linear(self.width)(nn.silu(preactivation + bias)))


class EquivariantLayer(nn.Module):
    is_last: bool  # nothing reads the last layer's pattern, so it is not computed

    @nn.compact
    def __call__(
        self, geometry: Geometry, velocity: Geometry, pattern: Pattern, edge_types: Pairs
    ) -> tuple[Geometry, Pattern]:
        width = geometry.shape[-1]
        distances = _compute_distances(geometry)
        message = sum(
            edge_types[..., k, None] * PairMLP(width)(pattern, distances) for k in range(2)
        )
        edge_weights = _apply_mlp(jnp.asarray(message), width, width)
        geometry += (
            nn.silu(Linear(width)(pattern)) * (geometry - _compute_centre(geometry))
            # sum_j weight_ij (g_i - g_j), without the differences of all pairs
            + geometry * edge_weights.sum(2)
            - jnp.einsum("bijk,cbjk->cbik", edge_weights, geometry)
            + _mix_channels(velocity, width)
        )
        centre = _compute_centre(geometry)
        query = _mix_channels(geometry - centre, width)
        key = _mix_channels(geometry - centre, width)
        negative_dot = jnp.minimum((query * key).sum(0), 0)
        geometry = query - negative_dot * key / ((key * key).sum(0) + 1e-4) + centre
        if not self.is_last:
            messages = _sum_over_others(PairMLP(_HIDDEN_WIDTH)(pattern, distances))
            pattern += Linear(_HIDDEN_WIDTH)(
                nn.silu(Linear(_HIDDEN_WIDTH)(jnp.concatenate([pattern, messages], axis=-1)))
            )
        return geometry, pattern


class EquivariantEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Geometry:
        width = self.model.width
        x = past.transpose(3, 0, 2, 1) / _UNIT_MM

        def repeat_first(frames: Geometry) -> Geometry:
            return jnp.concatenate([frames[..., :1], frames], axis=-1)

        velocity = repeat_first(jnp.diff(x))
        speed = length(velocity, axis=0)
        direction = velocity / (speed + 1e-6)
        cosine = (direction * repeat_first(direction)[..., :-1]).sum(0)
        # Just inside +-1, where the gradient of arccos is still finite.
        angle = jnp.arccos(jnp.clip(cosine, -1 + 1e-7, 1 - 1e-7))
        joint_embedding = self.param(
            "embedding", nn.initializers.normal(1.0), (self.task.joints, _HIDDEN_WIDTH)
        )
        parts = [
            Linear(32)(speed),
            Linear(32)(angle),
            jnp.tile(joint_embedding, (past.shape[0], 1, 1)),
        ]
        pattern = _apply_mlp(jnp.concatenate(parts, axis=-1), _HIDDEN_WIDTH, _HIDDEN_WIDTH)

        x, velocity = (
            exact_einsum("kt,cbjt->cbjk", make_dct_matrix(self.task.past), v)
            for v in (x - _compute_centre(x), velocity)
        )
        geometry = _mix_channels(x - _compute_centre(x), width) + _compute_centre(x)
        velocity = _mix_channels(velocity, width)
        edge_features = _apply_mlp(
            _compute_distances(jnp.concatenate([geometry, velocity], axis=-1)),
            _HIDDEN_WIDTH,
            2 * width,
        )
        nodes = _apply_mlp(
            jnp.concatenate(
                [pattern, _sum_over_others(PairMLP(_HIDDEN_WIDTH)(pattern, edge_features))], axis=-1
            ),
            _HIDDEN_WIDTH,
            _HIDDEN_WIDTH,
        )
        edge_types = nn.softmax(PairMLP(4)(nodes, edge_features))
        for block in range(self.model.blocks):
            layer = EquivariantLayer(block == self.model.blocks - 1, name=f"block_{block}")
            geometry, pattern = layer(geometry, velocity, pattern, edge_types)
        return geometry


class EquivariantDecoder(Decoder):
    @nn.compact
    def __call__(self, features: Geometry, past: Past, train: bool) -> Frames:
        centre = _compute_centre(features)
        frame_count = len(self.frames)
        poses = exact_einsum(
            "kt,cbjk->btjc",
            make_dct_matrix(frame_count),
            _mix_channels(features - centre, frame_count) + centre,
        )
        return _UNIT_MM * poses + past.mean((1, 2), keepdims=True)


@register("eqmotion")
@dataclasses.dataclass(frozen=True)
class EqMotion(Model):
    width: int = keys.width(96)
    blocks: int = keys.blocks(4)

    parts = (EquivariantEncoder, EquivariantDecoder)
