"""Norms, rotations and reflections of poses, as JAX functions."""

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax.motion.skeleton import Skeleton


def length(vectors: Float[Array, "*batch 3"], axis: int = -1) -> Float[Array, " *batch"]:
    """Returns the Euclidean norm, with gradient 0 rather than NaN at the zero vector."""
    # XLA fuses three slices with adjacent operations, but not a reduction over so short an axis.
    x, y, z = jnp.unstack(vectors, axis=axis)
    squared = x * x + y * y + z * z
    return jnp.where(squared == 0, 0, jnp.sqrt(jnp.where(squared == 0, 1, squared)))


def reflect_poses(poses: Float[Array, "*batch joint 3"], skeleton: Skeleton) -> Float[Array, "..."]:
    """Negates the lateral axis, and swaps left and right joints."""
    signs = np.where(np.arange(3) == skeleton.lateral, -1, 1).astype(np.float32)
    return poses[..., skeleton.mirror, :] * signs


def rotate_vectors(
    points: Float[Array, "*batch 3"], rotation_vectors: Float[Array, "*#batch 3"]
) -> Float[Array, "*batch 3"]:
    """Rotates by axis-angle vectors (Rodrigues' formula)."""
    angle = length(rotation_vectors)[..., None]
    tangents = jnp.cross(rotation_vectors, points)
    return (
        points
        + jnp.sinc(angle / jnp.pi) * tangents
        + 0.5 * jnp.sinc(angle / (2 * jnp.pi)) ** 2 * jnp.cross(rotation_vectors, tangents)
    )


def rotate_about_axis(
    points: Float[Array, "*batch 3"], angle: Float[Array, " *#batch"], axis: int
) -> Float[Array, "*batch 3"]:
    """Rotates about a coordinate axis by `angle` radians."""
    coordinates = list(jnp.unstack(points, axis=-1))
    u = coordinates[(axis + 1) % 3]
    v = coordinates[(axis + 2) % 3]
    cos = jnp.cos(angle)
    sin = jnp.sin(angle)
    coordinates[(axis + 1) % 3] = cos * u - sin * v
    coordinates[(axis + 2) % 3] = sin * u + cos * v
    return jnp.stack(coordinates, axis=-1)


def compute_heading(
    pose: Float[Array, "*batch joint 3"], skeleton: Skeleton
) -> Float[Array, " *batch"]:
    """Returns the angle about the up axis from the lateral axis to the body's left, in radians."""
    left_joints = skeleton.limb_roots
    leftward = (pose[..., left_joints, :] - pose[..., skeleton.mirror[left_joints], :]).sum(-2)
    lateral = np.eye(3)[skeleton.lateral]
    forward = np.cross(np.eye(3)[skeleton.up], lateral)
    # The small bias keeps the angle's gradient finite for a collapsed pose.
    return jnp.arctan2((leftward * forward).sum(-1), (leftward * lateral).sum(-1) + 1e-6)


def compute_foot_skate(
    frames: Float[Array, "*batch frame joint 3"], skeleton: Skeleton
) -> Float[Array, "*batch step"]:
    """Returns the horizontal displacement of the slowest ankle or toe between successive frames."""
    displacements = jnp.diff(frames[..., skeleton.feet, :], axis=-3)
    return length(displacements * (np.arange(3) != skeleton.up)).min(-1)


def expand_to_all_joints(
    modelled: Float[Array, "*batch frame modelled 3"],
    last_pose: Float[Array, "*batch joint 3"],
    skeleton: Skeleton,
) -> Float[Array, "*batch frame joint 3"]:
    """Returns all joints: a duplicate copies its source, and a constant one copies `last_pose`."""
    is_constant = skeleton.source_indices[:, None] < 0
    return jnp.where(
        is_constant, last_pose[..., None, :, :], modelled[..., skeleton.source_indices, :]
    )
