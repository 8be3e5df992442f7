"""Detection of props: sets of points that are rigid and still, and match no part of a body."""

import numpy as np

from hmp_jax.motion.clip import Clip
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.matching import find_parts

# The standard deviation of a still point, as a fraction of the set's extent. A higher one tolerates
# more noise, and risks mistaking a person who stands still, and has unknown labels, for a prop.
_MAX_MOTION = 0.003
_MAX_POSE_COUNT = 200  # longer clips are subsampled


def is_prop(clip: Clip) -> bool:
    """Returns whether no point of `clip` moves, and no label names a part of a body."""
    frames = clip.positions[:: len(clip.positions) // _MAX_POSE_COUNT + 1]
    frames = np.where(frames.any(-1, keepdims=True), frames, np.nan)
    frames = frames[:, np.isfinite(frames).all(-1).sum(0) > 1]
    if not frames.size:
        return False
    extent = compute_lengths(np.ptp(np.nanmean(frames, 0), axis=0))
    is_still = compute_lengths(np.nanstd(frames, 0)).max() <= _MAX_MOTION * extent
    return bool(is_still) and not find_parts(clip.skeleton)
