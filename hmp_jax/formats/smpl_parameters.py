"""Clips from NPZ files of SMPL, SMPL-H or SMPL-X parameters, as from AMASS or a pose estimator."""

import contextlib
import logging
import math
import re
from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.numpy_files import list_npz_keys, read_npz, read_numeric_arrays
from hmp_jax.formats.smpl_model import MODEL_NAMES
from hmp_jax.formats.uniform_resampling import compute_frame_positions, resample_uniformly
from hmp_jax.motion.clip import Clip, SourceFile
from hmp_jax.motion.smpl import (
    SMPL_BODY,
    BodyModel,
    RestJoints,
    compute_smpl_positions,
    make_generic_rest_joints,
)
from hmp_jax.motion.vectors import compute_lengths
from hmp_jax.retargeting.proportions import find_human_layouts

logger = logging.getLogger(__name__)
# The keys of each parameter, in order of preference. WHAM has camera coordinates under `pose` and
# `trans`, and world coordinates under `pose_world` and `trans_world`.
PARAMETER_KEYS = {
    "pose": ("pose_world", "body_pose", "pose_body", "poses", "pose", "fullpose", "full_pose"),
    "root": ("global_orient", "root_orient"),
    "translation": ("trans_world", "trans", "transl", "translation"),
    "rate": ("mocap_framerate", "mocap_frame_rate", "fps", "frame_rate", "framerate"),
    "frames": ("frame_ids",),
}
JOINT_COUNTS_WITH_ROOT = (22, *MODEL_NAMES)
_JOINT_COUNTS_WITHOUT_ROOT = (21, 23)
# A matrix that is farther from orthonormal is not a rotation. Half precision errs by 0.002.
_MAX_ORTHONORMALITY_ERROR = 0.05
# In m/s; above a sprint. A lower limit detects slower motion in cm, and rejects noisier estimates.
_MAX_MEDIAN_SPEED = 15.0
_MAX_PERSON_COUNT = 100
_GENDER = re.compile("female|male|neutral")


class Parameters(NamedTuple):
    keys: dict[str, str]  # the key that was read for each role in `PARAMETER_KEYS`
    batch_shape: tuple[int, ...]  # the leading axes of the file's arrays
    joint_count: int  # of the file's pose array
    rotations: Float[np.ndarray, "person row 22 3 3"]
    translations: Float[np.ndarray, "person row 3"]
    frame_numbers: Float[np.ndarray, " row"] | None
    fps: float | None


def has_smpl_parameters(keys: Collection[str]) -> bool:
    """Returns whether an NPZ file with `keys` is read as parameters. `positions` has precedence."""
    return "positions" not in keys and any(key in keys for key in PARAMETER_KEYS["pose"])


def has_only_body_shape(keys: Collection[str]) -> bool:
    """Returns whether `keys` are those of a body model, or of AMASS's file of a subject's shape."""
    has_motion = "positions" in keys or has_smpl_parameters(keys)
    return not has_motion and ("betas" in keys or "shapedirs" in keys)


def read_smpl_people(
    name: str, content: bytes, fps: float | None, body_model: BodyModel | None
) -> dict[str, Clip]:
    """Returns the 22 body joints of each person, in metres and in the file's axes."""
    parameters = read_parameters(name, content)
    person_count, row_count = parameters.rotations.shape[:2]
    require(
        parameters.fps or fps,
        f"{name} has no 'mocap_framerate' or 'mocap_frame_rate': give the frame rate with --fps, "
        "or data.source_fps for training.",
    )
    frame_positions, fps = compute_frame_positions(
        name, row_count, parameters.frame_numbers, None, parameters.fps, fps
    )
    _require_metres(name, parameters.translations, fps)
    if "translation" not in parameters.keys:
        logger.warning("%s has no 'trans' or 'transl', so the pelvis does not move.", name)

    rest_joints = [make_generic_rest_joints()] * person_count
    if body_model:
        _check_body_model(name, content, parameters.joint_count, body_model)
        rest_joints = _compute_rest_joints(name, content, parameters, body_model)
    clips = {}
    for index in range(person_count):
        positions = compute_smpl_positions(
            rest_joints[index], parameters.rotations[index], parameters.translations[index]
        )
        positions[np.isnan(positions).any((1, 2))] = np.nan
        if frame_positions[-1] != row_count - 1:
            positions = resample_uniformly(name, positions, frame_positions, fps)
        source = SourceFile(".npz", content, frame_count=len(positions))
        clips[str(index + 1) if person_count > 1 else ""] = Clip(
            positions, SMPL_BODY.names, fps, SMPL_BODY.parents, unit_mm=1000.0, source=source
        )
    return clips


