"""Forward kinematics."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float


def compute_forward_kinematics(
    parents: Sequence[int],
    offsets: Float[np.ndarray, "#frame joint 3"],
    rotations: Float[np.ndarray, "frame joint 3 3"],
) -> tuple[Float[np.ndarray, "frame joint 3"], Float[np.ndarray, "frame joint 3 3"]]:
    """Returns world positions and rotations from local ones, for column vectors.

    Each joint's parent must have a lower index than the joint.
    """
    positions = np.empty(rotations.shape[:-1])
    world_rotations = np.empty_like(rotations)
    for joint, parent in enumerate(parents):
        if parent < 0:
            positions[:, joint] = offsets[:, joint]
            world_rotations[:, joint] = rotations[:, joint]
        else:
            bone = np.einsum("...ij,...j->...i", world_rotations[:, parent], offsets[:, joint])
            positions[:, joint] = positions[:, parent] + bone
            world_rotations[:, joint] = world_rotations[:, parent] @ rotations[:, joint]
    return positions, world_rotations


def convert_expmap_to_positions(
    rows: Float[np.ndarray, "frame column"],
    parents: Sequence[int],
    offsets: Float[np.ndarray, "joint 3"],
) -> Float[np.ndarray, "frame joint 3"]:
    """Returns joint positions from Human3.6M or CMU rows, without root translation and rotation."""
    from scipy.spatial.transform import Rotation  # slow to import, and only builds need it

    # The files' rotations act on row vectors, so they are inverted for column vectors.
    rotation_vectors = -rows[:, 3:].reshape(len(rows), -1, 3).astype(np.float64)
    rotation_vectors[:, 0] = 0
    rotations = Rotation.from_rotvec(rotation_vectors.reshape(-1, 3)).as_matrix()
    rotations = rotations.reshape(*rotation_vectors.shape, 3)
    return compute_forward_kinematics(parents, offsets[None], rotations)[0].astype(np.float32)
