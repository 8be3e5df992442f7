"""Completing a match by geometry, where names identify no limb or only a part of one."""

import itertools
from collections.abc import Mapping

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax.motion.labels import parse_label
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.humanoid import Retargeting, RigFrames
from hmp_jax.retargeting.limb_search import (
    ARM,
    LEG,
    LimbCandidates,
    LimbSearch,
    Points,
)
from hmp_jax.retargeting.markers import estimate_hip_joints
from hmp_jax.retargeting.matching import (
    LIMBS,
    SIDES,
    Match,
    find_named_parts,
    has_body,
    list_incomplete_limbs,
    normalize_match,
    select_body,
)
from hmp_jax.retargeting.proportions import has_asymmetric_limbs

_PARTS = np.array([[[f"{side}_{p}" for p in parts] for side in SIDES] for parts in LIMBS.values()])
_PROPORTIONS = (LEG, ARM)
# The landmarks whose joints in a rig may be those of a leg, and of an arm. Without a hierarchy only
# unknown labels may, since the others have been matched or lie along a bone.
_LIMB_LANDMARKS = (
    ("hip", "thigh", "leg", "knee", "shank", "ankle", "foot"),
    ("shoulder", "arm", "elbow", "forearm", "wrist", "hand"),
)
_MAX_POSE_COUNT = 24  # more average noise away, and take proportionally longer
_MAX_POINT_COUNT = 96  # the search is cubic in this; the points nearest to others are dropped
# Of the points of the most complete frame. A lower fraction also admits frames in which a person
# enters or leaves the capture volume.
_MIN_POSE_COMPLETENESS = 0.75
_MIN_OBSERVED_FRACTION = 0.7  # of the poses; a lower one risks a joint that is often occluded
# The costs of contradicting a name: of replacing a stand-in, of replacing another named part, and
# of using a point on the other side than its label's.
_STAND_IN_COST = 2.0
_RENAMING_COST = 8.0
_WRONG_SIDE_COST = 5.0
# The largest distance within a body, in leg lengths: of legs alone, and up to the shoulders, the
# head and raised hands. Each is tried if names give no size.
_BODY_EXTENTS = (1.3, 1.7, 1.95, 2.25)
_STATIONARY_RATIO = 0.02  # of the median point's motion; a point that moves less is a prop's
_FOOT_LENGTH_RANGE = (0.08, 0.28)  # in leg lengths, from the ankle to the toe
_MAX_FOOT_LENGTH_STD = 0.03
# For points without names or a hierarchy. A higher limit accepts less typical bodies, and risks
# fitting four limbs to half a body.
_MAX_UNNAMED_COST = 18.0


