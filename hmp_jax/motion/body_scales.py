"""Graphs of a body at three scales: its joints, ten parts, and five limbs."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Int

from hmp_jax._internal.errors import require
from hmp_jax.motion.skeleton import Skeleton

# The limbs are leg, leg, trunk, arm, arm. Limb i has the proximal part 2i and the distal 2i + 1.
_PART_COUNT = 10
_TRUNK = 2
_PART_EDGES = [(0, 1), (2, 3), (6, 7), (8, 9), *((2 * _TRUNK, part) for part in (0, 2, 5, 6, 8))]
_LIMB_EDGES = [(_TRUNK, limb) for limb in (0, 1, 3, 4)]


class Scale(NamedTuple):
    nodes: Int[np.ndarray, " joint"]  # the node that each joint belongs to
    edges: Int[np.ndarray, "edge 2"]


def make_body_scales(skeleton: Skeleton) -> tuple[Scale, Scale, Scale]:
    """Returns the graphs of joints, parts and limbs.

    Joints without a parent, such as the knees of Human3.6M, are connected to the trunk.
    """
    require(
        len(skeleton) >= _PART_COUNT,
        f"skeleton must have at least {_PART_COUNT} joints, one for each body part, "
        f"got {len(skeleton)}.",
    )
    parts = _assign_parts(skeleton)
    trunk_joint = int((parts == 2 * _TRUNK).argmax())
    parents = [trunk_joint if parent < 0 else parent for parent in skeleton.parents]
    edges = [(parent, joint) for joint, parent in enumerate(parents) if parent != joint]
    return (
        Scale(np.arange(len(skeleton)), np.array(edges)),
        Scale(parts, np.array(_PART_EDGES)),
        Scale(parts // 2, np.array(_LIMB_EDGES)),
    )


def _assign_parts(skeleton: Skeleton) -> Int[np.ndarray, " joint"]:
    """Returns each joint's part. A non-humanoid skeleton is split into contiguous index ranges."""
    if skeleton.arms:
        ancestry = skeleton.ancestry
        is_right = np.array(skeleton.sides) == "right"
        is_hand = ["hand" in name.lower() or "wrist" in name.lower() for name in skeleton.names]
        is_arm = ancestry[:, skeleton.arms].any(1)
        leg_parts = np.where(is_right, 2, 0) + (ancestry @ skeleton.legs > 2)
        arm_parts = np.where(is_right, 8, 6) + (ancestry @ is_hand > 0)
        # The proximal trunk part consists of the arms' parent and its ancestors.
        trunk_parts = 5 - ancestry[skeleton.parents[skeleton.arms[0]]]
        parts = np.select([skeleton.legs, is_arm], [leg_parts, arm_parts], trunk_parts)
        if len(set(parts)) == _PART_COUNT:
            return parts.astype(int)
    return np.arange(len(skeleton)) * _PART_COUNT // len(skeleton)
