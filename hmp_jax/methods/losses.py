"""Training losses. e_t is the mean joint error at future frame t, in metres by default."""

import abc
import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.registry import Registry
from hmp_jax._internal.settings import injected, setting
from hmp_jax.models.task import Frames, Task
from hmp_jax.motion.geometry import compute_foot_skate, length

Scalar = Float[Array, ""]
Learned = Mapping[str, Array]
LOSSES = Registry("loss")
register_loss = LOSSES.register


class Loss(abc.ABC):
    """A loss and, as fields of a frozen dataclass, the `loss.*` config keys."""

    @abc.abstractmethod
    def __call__(self, predicted: Frames, truth: Frames, task: Task, learned: Learned) -> Scalar:
        """Returns the mean loss over a batch.

        Args:
            predicted: poses in mm. The last `task.future` frames are the future; any before them
                are observed frames that a decoder reconstructed.
            truth: the target poses at those frames.
            task: the skeleton, the frame counts and the scales of the data.
            learned: the current values of the weights that `init` returned.
        """

    def init(self, task: Task) -> dict[str, Array]:
        """Returns the loss's trainable weights, which Adam trains at `optimizer.sigma_rate`."""
        return {}

    def summary(self, learned: Learned) -> dict[str, Any]:
        """Returns entries for the log and the results that describe the `learned` weights."""
        return {}

    def joint_weights(self, task: Task) -> Float[np.ndarray, " joint"]:
        """Returns the weight of each joint in the logged training error."""
        return np.ones(task.joints, np.float32)


def compute_frame_errors(
    predicted: Frames, target: Frames, joint_weights: Float[np.ndarray, " joint"]
) -> Float[Array, " frame"]:
    """Returns each frame's Euclidean error, averaged over the batch and the weighted joints."""
    return (length(predicted - target).mean(0) * joint_weights).sum(-1) / joint_weights.sum()


def compute_adaptive_loss(
    errors: Float[Array, " future"], log_sigma: Float[Array, " future"]
) -> Scalar:
    """Returns sum_t e_t / (2 sigma_t^2) + log sigma_t (SAGGB, Eq. 9).

    Its minimum is at sigma_t^2 = e_t.
    """
    return jnp.sum(errors * jnp.exp(-2 * log_sigma) / 2 + log_sigma)


def compute_salient_loss(errors: Float[Array, " future"], salience: float) -> Scalar:
    """Returns omega T e_1 + sum_t e_t (SAGGB, Eq. 13)."""
    return salience * len(errors) * errors[0] + errors.sum()


@register_loss("mpjpe")
@register_loss("adaptive")
@register_loss("salient")
@register_loss("adaptive_salient")
@dataclasses.dataclass(frozen=True)
class JointError(Loss):
    """The Euclidean joint error. `name` selects one of four weightings of the frames."""

    name: str = injected("mpjpe")
    adaptive_share: float = setting(
        0.3, "the SAGGB paper's λ", high=1, needs="loss.name=adaptive_salient"
    )
    salience: float = setting(
        10.0, "the SAGGB paper's ω", needs="loss.name=salient|adaptive_salient"
    )
    frame_decay: float = setting(
        0.0, "future frame t (from 0) has weight 1 / (1 + decay · t)", needs="loss.name=mpjpe"
    )
    velocity: float = setting(0.0, "weight of the velocity error term")
    slide: float = setting(
        0.0,
        "weight of foot skate: the slowest foot's speed in excess of the target's",
        needs="feet",
    )
    metric_joints: bool = setting(False, "use the joint weights of the benchmark's metric")
    unit_mm: float = setting(1000.0, "the unit of the errors, in mm", low=1e-6)

    def init(self, task: Task) -> dict[str, Array]:
        return {"log_sigma": jnp.zeros(task.future)}

    def summary(self, learned: Learned) -> dict[str, Any]:
        sigma = np.exp(np.asarray(learned["log_sigma"], float)).round(6).tolist()
        return {"sigma": sigma} if "adaptive" in self.name else {}

    def joint_weights(self, task: Task) -> Float[np.ndarray, " joint"]:
        metric_weights = np.array(task.joint_weights, np.float32)
        return metric_weights if self.metric_joints else super().joint_weights(task)

    def __call__(self, predicted: Frames, truth: Frames, task: Task, learned: Learned) -> Scalar:
        future = task.future
        joint_weights = self.joint_weights(task)
        log_sigma = learned["log_sigma"]
        errors = compute_frame_errors(predicted, truth, joint_weights) / self.unit_mm
        past_errors = errors[:-future]
        future_errors = errors[-future:]
        if self.name == "mpjpe":
            frame_weights = 1 / (1 + self.frame_decay * np.arange(future))
            total = past_errors.sum() + (future_errors * frame_weights).sum() / frame_weights.mean()
            loss = total / truth.shape[1]
        elif self.name == "adaptive":
            loss = compute_adaptive_loss(future_errors, log_sigma) + past_errors.sum()
        else:
            adaptive_weight = self.adaptive_share if self.name == "adaptive_salient" else 0.0
            loss = adaptive_weight * compute_adaptive_loss(future_errors, log_sigma) + (
                1 - adaptive_weight
            ) * (compute_salient_loss(future_errors, self.salience) + past_errors.sum())
        if self.velocity and future > 1:
            predicted_velocity = jnp.diff(predicted[:, -future:], axis=1)
            target_velocity = jnp.diff(truth[:, -future:], axis=1)
            velocity_errors = compute_frame_errors(
                predicted_velocity, target_velocity, joint_weights
            )
            loss += self.velocity * velocity_errors.mean() / self.unit_mm
        if self.slide and future > 1 and len(task.skeleton.feet):
            predicted_skate = compute_foot_skate(predicted[:, -future:], task.skeleton)
            target_skate = compute_foot_skate(truth[:, -future:], task.skeleton)
            loss += (
                self.slide * jnp.maximum(predicted_skate - target_skate, 0).mean() / self.unit_mm
            )
        return loss


def make_progressive_targets(target: Frames, future: int, stage_count: int) -> Sequence[Frames]:
    """Returns PGBIG's stage targets, of which the last is `target`.

    The last `future` frames of each are the running mean of those of the next stage.
    """
    smoothing = np.eye(target.shape[1], dtype=np.float32)
    smoothing[-future:, -future:] = np.tri(future) / np.arange(1, future + 1)[:, None]
    matrices = [np.linalg.matrix_power(smoothing, power) for power in range(stage_count - 1, 0, -1)]
    smoothed = [
        jnp.einsum("ts,bsjc->btjc", matrix, target, precision="highest") for matrix in matrices
    ]
    return [*smoothed, target]
