"""SAGGB in PyTorch, from the paper's equations: the reference in the speed benchmark."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional

from hmp_jax.models.task import Task


def _rms_norm(x: Tensor) -> Tensor:
    return functional.rms_norm(x, x.shape[-1:], eps=1e-6)


class Block(nn.Module):
    def __init__(self, channels: int, width: int) -> None:
        super().__init__()
        self.query, self.key, self.weights = (
            nn.Linear(channels, width, bias=False) for _ in range(3)
        )
        self.temporal = nn.Conv2d(width, width, (3, 1), padding=(1, 0), bias=False)

    def forward(self, x: Tensor) -> Tensor:  # (batch, frame, joint, channel)
        query = self.query(x)
        key = self.key(x)
        graph = (query @ key.mT / query.shape[-1] ** 0.5).softmax(-1).mean(1, keepdim=True)
        mixed = self.weights((graph + torch.eye(x.shape[2], device=x.device)) @ x).relu()
        # Already channels-last in memory, so neither permute copies.
        return self.temporal(mixed.permute(0, 3, 1, 2)).permute(0, 2, 3, 1)


class SAGGB(nn.Module):
    mean_pose: Tensor

    def __init__(self, task: Task, width: int, blocks: int) -> None:
        super().__init__()
        self.scales = task.normalisation
        self.register_buffer("mean_pose", torch.tensor(self.scales.mean_pose))
        self.skip = nn.Linear(6, width)
        self.head = nn.Linear(width, 3, bias=False)
        self.embedding = nn.Parameter(torch.zeros(task.joints, width))
        self.blocks = nn.ModuleList(Block(width if block else 6, width) for block in range(blocks))
        self.decoder = nn.ModuleList(
            nn.Conv2d(task.future if layer else task.past, task.future, (3, 1), padding=(1, 0))
            for layer in range(4)
        )

    def forward(self, past: Tensor) -> Tensor:
        velocity = past.diff(dim=1, prepend=past[:, :1]) / (2 * self.scales.speed)
        x = torch.cat([(past - self.mean_pose) / self.scales.spread, velocity], -1)
        first, *rest = self.blocks
        x = self.skip(x) + first(x) + self.embedding
        for block in rest:
            x = x + block(_rms_norm(x))
        first, *rest = self.decoder
        x = first(_rms_norm(x)).relu()
        for layer in rest:
            x = x + layer(x).relu()
        return past[:, -1:] + self.scales.speed * self.head(x).cumsum(1)

    def copy_from(self, params: Mapping[str, Any]) -> "SAGGB":
        """Loads the weights of the Flax model."""
        encoder = params["encoder"]
        decoder = params["decoder"]
        state = {
            "mean_pose": self.scales.mean_pose,
            "embedding": encoder["embedding"],
            "skip.weight": encoder["skip"]["kernel"].T,
            "skip.bias": encoder["skip"]["bias"],
            "head.weight": decoder["head"]["kernel"].T,
        }
        for index in range(len(self.blocks)):
            block = encoder[f"block_{index}" if index else "first"]
            kernel = block["temporal"]["kernel"]
            state |= {
                f"blocks.{index}.query.weight": block["query"].T,
                f"blocks.{index}.key.weight": block["key"].T,
                f"blocks.{index}.weights.weight": block["graph_weights"]["kernel"].T,
                f"blocks.{index}.temporal.weight": kernel.reshape(3, -1, kernel.shape[1]).T[
                    ..., None
                ],
            }
        for layer in range(4):
            kernel, bias = np.split(decoder[f"kernel_{layer}"], [-1], axis=1)
            state[f"decoder.{layer}.weight"] = kernel.reshape(len(kernel), 3, -1).swapaxes(1, 2)[
                ..., None
            ]
            state[f"decoder.{layer}.bias"] = bias.ravel()
        self.load_state_dict(
            {key: torch.tensor(np.array(array, np.float32)) for key, array in state.items()}
        )
        return self


def make_training_step(
    model: nn.Module, frames: Tensor, batch_size: int, use_compiler: bool
) -> Callable[[], Tensor]:
    """Returns one step of the Adaptive-Salient loss, on windows gathered from `frames`.

    With `use_compiler`, the model and the loss go through `torch.compile`. On a GPU the whole step,
    with its optimiser, is then replayed as one CUDA graph.
    """
    device = frames.device
    use_cuda_graph = use_compiler and device.type == "cuda"
    log_sigma = torch.zeros(25, device=device, requires_grad=True)
    groups = [
        {"params": model.parameters()},
        {"params": [log_sigma], "lr": 0.05, "weight_decay": 0},
    ]
    optimizer = torch.optim.AdamW(groups, lr=1e-4, fused=True, capturable=use_cuda_graph)

    @torch.compile(disable=not use_compiler)
    def compute_loss(starts: Tensor) -> Tensor:
        windows = frames[starts + torch.arange(35, device=device)]
        with torch.autocast(device.type, torch.bfloat16, enabled=device.type != "cpu"):
            predicted = model(windows[:, :10])
        errors = (predicted - windows[:, 10:]).norm(dim=-1).mean((0, 2)) / 1000
        adaptive = (errors * (-2 * log_sigma).exp() / 2 + log_sigma).sum()
        return 0.3 * adaptive + 0.7 * (250 * errors[0] + errors.sum())

    def take_step() -> Tensor:
        optimizer.zero_grad()
        loss = compute_loss(torch.randint(len(frames) - 35, (batch_size, 1), device=device))
        loss.backward()
        nn.utils.clip_grad_norm_(model.parameters(), 1.0)
        optimizer.step()
        return loss.detach()

    return _capture_cuda_graph(take_step) if use_cuda_graph else take_step


def _capture_cuda_graph(take_step: Callable[[], Tensor]) -> Callable[[], Tensor]:
    torch.cuda.synchronize()
    stream = torch.cuda.Stream()
    with torch.cuda.stream(stream):  # compiles and autotunes, which cannot be captured
        for _ in range(3):
            take_step()
    torch.cuda.synchronize()
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph, stream=stream):
        loss = take_step()

    def replay() -> Tensor:
        graph.replay()
        return loss

    return replay
