"""Correction of left and right joints whose labels a tracker has exchanged."""

import functools
import re
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax.motion.skeleton import Skeleton

Pose = Float[np.ndarray, "joint 3"]

_LEFT_TO_RIGHT = {"left": "right", "Left": "Right", "LEFT": "RIGHT", "L": "R", "l": "r"}
# A swap must reduce a pair's squared prediction error to this fraction. A larger value corrects
# more swaps in noise, and mistakes more fast crossings of limbs for swaps.
_MAX_ERROR_RATIO = 0.25
_MAX_NOISE_RATIO = 2  # and leave an error of at most this multiple of the noise


@functools.lru_cache(32)
def _pair_by_name(skeleton: Skeleton) -> list[tuple[int, int]]:
    """Returns the skeleton's mirror pairs, then marker labels such as LKNE and RKNE."""
    indices = {name: index for index, name in enumerate(skeleton.names)}
    pairs = list(enumerate(skeleton.mirror.tolist()))
    for name, index in indices.items():
        for side in re.finditer("|".join(_LEFT_TO_RIGHT), name):
            counterpart = name[: side.start()] + _LEFT_TO_RIGHT[side[0]] + name[side.end() :]
            pairs.append((index, indices.get(counterpart, index)))
    return pairs


def find_counterparts(skeleton: Skeleton, match: Mapping[str, str]) -> Int[np.ndarray, " joint"]:
    """Returns the index of each joint's counterpart on the other side, or else the joint's index.

    `match` maps body parts to joint names. It pairs joints whose names do not state a side.
    """
    indices = {name: index for index, name in enumerate(skeleton.names)}
    matched_pairs = [
        (indices[name], indices[counterpart])
        for part, name in match.items()
        if name in indices and (counterpart := match.get(part.replace("left", "right"))) in indices
    ]
    counterparts = list(range(len(skeleton)))
    for left, right in matched_pairs + _pair_by_name(skeleton):
        if counterparts[left] == left and counterparts[right] == right:
            counterparts[left] = right
            counterparts[right] = left
    return np.array(counterparts)


class SwapCorrector:
    """Exchanges a pair of joints back when each is where the other was predicted.

    Continuity shows that labels changed, but not which labelling is right. The one that has lasted
    longer wins, and the tracker's current one always wins after `timeout` seconds.
    """

    def __init__(
        self,
        counterparts: Int[np.ndarray, " joint"],
        required_joints: Int[np.ndarray, " required"],
        timeout: float,
    ) -> None:
        self._counterparts = counterparts
        self._indices = np.arange(len(counterparts))
        self._required_joints = required_joints
        self._timeout = timeout
        # Per joint, the seconds for which the accepted labelling has outlasted the swapped one.
        self._margin_seconds = np.zeros(len(counterparts))

    def reset(self) -> None:
        self._margin_seconds[:] = 0

    def find_swaps(
        self, pose: Pose, predicted: Pose, noise: float
    ) -> Bool[np.ndarray, " joint"] | None:
        """Returns the exchanged joints, if any. Errors below the distance `noise` do not count."""
        errors = np.array([pose - predicted, pose - predicted[self._counterparts]])
        costs = np.vecdot(errors, errors)
        costs = np.where(np.isnan(costs.sum(0)), 0, costs)
        direct, swapped = costs + costs[:, self._counterparts]
        is_certain = (swapped < _MAX_ERROR_RATIO * direct) & (direct > 2 * noise**2)
        is_certain &= swapped < 2 * (_MAX_NOISE_RATIO * noise) ** 2
        # One certain pair shows that the frame has a swap. The others then take the better fit.
        return swapped < direct if is_certain[self._required_joints].any() else None

    def count_vote(
        self, step: float, swaps: Bool[np.ndarray, " joint"] | None
    ) -> Int[np.ndarray, " joint"] | None:
        """Counts a frame of `step` seconds. Returns a permutation if a swap has won."""
        if swaps is None:
            np.minimum(self._margin_seconds + step, self._timeout, out=self._margin_seconds)
            return None
        margin_seconds = self._margin_seconds + np.where(swaps, -step, step)
        self._margin_seconds = np.minimum(abs(margin_seconds), self._timeout)
        return self.to_permutation(margin_seconds < 0) if margin_seconds.min() < 0 else None

    def to_permutation(self, swaps: Bool[np.ndarray, " joint"]) -> Int[np.ndarray, " joint"]:
        return np.where(swaps, self._counterparts, self._indices)
