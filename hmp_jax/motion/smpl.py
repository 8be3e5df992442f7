"""Joint positions from SMPL's pose parameters, on a generic rest skeleton or a body model's."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.kinematics import compute_forward_kinematics
from hmp_jax.motion.layouts import get_layout_skeleton

# The joints that SMPL, SMPL-H and SMPL-X share. The others move only the hands and the face.
SMPL_BODY = get_layout_skeleton("smpl22")
RestJoints = Float[np.ndarray, "22 3"]

# Offsets from the parent in metres, for an adult of about 1.72 m in a T-pose: x is left, y is up
# and z is forward. They are rounded anthropometric proportions, and not from a licensed model.
_GENERIC_OFFSETS = {
    "pelvis": (0, 0, 0),
    "hip": (0.085, -0.08, 0),
    "knee": (0, -0.40, 0),
    "ankle": (0, -0.41, -0.02),
    "foot": (0.01, -0.05, 0.13),
    "spine1": (0, 0.11, -0.01),
    "spine2": (0, 0.12, 0),
    "spine3": (0, 0.08, 0),
    "neck": (0, 0.20, -0.01),
    "head": (0, 0.10, 0.03),
    "collar": (0.06, 0.12, 0),
    "shoulder": (0.12, 0.02, -0.01),
    "elbow": (0.28, 0, 0),
    "wrist": (0.25, 0, 0),
}


class BodyModel(NamedTuple):
    """The body joints of a user's SMPL model, as a linear function of the shape coefficients."""

    path: str
    joint_count: int  # of the complete model: 24 for SMPL, 52 for SMPL-H, 55 for SMPL-X
    mean_joints: RestJoints
    shape_basis: Float[np.ndarray, "22 3 coefficient"]

    def compute_rest_joints(self, betas: Float[np.ndarray, " coefficient"]) -> RestJoints:
        """Uses as many of `betas` as the model has shape components."""
        count = min(len(betas), self.shape_basis.shape[2])
        return self.mean_joints + self.shape_basis[..., :count] @ betas[:count]


def make_generic_rest_joints() -> RestJoints:
    offsets = np.array([_GENERIC_OFFSETS[name.rpartition("_")[2]] for name in SMPL_BODY.names])
    offsets[np.array(SMPL_BODY.sides) == "right", 0] *= -1
    return SMPL_BODY.ancestry @ offsets


def compute_smpl_positions(
    rest_joints: RestJoints,
    rotations: Float[np.ndarray, "frame 22 3 3"],
    translations: Float[np.ndarray, "frame 3"],
) -> Float[np.ndarray, "frame 22 3"]:
    """Applies SMPL's kinematics: the body rotates about its pelvis, and is then translated."""
    offsets = rest_joints - rest_joints[list(SMPL_BODY.parents)]
    offsets[0] = rest_joints[0]
    positions, _ = compute_forward_kinematics(SMPL_BODY.parents, offsets[None], rotations)
    return positions + translations[:, None]
