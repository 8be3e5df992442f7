"""The training config keys, in a separate module so that loading a model does not import Optax."""

import dataclasses

from hmp_jax._internal.settings import setting


@dataclasses.dataclass(frozen=True)
class TrainingSettings:
    """The `train.*` keys."""

    steps: int = setting(1000, "number of optimiser steps")
    epochs: int = setting(0, "number of passes over the training data", needs="train.steps=0")
    batch_size: int = setting(32, "windows per step, summed over all devices", low=1)
    tile: int = setting(0, "windows per CPU micro-batch, sized to fit the cache; 0 disables tiling")
    future: int = setting(0, "frames predicted per forward pass; 0 uses `data.future`")
    precision: str = setting(
        "auto",
        "precision of matrix products; `auto` is `bfloat16` on accelerators that support it, and "
        "`float32` elsewhere",
        choices=("auto", "bfloat16", "float32"),
    )
    init: str = setting("", "initial weights: `bundled`, a run directory or a weights file")
    log_every: int = setting(25, "steps per row of the log", low=1)
    checkpoint_every: int = setting(500, "steps per checkpoint, each of which is validated", low=1)
    validation_windows: int = setting(2048, "maximum number of validation windows", low=1)


@dataclasses.dataclass(frozen=True)
class OptimizerSettings:
    """The `optimizer.*` keys."""

    name: str = setting(
        "adam",
        "`adam` adds weight decay to the gradient; `muon` updates hidden matrices, AdamW the rest",
        choices=("adam", "adamw", "muon"),
    )
    learning_rate: float = setting(1e-3, "peak learning rate")
    schedule: str = setting("cosine", "learning-rate schedule", choices=("cosine", "staircase"))
    warmup_steps: int = setting(0, "steps of linear warm-up; at most a fifth of the run")
    decay: float = setting(
        1.0, "learning-rate factor at each stage boundary", needs="optimizer.schedule=staircase"
    )
    decay_stages: int = setting(
        1,
        "number of equally long stages, each of at least 100 steps",
        low=1,
        needs="optimizer.schedule=staircase and optimizer.decay_at=[]",
    )
    decay_at: tuple[float, ...] = setting(
        (), "stage boundaries, as fractions of the run", needs="optimizer.schedule=staircase"
    )
    weight_decay: float = setting(0.0, "weight decay coefficient")
    clip: float = setting(1.0, "maximum global gradient norm; 0 disables clipping")
    sigma_rate: float = setting(
        0.05,
        "Adam's learning rate for the loss's weights, such as log σ_t",
        needs="a loss that learns",
    )
    average: float = setting(
        0.0, "decay of the weights' moving average, used in forecasts", high=0.999999
    )
