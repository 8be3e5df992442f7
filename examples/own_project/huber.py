"""A loss: a class whose fields become the `loss.*` keys."""

import dataclasses

import numpy as np
import optax

from hmp_jax.methods import Loss, register_loss, setting
from hmp_jax.methods.losses import Learned, Scalar
from hmp_jax.models.task import Frames, Task


@register_loss("huber")
@dataclasses.dataclass(frozen=True)
class Huber(Loss):
    delta_mm: float = setting(20.0, "error at which the loss becomes linear", low=0.001)
    frame_exponent: float = 0.0  # future frame t has weight t ** frame_exponent

    def __call__(self, predicted: Frames, truth: Frames, task: Task, learned: Learned) -> Scalar:
        errors = optax.huber_loss((predicted - truth)[:, -task.future :] / self.delta_mm)
        weights = np.arange(1.0, task.future + 1) ** self.frame_exponent
        return (errors.mean((0, 2, 3)) * weights).sum() / weights.sum()
