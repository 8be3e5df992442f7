"""Clips as NPY files, which store only positions, and as NPZ files, which add metadata."""

import io
import logging
import math
import zipfile
from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np
from jaxtyping import Float

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.numpy_files import (
    list_npz_keys,
    read_npy,
    read_npy_header,
    read_npz,
    read_npz_entries,
)
from hmp_jax.formats.smpl_appending import fit_new_rows
from hmp_jax.formats.smpl_parameters import has_smpl_parameters, read_smpl_people
from hmp_jax.motion.clip import Clip, SourceFile
from hmp_jax.motion.layouts import LAYOUTS, get_layout_skeleton
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.smpl import BodyModel

Layout = str | Skeleton | None
_SOURCE_NAME = "The source of `after`"
_METADATA_KEYS = ("joint_names", "parents", "fps", "unit_mm")
# AMASS's vectors with an item per coefficient or marker, whose length may equal the frame count.
_CONSTANT_VECTOR_KEYS = ("betas", "marker_labels", "latent_labels")


def _check_positions_shape(name: str, shape: tuple[int, ...]) -> None:
    require(shape[2:] == (3,), f"{name} has shape {shape}; expected (frames, joints, 3).")
    limits.check_clip_size(name, *shape[:2])


def read_npy_clip(name: str, content: bytes, fps: float | None, layout: Layout) -> Clip:
    positions = read_npy(name, io.BytesIO(content), partial(_check_positions_shape, name))
    return _make_clip(name, {"positions": positions}, fps, layout, SourceFile(".npy", content))


def read_npz_people(
    name: str,
    content: bytes,
    fps: float | None,
    layout: Layout,
    body_model: BodyModel | None = None,
) -> dict[str, Clip]:
    keys = list_npz_keys(name, content)
    if has_smpl_parameters(keys):
        return read_smpl_people(name, content, fps, body_model)
    require(
        "positions" in keys,
        f"{name} has no array named 'positions', and no SMPL parameters named 'poses' or "
        f"'body_pose'. Its arrays are: {', '.join(keys[:20]) or 'none'}.",
    )
    return {"": _read_npz_positions(name, content, fps, layout)}


def _read_npz_positions(name: str, content: bytes, fps: float | None, layout: Layout) -> Clip:
    def check_labels(shape: tuple[int, ...]) -> None:
        limits.check_clip_size(name, 0, math.prod(shape))

    def check_radii(shape: tuple[int, ...]) -> None:
        limits.check_clip_size(name, math.prod(shape[:1]), math.prod(shape[1:]))

    checks: dict[str, Any] = dict.fromkeys(_METADATA_KEYS, check_labels)
    checks |= {"positions": partial(_check_positions_shape, name), "radii": check_radii}
    arrays = read_npz(name, content, checks)
    source = SourceFile(".npz", content, frame_count=len(arrays["positions"]))
    return _make_clip(name, arrays, fps, layout, source)


def _make_clip(
    name: str, arrays: dict[str, np.ndarray], fps: float | None, layout: Layout, source: SourceFile
) -> Clip:
    positions = arrays["positions"]
    problems = []
    if not fps and "fps" not in arrays:
        problems.append("no frame rate: give it with --fps, or data.source_fps for training")
    if not layout and "joint_names" not in arrays:
        problems.append(
            "no joint names: give their layout with --layout, or data.layout for training "
            f"({', '.join(LAYOUTS)} or plain)"
        )
    require(not problems, f"{name} has {'. It has '.join(problems)}.")
    try:
        if "joint_names" in arrays:
            labels = arrays["joint_names"].tolist()
            names = tuple(
                label.decode() if isinstance(label, bytes) else str(label) for label in labels
            )
            parents = tuple(map(int, arrays.get("parents", [-1] * len(names))))
            skeleton = Skeleton(names, parents)
        elif layout == "plain":
            skeleton = Skeleton.make_numbered(positions.shape[1])
        elif isinstance(layout, Skeleton):
            skeleton = layout
        else:
            skeleton = get_layout_skeleton(str(layout), positions.shape[1])
        rate = float(arrays["fps"].item() if "fps" in arrays else fps or 0)
        unit_mm = arrays["unit_mm"].item() if "unit_mm" in arrays else None
        radii = arrays.get("radii")
        if radii is not None and radii.shape != positions.shape[:2]:
            radii = None  # an unrelated array with the same key
        return Clip(
            positions, skeleton.names, rate, skeleton.parents, radii, unit_mm=unit_mm, source=source
        )
    except (ValueError, TypeError) as error:
        raise UserError(f"{name}: {error}") from error