class LimbInference:
    """Matches a skeleton by name, and completes that match from recorded frames.

    Args:
        skeleton: the rig or marker set.
        overrides: as in `find_named_parts`. An empty one excludes its pair of limbs from inference.
        missing_joints: untracked joints, which are used only if there is no body without them.
    """

    def __init__(
        self,
        skeleton: Skeleton,
        overrides: Mapping[str, str] | None = None,
        missing_joints: frozenset[int] = frozenset(),
    ) -> None:
        self._skeleton = skeleton
        self._overrides = overrides or {}
        self._missing_joints = missing_joints
        self.named_parts, self._stand_ins = find_named_parts(skeleton, overrides, missing_joints)
        self._incomplete_limbs = list_incomplete_limbs(self.named_parts)
        self._open_parts = self._list_open_parts()
        self._candidates = self._list_candidates()

    @property
    def has_candidates(self) -> bool:
        """Whether frames could change the match."""
        return any(self._candidates)

    def find_parts(self, frames: RigFrames | None) -> Match:
        """Returns the named parts, and those that `frames` identify. They may form no body."""
        parts = self.named_parts
        if frames is not None and len(frames) and (self.has_candidates or self._stand_ins):
            with np.errstate(over="ignore", invalid="ignore"):
                poses = _select_poses(frames)
                parts = self._infer_parts(poses) if self.has_candidates else parts
                parts = self._reject_asymmetric_parts(parts, poses)
        if self._missing_joints and not has_body(parts):
            return find_named_parts(self._skeleton, self._overrides, frozenset()).match
        return parts

    def _reject_asymmetric_parts(self, parts: Match, poses: RigFrames) -> Match:
        """Omits approximated limbs, one or else all, if left and right differ in length."""
        approximated_parts = {
            part
            for part, joints in parts.items()
            if part in self._stand_ins or joints != self.named_parts.get(part)
        }
        if not approximated_parts:
            return parts
        distal_parts = _PARTS[..., 1:]
        for omitted_parts in (np.zeros(0), *distal_parts.reshape(-1, 2), distal_parts, _PARTS):
            rejected_parts = approximated_parts.intersection(omitted_parts.flat)
            match = {part: joints for part, joints in parts.items() if part not in rejected_parts}
            if has_body(match):
                rig = Retargeting(self._skeleton, select_body(match))
                if not has_asymmetric_limbs(poses, rig):
                    return match
        return parts

    def _list_open_parts(self) -> set[str]:
        """Returns the parts that geometry may assign: stand-ins, and those of incomplete limbs."""
        open_parts = set(self._stand_ins)
        for trunk, limb_parts in zip(LIMBS, _PARTS.tolist(), strict=True):
            is_incomplete = [(side, trunk) in self._incomplete_limbs for side in SIDES]
            for parts in itertools.compress(limb_parts, is_incomplete):
                open_parts.update(parts if all(is_incomplete) else parts[1:])
            pair_parts = [*limb_parts[0], *limb_parts[1]]
            if any(self._overrides.get(part) == "" for part in pair_parts):
                open_parts.difference_update(pair_parts)
        if Retargeting(self._skeleton, self.named_parts).pelvis_markers:
            open_parts -= {"left_hip", "right_hip"}
        return open_parts - self._overrides.keys()

    def _list_candidates(self) -> list[list[int]]:
        """Returns the joints that may be open parts of the legs, and those of the arms."""
        excluded_joints = self._missing_joints.union(
            *(joints for part, joints in self.named_parts.items() if part not in self._open_parts)
        )
        named_joints = {joint for joints in self.named_parts.values() for joint in joints}
        has_hierarchy = len(self._skeleton.bones) > 0
        candidates = []
        for parts, landmarks in zip(_PARTS, _LIMB_LANDMARKS, strict=True):
            names = self._skeleton.names if self._open_parts.intersection(parts.flat) else ()
            joints = [
                joint
                for joint, label in enumerate(map(parse_label, names))
                if joint not in excluded_joints
                and (not label.landmark or (has_hierarchy and label.landmark in landmarks))
            ]
            candidates.append([] if named_joints.issuperset(joints) else joints)
        return candidates

    def _list_waist_markers(self) -> list[int]:
        """Returns the markers that may serve as a hip opposite a candidate."""
        return [
            joint
            for joint, label in enumerate(map(parse_label, self._skeleton.names))
            if label.side and label.landmark == "waist" and joint not in self._missing_joints
        ]

    def _infer_parts(self, frames: RigFrames) -> Match:
        candidates = {*self._candidates[0], *self._candidates[1], *self._list_waist_markers()}
        joints = _select_points(frames, sorted(candidates))
        if not joints:
            return self.named_parts
        # The points are the candidates, then the 12 limb parts as named, then the trunk's two ends.
        named_points = _locate_parts(frames, Retargeting(self._skeleton, self.named_parts))
        points = np.concatenate([frames[:, joints], named_points], 1)
        legs, arms = (self._make_candidates(limb, joints) for limb in range(len(LIMBS)))
        is_chain = self._find_chain_links(joints)
        best_cost = np.inf
        parts = self.named_parts
        for leg_length in _list_leg_lengths(points):
            search = LimbSearch(points / leg_length, is_chain)
            body, cost = search.find_body(legs, arms, range(len(joints)))
            if cost < best_cost and self._is_supported(body, cost):
                best_cost = cost
                parts = self._make_match(search, body, joints)
        return self._orient_sides(parts, frames)

    def _make_candidates(self, limb: int, joints: list[int]) -> LimbCandidates:
        trunk = list(LIMBS)[limb]
        costs = np.full((2, 3, len(joints) + _PARTS.size + len(LIMBS)), np.inf)
        label_sides = np.array([parse_label(self._skeleton.names[joint]).side for joint in joints])
        # Of coincident joints, the first in the file is taken.
        order_costs = 1e-6 * np.arange(len(joints))
        for (side, role), part in np.ndenumerate(_PARTS[limb]):
            replacement_cost = 0.0
            if part in self.named_parts:
                costs[side, role, len(joints) + 6 * limb + 3 * side + role] = 0
                replacement_cost = _STAND_IN_COST if part in self._stand_ins else _RENAMING_COST
            if part in self._open_parts:
                waist_markers = self._list_waist_markers() if part.endswith("hip") else []
                is_candidate = np.isin(joints, self._candidates[limb] + waist_markers)
                joint_costs = np.where(is_candidate, order_costs, np.inf)
                side_costs = _WRONG_SIDE_COST * (label_sides == SIDES[1 - side])
                costs[side, role, : len(joints)] = joint_costs + side_costs + replacement_cost
        is_optional = [(side, trunk) in self._incomplete_limbs for side in SIDES]
        is_named = [
            not self.named_parts.keys().isdisjoint(parts[1:]) for parts in _PARTS[limb].tolist()
        ]
        centre = len(joints) + _PARTS.size + limb
        return LimbCandidates(_PROPORTIONS[limb], costs, is_optional, is_named, centre)

    def _find_chain_links(self, joints: list[int]) -> Bool[np.ndarray, "point point"]:
        """Returns whether the column's point may follow the row's: in a rig, as a descendant."""
        named_joints = [self.named_parts.get(part, (0,))[0] for part in (*_PARTS.flat, *LIMBS)]
        indices = [*joints, *named_joints]
        is_distinct = ~np.eye(len(indices), dtype=bool)
        if not len(self._skeleton.bones):
            return is_distinct
        is_link = self._skeleton.ancestry[np.ix_(indices, indices)].T > 0
        is_link[len(joints) :, len(joints) :] = True
        return is_link & is_distinct

    def _is_supported(self, body: Int[np.ndarray, "limb side 3"], cost: float) -> bool:
        """Returns whether there is enough evidence for `body`, since some points fit by chance.

        Without two named parts, that takes all four limbs.
        """
        if len(self.named_parts) > 1:
            return True
        is_typical = cost < _MAX_UNNAMED_COST or len(self._skeleton.bones) > 0
        return bool(is_typical and (body[..., 0] != body[..., 1]).all())

    def _make_match(
        self, search: LimbSearch, body: Int[np.ndarray, "limb side 3"], joints: list[int]
    ) -> Match:
        match = dict(self.named_parts)
        for index, point in np.ndenumerate(body):
            is_omitted = index[2] > 0 and point == body[index[:2]][0]
            if point < len(joints) and not is_omitted:
                match[str(_PARTS[index])] = (joints[point],)
        for side, (hip, knee, ankle) in zip(SIDES, body[0].tolist(), strict=True):
            part = f"{side}_toe"
            if hip != knee and part not in (*match, *self._overrides):
                toe = _find_toe(search, body, knee, ankle, len(joints))
                match |= {} if toe is None else {part: (joints[toe],)}
        return normalize_match(match)

    def _orient_sides(self, parts: Match, frames: RigFrames) -> Match:
        """Exchanges the sides if no name has one and the knees bend backwards.

        Distances do not distinguish a body from its mirror image, so right-handed axes are assumed.
        """
        names = [self._skeleton.names[joint] for joints in parts.values() for joint in joints]
        has_named_side = any(parse_label(name).side for name in names) or self._overrides
        if has_named_side or "left_knee" not in parts or "right_knee" not in parts:
            return parts
        if Retargeting(self._skeleton, parts).sum_body_statistics(frames)[0, 4] >= 0:
            return parts
        opposites = {"left": "right", "right": "left"}
        mirrored_parts = {}
        for part, joints in parts.items():
            side, separator, name = part.partition("_")
            mirrored_parts[opposites.get(side, side) + separator + name] = joints
        return normalize_match(mirrored_parts)


