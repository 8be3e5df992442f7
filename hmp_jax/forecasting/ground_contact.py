"""Constraints on a forecast: the observed bone lengths, the floor and foot locking."""

from typing import NamedTuple

import jax.numpy as jnp
import numpy as np
from jaxtyping import Array, Float

from hmp_jax.models.task import Frames, Past
from hmp_jax.motion.bones import measure_bone_lengths, set_bone_lengths
from hmp_jax.motion.geometry import length
from hmp_jax.motion.skeleton import Skeleton

# How far below the lowest observed joint a foot may land. More allows for uneven floors, and for
# more penetration.
_FLOOR_MARGIN_MM = 10.0
# On stairs, the lowest joint's height changes by more in each third of the window. A smaller value
# detects shallower stairs, and mistakes more noise for stairs.
_MIN_STAIR_MM = 45.0
_FIXED_ROOT_TOLERANCE_MM = 0.05  # a root whose height varies less is fixed
# A foot is planted below this speed in mm per frame, plus this fraction of the root's speed.
# Larger values remove more foot skate, and delay more real steps.
_PLANTED_SPEED_MM = 4.0
_PLANTED_SPEED_FRACTION = 0.25
# The decay of a foot's correction in each frame of its swing. More is quicker, and less smooth.
_RELEASE_RATE = 0.3


class GroundContact(NamedTuple):
    """The bone lengths and the floor, as estimated from the observed poses."""

    bone_lengths: Float[Array, "batch joint"]
    floor_height: Float[Array, " batch"]  # minus infinity where there is no floor
    is_level: Float[Array, " batch"]  # 1 where the body stays on that floor, and 0 as on stairs

    @classmethod
    def from_past(cls, past: Past, skeleton: Skeleton) -> "GroundContact":
        bone_lengths = measure_bone_lengths(jnp.asarray(past), skeleton)
        heights = past[..., skeleton.up]
        # The minimum height in each third of the window.
        first, second, third = (part.min((1, 2)) for part in jnp.array_split(heights, 3, axis=1))
        # Unlike a fall or a jump, motion on stairs has a planted joint in each third.
        min_speeds = length(jnp.diff(past, axis=1)).min(-1)
        min_speeds = jnp.stack([part.min(1) for part in jnp.array_split(min_speeds, 3, axis=1)])
        is_stepping = min_speeds.max(0) < _PLANTED_SPEED_MM
        descends = is_stepping & (jnp.minimum(first - second, second - third) > _MIN_STAIR_MM)
        climbs = is_stepping & (jnp.minimum(second - first, third - second) > _MIN_STAIR_MM)
        # Hip-centred motion has no floor, and nor has a body without legs.
        root_heights = heights[..., 0]
        is_root_fixed = root_heights.max(1) - root_heights.min(1) < _FIXED_ROOT_TOLERANCE_MM
        is_legless = (bone_lengths * np.isin(np.arange(len(skeleton)), skeleton.feet)).max(1) < 1
        has_no_floor = is_root_fixed | is_legless
        # Descending stairs are extrapolated for a little over a second.
        floor_height = heights.min((1, 2)) - _FLOOR_MARGIN_MM - descends * 2 * (first - third)
        is_level = 1.0 - (has_no_floor | descends | climbs)
        return cls(bone_lengths, jnp.where(has_no_floor, -jnp.inf, floor_height), is_level)

    def apply_constraints(
        self, future: Frames, skeleton: Skeleton, lock_weight: float = 1.0
    ) -> Frames:
        """Returns `future` with these bone lengths, and without foot skate or floor penetration.

        `lock_weight` is the fraction of a planted foot's skate that is removed. It also raises the
        speed below which a foot counts as planted.
        """
        if not len(skeleton.feet):
            return set_bone_lengths(future, self.bone_lengths[:, None], skeleton)
        future = _lock_feet(future, skeleton, lock_weight)
        future = set_bone_lengths(future, self.bone_lengths[:, None], skeleton)
        # All joints rise: bending a nearly straight leg instead would move its knee far forwards.
        foot_heights = future[..., skeleton.up][..., skeleton.feet].min(-1)
        penetration = jnp.maximum(self.floor_height[:, None] - foot_heights, 0)
        return _translate_up(future, penetration, skeleton)

    def compute_clearance(self, future: Frames, skeleton: Skeleton) -> Float[Array, " batch"]:
        """Returns the minimum height above a level floor, over all frames and joints."""
        clearance = future[..., skeleton.up].min((1, 2)) - _FLOOR_MARGIN_MM - self.floor_height
        return jnp.where(self.is_level, jnp.maximum(clearance, 0), 0)

    def lower_to_floor(self, future: Frames, skeleton: Skeleton) -> Frames:
        """Removes the clearance gradually, so that a body does not drift up over many passes."""
        ramp = np.minimum(np.arange(1, future.shape[1] + 1) / (future.shape[1] / 2), 1)
        clearance = self.compute_clearance(future, skeleton)
        return _translate_up(future, -clearance[:, None] * ramp, skeleton)


def _translate_up(
    future: Frames, distances: Float[Array, "batch frame"], skeleton: Skeleton
) -> Frames:
    return future + distances[..., None, None] * np.eye(3, dtype=np.float32)[skeleton.up]


def _lock_feet(future: Frames, skeleton: Skeleton, lock_weight: float) -> Frames:
    """Removes the horizontal motion of planted feet. The correction decays in the next swing."""
    steps = jnp.diff(future, axis=1, prepend=future[:, :1]) * (np.arange(3) != skeleton.up)
    root_speed = length(steps[:, :, 0])
    max_speed = _PLANTED_SPEED_MM * (0.5 + lock_weight) + _PLANTED_SPEED_FRACTION * root_speed
    for ankle in (joint for joint in skeleton.feet if skeleton.parents[joint] not in skeleton.feet):
        foot_joints = skeleton.list_subtree(ankle)
        skate = steps[:, :, ankle]
        for toe in foot_joints[1:]:  # a foot rolls from heel to toe, so its slowest joint counts
            is_slower = length(steps[:, :, toe]) < length(skate)
            skate = jnp.where(is_slower[..., None], steps[:, :, toe], skate)
        contact_weight = 1 / (1 + (length(skate) / max_speed) ** 4)[..., None]
        decay = jnp.exp(_RELEASE_RATE * jnp.cumsum(contact_weight - 1, axis=1))
        correction = decay * jnp.cumsum(contact_weight * skate / decay, axis=1)
        joint_weights = np.zeros((len(skeleton), 1), np.float32)
        joint_weights[foot_joints] = lock_weight
        joint_weights[skeleton.parents[ankle]] = lock_weight / 2
        future -= correction[:, :, None] * joint_weights
    return future