def read_parameters(name: str, content: bytes) -> Parameters:
    """Reads the arrays that determine the motion. Other entries are not parsed."""
    file_keys = list_npz_keys(name, content)
    require(
        "Rh" not in file_keys,
        f"{name} has EasyMocap's 'Rh', which rotates about the origin and not the pelvis. Convert "
        "'Rh' and 'Th' to SMPL's 'global_orient' and 'transl', and remove them.",
    )
    keys = {
        role: key
        for role, candidates in PARAMETER_KEYS.items()
        for key in reversed(candidates)
        if key in file_keys
    }
    arrays_by_key = read_numeric_arrays(name, content, keys.values())
    arrays = {role: arrays_by_key[key] for role, key in keys.items()}
    labels = {role: f"'{key}' in {name}" for role, key in keys.items()}
    batch_shape, joint_count = parse_pose_shape(labels["pose"], arrays["pose"].shape)
    limits.check_clip_size(name, math.prod(batch_shape), len(SMPL_BODY))
    rotations = _read_rotations(labels, arrays, batch_shape, joint_count)
    translations = np.zeros((*rotations.shape[:2], 3))
    if "translation" in keys:
        translations = _split_people(labels["translation"], arrays["translation"], batch_shape)
    frame_numbers = None
    if "frames" in keys:
        frame_numbers = _split_people(labels["frames"], arrays["frames"], batch_shape, [1])[0, :, 0]
        require(np.isfinite(frame_numbers).all(), f"{labels['frames']} must be finite, got NaN.")
    fps = None
    if "rate" in keys:
        rate = arrays["rate"]
        require(rate.size == 1, f"{labels['rate']} has shape {rate.shape}; expected one number.")
        fps = float(rate.item())
        limits.check_fps(name, fps)
    return Parameters(keys, batch_shape, joint_count, rotations, translations, frame_numbers, fps)


def parse_pose_shape(label: str, shape: tuple[int, ...]) -> tuple[tuple[int, ...], int]:
    """Returns the leading axes, which index frames and people, and the number of joints."""
    for count in (*JOINT_COUNTS_WITH_ROOT, *_JOINT_COUNTS_WITHOUT_ROOT):
        for suffix in (count, 3, 3), (count, 3), (count, 9), (3 * count,), (9 * count,):
            batch_shape = shape[: -len(suffix)]
            if shape[-len(suffix) :] == suffix and 1 <= len(batch_shape) <= 2 and all(batch_shape):
                return batch_shape, count
    raise UserError(
        f"{label} has shape {shape}; expected an axis-angle vector or a 3 x 3 matrix for each of "
        "22, 24 (SMPL), 52 (SMPL-H) or 55 (SMPL-X) joints in each frame, such as (frames, 72) or "
        "(frames, 24, 3, 3). Convert quaternions and 6D rotations, whose element order varies. "
        "Save joint positions under the key 'positions'."
    )


def _split_people(
    label: str, values: np.ndarray, batch_shape: tuple[int, ...], sizes: Collection[int] = (3,)
) -> Float[np.ndarray, "person frame size"]:
    """Of two axes in `batch_shape`, the longer indexes frames. Each row has one of `sizes`."""
    leading_shape = tuple(length for length in batch_shape if length > 1)
    squeezed_shape = np.squeeze(values).shape
    require(
        squeezed_shape[: len(leading_shape)] == leading_shape
        and math.prod(squeezed_shape[len(leading_shape) :]) in sizes,
        f"{label} has shape {values.shape}; expected {' or '.join(map(str, sizes))} values for "
        f"each of the {' x '.join(map(str, batch_shape))} poses.",
    )
    require(not np.isinf(values).any(), f"{label} must be finite or NaN, got infinity.")
    rows = values.astype(float).reshape(batch_shape[0], math.prod(batch_shape[1:]), -1)
    rows = rows.swapaxes(0, 1) if len(rows) > rows.shape[1] else rows
    require(
        len(rows) <= _MAX_PERSON_COUNT,
        f"{label} has {len(rows)} people; the limit is {_MAX_PERSON_COUNT}.",
    )
    return rows


