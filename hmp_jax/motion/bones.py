"""Measuring and constraining bone lengths. These functions take NumPy and JAX arrays."""

from typing import Any

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import dot

_EPSILON = 1e-12


def _compute_bone_vectors[T: Any](
    poses: Float[T, "*batch joint 3"], skeleton: Skeleton
) -> Float[T, "*batch joint 3"]:
    """Returns the vector from each joint's parent to the joint; zero for a root."""
    origins = [joint if parent < 0 else parent for joint, parent in enumerate(skeleton.parents)]
    return poses - poses[..., np.array(origins), :]


def compute_bone_lengths[T: Any](
    poses: Float[T, "*batch joint 3"], skeleton: Skeleton
) -> Float[T, "*batch joint"]:
    """Returns the length of the bone that ends at each joint, in each pose."""
    bones = _compute_bone_vectors(poses, skeleton)
    return poses.__array_namespace__().sqrt(dot(bones, bones)[..., 0] + _EPSILON)


def measure_bone_lengths[T: Any](
    past: Float[T, "*batch frame joint 3"], skeleton: Skeleton
) -> Float[T, "*batch joint"]:
    """Estimates the length of the bone that ends at each joint from a window of frames.

    The estimate is the length in the last frame, so that a forecast starts without a discontinuity.
    It moves towards the window's mean by the fraction of the variance that is tracker noise.
    """
    xp = past.__array_namespace__()
    lengths = compute_bone_lengths(past, skeleton)
    last_lengths = lengths[..., -1, :]
    # The second differences of white noise have six times its variance.
    noise_variance = (xp.diff(lengths, n=2, axis=-2) ** 2).mean(-2) / 6
    noise_fraction = xp.minimum(noise_variance / (lengths.var(-2) + _EPSILON), 1)
    return last_lengths + noise_fraction * (lengths.mean(-2) - last_lengths)


def scale_bones[T: Any](
    poses: Float[T, "*batch joint 3"], scales: Float[T, "*#batch joint"], skeleton: Skeleton
) -> Float[T, "*batch joint 3"]:
    """Multiplies the bone lengths by `scales`, preserving root positions and bone directions."""
    bone_deltas = _compute_bone_vectors(poses, skeleton) * (scales[..., None] - 1)
    if isinstance(bone_deltas, np.ndarray):
        return poses + skeleton.ancestry @ bone_deltas
    # Contracts joints and coordinates together: XLA would transpose the poses for joints alone.
    ancestor_sum = np.kron(skeleton.ancestry.T, np.eye(3, dtype=np.float32))
    flat_deltas = bone_deltas.reshape(-1, len(ancestor_sum))
    xp = flat_deltas.__array_namespace__()
    displacements = xp.matmul(flat_deltas, ancestor_sum, precision="highest")
    return poses + displacements.reshape(bone_deltas.shape)


def set_bone_lengths[T: Any](
    poses: Float[T, "*batch joint 3"], lengths: Float[T, "*#batch joint"], skeleton: Skeleton
) -> Float[T, "*batch joint 3"]:
    """Scales the bones to `lengths`, preserving root positions and bone directions."""
    return scale_bones(poses, lengths / compute_bone_lengths(poses, skeleton), skeleton)
