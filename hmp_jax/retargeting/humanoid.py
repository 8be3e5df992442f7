"""The common humanoid, and the mapping of a rig's joints, scale and axes to it."""

import dataclasses
import functools
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax._internal.errors import require
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import apply_swing, normalize_vectors
from hmp_jax.retargeting.markers import estimate_hip_joints
from hmp_jax.retargeting.matching import LIMBS, OPTIONAL, SIDES, Match

RigFrames = Float[np.ndarray, "frame joint 3"]
BodyFrames = Float[np.ndarray, "frame 17 3"]

_LIMB_JOINTS = ("hip", "knee", "ankle", "toe", "shoulder", "elbow", "wrist")
HUMANOID = Skeleton(
    ("pelvis", "chest", "head", *(f"{side}_{part}" for side in SIDES for part in _LIMB_JOINTS)),
    (-1, 0, 1, 0, 3, 4, 5, 1, 7, 8, 0, 10, 11, 12, 1, 14, 15),
)
LEG_MM = 830.0  # thigh plus shin; every body is scaled to this
UP_AXES = ("x", "y", "z", "-x", "-y", "-z")
AXES = np.concatenate([np.eye(3), -np.eye(3)])
PELVIS, CHEST, HEAD = range(3)
HIPS, KNEES, ANKLES, TOES, SHOULDERS, ELBOWS, WRISTS = ([3 + k, 10 + k] for k in range(7))
PARENTS = np.array([CHEST, *HUMANOID.parents[1:]])  # the pelvis rotates with the trunk
_OPTIONAL_JOINTS = np.array([*TOES, HEAD])  # an unmatched one has its parent's position
# For bodies without legs: a leg's length in arm and in trunk lengths, and the chest's height in
# trunk lengths.
_LEG_TO_ARM_RATIO = 1.6
_LEG_TO_TRUNK_RATIO = 1.65
_CHEST_HEIGHT_TO_TRUNK_RATIO = 2.7
# In leg lengths. Below this forward offset of knees and toes, the axes are left-handed. Nearer to
# zero, noise on straight legs would mirror more right-handed recordings.
_LEFT_HANDED_OFFSET = -0.02
_MAX_FRAME_COUNT = 2000  # longer recordings are subsampled for their statistics


def get_substitute_joint_indices(absent_joints: Sequence[int]) -> Int[np.ndarray, " 17"]:
    """Returns, for each humanoid joint, the index of the joint whose position it takes.

    That is the joint itself if it is present, and otherwise its nearest present ancestor. The
    descendants of an absent joint count as absent.
    """
    indices = np.arange(len(HUMANOID))
    for joint, parent in enumerate(PARENTS):
        if joint in absent_joints or (joint > CHEST and indices[parent] != parent):
            indices[joint] = indices[parent]
    return indices


