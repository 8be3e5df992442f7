"""Propagation of a forecast of the humanoid to every joint or marker of a rig."""

import dataclasses
import functools
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax.motion.bones import compute_bone_lengths, measure_bone_lengths, scale_bones
from hmp_jax.motion.labels import parse_label
from hmp_jax.motion.resampling import estimate_noise_std
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import apply_swing, compute_lengths, dot, normalize_vectors
from hmp_jax.retargeting.fixed_root import FixedRoot
from hmp_jax.retargeting.humanoid import (
    ANKLES,
    CHEST,
    HEAD,
    HIPS,
    HUMANOID,
    PARENTS,
    PELVIS,
    SHOULDERS,
    BodyFrames,
    Retargeting,
    RigFrames,
)
from hmp_jax.retargeting.matching import SIDES

Anchors = Int[np.ndarray, " joint"]
DETACHED = -1  # the anchor of a point that is not part of the body, and does not move
TRANSLATED = -2  # the anchor of a point that is on no known bone, and moves as the pelvis does
_HUMANOID_JOINTS = np.arange(len(HUMANOID))
# For each humanoid joint, the left and the right joint that define its lateral axis.
_LATERAL_PAIRS = np.where((HUMANOID.legs | (_HUMANOID_JOINTS == PELVIS))[:, None], HIPS, SHOULDERS)
# In leg lengths, from a point to its nearest bone. A higher limit attaches more of a bulky costume,
# and more markers of the surroundings.
_MAX_BONE_DISTANCE = 0.6
_ORIGIN_TOLERANCE_MM = 1e-3  # an ancestor of the body that moves less marks the scene's origin
_MAX_POSE_COUNT = 24  # for choosing a marker's bone; more take proportionally longer
_PROHIBITIVE_COST = 1e300  # finite, so that it still ranks before a forbidden anchor
_BODY_RADIUS = 1.6  # leg lengths from the pelvis to a raised hand, or from the chest to a toe
# A point is stationary below this fraction of the pelvis's motion. A higher fraction tolerates more
# noise on a fixed marker, and mistakes more planted feet for fixed markers.
_STATIONARY_RATIO = 0.25
_NOISE_STDS = 3.0  # and below this multiple of the tracker's noise per axis
_MIN_MOTION = 1e-3  # and below this many leg lengths, which is the noise of optical capture
# A point near a bone is a prop's if it moves less than this fraction of the bone's motion, and that
# exceeds `_MIN_BONE_MOTION` leg lengths. A higher fraction tolerates more noise on a prop, and
# risks detaching a marker near a limb's pivot.
_PROP_MOTION_RATIO = 0.1
_MIN_BONE_MOTION = 0.02