def encode_npy(clip: Clip, after: Clip | None, append: bool) -> bytes:
    positions = clip.prepend_clip(after if append else None).positions
    if append and after and after.source and after.source.extension == ".npy":
        positions = _restore_source_dtype(positions, after, io.BytesIO(after.source.content))
    return _encode_array(positions)


def encode_npz(clip: Clip, after: Clip | None, append: bool) -> bytes:
    joined = clip.prepend_clip(after if append else None)
    arrays: dict[str, Any] = {
        "positions": joined.positions,
        "radii": joined.radii,
        "joint_names": joined.joint_names,
        "parents": (after if append and after else clip).skeleton.parents,
        "fps": joined.fps,
        "unit_mm": joined.unit_mm,
    }
    entries = {}
    if append and after and (source := after.source) and source.extension == ".npz":
        is_smpl = has_smpl_parameters(list_npz_keys(_SOURCE_NAME, source.content))
        new_rows = fit_new_rows(source, after, clip) if is_smpl else {}
        entries = _extend_entries(source, len(after.positions), len(clip.positions), new_rows)
        if new_rows:  # `positions` would have precedence over the parameters
            arrays = {key: arrays[key] for key in ("radii", "fps")}
            if "mocap_time_length.npy" in entries:
                arrays["mocap_time_length"] = len(joined.positions) / joined.fps
        elif is_smpl:
            logging.getLogger(__name__).warning(
                "The SMPL parameters are not continued, since the clip has a gap or was edited, or "
                "its file has several people. The forecast is under the key 'positions'."
            )
        else:
            source_positions = io.BytesIO(entries["positions.npy"])
            arrays["positions"] = _restore_source_dtype(joined.positions, after, source_positions)
        if "radii.npy" in entries and after.radii is None:
            del arrays["radii"]
    entries |= {
        f"{key}.npy": _encode_array(array) for key, array in arrays.items() if array is not None
    }
    content = io.BytesIO()
    with zipfile.ZipFile(content, "w") as archive:
        for filename, entry in entries.items():
            archive.writestr(zipfile.ZipInfo(filename), entry)
    return content.getvalue()


def _encode_array(array: Any) -> bytes:
    content = io.BytesIO()
    np.save(content, array)
    return content.getvalue()


def _restore_source_dtype(
    positions: Float[np.ndarray, "frame joint 3"], after: Clip, source: io.BytesIO
) -> Float[np.ndarray, "frame joint 3"]:
    """Casts to float32 if the `source` array has that dtype and `after` is exact in it."""
    *_, dtype = read_npy_header(_SOURCE_NAME, source)
    if dtype == np.float32 and np.array_equal(after.positions.astype(dtype), after.positions, True):
        return positions.astype(dtype)
    return positions


def _extend_entries(
    source: SourceFile, observed_count: int, new_count: int, new_rows: Mapping[str, np.ndarray]
) -> dict[str, bytes]:
    """Returns an archive's entries. Arrays with a row per frame gain `new_rows`, or blank rows."""
    entries = read_npz_entries(_SOURCE_NAME, source.content)
    if "positions" in entries:
        entries.setdefault("positions.npy", entries.pop("positions"))
    for filename, entry in entries.items():
        key = filename.removesuffix(".npy")
        if key in ("positions", *_METADATA_KEYS):
            continue
        try:
            array = read_npy(_SOURCE_NAME, io.BytesIO(entry))
        except UserError:  # a pickle, or no array: copied without being loaded
            continue
        is_constant = array.ndim == 1 and key in _CONSTANT_VECTOR_KEYS
        if array.shape[:1] == (source.frame_count,) and not is_constant:
            extended = _pad_rows(array[:observed_count], observed_count + new_count)
            if key in new_rows:
                extended[observed_count:] = new_rows[key]
                extended = extended.astype(array.dtype) if key == "frame_ids" else extended
            entries[filename] = _encode_array(extended)
    return entries


def _pad_rows(array: np.ndarray, row_count: int) -> np.ndarray:
    """Pads with NaN or NaT, or else with False, "" or 0. Integers become floats, if exact."""
    if array.dtype.kind in "iu" and (np.abs(array.astype(float)) < 2**53).all():
        array = array.astype(float)
    padded = np.zeros((row_count, *array.shape[1:]), array.dtype)
    if array.dtype.kind in "fcmM":
        padded[:] = "NaT" if array.dtype.kind in "mM" else np.nan
    padded[: len(array)] = array
    return padded
