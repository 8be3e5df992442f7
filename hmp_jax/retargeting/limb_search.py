"""The search for a person's limbs among points, from the distances between them over time.

A limb is a chain of three points: root, middle and end. The search keeps the best chains, then the
best left and right pairs, and then the best bodies. Lengths are in leg lengths. A cost is a sum of
squared deviations, each divided by its standard deviation among people and marker sets.
"""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax.motion.vectors import compute_lengths

Points = Float[np.ndarray, "pose point 3"]
Prior = tuple[Any, float]  # a mean or a minimum, and a standard deviation


class Proportions(NamedTuple):
    """The shape of a pair of limbs. The minimums apply to means over time, and cost if missed."""

    upper_length: Prior
    lower_length: Prior
    length_difference: Prior
    width: Prior  # between the left and the right root
    min_extension: float  # from the root to the end
    min_spacing: tuple[float, float]  # twice the middle's and the end's offset from the midline
    min_trunk_distance: float  # from the middle to the trunk's other end


LEG = Proportions((0.53, 0.08), (0.51, 0.08), (0.02, 0.09), (0.23, 0.06), 0.85, (0.17, 0.12), 1.0)
ARM = Proportions((0.36, 0.06), (0.29, 0.05), (0.06, 0.05), (0.42, 0.08), 0.45, (0.48, 0.3), 0.0)
_TRUNK_LENGTH = (0.6, 0.1)  # from the hips to the shoulders
_MIN_TRUNK_ALIGNMENT = (0.9, 0.2)  # the cosine between the lines of the hips and of the shoulders
_MIN_KNEE_DESCENT = (0.25, 0.15)  # how much farther a knee is from the shoulder than the hip is
_MIN_LIMB_GAP = (0.12, 0.06)  # from a right joint to the left one, along the line of the roots
_MIN_ARM_CLEARANCE = (np.array([0.3, 0.15] * 2), 0.06)  # from each elbow and wrist to the legs
_SYMMETRY_STD = 0.04  # of a length, between the sides
_EXTENSION_STD = 0.15
_SPACING_STDS = (0.12, 0.24)
_TRUNK_DISTANCE_STD = 0.1
# A distance that varies by this standard deviation costs log(2), times a weight. The cost grows
# slowly, so that it prefers exact bones and still accepts skin markers and video trackers.
_RIGIDITY_STD = 0.006
_MIN_BONE_LENGTH = 0.2  # shorter distances vary little in any motion, so they are no reference
# The cost of omitting a limb. A higher one accepts less typical limbs, and risks mistaking other
# points for them.
_ABSENT_COST = 6.0
# Of the proportions and posture of a trunk or an optional limb, however rigid it is. A higher limit
# accepts more unusual people, and more animals.
_MAX_SHAPE_COST = 18.0
_ABSENT_TRUNK_COST = 6.0  # about that of a typical trunk
# A point is explained within these distances of a bone, of a limb's end or of the chest, which
# allows for the head. Beyond them it costs up to `_MAX_UNCOVERED_COST`, so a prop weighs little.
_BONE_RADIUS = 0.13
_END_RADIUS = 0.2
_CHEST_RADIUS = 0.45
_UNCOVERED_COST_PER_LENGTH = 15.0
_MAX_UNCOVERED_COST = 3.0
# Hypotheses kept at each stage. More find the limbs among more points, and take longer.
_CHAIN_COUNT = 200
_PAIR_COUNT = 200
_BODY_COUNT = 100
_COVERAGE_POSE_COUNT = 3
# The bones of a body whose 12 joints are ordered by limb, side and position in the chain.
_BONE_STARTS = [0, 1, 3, 4, 6, 7, 9, 10, 0, 3, 6]
_BONE_ENDS = [1, 2, 4, 5, 7, 8, 10, 11, 6, 9, 9]


class LimbCandidates(NamedTuple):
    """The points that may form a pair of limbs."""

    proportions: Proportions
    costs: Float[np.ndarray, "side 3 point"]  # of each point as each joint; infinite if excluded
    is_optional: Sequence[bool]  # whether each side may be omitted
    is_named: Sequence[bool]  # whether a name confirms each side, which may then be the only one
    centre: int  # the point that represents the trunk's end if both sides are omitted


class Hypotheses(NamedTuple):
    """Point indices and their costs. An omitted limb repeats its root three times."""

    joints: Int[np.ndarray, "hypothesis *limb 3"]
    costs: Float[np.ndarray, " hypothesis"]