def make_canonical_transform(
    statistics_totals: Float[np.ndarray, "2 5"], up: Float[np.ndarray, " 3"] | None = None
) -> Float[np.ndarray, "3 3"]:
    """Returns the matrix that maps a rig's row vectors to right-handed, Y-up millimetres.

    Args:
        statistics_totals: the result of `Retargeting.sum_body_statistics`.
        up: a unit vector. By default, the coordinate axis nearest to the direction from the feet
            to the chest.
    """
    means = statistics_totals[0] / np.maximum(statistics_totals[1], 1)
    leg_length = means[0]
    feet_to_chest = means[1:4]
    forward_offset = means[4]
    require(
        leg_length > 0,
        f"The leg length must be positive, got {leg_length}: the limb joints coincide, or no frame "
        "has all of them.",
    )
    up_index = int((AXES @ (feet_to_chest if up is None else up)).argmax())
    # Knees and toes that point backwards indicate left-handed axes.
    handedness = -1 if forward_offset < _LEFT_HANDED_OFFSET * leg_length else 1
    forward = AXES[up_index // 3 * 3 + (up_index + 1) % 3] * handedness
    axes = np.column_stack([AXES[(up_index + 2) % 3], AXES[up_index], forward])
    if up is not None and up @ AXES[up_index] < 1:
        axes = apply_swing(axes.T, AXES[up_index], up).T
    return axes * LEG_MM / leg_length


class _SourceJoints(NamedTuple):
    """The rig joints whose mean is each humanoid joint, as a ragged array."""

    indices: Int[np.ndarray, " source"]
    starts: Int[np.ndarray, " 17"]
    counts: Float[np.ndarray, "17 1"]  # NaN for an unmatched joint


@dataclasses.dataclass(frozen=True)
class Retargeting:
    """A rig's skeleton, with the match from the humanoid's joints to the rig's."""

    skeleton: Skeleton
    match: Match = dataclasses.field(hash=False)

    @functools.cached_property
    def absent(self) -> Bool[np.ndarray, " 17"]:
        """Whether each humanoid joint has no position in the rig."""
        is_present = np.isin(HUMANOID.names, list(self.match))
        is_present[[PELVIS, CHEST]] |= is_present[[HIPS, SHOULDERS]].all(1)
        is_present[_OPTIONAL_JOINTS] = is_present[PARENTS[_OPTIONAL_JOINTS]]
        return ~is_present

    @functools.cached_property
    def substitute_indices(self) -> Int[np.ndarray, " 17"]:
        """`get_substitute_joint_indices` for this rig; a body indexed by it is a model's input."""
        return get_substitute_joint_indices(np.flatnonzero(self.absent).tolist())

    @functools.cached_property
    def pelvis_markers(self) -> list[int]:
        """The rig joints from which both hips are estimated; empty if the hips are matched."""
        left, right = (self.match.get(f"{side}_hip", ()) for side in SIDES)
        return list(left) if left == right and len(left) > 2 else []

    @functools.cached_property
    def _source_joints(self) -> _SourceJoints:
        groups = [self.match.get(name, ()) for name in HUMANOID.names]
        for trunk, (limb_root, *_) in LIMBS.items():
            left, right = (self.match.get(f"{side}_{limb_root}", ()) for side in SIDES)
            if left and right:
                # Repeated, so that both sides have equal weight in the mean.
                groups[HUMANOID.names.index(trunk)] = left * len(right) + right * len(left)
        counts = np.array([len(group) or np.nan for group in groups])[:, None]
        groups = [group or (0,) for group in groups]
        starts = np.cumsum([0, *map(len, groups[:-1])])
        return _SourceJoints(np.concatenate(groups), starts, counts)

    @functools.cached_property
    def attached_joints(self) -> Int[np.ndarray, " attached"]:
        """The rig joints that are not themselves joints of the humanoid."""
        indices, starts, counts = self._source_joints
        return np.setdiff1d(range(len(self.skeleton)), indices[starts[counts[:, 0] == 1]])

    def extract_body(self, frames: RigFrames) -> BodyFrames:
        """Returns the humanoid's joints in the rig's unit and axes, with NaN for absent ones."""
        indices, starts, counts = self._source_joints
        body = frames[:, indices[starts]] * np.sign(counts)
        for joint in np.flatnonzero(counts > 1).tolist():
            start = starts[joint]
            count = int(counts[joint, 0])
            sources = indices[start : start + count]
            body[:, joint] = sum(frames[:, source] for source in sources) / count
        if self.pelvis_markers:
            ankles = body[:, [joint for joint in ANKLES if not self.absent[joint]]]
            pelvis = body[:, PELVIS]
            superior = pelvis - ankles.mean(1) if self.absent[CHEST] else body[:, CHEST] - pelvis
            body[:, HIPS] = estimate_hip_joints(frames[:, self.pelvis_markers], superior)
            body[:, PELVIS] = body[:, HIPS].mean(1)
        optional = body[:, _OPTIONAL_JOINTS]
        parents = body[:, PARENTS[_OPTIONAL_JOINTS]]
        body[:, _OPTIONAL_JOINTS] = np.where(np.isnan(optional), parents, optional)
        return body

    @functools.cached_property
    def required_joints(self) -> list[int]:
        """The rig joints that a forecast requires."""
        groups = [joints for name, joints in self.match.items() if name not in OPTIONAL]
        return list(dict.fromkeys(joint for joints in groups for joint in joints))

    def replace_zeros_with_nan(
        self, frames: RigFrames, has_moved: Bool[np.ndarray, " joint"]
    ) -> RigFrames:
        """Replaces (0, 0, 0), which many trackers output for a missing joint, with NaN.

        The origin is a valid position only for a root or hip for which `has_moved` is False.
        """
        is_missing = ~frames.any(-1) & (has_moved | self._is_never_root)
        return np.where(is_missing[..., None], np.nan, frames)

    @functools.cached_property
    def _is_never_root(self) -> Bool[np.ndarray, " joint"]:
        """Whether each rig joint is matched, other than as the only source of a hip or pelvis."""
        joints = [
            joint
            for name, sources in self.match.items()
            if len(sources) > 1 or not name.endswith(("hip", "pelvis"))
            for joint in sources
        ]
        return np.isin(np.arange(len(self.skeleton)), joints)

    def compute_body_statistics(self, frames: RigFrames) -> Float[np.ndarray, "frame 5"]:
        """Returns the leg length, feet-to-chest vector and forward offset of knees and toes.

        For a body without legs, they are estimated from the trunk, and any arms.
        """
        body = self.extract_body(frames)
        has_legs = not self.absent[KNEES].all()
        if not has_legs and self.absent[ELBOWS].all():
            trunk = body[:, CHEST] - body[:, PELVIS]
            leg_lengths = np.linalg.norm(trunk, axis=-1) * _LEG_TO_TRUNK_RATIO
            feet_to_chest = trunk * _CHEST_HEIGHT_TO_TRUNK_RATIO
            return np.column_stack([leg_lengths, feet_to_chest, 0 * leg_lengths])
        limbs = np.array([HIPS, KNEES, ANKLES, TOES] if has_legs else [SHOULDERS, ELBOWS, WRISTS])
        present_limbs = limbs[:, ~self.absent[limbs[1]]]
        roots, middles, ends, *toes = (body[:, joints] for joints in present_limbs)
        limb_lengths = np.linalg.norm(roots - middles, axis=-1)
        limb_lengths += np.linalg.norm(middles - ends, axis=-1)
        leftward = body[:, limbs[0, :1]] - body[:, limbs[0, 1:]]
        if has_legs:
            leg_lengths = limb_lengths
            feet_to_chest = body[:, PELVIS if self.absent[CHEST] else CHEST] - ends.mean(1)
            upward = roots - ends
            offsets = middles - (roots + ends) / 2 + toes[0] - ends
        else:
            leg_lengths = limb_lengths * _LEG_TO_ARM_RATIO
            trunk_base = middles.mean(1) if self.absent[PELVIS] else body[:, PELVIS]
            feet_to_chest = (body[:, CHEST] - trunk_base) * _CHEST_HEIGHT_TO_TRUNK_RATIO
            upward = feet_to_chest[:, None]
            offsets = ends - middles
        forward_offset = (normalize_vectors(np.cross(leftward, upward)) * offsets).sum(-1).mean(1)
        return np.column_stack([leg_lengths.mean(1), feet_to_chest, forward_offset])

    def sum_body_statistics(self, frames: RigFrames) -> Float[np.ndarray, "2 5"]:
        """Returns the sums and the counts of the finite `compute_body_statistics`."""
        statistics = self.compute_body_statistics(frames[:: len(frames) // _MAX_FRAME_COUNT + 1])
        is_finite = np.isfinite(statistics)
        return np.stack([np.where(is_finite, statistics, 0).sum(0), is_finite.sum(0)])