def _read_rotations(
    labels: Mapping[str, str],
    arrays: Mapping[str, np.ndarray],
    batch_shape: tuple[int, ...],
    joint_count: int,
) -> Float[np.ndarray, "person frame 22 3 3"]:
    sizes = [3 * joint_count, 9 * joint_count]
    poses = _split_people(labels["pose"], arrays["pose"], batch_shape, sizes)
    poses = poses.reshape(*poses.shape[:2], joint_count, -1)
    require(
        poses.shape[3] == 9 or not find_human_layouts(poses[0]),
        f"{labels['pose']} contains joint positions, not rotations: its values have a person's "
        "proportions. Save them under the key 'positions'.",
    )
    if joint_count in JOINT_COUNTS_WITH_ROOT:
        return convert_to_matrices(labels["pose"], poses[:, :, : len(SMPL_BODY)])
    require(
        "root" in arrays,
        f"{labels['pose']} has {joint_count} joints, which exclude the pelvis, and there is no "
        "'global_orient' or 'root_orient'.",
    )
    root = _split_people(labels["root"], arrays["root"], batch_shape, [3, 9])
    root_rotations = convert_to_matrices(labels["root"], root[:, :, None])
    body_rotations = convert_to_matrices(labels["pose"], poses[:, :, : len(SMPL_BODY) - 1])
    return np.concatenate([root_rotations, body_rotations], 2)


def convert_to_matrices(
    label: str, rotations: Float[np.ndarray, "*batch size"]
) -> Float[np.ndarray, "*batch 3 3"]:
    """Converts axis-angle vectors, or validates flattened matrices. NaN is propagated."""
    shape = (*rotations.shape[:-1], 3, 3)
    if rotations.shape[-1] == 3:
        from scipy.spatial.transform import Rotation  # slow to import

        return Rotation.from_rotvec(rotations.reshape(-1, 3)).as_matrix().reshape(shape)
    matrices = rotations.reshape(shape)
    # Estimators fill the frames without a detection with zeros.
    matrices = np.where(matrices.any((-2, -1), keepdims=True), matrices, np.nan)
    errors = np.abs(matrices @ matrices.mT - np.eye(3))
    require(
        not (errors > _MAX_ORTHONORMALITY_ERROR).any(),
        f"{label} has 9 values per joint, but they are not rotation matrices.",
    )
    return matrices


def _require_metres(
    name: str, translations: Float[np.ndarray, "person frame 3"], fps: float
) -> None:
    speeds = fps * compute_lengths(np.diff(translations, axis=1))
    speeds = speeds[np.isfinite(speeds)]
    median_speed = np.median(speeds) if speeds.size else 0
    require(
        median_speed <= _MAX_MEDIAN_SPEED,
        f"{name}: the translation implies a median speed of {median_speed:.0f} m/s at {fps:g} Hz; "
        f"expected at most {_MAX_MEDIAN_SPEED:g}. SMPL's translation must be in metres.",
    )


def _check_body_model(name: str, content: bytes, joint_count: int, body_model: BodyModel) -> None:
    """`betas` are specific to a gender, and SMPL-X's differ from those of SMPL and SMPL-H."""
    model_name = MODEL_NAMES[body_model.joint_count]
    file_model_name = MODEL_NAMES.get(joint_count, model_name)
    require(
        (file_model_name == "SMPL-X") == (model_name == "SMPL-X"),
        f"{name} has {file_model_name} parameters, but body_model={body_model.path} is "
        f"{model_name}.",
    )
    with contextlib.suppress(UserError):  # a pickled gender is not read
        gender = read_npz(name, content, {"gender": lambda shape: None}).get("gender")
        file_genders = _GENDER.findall(str(gender).lower())[:1]
        model_genders = _GENDER.findall(body_model.path.lower())[-1:]
        if file_genders and model_genders and file_genders != model_genders:
            logger.warning(
                "%s has gender '%s', so its betas do not suit body_model=%s.",
                name,
                *file_genders,
                body_model.path,
            )


def _compute_rest_joints(
    name: str, content: bytes, parameters: Parameters, body_model: BodyModel
) -> list[RestJoints]:
    """Returns each person's rest joints. `betas` that vary by frame are averaged."""
    label = f"'betas' in {name}"
    betas = np.atleast_1d(read_numeric_arrays(name, content, ["betas"]).get("betas", 0))
    person_count = len(parameters.rotations)
    count = betas.shape[-1]
    require(count, f"{label} is empty.")
    if betas.size in (count, person_count * count):
        rows = np.broadcast_to(betas.reshape(-1, 1, count), (person_count, 1, count))
    else:
        rows = _split_people(label, betas, parameters.batch_shape, [count])
    mean_betas = np.ma.masked_invalid(rows).mean(1).filled(0)
    model_count = body_model.shape_basis.shape[2]
    if mean_betas[:, model_count:].any():
        logger.warning(
            "%s has %d coefficients, of which the body model uses %d.", label, count, model_count
        )
    return list(map(body_model.compute_rest_joints, mean_betas))