class LimbSearch:
    """Scores chains of `points`, which are in leg lengths and NaN where they are missing.

    Attributes:
        means: the mean distance between each two points; NaN if they are never both observed.
        stds: the standard deviation of that distance.
    """

    def __init__(self, points: Points, is_chain: Bool[np.ndarray, "point point"]) -> None:
        """`is_chain` is whether the column's point may follow the row's point in a limb."""
        distances = compute_lengths(points[:, :, None] - points[:, None])
        counts = np.isfinite(distances).sum(0)
        counts = np.where(counts > 0, counts, np.nan)
        self.means = np.nansum(distances, 0) / counts
        self.stds = np.sqrt(np.nansum((distances - self.means) ** 2, 0) / counts)
        self._squares = self.means**2 + self.stds**2
        variations = np.log1p((self.stds / _RIGIDITY_STD) ** 2)
        # Relative to arbitrary points, so that a still pose is no evidence for or against a bone.
        long_variations = variations[self.means > _MIN_BONE_LENGTH]
        self._rigidity_costs = variations - long_variations.sum() / max(len(long_variations), 1)
        # For two joints that share no bone: if they keep their distance while other points do not,
        # they lie on one segment.
        self._stiffness_costs = np.maximum(-self._rigidity_costs, 0)
        self._is_chain = is_chain
        self._poses = points[np.linspace(0, len(points) - 1, _COVERAGE_POSE_COUNT).astype(int)]

    def find_body(
        self, legs: LimbCandidates, arms: LimbCandidates, covered_points: Sequence[int]
    ) -> tuple[Int[np.ndarray, "limb side 3"], float]:
        """Returns the best legs and arms, and their cost. `covered_points` should lie near them."""
        leg_pairs = self._find_pairs(legs, arms.centre)
        arm_pairs = self._find_pairs(arms, legs.centre)
        costs = leg_pairs.costs[:, None] + arm_pairs.costs
        costs += self._compute_trunk_costs(leg_pairs.joints[:, None], arm_pairs.joints[None])
        leg_indices, arm_indices = _select_best(costs, _BODY_COUNT)
        bodies = np.stack([leg_pairs.joints[leg_indices], arm_pairs.joints[arm_indices]], 1)
        costs = costs[leg_indices, arm_indices]
        if not len(costs):
            return np.zeros((2, 2, 3), int), np.inf
        costs += self._compute_overlap_costs(bodies)
        costs += self._compute_coverage_costs(bodies, covered_points)
        return bodies[costs.argmin()], float(costs.min())

    def _find_chains(self, limbs: LimbCandidates, side: int, opposite_centre: int) -> Hypotheses:
        proportions = limbs.proportions
        joint_costs = limbs.costs[side]
        root, middle, end = np.ix_(*(np.flatnonzero(np.isfinite(row)) for row in joint_costs))
        upper = self.means[root, middle]
        lower = self.means[middle, end]
        # The distance to the trunk's other end only guides the selection; bodies are scored on it.
        trunk_distances = self.means[opposite_centre]
        root_costs = np.nan_to_num(_compute_cost(trunk_distances, _TRUNK_LENGTH))
        min_trunk_distance = (proportions.min_trunk_distance, _TRUNK_DISTANCE_STD)
        middle_costs = np.nan_to_num(_compute_shortfall_cost(trunk_distances, min_trunk_distance))
        min_extension = (proportions.min_extension, _EXTENSION_STD)
        costs = _compute_cost(upper - lower, proportions.length_difference)
        costs += _compute_cost(upper, proportions.upper_length) + root_costs[root]
        costs += _compute_cost(lower, proportions.lower_length) + middle_costs[middle]
        costs += _compute_shortfall_cost(self.means[root, end], min_extension)
        if limbs.is_optional[side]:
            costs[costs > _MAX_SHAPE_COST] = np.inf
        # The lower bone weighs more, since a marker at the root is often on the trunk.
        costs += joint_costs[0, root] + joint_costs[1, middle] + self._rigidity_costs[root, middle]
        costs += joint_costs[2, end] + 2 * self._rigidity_costs[middle, end]
        costs += 3 * self._stiffness_costs[root, end]
        is_chain = self._is_chain[root, middle] & self._is_chain[middle, end] & (root != end)
        costs[~is_chain] = np.inf
        if costs.shape[2] > 2:  # two ends for each bone, so that one limb's variants leave room
            costs[costs > np.partition(costs, 1, axis=2)[..., 1:2]] = np.inf
        indices = _select_best(costs, _CHAIN_COUNT)
        axes = zip((root, middle, end), indices, strict=True)
        chains = np.stack([points.ravel()[index] for points, index in axes], 1)
        chain_costs = costs[indices] - root_costs[chains[:, 0]]
        if not limbs.is_optional[side]:
            return Hypotheses(chains, chain_costs)
        roots = root[root_costs[root] < _MAX_SHAPE_COST]
        return Hypotheses(
            np.concatenate([chains, roots[:, None].repeat(3, 1)]),
            np.concatenate([chain_costs, joint_costs[0, roots] + _ABSENT_COST]),
        )

    def _compute_pair_costs(
        self,
        left: Int[np.ndarray, "3 left 1"],
        right: Int[np.ndarray, "3 1 right"],
        limbs: LimbCandidates,
    ) -> Float[np.ndarray, "left right"]:
        """Returns the cost of combining each `left` chain with each `right` one."""
        width = self.means[left[0], right[0]] + 1e-9
        costs = _compute_cost(width, limbs.proportions.width)
        costs += self._rigidity_costs[left[0], right[0]]
        has_left = left[0] != left[1]
        has_right = right[0] != right[1]
        for joint in (1, 2):
            lengths = [self.means[chain[joint - 1], chain[joint]] for chain in (left, right)]
            joint_costs = _compute_cost(lengths[0], (lengths[1], _SYMMETRY_STD))
            gap = self._compute_mean_dot(left[joint], right[joint], left[0], right[0]) / width
            joint_costs += _compute_shortfall_cost(gap, _MIN_LIMB_GAP)
            joint_costs += self._stiffness_costs[left[joint], right[1:]].sum(0)
            costs += np.where(has_left & has_right, joint_costs, 0)
            min_spacing = (limbs.proportions.min_spacing[joint - 1], _SPACING_STDS[joint - 1])
            for chain, other, is_present in ((left, right, has_left), (right, left, has_right)):
                offset = self._compute_mean_dot(chain[joint], chain[0], chain[0], other[0]) / width
                spacing_costs = _compute_shortfall_cost(width + 2 * offset, min_spacing)
                costs += np.where(is_present, spacing_costs, 0)
        is_valid = (
            has_left & has_right | has_left & limbs.is_named[0] | has_right & limbs.is_named[1]
        )
        return np.where(is_valid & ~(left[:, None] == right).any((0, 1)), costs, np.inf)

    def _find_pairs(self, limbs: LimbCandidates, opposite_centre: int) -> Hypotheses:
        left_chains, right_chains = (
            self._find_chains(limbs, side, opposite_centre) for side in range(2)
        )
        left = left_chains.joints.T[:, :, None]
        right = right_chains.joints.T[:, None]
        costs = left_chains.costs[:, None] + right_chains.costs
        costs += self._compute_pair_costs(left, right, limbs)
        if all(limbs.is_optional):
            costs[costs > 2 * _ABSENT_COST] = np.inf
        trunk_lengths = self.means[opposite_centre]
        guide_costs = np.nan_to_num(
            _compute_cost(trunk_lengths[left[0]], _TRUNK_LENGTH)
            + _compute_cost(trunk_lengths[left[0]], (trunk_lengths[right[0]], _SYMMETRY_STD))
        )
        left_indices, right_indices = _select_best(costs + guide_costs, 20 * _PAIR_COUNT)
        pairs = np.stack([left_chains.joints[left_indices], right_chains.joints[right_indices]], 1)
        # Only the best ends for the same roots and middles are kept, which leaves room for others.
        keys = pairs[:, :, :2].reshape(-1, 4) @ len(self.means) ** np.arange(4)
        indices = np.sort(np.unique(keys, return_index=True)[1])[:_PAIR_COUNT]
        pairs = pairs[indices]
        pair_costs = costs[left_indices, right_indices][indices]
        if not all(limbs.is_optional):
            return Hypotheses(pairs, pair_costs)
        return Hypotheses(
            np.concatenate([pairs, np.full((1, 2, 3), limbs.centre)]),
            np.append(pair_costs, 2 * _ABSENT_COST),
        )

    def _compute_trunk_costs(
        self, legs: Int[np.ndarray, "leg 1 side 3"], arms: Int[np.ndarray, "1 arm side 3"]
    ) -> Float[np.ndarray, "leg arm"]:
        hips = legs[..., 0, 0], legs[..., 1, 0]
        shoulders = arms[..., 0, 0], arms[..., 1, 0]
        left, right = (self.means[pair] for pair in zip(hips, shoulders, strict=True))
        costs = _compute_cost((left + right) / 2, _TRUNK_LENGTH)
        costs += _compute_cost(left, (right, _SYMMETRY_STD))
        diagonals = self.means[hips[0], shoulders[1]], self.means[hips[1], shoulders[0]]
        costs += _compute_cost(diagonals[0], (diagonals[1], 2 * _SYMMETRY_STD))
        widths = self.means[hips] * self.means[shoulders]
        alignment = self._compute_mean_dot(*hips, *shoulders) / (widths + 1e-9)
        costs += np.where(widths > 0, _compute_shortfall_cost(alignment, _MIN_TRUNK_ALIGNMENT), 0)
        for side in range(2):
            pair = hips[side], shoulders[side]
            knee = legs[..., side, 1]
            descent = self.means[knee, shoulders[side]] - self.means[pair]
            costs += np.where(
                knee != hips[side], _compute_shortfall_cost(descent, _MIN_KNEE_DESCENT), 0
            )
        costs[costs > _MAX_SHAPE_COST] = np.inf
        costs += sum(self._rigidity_costs[pair] for pair in zip(hips, shoulders, strict=True)) / 2
        is_shared = (legs.reshape(-1, 1, 6, 1) == arms.reshape(1, -1, 1, 6)).any((2, 3))
        return np.where(
            is_shared, np.inf, np.nan_to_num(costs, nan=_ABSENT_TRUNK_COST, posinf=np.inf)
        )

    def _compute_overlap_costs(
        self, bodies: Int[np.ndarray, "body limb side 3"]
    ) -> Float[np.ndarray, " body"]:
        """Returns the cost of elbows and wrists that are fixed to a leg's joints or among them."""
        legs = bodies[:, 0].reshape(-1, 6, 1)
        arms = bodies[:, 1, :, 1:].reshape(-1, 1, 4)
        has_arm = np.repeat(bodies[:, 1, :, 0] != bodies[:, 1, :, 1], 2, axis=1)
        costs = 2 * np.fmax.reduce(self._stiffness_costs[legs, arms], 1)
        clearances = np.fmin.reduce(self.means[legs, arms], 1)
        costs += _compute_shortfall_cost(clearances, _MIN_ARM_CLEARANCE)
        return np.nansum(costs * has_arm, 1)

    def _compute_coverage_costs(
        self, bodies: Int[np.ndarray, "body limb side 3"], points: Sequence[int]
    ) -> Float[np.ndarray, " body"]:
        """Returns the cost of the `points` that are far from all bones of each body."""
        joints = self._poses[:, bodies.reshape(-1, 1, 12)]  # (pose, body, 1, joint, 3)
        positions = self._poses[:, None, points, None]
        bones = joints[..., _BONE_ENDS, :] - joints[..., _BONE_STARTS, :]
        offsets = positions - joints[..., _BONE_STARTS, :]
        fractions = np.clip(np.vecdot(offsets, bones) / (np.vecdot(bones, bones) + 1e-9), 0, 1)
        chest = joints[..., [6, 9], :].mean(-2, keepdims=True)
        excesses = [
            compute_lengths(offsets - fractions[..., None] * bones) - _BONE_RADIUS,
            compute_lengths(positions - joints[..., 2::3, :]) - _END_RADIUS,
            compute_lengths(positions - chest) - _CHEST_RADIUS,
        ]
        excess = np.fmax.reduce(np.fmin.reduce(np.concatenate(excesses, -1), -1), 0)
        return np.nansum(np.clip(_UNCOVERED_COST_PER_LENGTH * excess, 0, _MAX_UNCOVERED_COST), 1)

    def _compute_mean_dot(
        self, a: np.ndarray, b: np.ndarray, c: np.ndarray, d: np.ndarray
    ) -> np.ndarray:
        """Returns the mean over time of (a - b) . (c - d), for arrays of point indices."""
        squares = self._squares
        return (squares[a, d] + squares[b, c] - squares[a, c] - squares[b, d]) / 2


def _select_best(costs: np.ndarray, count: int) -> tuple[np.ndarray, ...]:
    """Returns the indices of up to `count` finite costs, from the lowest."""
    flat_costs = costs.ravel()
    indices = np.flatnonzero(np.isfinite(flat_costs))
    if len(indices) > count:
        indices = np.sort(indices[flat_costs[indices].argpartition(count)[:count]])
    return np.unravel_index(indices[flat_costs[indices].argsort(kind="stable")], costs.shape)


def _compute_cost(values: np.ndarray, prior: Prior) -> np.ndarray:
    return ((values - prior[0]) / prior[1]) ** 2


def _compute_shortfall_cost(values: np.ndarray, minimum: Prior) -> np.ndarray:
    return _compute_cost(np.minimum(values, minimum[0]), minimum)
