"""Rejecting a dataset whose clips are in different length units."""

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import require
from hmp_jax.data.dataset import MotionData
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import compute_lengths

_MAX_POSE_COUNT = 20
_MAX_JOINT_COUNT = 32  # between which all distances are measured
# The maximum ratio between two clips' body sizes. Bone lengths do not depend on the pose, so their
# limit lies between a toddler beside an adult (2.2) and inches beside cm (2.54). The spread of
# points without a hierarchy does, so its limit only separates mm, cm and m.
_MAX_BONE_RATIO = 2.4
_MAX_SPREAD_RATIO = 5.0


def require_same_unit(data: MotionData) -> None:
    """Raises a `UserError` with the smallest and the largest body if they differ too much."""
    skeleton = data.description.skeleton
    sizes = {
        recording.name: _measure_size(recording.positions, skeleton)
        for recordings in data.splits.values()
        for recording in recordings
    }
    names = sorted((name for name in sizes if sizes[name] > 0), key=sizes.__getitem__)
    if not names:
        return
    ratio = sizes[names[-1]] / sizes[names[0]]
    require(
        ratio <= (_MAX_BONE_RATIO if len(skeleton.bones) else _MAX_SPREAD_RATIO),
        f"The body in {names[-1]} is {ratio:.4g} times as large as that in {names[0]}, so their "
        "length units differ, or a file declares the wrong one. Convert the clips to one unit. "
        "For people, the config humanoid:clips scales each clip by itself.",
    )


def _measure_size(positions: Float[np.ndarray, "frame joint 3"], skeleton: Skeleton) -> float:
    """Returns the median bone length or, without bones, the median distance between two joints."""
    poses = positions[:: len(positions) // _MAX_POSE_COUNT + 1]
    if len(skeleton.bones):
        first, second = skeleton.bones.T
    else:
        stride = len(skeleton) // _MAX_JOINT_COUNT + 1
        first, second = stride * np.array(np.triu_indices(len(skeleton) // stride, 1))
    distances = compute_lengths(poses[:, first] - poses[:, second])
    return float(np.median(distances[distances > 0])) if distances.any() else 0.0
