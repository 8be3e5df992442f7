"""Reading a user's clips, and rejecting reader options that do not fit them or have no effect."""

from collections.abc import Iterable, Iterator

import numpy as np

from hmp_jax._internal.errors import UserError, require
from hmp_jax.data.sources import Member
from hmp_jax.formats.clips import FORMATS, get_clip_format, parse_people
from hmp_jax.formats.numpy_files import list_npz_keys
from hmp_jax.formats.smpl_model import read_body_model
from hmp_jax.formats.smpl_parameters import has_smpl_parameters
from hmp_jax.motion.clip import Clip
from hmp_jax.retargeting.proportions import get_layout_rig, require_plausible_layout


def read_validated_people(
    members: Iterable[Member], fps: float, layout: str, body_model_path: str
) -> Iterator[list[Clip]]:
    """Yields one clip per person for each file."""
    body_model = read_body_model(body_model_path) if body_model_path else None
    is_layout_used = False
    is_body_model_used = False
    for member in members:
        content = member.read()
        people = list(parse_people(member.name, content, fps, layout, body_model).values())
        is_body_model_used |= _is_smpl_file(member.name, content)
        for clip in people:
            if layout and not _has_joint_names(member.name, content, clip):
                is_layout_used = True
                if layout != "plain":
                    _require_matching_layout(member.name, clip, layout)
        yield people
    require(
        is_layout_used or not layout,
        f"data.layout={layout} has no effect, since every file names its joints. Remove it.",
    )
    require(
        is_body_model_used or not body_model,
        f"data.body_model={body_model_path} has no effect, since no file has SMPL parameters. "
        "Remove it.",
    )


def _is_smpl_file(name: str, content: bytes) -> bool:
    is_npz = get_clip_format(name) is FORMATS["NPZ"]
    return is_npz and has_smpl_parameters(list_npz_keys(name, content))


def _has_joint_names(name: str, content: bytes, clip: Clip) -> bool:
    if clip.style:
        return not clip.style.source_labels
    if get_clip_format(name) is FORMATS["NPZ"]:
        return "joint_names" in list_npz_keys(name, content) or _is_smpl_file(name, content)
    return get_clip_format(name) is not FORMATS["NPY"]


def _require_matching_layout(name: str, clip: Clip, layout: str) -> None:
    # Many trackers output (0, 0, 0) for a missing joint.
    frames = np.where(clip.positions.any(-1, keepdims=True), clip.positions, np.nan)
    try:
        require_plausible_layout(frames, get_layout_rig(layout, len(clip.joint_names)))
    except UserError as error:
        raise UserError(f"{name} does not fit data.layout={layout}. {error}") from error
