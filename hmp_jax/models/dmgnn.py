"""DMGNN (Li et al., 2020): fused graphs of joints, parts and limbs, and a GRU decoder."""

import dataclasses
from functools import partial
from typing import Any

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float, Int

from hmp_jax._internal.errors import require
from hmp_jax.models import keys, register
from hmp_jax.models.layers import BatchNorm, Dropout, Linear
from hmp_jax.models.task import Cues, Decoder, Encoder, Frames, Model, Past
from hmp_jax.motion.body_scales import Scale, make_body_scales

Grid = Float[Array, "batch frame node channel"]
Rows = Float[Array, "batch node width"]
State = tuple[Rows, Float[Array, "3 batch joint 3"]]  # hidden state; last poses, newest first
_GRAPH_STEPS = 10  # decoder steps that apply the graph convolution to the hidden state
_INPUT_NOISE_STD = 1e-3  # added to the decoder's input in training, in standardised units
_Pointwise = partial(
    Linear, kernel_init=nn.initializers.normal(0.02), bias_init=nn.initializers.zeros
)


def _vmap_copies(module: type[nn.Module], count: int, axis: int | None) -> Any:
    """Returns a module that runs `count` copies of `module`, with separate weights, in one vmap."""
    return nn.vmap(module, {True: 0}, {True: True}, in_axes=(axis, None), axis_size=count)


def _apply_batch_norm(x: Float[Array, "*batch width"], train: bool) -> Float[Array, "*batch width"]:
    return BatchNorm(tuple(range(x.ndim - 1)))(x, train)


def _convolve_frames(x: Grid, stride: int) -> Grid:
    """Applies a zero-padded 5-tap convolution over time."""
    padded = jnp.pad(x, ((0, 0), (2, 2), (0, 0), (0, 0)))
    taps = [padded[:, tap : tap + x.shape[1] : stride] for tap in range(5)]
    return _Pointwise(x.shape[-1])(jnp.concatenate(taps, axis=-1))


class GraphConvolution(nn.Module):
    """A convolution over self-loops and edges, with learned multiplicative and additive weights.

    `added` is the initial value of the additive weights.
    """

    scale: Scale
    width: int
    added: float = 0.0
    dropout: float = 0.0

    @nn.compact
    def __call__(
        self, x: Float[Array, "batch *frame node a"], train: bool
    ) -> Float[Array, "batch *frame node b"]:
        self_loops = np.eye(x.shape[-2], dtype=np.float32)
        starts, ends = self.scale.edges.T
        edges = np.zeros_like(self_loops)
        edges[starts, ends] = edges[ends, starts] = 1
        graph = np.stack([self_loops, edges]) / (self_loops + edges).sum(0)
        graph = graph * self.param("factors", nn.initializers.ones, graph.shape)
        graph += self.param("added", nn.initializers.constant(self.added), graph.shape)
        branches = Dropout(self.dropout, 0)(_Pointwise(2 * self.width)(x), train)
        return jnp.einsum("...vkc,kvw->...wc", branches.reshape(*x.shape[:-1], 2, -1), graph)


class Block(nn.Module):
    scale: Scale
    width: int
    stride: int = 1
    skip: bool = True

    @nn.compact
    def __call__(self, x: Grid, train: bool) -> Grid:
        y = nn.relu(_apply_batch_norm(GraphConvolution(self.scale, self.width)(x, train), train))
        y = Dropout(0.5, 0)(_apply_batch_norm(_convolve_frames(y, self.stride), train), train)
        if self.stride > 1:
            x = _apply_batch_norm(_Pointwise(self.width)(x[:, :: self.stride]), train)
        return nn.relu(y + x if self.skip else y)


class Embedding(nn.Module):
    """Embeds each node together with its differences from the other nodes."""

    width: int

    @nn.compact
    def __call__(self, x: Grid, train: bool) -> Rows:
        dense = partial(
            Linear,
            self.width,
            kernel_init=nn.initializers.xavier_normal(),
            bias_init=nn.initializers.constant(0.1),
        )

        def apply_mlp(*parts: Rows) -> Rows:
            rows = jnp.concatenate(parts, axis=-1)
            hidden = Dropout(0.2, 0)(nn.leaky_relu(dense()(rows)), train)
            return _apply_batch_norm(dense()(jnp.concatenate([hidden, rows], axis=-1)), train)

        batch, _, nodes, _ = x.shape
        x = Dropout(0.2, 0)(_apply_batch_norm(_convolve_frames(x, 2), train), train)
        # As in the authors' code, this reshape has no transpose, so each row mixes several nodes.
        node_features = nn.leaky_relu(apply_mlp(x.reshape(batch, nodes, -1)))
        first, second = np.nonzero(1 - np.eye(nodes))
        pairs = nn.leaky_relu(
            apply_mlp(node_features[:, first], node_features[:, first] - node_features[:, second])
        )
        return apply_mlp(pairs.reshape(batch, nodes, nodes - 1, -1).sum(2) / nodes, node_features)


