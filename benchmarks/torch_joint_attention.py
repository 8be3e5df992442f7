"""The default model's forecast in PyTorch: the reference in the speed benchmark."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import torch
from flax.traverse_util import flatten_dict
from torch import Tensor, nn
from torch.nn import functional

from hmp_jax.models.task import Task
from hmp_jax.motion.dct import make_dct_matrix


def _rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-6)


def _diff_time(x: Tensor) -> Tensor:
    return x[..., 1:] - x[..., :-1]


class Member(nn.Module):
    """One network with vectors, unit keys and a warped DCT, from its Flax weights."""

    def __init__(self, task: Task, settings: Any, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.scales = task.normalisation
        self.heads = settings.heads
        self.blocks = settings.blocks
        mean_pose = np.array(self.scales.mean_pose)
        parents = np.array(task.skeleton.parents)
        arrays = {"_".join(path[1:]): weight for path, weight in flatten_dict(params).items()} | {
            "mean_pose": mean_pose,
            "mean_distances": np.linalg.norm(mean_pose[:, None] - mean_pose, axis=-1),
            "has_parent": (parents >= 0)[:, None, None],
            "basis": make_dct_matrix(task.future, settings.coefficients, settings.warp).cumsum(1),
        }
        for name, array in arrays.items():
            self.register_buffer(name, torch.tensor(np.array(array, np.float32)))
        self.register_buffer("parents", torch.tensor(np.maximum(parents, 0)))

    def apply_dense(self, name: str, x: Tensor) -> Tensor:
        kernel = getattr(self, f"{name}_kernel")
        bias = getattr(self, f"{name}_bias", None)
        return functional.linear(x, kernel.T, bias)

    def apply_block(self, name: str, x: Tensor, vectors: Tensor) -> tuple[Tensor, Tensor]:
        normed = _rms_norm(x)
        normed_vectors = _rms_norm(vectors.flatten(2)).view_as(vectors)
        query, key = (
            1.5
            * _rms_norm(self.apply_dense(f"{name}_{kind}", normed).unflatten(2, (self.heads, -1)))
            for kind in ("query", "key")
        )
        logits = query.transpose(1, 2) @ key.permute(0, 2, 3, 1) / 8**0.5
        graph = (logits + 5 * getattr(self, f"{name}_graph_bias")).softmax(-1)

        def attend(values: Tensor) -> Tensor:
            split = values.unflatten(-1, (self.heads, -1)).movedim(-2, 1)
            return (graph @ split.flatten(3)).view(split.shape).movedim(1, -2).flatten(-2)

        mixed = self.apply_dense(
            f"{name}_vectors", torch.cat([normed_vectors, attend(normed_vectors)], -1)
        )
        first, second, update = mixed.chunk(3, -1)
        dots = (first * second).sum(2)
        features = torch.cat([normed, attend(normed), dots * (1 + dots * dots).sqrt().rsqrt()], -1)
        hidden = functional.silu(self.apply_dense(f"{name}_gate", features)) * self.apply_dense(
            f"{name}_value", features
        )
        gate = self.apply_dense(f"{name}_vector_gate", hidden).tanh()
        return x + self.apply_dense(f"{name}_out", hidden), vectors + update * gate[:, :, None]

    def forward(self, past: Tensor) -> Tensor:
        def gather_parents(values: Tensor) -> Tensor:
            return values[:, self.parents] * self.has_parent

        scales = self.scales
        last = past[:, -1]
        velocity = _diff_time(past.permute(0, 2, 3, 1))
        acceleration = _diff_time(velocity)
        bone = last[..., None] - gather_parents(last[..., None])
        direction = bone / (bone.norm(dim=2, keepdim=True) + 1)
        parts = [
            velocity / (2 * scales.speed),
            acceleration[..., -3:] / (2 * scales.acceleration),
            (velocity - gather_parents(velocity))[..., -4:] / scales.speed,
            (acceleration - gather_parents(acceleration))[..., -2:] / scales.acceleration,
        ]
        motion = torch.cat(parts, -1)
        standardized = (last - self.mean_pose) / scales.spread
        inputs = torch.cat([standardized[..., None], direction, motion.asinh()], -1).flatten(2)
        distance_deviations = (last[:, :, None] - last[:, None]).norm(dim=-1) - self.mean_distances
        x = self.apply_dense("Linear_0", inputs) + self.embedding
        x = x + self.apply_dense("distances", distance_deviations / scales.spread)
        centered = (last - last.mean(1, keepdim=True))[..., None] / scales.size
        raw = torch.cat([centered, direction, motion], -1)
        size = raw.norm(dim=2, keepdim=True) + 1e-4
        vectors = self.apply_dense("vectors", raw * size.asinh() / size)
        bottleneck = self.apply_dense("WholePose_0_Linear_0", _rms_norm(x)).flatten(1)
        hidden = functional.silu(self.apply_dense("WholePose_0_block_in", bottleneck))
        x = x + self.apply_dense("WholePose_0_block_out", hidden)[:, None]
        for block in range(self.blocks):
            x, vectors = self.apply_block(f"block_{block}", x, vectors)
        last_derivatives = torch.cat([velocity[..., -1:], acceleration[..., -1:]], -1)
        learned_basis = scales.speed * self.apply_dense("carriers", vectors)
        basis_vectors = torch.cat(
            [
                last_derivatives,
                acceleration[..., -3:-1],
                gather_parents(last_derivatives),
                learned_basis,
            ],
            -1,
        )
        gains, direct = (
            self.apply_dense(head, _rms_norm(x)).unflatten(2, (-1, len(self.basis)))
            for head in ("gains", "direct")
        )
        coefficients = (
            2 * scales.speed * direct + 0.3 * basis_vectors @ gains + velocity @ self.filter
        )
        return past[:, -1:] + (coefficients @ self.basis).permute(0, 3, 1, 2)


class MirroredEnsemble(nn.Module):
    def __init__(self, task: Task, settings: Any, params: Mapping[str, Any]) -> None:
        super().__init__()
        self.members = nn.ModuleList(Member(task, settings, weights) for weights in params.values())
        self.register_buffer("mirror", torch.tensor(task.skeleton.mirror))
        self.register_buffer("signs", 1.0 - 2 * (torch.arange(3) == task.skeleton.lateral))

    def forward(self, past: Tensor) -> Tensor:
        inputs = torch.cat([past, past[:, :, self.mirror] * self.signs])
        original, mirrored = (
            torch.stack([member(inputs) for member in self.members]).mean(0).chunk(2)
        )
        return (original + mirrored[:, :, self.mirror] * self.signs) / 2
