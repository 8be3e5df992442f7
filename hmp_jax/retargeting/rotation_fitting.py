"""Inverse kinematics: fitting a rig's channel values to joint positions."""

import math

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import require
from hmp_jax.motion.euler_angles import RotationSequence, compute_continuous_angles
from hmp_jax.motion.kinematics import compute_forward_kinematics
from hmp_jax.motion.rig import ChannelValues, Positions, Rig

Pose = Float[np.ndarray, "joint 3"]
# As a fraction of the body's size. A bone of this length fully compensates its joint's position
# error. A lower value fits positions more closely, with larger rotations of short bones.
_LONG_BONE = 0.15
# As a fraction of the body's size. With inexact targets, bones up to about this length tend to keep
# their last observed rotation. A higher value gives steadier rotations, and a looser fit.
_SHORT_BONE = 0.04
_TARGET_ERROR_RATIO = 10  # a target's expected error, divided by the RMS error of its bone lengths
_LOCKED_STIFFNESS_FACTOR = 1e4  # for a joint that the recording does not animate
_MIN_CHANNEL_RANGE = 1e-3  # of an animated channel, in its unit
# Key frames are solved sequentially, and the others in one batch. Wider spacing is faster, and
# tracks an unconstrained twist less closely.
_MIN_KEY_SPACING_FRAMES = 5
_MIN_KEY_SPACING_SECONDS = 1 / 12
# The weight of the previous key frame, relative to the sum of the squared bone lengths.
_KEY_WEIGHT = 3e-4 / _MIN_KEY_SPACING_FRAMES


def fit_channels(
    rig: Rig, targets: Positions, past_values: ChannelValues, fps: float
) -> ChannelValues:
    """Returns channel values that continue `past_values` and bring the joints close to `targets`.

    From the body's root down, each joint gets the rotation that points its children at their
    targets and is nearest to that of a recent frame. Only that root translates, so bone lengths are
    preserved.
    """
    skeleton = rig.skeleton
    last_values = past_values[-1]
    key_spacing = max(_MIN_KEY_SPACING_FRAMES, round(_MIN_KEY_SPACING_SECONDS * fps))
    offsets, local_rotations = rig.compute_local_pose(last_values[None])
    (start_pose,), (start_rotations,) = compute_forward_kinematics(
        skeleton.parents, offsets, local_rotations
    )
    offsets = np.repeat(offsets, len(targets), axis=0)
    values = np.tile(last_values, (len(targets), 1))
    positions = np.empty_like(targets, float)
    world_rotations = np.empty((*targets.shape, 3))
    translation_root = _find_translation_root(rig, targets - start_pose)
    body_joints = skeleton.list_subtree(translation_root)
    body_size = np.ptp(start_pose[body_joints], axis=0).max()
    is_animated = np.ptp(past_values, axis=0) > _MIN_CHANNEL_RANGE
    stiffness = _compute_stiffness(rig, targets, start_pose, body_joints, body_size)
    identity = np.broadcast_to(np.eye(3), (len(targets), 3, 3))
    for joint, parent in enumerate(skeleton.parents):
        parent_rotations = identity if parent < 0 else world_rotations[:, parent]
        origin = 0 if parent < 0 else positions[:, parent]
        if joint == translation_root:
            target_offsets = np.einsum("fji,fj->fi", parent_rotations, targets[:, joint] - origin)
            for column, axis in rig.get_channel_axes(joint, "position").items():
                values[:, column] = target_offsets[:, axis]
                offsets[:, joint, axis] = target_offsets[:, axis]
        positions[:, joint] = origin + np.einsum("fij,fj->fi", parent_rotations, offsets[:, joint])
        world_rotations[:, joint] = parent_rotations @ local_rotations[0, joint]

        axis_by_column = rig.get_channel_axes(joint, "rotation")
        if sorted(axis_by_column.values()) != [0, 1, 2] or joint not in body_joints:
            continue
        effectors = _find_effectors(rig, joint, start_pose, body_size)
        if not effectors:
            continue
        rest_vectors = (start_pose[effectors] - start_pose[joint]) @ start_rotations[joint]
        squared_lengths = (rest_vectors * rest_vectors).sum(1, keepdims=True)
        compensation = np.minimum(squared_lengths / (_LONG_BONE * body_size) ** 2, 1)
        position_errors = (targets[:, joint] - positions[:, joint])[:, None]
        target_vectors = targets[:, effectors] - targets[:, joint, None]
        target_vectors = (target_vectors + compensation * position_errors) @ parent_rotations
        columns = list(axis_by_column)
        # If other channels vary in `past_values` and these do not, the rig does not animate them.
        is_locked = is_animated.any() and not is_animated[columns].any()
        rotations = _fit_rotations(
            rest_vectors,
            target_vectors,
            local_rotations[0, joint],
            stiffness * (_LOCKED_STIFFNESS_FACTOR if is_locked else 1),
            key_spacing,
        )
        order = "".join("XYZ"[axis] for axis in axis_by_column.values())
        angles, rotations = compute_continuous_angles(rotations, order, last_values[columns])
        values[:, columns] = angles
        world_rotations[:, joint] = parent_rotations @ rotations
    return values


