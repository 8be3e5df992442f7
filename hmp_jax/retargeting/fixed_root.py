"""Detection of hip-centred and in-place motion, whose root a forecast must not move."""

from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.humanoid import HIPS, HUMANOID, LEG_MM, PELVIS, BodyFrames, RigFrames

_MAX_ROOT_DISTANCE_MM = 170.0  # from the midpoint of the hips to a rig's root
# A root is fixed below this fraction of the joints' mean range of motion. A higher fraction
# tolerates trackers that centre inexactly, and mistakes more standing people for centred ones.
_MAX_RANGE_RATIO = 0.02


class FixedRoot(NamedTuple):
    joint: int = -1  # an index into the rig, or -1 for the midpoint of the hips
    # Projects onto the directions in which the root is fixed; zero if it moves freely.
    projection: Float[np.ndarray, "3 3"] = np.zeros((3, 3))


def detect_fixed_root(
    past: RigFrames, body: BodyFrames, transform: Float[np.ndarray, "3 3"]
) -> FixedRoot:
    """Returns the root that is stationary while the body moves, or `FixedRoot()` if none is.

    Args:
        past: the rig's frames.
        body: the humanoid in those frames, with absent joints substituted.
        transform: the result of `make_canonical_transform`.
    """
    hip_centre = body[:, HIPS].mean(1, keepdims=True)
    distances = compute_lengths((past[-1] - hip_centre[-1]) @ transform)
    candidates = np.flatnonzero(distances < _MAX_ROOT_DISTANCE_MM).tolist()
    points = np.concatenate([hip_centre, past[:, candidates], body], axis=1)
    ranges = np.ptp(points @ transform, axis=0)
    horizontal_ranges = ranges[:, 0] + ranges[:, 2]
    index = int(horizontal_ranges[: len(candidates) + 1].argmin())
    threshold = _MAX_RANGE_RATIO * horizontal_ranges[-len(HUMANOID) :].mean()
    if not horizontal_ranges[index] < threshold:
        return FixedRoot()
    # The root of an in-place animation still moves vertically.
    is_axis_fixed = [True, ranges[index, 1] < threshold, True]
    return FixedRoot([-1, *candidates][index], transform * is_axis_fixed @ np.linalg.inv(transform))


def is_root_fixed(frames: RigFrames, body: BodyFrames) -> bool:
    """Returns whether the motion is hip-centred: a root is fixed in all three directions.

    `body` is the humanoid in the same `frames`. Both are in leg lengths.
    """
    pelvis = body[:, PELVIS, None]
    is_near = compute_lengths(frames[-1] - pelvis[-1]) < _MAX_ROOT_DISTANCE_MM / LEG_MM
    candidates = np.concatenate([pelvis, frames[:, is_near]], axis=1)
    root_ranges = compute_lengths(np.ptp(candidates, axis=0))
    body_ranges = compute_lengths(np.ptp(body, axis=0))
    threshold = _MAX_RANGE_RATIO * body_ranges[np.isfinite(body_ranges)].mean()
    return bool((root_ranges < threshold).any())