@dataclasses.dataclass(frozen=True)
class JointAttachment:
    """Attaches each rig joint to an anchor: a humanoid joint, with the bone that ends there."""

    rig: Retargeting

    def _get_root_path(self, joint: int) -> list[int]:
        """Returns `joint` followed by its ancestors."""
        return [joint, *self.rig.skeleton.iter_ancestors(joint)]

    @functools.cached_property
    def _common_ancestors(self) -> list[int]:
        """The lowest common ancestor of the legs and arms, followed by its ancestors."""
        paths = [self._get_root_path(joint) for joint in self.rig.required_joints]
        return [joint for joint in paths[0] if all(joint in path for path in paths)]

    @functools.cached_property
    def _prop_anchors(self) -> dict[int, int]:
        """Maps each joint of a prop or other character to an ancestor that it shares with the body.

        That is the lowest such ancestor, or -1 if there is none.
        """
        if not self._common_ancestors:
            return {}
        anchors = {}
        for joint in range(len(self.rig.skeleton)):
            path = self._get_root_path(joint)
            anchor = next((ancestor for ancestor in path if ancestor in self._common_ancestors), -1)
            if anchor not in (joint, self._common_ancestors[0]):
                anchors[joint] = anchor
        return anchors

    @functools.cached_property
    def _anchor_penalties(self) -> Float[np.ndarray, "joint 17"]:
        """0 where a rig joint may be attached to a humanoid joint, and infinity elsewhere."""
        skeleton = self.rig.skeleton
        has_hierarchy = len(skeleton.bones) > 0
        matches = {
            joint: HUMANOID.names.index(name)
            for name, joints in self.rig.match.items()
            for joint in joints
            if len(joints) <= (1 if has_hierarchy else 2)
        }
        penalties = np.full((len(skeleton), len(HUMANOID)), np.inf)
        for joint in range(len(skeleton)):
            path = self._get_root_path(joint)
            anchor = next((matches[ancestor] for ancestor in path if ancestor in matches), None)
            if joint in matches or anchor not in (None, PELVIS, CHEST, *HIPS, *SHOULDERS):
                penalties[joint, anchor] = 0
            elif has_hierarchy:
                limb = [] if anchor is None or anchor == PELVIS else [anchor, anchor + 1, HEAD]
                penalties[joint, [PELVIS, CHEST, *limb]] = 0
            else:
                penalties[joint, HIPS if joint in self.rig.pelvis_markers else slice(None)] = 0
        return penalties

    def attach_to_nearest_joints(
        self, pose: Float[np.ndarray, "joint 3"], body: Float[np.ndarray, "17 3"]
    ) -> Anchors:
        """Returns the nearest anchor on each joint's limb, for a rig with a hierarchy."""
        squared_distances = np.nan_to_num(((pose[:, None] - body) ** 2).sum(-1))
        absence_penalties = np.where(self.rig.absent, _PROHIBITIVE_COST, 0)
        return (squared_distances + self._anchor_penalties + absence_penalties).argmin(1)

    def attach_to_nearest_bones(self, frames: RigFrames, leg_length: float) -> Anchors:
        """Returns, for each marker, the bone with the smallest and most constant distance."""
        frames = frames[:: -(len(frames) // _MAX_POSE_COUNT + 1)]
        body = self.rig.extract_body(frames)
        bones = np.nan_to_num(body[:, PARENTS] - body)[:, None]
        offsets = frames[:, :, None] - body[:, None]
        fractions = np.clip(dot(offsets, bones) / (dot(bones, bones) + 1e-30), 0, 1)
        # The second term breaks ties between bones in favour of the nearer end joint.
        distances = compute_lengths(offsets - fractions * bones) + 0.1 * compute_lengths(offsets)
        is_observed = np.isfinite(distances)
        counts = np.where(is_observed.any(0), is_observed.sum(0), np.nan)
        means = np.nansum(distances, 0) / counts
        stds = np.sqrt(np.nansum((distances - means) ** 2, 0) / counts)
        costs = np.nan_to_num(means + 2 * stds, nan=_PROHIBITIVE_COST) + self._anchor_penalties
        is_unmatched = np.isfinite(self._anchor_penalties).all(1)
        is_distant = costs.min(1) > _MAX_BONE_DISTANCE * leg_length
        anchors = costs.argmin(1)
        is_prop = self._find_props(frames, body, anchors, leg_length)
        return np.where(is_unmatched & (is_distant | is_prop), DETACHED, anchors)

    def _find_props(
        self, frames: RigFrames, body: BodyFrames, anchors: Anchors, leg_length: float
    ) -> Bool[np.ndarray, " joint"]:
        """Returns the points without a body's label that stay still while their bone moves."""
        point_motion, joint_motion = (
            compute_lengths(np.fmax.reduce(positions) - np.fmin.reduce(positions))
            for positions in (frames, body)
        )
        bone_motion = np.minimum(joint_motion, joint_motion[PARENTS])[anchors]
        is_still = point_motion < _PROP_MOTION_RATIO * bone_motion
        is_still &= bone_motion > _MIN_BONE_MOTION * leg_length
        is_labelled = [bool(parse_label(name).landmark) for name in self.rig.skeleton.names]
        return is_still & ~np.array(is_labelled) & frames.any((0, 2))  # a root may be the origin

    def attach_moving_points(
        self, anchors: Anchors, past: RigFrames, body: BodyFrames, leg_length: float
    ) -> Anchors:
        """Returns `anchors` with `TRANSLATED` for the `DETACHED` points that move with the body.

        Such a point either moves within the body's radius, as an unmatched limb does, or keeps its
        offset from the pelvis better than its position, as the tip of a carried pole does.

        Args:
            anchors: the result of `attach_to_nearest_bones`.
            past: the model's input window, in the rig's unit.
            body: the humanoid in that window, with absent joints substituted.
            leg_length: in the rig's unit.
        """
        is_detached = anchors == DETACHED
        if not is_detached.any():
            return anchors
        pelvis = body[:, PELVIS, None]
        offsets = past - pelvis
        point_motion, offset_motion, pelvis_motion = (
            compute_lengths(positions.std(0)) for positions in (past, offsets, pelvis)
        )
        noise = _NOISE_STDS * estimate_noise_std(past[-10:, self.rig.required_joints])
        is_moving = point_motion > max(noise, _MIN_MOTION * leg_length)
        # A window that is padded by repeating its first pose can be shorter than a stance phase.
        is_padded = (past[0] == past[1])[self.rig.required_joints].all()
        if not (is_padded and self.rig.absent[ANKLES].any()):
            is_moving &= point_motion > _STATIONARY_RATIO * pelvis_motion
        is_near = compute_lengths(offsets).max(0) < _BODY_RADIUS * leg_length
        has_constant_offset = offset_motion < _STATIONARY_RATIO * point_motion
        follows_body = is_moving & (is_near | has_constant_offset)
        return np.where(is_detached & follows_body, TRANSLATED, anchors)

    def propagate_motion[T: Any](
        self,
        past: Float[T, "past joint 3"],
        start: Float[T, "17 3"],
        future: Float[T, "*sample frame 17 3"],
        anchors: Int[T, " joint"],
        fixed_root: FixedRoot,
    ) -> Float[T, "*sample frame joint 3"]:
        """Returns each rig joint's displacement from the last frame of `past`.

        The humanoid moves from `start` through `future`. Positions are NumPy or JAX arrays, in mm
        relative to the pelvis.
        """
        xp = past.__array_namespace__()
        joints = np.arange(len(self.rig.skeleton))
        displacements = self._follow_anchors(past[-1], start, future, anchors)
        displacements = xp.where(
            (anchors == TRANSLATED)[:, None], future[..., PELVIS, None, :], displacements
        )
        root_motion = xp.where(
            fixed_root.joint < 0, future[..., PELVIS, :], displacements[..., fixed_root.joint, :]
        )
        fixed_motion = dot(root_motion[..., None, :], xp.asarray(fixed_root.projection).T)
        displacements -= fixed_motion.swapaxes(-1, -2)
        is_stationary = abs(past[0] - past[-1]).sum(1) < _ORIGIN_TOLERANCE_MM
        is_origin = np.isin(joints, self._common_ancestors[1:]) & is_stationary
        displacements = xp.where((is_origin | (anchors == DETACHED))[:, None], 0, displacements)
        if not self._prop_anchors:
            return displacements
        sources = np.array([self._prop_anchors.get(joint, joint) for joint in joints.tolist()])
        return xp.where(sources[:, None] < 0, 0, displacements[..., sources, :])

    @functools.cached_property
    def _rigid_skeleton(self) -> Skeleton:
        """The rig with only the body's bones: none to a prop, or from a root on the ground."""
        skeleton = self.rig.skeleton
        roots = {*self._common_ancestors, *self._prop_anchors}
        parents = [
            -1 if joint in roots else parent for joint, parent in enumerate(skeleton.parents)
        ]
        return dataclasses.replace(skeleton, parents=tuple(parents))

    def restore_bone_lengths[T: Any](
        self,
        past: Float[T, "past joint 3"],
        displacements: Float[T, "*batch joint 3"],
        fixed_root: FixedRoot,
    ) -> Float[T, "*batch joint 3"]:
        """Corrects `displacements` so that the rig's bones keep their lengths from `past`.

        `propagate_motion` does not preserve the lengths between attached joints. The correction
        leaves the ankles' mean position unchanged, unless the root is fixed.
        """
        skeleton = self._rigid_skeleton
        if not len(skeleton.bones):
            return displacements
        xp = past.__array_namespace__()
        poses = past[-1] + displacements
        scales = measure_bone_lengths(past, skeleton) / compute_bone_lengths(poses, skeleton)
        poses = xp.where(xp.isnan(poses), 0, poses)
        corrections = scale_bones(poses, xp.where(xp.isnan(scales), 1, scales), skeleton) - poses
        ankles = [joint for side in SIDES for joint in self.rig.match.get(f"{side}_ankle", ())]
        if ankles and self._common_ancestors:
            ankle_shift = sum(corrections[..., joint, None, :] for joint in ankles) / len(ankles)
            body_mask = skeleton.ancestry[:, self._common_ancestors[0], None]
            is_root_free = ~fixed_root.projection.any()
            corrections -= ankle_shift * (body_mask * is_root_free)
        return displacements + corrections

    def _follow_anchors[T: Any](
        self,
        last_pose: Float[T, "joint 3"],
        start: Float[T, "17 3"],
        future: Float[T, "*batch 17 3"],
        anchors: Int[T, " joint"],
    ) -> Float[T, "*batch joint 3"]:
        """Returns each joint's displacement from `last_pose` under its anchor's rigid motion."""
        xp = last_pose.__array_namespace__()
        attached_joints = self.rig.attached_joints
        translations = (future - start)[..., anchors, :]
        if not len(attached_joints):
            return translations
        anchors = anchors[attached_joints]
        parents = xp.asarray(PARENTS)
        # An absent joint has no bone, so its parent's bone is used.
        bone_ends = xp.where((start != start[PARENTS]).any(1), _HUMANOID_JOINTS, PARENTS)[anchors]
        left, right = xp.asarray(_LATERAL_PAIRS)[anchors].T

        def compute_axes(body: Any) -> tuple[Any, Any]:
            """Returns unit vectors along each anchor's bone, and across the hips or shoulders."""
            return (
                normalize_vectors(body[..., bone_ends, :] - body[..., parents[bone_ends], :]),
                normalize_vectors(body[..., left, :] - body[..., right, :]),
            )

        bone_axis, lateral_axis = compute_axes(start)
        new_bone_axis, new_lateral_axis = compute_axes(future)
        # Aligning the lateral axis first, and then the bone, has no singular pose.
        offsets = last_pose[attached_joints] - start[anchors]
        rotated_offsets = apply_swing(
            apply_swing(offsets, lateral_axis, new_lateral_axis),
            apply_swing(bone_axis, lateral_axis, new_lateral_axis),
            new_bone_axis,
        )
        joints = np.arange(len(last_pose))
        attached_indices = attached_joints.searchsorted(joints) % len(attached_joints)
        offset_changes = (rotated_offsets - offsets)[..., attached_indices, :]
        return translations + xp.where(np.isin(joints, attached_joints)[:, None], offset_changes, 0)
