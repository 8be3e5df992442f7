"""Continuing a file's SMPL parameters with rotations that are fitted to a forecast."""

import math

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError
from hmp_jax.formats.numpy_files import list_npz_keys, read_numeric_arrays
from hmp_jax.formats.smpl_parameters import (
    JOINT_COUNTS_WITH_ROOT,
    PARAMETER_KEYS,
    convert_to_matrices,
    parse_pose_shape,
    read_parameters,
)
from hmp_jax.motion.clip import Clip, SourceFile
from hmp_jax.motion.euler_angles import compute_euler_angles
from hmp_jax.motion.kinematics import compute_forward_kinematics
from hmp_jax.motion.rig import Positions, Rig, Rotations
from hmp_jax.motion.smpl import SMPL_BODY
from hmp_jax.retargeting.rotation_fitting import fit_channels

# Parameters that a forecast does not determine, and that must be finite for the model to be posed.
_CONSTANT_KEYS = (
    "betas", "dmpls", "expression", "pose_hand", "pose_jaw", "pose_eye", "left_hand_pose",
    "right_hand_pose", "jaw_pose", "leye_pose", "reye_pose",
)  # fmt: skip
_ROTATION_ORDER = "XYZ"
# In metres, and for the elements of rotation matrices; above the rounding error of float16.
_TOLERANCE = 5e-3
_NAME = "The source of `after`"


def fit_new_rows(source: SourceFile, after: Clip, forecast: Clip) -> dict[str, np.ndarray]:
    """Returns the forecast's rows of each parameter array in `source`, by key.

    The result is empty if the file has several people or skips frames, if the forecast or the last
    observed frame has a gap, or if `after` no longer has the file's poses.
    """
    parameters = read_parameters(_NAME, source.content)
    observed_count = len(after.positions)
    if (
        not parameters.batch_shape[0] == math.prod(parameters.batch_shape) == source.frame_count
        or not 0 < observed_count <= source.frame_count
        or (after.joint_names, after.unit_mm) != (SMPL_BODY.names, 1000)
        or np.isnan(forecast.positions).any()
        or np.isnan(after.positions[-1]).any()
    ):
        return {}
    (frames,) = np.nonzero(~np.isnan(after.positions).any((1, 2)))
    frames = frames[-math.ceil(after.fps) :]
    past_rotations = parameters.rotations[0, frames]
    fitted = _fit_rotations(after.positions[frames], past_rotations, forecast)
    if fitted is None:
        return {}

    new_count = len(forecast.positions)
    rows = {}
    for key in list_npz_keys(_NAME, source.content):
        role = next((role for role, keys in PARAMETER_KEYS.items() if key in keys), None)
        if not role and key not in _CONSTANT_KEYS:
            continue
        try:
            array = read_numeric_arrays(_NAME, source.content, [key])[key]
            if array.shape[:1] != (source.frame_count,):
                continue
            values = array[observed_count - 1 : observed_count].astype(float).repeat(new_count, 0)
            flat_values = values.reshape(new_count, -1)
            if role in ("pose", "root"):
                _replace_rotations(key, values, past_rotations[-1], fitted)
            elif role and key != parameters.keys[role]:  # in another coordinate system
                continue
            elif role == "translation":
                flat_values += forecast.positions[:, 0] - after.positions[-1, 0]
            elif role == "frames":
                flat_values += np.arange(1, new_count + 1)[:, None]
        except UserError:  # a pickle, or other rotations than those that were read
            continue
        rows[key] = values
    return rows


def _fit_rotations(
    past_positions: Positions, past_rotations: Rotations, forecast: Clip
) -> Rotations | None:
    """Returns None unless `past_rotations` give `past_positions` on one rest skeleton."""
    parents = list(SMPL_BODY.parents)
    _, world_rotations = compute_forward_kinematics(parents, past_positions, past_rotations)
    bones = past_positions - past_positions[:, parents]
    offsets = np.einsum("fjik,fji->fjk", world_rotations[:, parents], bones)
    offsets[:, 0] = 0
    if not np.ptp(offsets, axis=0).max() < _TOLERANCE:
        return None
    rotation_channels = tuple(f"{axis}rotation" for axis in _ROTATION_ORDER.lower())
    root_channels = ("xposition", "yposition", "zposition", *rotation_channels)
    rig = Rig(SMPL_BODY, offsets[-1], (root_channels, *[rotation_channels] * (len(parents) - 1)))
    angles = compute_euler_angles(past_rotations.reshape(-1, 3, 3), _ROTATION_ORDER)
    past_values = np.hstack([past_positions[:, 0], angles.reshape(len(past_positions), -1)])
    values = fit_channels(rig, forecast.positions, past_values, forecast.fps)
    return rig.compute_local_pose(values)[1]


def _replace_rotations(
    key: str, rows: np.ndarray, last_rotations: Float[np.ndarray, "22 3 3"], fitted: Rotations
) -> None:
    """Writes `fitted` into `rows`, which are copies of the last observed row of the array `key`.

    Raises:
        UserError: if that row does not have `last_rotations`, as in another coordinate system.
    """
    from scipy.spatial.transform import Rotation  # slow to import

    is_root = key in PARAMETER_KEYS["root"]
    joint_count = 1 if is_root else parse_pose_shape(key, rows.shape)[1]
    start = 0 if is_root or joint_count in JOINT_COUNTS_WITH_ROOT else 1
    joints = slice(start, start + joint_count)
    fitted = fitted[:, joints]
    body_values = rows.reshape(len(rows), joint_count, -1)[:, : fitted.shape[1]]
    if body_values.shape[2] not in (3, 9) or not np.allclose(
        convert_to_matrices(key, body_values[0]), last_rotations[joints], atol=_TOLERANCE
    ):
        raise UserError(f"'{key}' does not have the rotations that were read.")
    if body_values.shape[2] == 3:
        fitted = Rotation.from_matrix(fitted.reshape(-1, 3, 3)).as_rotvec()
    body_values[:] = fitted.reshape(body_values.shape)
