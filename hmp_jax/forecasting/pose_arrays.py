"""Validation of a caller's arrays of poses, and their conversion to and from a model's layout."""

import jax
import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax._internal.arguments import to_float_array
from hmp_jax._internal.errors import UserError, require
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.motion.geometry import expand_to_all_joints
from hmp_jax.retargeting.proportions import require_plausible_layout

Observed = Float[Array | np.ndarray, "*batch past joint 3"]
Future = Float[Array, "*batch future joint 3"]


def pad_past(spec: InferenceSpec, past: Observed) -> Observed:
    """Validates the shape of `past`, and repeats its first pose up to the model's input length."""
    if not isinstance(past, jax.core.Tracer):
        past = to_float_array("past", past, np.float32)
    task = spec.method.task
    joint_counts = (task.joints, len(spec.metadata.description.skeleton))
    frame_count, joint_count, coordinate_count = (0, 0, 0, *past.shape)[-3:]
    has_valid_length = spec.min_past <= frame_count <= task.past
    if not (has_valid_length and joint_count in joint_counts and coordinate_count == 3):
        frames_text = " to ".join(map(str, sorted({spec.min_past, task.past})))
        joints_text = " or ".join(map(str, sorted(set(joint_counts))))
        raise UserError(
            f"past must have shape (..., {frames_text}, {joints_text}, 3), got {past.shape}."
        )
    if not past.size:
        raise UserError(f"past must not be empty, got shape {past.shape}.")
    if frame_count == task.past:
        return past
    xp = past.__array_namespace__()
    return past[..., xp.maximum(xp.arange(task.past) + frame_count - task.past, 0), :, :]


def validate_values(spec: InferenceSpec, past: Observed) -> None:
    """Rejects non-finite values, another unit and another joint order. Skips a traced `past`."""
    if not isinstance(past, np.ndarray):
        return
    require(
        np.isfinite(past).all(),
        "past contains NaN, infinity or masked values. `forecast` and `stream` fill gaps.",
    )
    description = spec.metadata.description
    spec.metadata.normalisation.require_same_unit(past[..., -1, :, :], description.unit_mm)
    if description.humanoid:
        require_plausible_layout(past.reshape(-1, *past.shape[-2:]))


def to_model_input(spec: InferenceSpec, past: Observed) -> Float[Array, "batch past modelled 3"]:
    """Returns the modelled joints of `past` in mm, with one batch axis."""
    description = spec.metadata.description
    windows = jnp.reshape(past, (-1, *past.shape[-3:])) * description.unit_mm
    if _has_unmodelled_joints(spec, past):
        return windows[:, :, description.skeleton.modelled]
    return windows


def restore_poses(
    spec: InferenceSpec, past: Observed, future: Float[Array, "batch ... modelled 3"]
) -> Future:
    """Converts a model's output to the unit, joints and batch shape of `past`."""
    description = spec.metadata.description
    future = future / description.unit_mm
    if _has_unmodelled_joints(spec, past):
        shape = (-1, *[1] * (future.ndim - 4), *past.shape[-2:])
        last_pose = jnp.reshape(past[..., -1, :, :], shape)
        future = expand_to_all_joints(future, last_pose, description.skeleton)
    return future.reshape(*past.shape[:-3], *future.shape[1:])


def restore_radii(
    spec: InferenceSpec, past: Observed, radii: Float[Array, "batch future modelled"]
) -> Float[Array, "*batch future joint"]:
    """Converts radii as `restore_poses` converts poses. A constant joint has radius 0."""
    description = spec.metadata.description
    if _has_unmodelled_joints(spec, past):
        indices = description.skeleton.source_indices
        radii = radii[..., indices] * (indices >= 0)
    return radii.reshape(*past.shape[:-3], *radii.shape[1:]) / description.unit_mm


def _has_unmodelled_joints(spec: InferenceSpec, past: Observed) -> bool:
    return past.shape[-2] != spec.method.task.joints