class MultiscaleEncoder(Encoder):
    """Encodes the positions, or their first or second differences."""

    @nn.compact
    def __call__(self, values: Past, train: bool) -> Rows:
        scales = make_body_scales(self.task.skeleton)
        width = self.model.width

        def pool_joints(scale: Scale) -> Grid:
            members = np.eye(scale.nodes.max() + 1, dtype=np.float32)[scale.nodes]
            return jnp.einsum("btjc,jn->btnc", values, members / members.sum(0))

        def fuse_scales(grids: list[Grid]) -> list[Grid]:
            embeddings = [
                iter(_vmap_copies(Embedding, count, None)(width)(x, train))
                for x, count in zip(grids, (2, 4, 2), strict=True)
            ]
            outputs = list(grids)
            for source, target in ((0, 1), (1, 0), (1, 2), (2, 1)):
                affinity = next(embeddings[target]) @ next(embeddings[source]).mT
                outputs[target] += 0.3 * nn.softmax(affinity)[:, None] @ grids[source]
            return outputs

        grids = [pool_joints(scale) for scale in scales]
        for block in range(4):
            layer = partial(
                Block, width=max(width >> (3 - block), min(width, 8)), stride=2 if block else 1
            )
            grids = [
                layer(scale, skip=block > 0)(x, train)
                for scale, x in zip(scales, grids, strict=True)
            ]
            if block < 2:
                grids = fuse_scales(grids)
        x = grids[0] + 0.6 * sum(grids[level][:, :, scales[level].nodes] for level in (1, 2))
        return Block(scales[0], width)(x, train).mean(1)


class DifferenceEncoder(Encoder):
    @nn.compact
    def __call__(self, past: Past, cues: Cues, train: bool) -> Rows:
        require(self.task.past > 2, f"DMGNN needs data.past of 3 or more, got {self.task.past}.")
        differences = [self.task.normalisation.standardise(past[:, :-1])]
        for _ in range(2):
            differences.append(jnp.diff(differences[-1], axis=1, prepend=differences[-1][:, :1]))
        outputs = _vmap_copies(MultiscaleEncoder, 3, 0)(self.task, self.model)(
            jnp.stack(differences), train
        )
        return nn.relu(Linear(self.model.width)(jnp.concatenate(outputs, axis=-1)))


class GraphGRU(nn.Module):
    scale: Scale
    train: bool

    @nn.compact
    def __call__(self, state: State, step: Int[Array, ""]) -> tuple[State, Rows]:
        hidden, poses = state
        width = hidden.shape[-1]
        pose, previous_pose, second_previous_pose = poses
        noisy = pose
        if self.train:
            noisy += _INPUT_NOISE_STD * jax.random.normal(self.make_rng("dropout"), pose.shape)
        inputs = jnp.concatenate(
            [
                noisy,
                previous_pose - second_previous_pose,
                pose - 2 * previous_pose + second_previous_pose,
            ],
            axis=-1,
        )
        propagated = GraphConvolution(self.scale, width, 1.0, 0.5)(hidden, self.train)
        propagated = jnp.where(step < _GRAPH_STEPS, propagated, hidden)
        u_reset, u_keep, u_new = jnp.split(Linear(3 * width)(inputs), 3, axis=-1)
        w_reset, w_keep, w_new = jnp.split(
            Linear(3 * width, use_bias=False)(propagated), 3, axis=-1
        )
        keep = nn.sigmoid(u_keep + w_keep)
        candidate = u_new + nn.sigmoid(u_reset + w_reset) * w_new
        hidden = (1 - keep) * jnp.tanh(candidate) + keep * hidden
        x = hidden
        for _ in range(2):
            x = Dropout(0.3, 0)(nn.leaky_relu(Linear(width)(x), 0.1), self.train)
        pose = noisy + Linear(3)(x)
        return (hidden, jnp.concatenate([pose[None], poses[:2]])), pose


class RecurrentDecoder(Decoder):
    """A GRU rollout. Any observed frames in `frames` are rolled out from the first frame."""

    @nn.compact
    def __call__(self, features: Rows, past: Past, train: bool) -> Frames:
        scales = self.task.normalisation
        splits: Any = {"params": False, True: True}
        scanned_gru = nn.scan(GraphGRU, variable_broadcast="params", split_rngs=splits, out_axes=1)
        gru = scanned_gru(make_body_scales(self.task.skeleton)[0], train)
        poses = scales.standardise(past)
        observed_count = sum(frame < self.task.past for frame in self.frames)
        parts = [
            gru((features, poses[:, np.array(initial_indices)].swapaxes(0, 1)), jnp.arange(count))[
                1
            ]
            for initial_indices, count in (
                ([0, 0, 0], observed_count),
                ([-1, -2, -3], len(self.frames) - observed_count),
            )
            if count
        ]
        return past[:, -1:] + scales.spread * (jnp.concatenate(parts, axis=1) - poses[:, -1:])


@register("dmgnn")
@dataclasses.dataclass(frozen=True)
class DMGNN(Model):
    width: int = keys.width(256)

    parts = (DifferenceEncoder, RecurrentDecoder)