def _compute_stiffness(
    rig: Rig, targets: Positions, start_pose: Pose, body_joints: list[int], body_size: float
) -> Float[np.ndarray, " frame"]:
    """Returns the weight of the last observed rotations in each frame, as a squared length.

    Targets that change the bone lengths are not a valid pose, so they get less relative weight.
    """
    parents, children = rig.skeleton.bones.T
    target_lengths = np.linalg.norm(targets[:, children] - targets[:, parents], axis=-1)
    start_lengths = np.linalg.norm(start_pose[children] - start_pose[parents], axis=-1)
    length_errors = (target_lengths - start_lengths)[:, np.isin(parents, body_joints)]
    rms_errors = np.sqrt((length_errors**2).sum(1) / len(body_joints))
    target_errors = _TARGET_ERROR_RATIO * np.maximum.accumulate(rms_errors)
    return np.minimum(target_errors, _SHORT_BONE * body_size) ** 2


def _find_translation_root(rig: Rig, displacements: Positions) -> int:
    """Returns the last joint with position channels before the hierarchy branches.

    A prop or marker, whose displacement equals its parent's, does not count as a branch.
    """
    skeleton = rig.skeleton
    trunk: list[int] = []
    parent_displacements = np.zeros_like(displacements[:, :1])

    def moves_independently(child: int) -> bool:
        return not np.allclose(
            displacements[:, skeleton.list_subtree(child)],
            parent_displacements,
            atol=1e-6 * np.abs(displacements).max(),
        )

    while children := _list_children(rig, trunk[-1:] or [-1]):
        branches = children if len(children) == 1 else list(filter(moves_independently, children))
        if len(branches) != 1:
            require(
                trunk or not branches,
                "Only one ROOT of a BVH file can be continued, got motion in "
                f"{', '.join(skeleton.names[joint] for joint in branches)}.",
            )
            default = trunk[0] if trunk else 0
            translating = (
                joint for joint in reversed(trunk) if rig.get_channel_axes(joint, "position")
            )
            return next(translating, default)
        trunk += branches
        parent_displacements = displacements[:, branches]
    return trunk[0]


def _find_effectors(rig: Rig, joint: int, pose: Pose, body_size: float) -> list[int]:
    """Returns the descendants of `joint` of the least depth that do not coincide with it."""
    descendants = [joint]
    while descendants := _list_children(rig, descendants):
        effectors = [
            descendant
            for descendant in descendants
            if math.dist(pose[descendant], pose[joint]) > 1e-3 * body_size
        ]
        if effectors:
            return effectors
    return []


def _list_children(rig: Rig, parents: list[int]) -> list[int]:
    return [joint for joint, parent in enumerate(rig.skeleton.parents) if parent in parents]


def _fit_rotations(
    rest_vectors: Float[np.ndarray, "point 3"],
    target_vectors: Float[np.ndarray, "frame point 3"],
    initial_rotation: Float[np.ndarray, "3 3"],
    stiffness: Float[np.ndarray, " frame"],
    key_spacing: int,
) -> RotationSequence:
    """Returns the rotations from `rest_vectors` to `target_vectors`, by Kabsch's algorithm.

    They are regularised towards `initial_rotation` by `stiffness`, and weakly towards a key frame
    at most `key_spacing` frames earlier. That also determines an unconstrained twist.
    """
    covariances = target_vectors.swapaxes(1, 2) @ rest_vectors
    covariances = covariances + stiffness[:, None, None] * initial_rotation
    key_weight = _KEY_WEIGHT * (rest_vectors * rest_vectors).sum()
    key_rotations = [initial_rotation]
    for covariance in covariances[key_spacing - 1 : -1 : key_spacing]:
        key_rotations.append(_project_to_rotation(covariance + key_weight * key_rotations[-1]))
    previous_keys = np.repeat(key_rotations, key_spacing, axis=0)[: len(target_vectors)]
    return _project_to_rotation(covariances + key_weight * previous_keys)


def _project_to_rotation(
    matrix: Float[np.ndarray, "*batch 3 3"],
) -> Float[np.ndarray, "*batch 3 3"]:
    """Returns the rotation that is nearest to `matrix` in the Frobenius norm."""
    u, _, vt = np.linalg.svd(matrix)
    u[..., 2] *= np.linalg.det(u @ vt)[..., None]
    return u @ vt