def _select_poses(frames: RigFrames) -> RigFrames:
    """Returns up to `_MAX_POSE_COUNT` of the most complete `frames`, with NaN for (0, 0, 0)."""
    frames = frames[:: -(len(frames) // (10 * _MAX_POSE_COUNT) + 1)]
    frames = np.where(frames.any(-1, keepdims=True), frames, np.nan)
    counts = np.isfinite(frames).all(-1).sum(1)
    frames = frames[counts >= _MIN_POSE_COMPLETENESS * counts.max()]
    return frames[:: len(frames) // _MAX_POSE_COUNT + 1]


def _select_points(frames: RigFrames, joints: list[int]) -> list[int]:
    """Returns up to `_MAX_POINT_COUNT` of the `joints` that are mostly observed, spread evenly."""
    is_observed = np.isfinite(frames).all(-1)
    counts = is_observed.sum(0)
    joints = [joint for joint in joints if counts[joint] > _MIN_OBSERVED_FRACTION * counts.max()]
    if len(joints) <= _MAX_POINT_COUNT:
        return joints
    pose = frames[is_observed[:, joints].sum(1).argmax(), joints]
    distances = np.where(np.isfinite(pose).all(1), np.inf, -1)
    selected_joints = set()
    for _ in range(_MAX_POINT_COUNT):
        index = int(distances.argmax())
        selected_joints.add(joints[index])
        distances = np.fmin(distances, compute_lengths(pose - pose[index]))
    return sorted(selected_joints)


def _locate_parts(frames: RigFrames, rig: Retargeting) -> Float[np.ndarray, "pose 14 3"]:
    """Returns the positions of `_PARTS`, the pelvis and the chest; NaN for unmatched ones."""
    points = np.full((len(frames), _PARTS.size + len(LIMBS), 3), np.nan)
    for index, part in enumerate((*_PARTS.flat, *LIMBS)):
        if part in rig.match:
            points[:, index] = frames[:, rig.match[part]].mean(1)
    if rig.pelvis_markers:  # up is unknown, so the hips stay in the markers' plane
        points[:, [0, 3]] = estimate_hip_joints(frames[:, rig.pelvis_markers], 0 * points[:, 0])
    for limb, trunk in enumerate(LIMBS):
        if trunk not in rig.match:
            is_matched = np.isin(_PARTS[limb, :, 0], list(rig.match))
            roots = points[:, [6 * limb, 6 * limb + 3]]
            points[:, _PARTS.size + limb] = roots[:, is_matched | ~is_matched.any()].mean(1)
    return points


def _list_leg_lengths(points: Points) -> list[float]:
    """Returns the leg lengths to try: that of the named limbs, or else several from the extent."""
    limbs = points[:, -_PARTS.size - len(LIMBS) : -len(LIMBS)].reshape(-1, *_PARTS.shape, 3)
    limb_lengths = compute_lengths(np.diff(limbs, axis=3)).sum(-1)
    for limb, proportions in enumerate(_PROPORTIONS):
        lengths = limb_lengths[:, limb][limb_lengths[:, limb] > 0]
        if len(lengths):
            return [
                np.median(lengths) / (proportions.upper_length[0] + proportions.lower_length[0])
            ]
    motions = compute_lengths(np.fmax.reduce(points, 0) - np.fmin.reduce(points, 0))
    is_observed = np.isfinite(motions)
    if not is_observed.any():
        return []
    points = points[:, motions >= _STATIONARY_RATIO * np.median(motions[is_observed])]
    distances = compute_lengths(points[:, :, None] - points[:, None])
    extents = np.fmax.reduce(distances, (1, 2))
    extents = extents[extents > 0]
    return [np.median(extents) / ratio for ratio in _BODY_EXTENTS if len(extents)]


def _find_toe(
    search: LimbSearch, body: Int[np.ndarray, "limb side 3"], knee: int, ankle: int, count: int
) -> int | None:
    """Returns the farthest point of the foot at `ankle`, among the first `count` points."""
    means = search.means[:, :count]
    minimum, maximum = _FOOT_LENGTH_RANGE
    is_foot = (minimum < means[ankle]) & (means[ankle] < maximum)
    is_foot &= search.stds[ankle, :count] < _MAX_FOOT_LENGTH_STD
    is_foot &= means[knee] > 0.9 * search.means[knee, ankle]
    is_foot &= means[ankle] <= means[body[0, :, 2]].min(0)
    is_foot &= ~np.isin(np.arange(count), body)
    return int(np.where(is_foot, means[ankle], 0).argmax()) if is_foot.any() else None
