"""Reading and writing clips. The file extension selects an entry of `FORMATS`."""

import logging
import os
import re
from collections.abc import Callable, Mapping, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from hmp_jax._internal import limits
from hmp_jax._internal.arguments import require_type, to_float
from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import PathLike, read_file, write_output
from hmp_jax.formats import (
    array_clips,
    bvh,
    bvh_writing,
    c3d_files,
    c3d_writing,
    trc,
    trc_writing,
)
from hmp_jax.formats.appending import align_clip
from hmp_jax.formats.array_clips import Layout
from hmp_jax.formats.body_conventions import apply_conventions
from hmp_jax.formats.captures import merge_people
from hmp_jax.formats.mediapipe.reading import read_json
from hmp_jax.formats.mediapipe.writing import append_to_json, encode_json
from hmp_jax.formats.smpl_model import read_body_model
from hmp_jax.formats.tables.appending import append_to_table
from hmp_jax.formats.tables.reading import read_table
from hmp_jax.formats.tables.writing import encode_table
from hmp_jax.motion.clip import Clip, SourceFile
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.smpl import BodyModel

Reader = Callable[[str, bytes, float | None, Layout], dict[str, Clip]]
# (source, forecasts, observed) -> content, or None if `observed` no longer matches `source`.
Appender = Callable[[SourceFile, Sequence[Clip], Sequence[Clip]], bytes | None]


class ClipFormat(NamedTuple):
    extensions: tuple[str, ...]
    read: Reader  # (name, content, fps, layout) -> a clip for each person
    write: Callable[[Clip, Clip | None, bool], bytes]  # (clip, after, append) -> content
    supports_multiple_people: bool = False
    declares_unit: bool = False
    append_to_source: Appender | None = None


def _wrap_single_person_reader(read: Callable[[str, bytes, float | None, Layout], Clip]) -> Reader:
    return lambda *arguments: {"": read(*arguments)}


def _make_table_format(extension: str) -> ClipFormat:
    write = partial(encode_table, extension)
    return ClipFormat(
        (extension,),
        read_table,
        write,
        supports_multiple_people=True,
        append_to_source=append_to_table,
    )


def _make_json_format(extension: str) -> ClipFormat:
    return ClipFormat(
        (extension,),
        read_json,
        partial(encode_json, extension),
        supports_multiple_people=True,
        append_to_source=append_to_json,
    )


FORMATS = {
    "BVH": ClipFormat(
        (".bvh",),
        _wrap_single_person_reader(lambda name, text, *_: bvh.read_bvh(name, text)),
        bvh_writing.encode_bvh,
    ),
    "TRC": ClipFormat(
        (".trc",),
        trc.read_trc,
        trc_writing.encode_trc,
        supports_multiple_people=True,
        declares_unit=True,
        append_to_source=trc_writing.append_to_trc,
    ),
    "C3D": ClipFormat(
        (".c3d",),
        c3d_files.read_c3d,
        c3d_writing.encode_c3d,
        supports_multiple_people=True,
        declares_unit=True,
        append_to_source=c3d_writing.append_to_c3d,
    ),
    "CSV": _make_table_format(".csv"),
    "TSV": _make_table_format(".tsv"),
    "NPY": ClipFormat(
        (".npy",), _wrap_single_person_reader(array_clips.read_npy_clip), array_clips.encode_npy
    ),
    "NPZ": ClipFormat((".npz",), array_clips.read_npz_people, array_clips.encode_npz),
    "JSON": _make_json_format(".json"),
    "JSONL": _make_json_format(".jsonl"),
}
_BY_EXTENSION = {
    extension: clip_format
    for clip_format in FORMATS.values()
    for extension in clip_format.extensions
}
CLIP_FILES = re.compile(f"({'|'.join(map(re.escape, _BY_EXTENSION))})$", re.IGNORECASE)
FORMAT_NAMES = " or ".join(", ".join(FORMATS).rsplit(", ", 1))


def _require_path(path: PathLike) -> None:
    require_type("path", path, str | os.PathLike, "a string or a path")


def _require_clip(parameter: str, clip: Clip) -> None:
    require_type(parameter, clip, Clip, "a Clip, as from `read_clip` or `Clip.from_layout`")


def get_clip_format(path: PathLike) -> ClipFormat:
    extensions = CLIP_FILES.findall(str(path))
    require(
        extensions,
        f"{path} is not a {FORMAT_NAMES} file. Export other motion as BVH; "
        "`render` draws pictures.",
    )
    return _BY_EXTENSION[extensions[0].lower()]


def read_clip(
    path: PathLike,
    *,
    fps: float | None = None,
    layout: Layout = None,
    person: str | None = None,
    body_model: PathLike | None = None,
) -> Clip:
    """Reads one person's motion.

    Args:
        path: a BVH, TRC, C3D, CSV, TSV, NPY, NPZ, JSON or JSONL file.
        fps: the frame rate, for a file that does not declare it.
        layout: the order of the joints, such as "h36m17", for a file that does not name them.
        person: the prefix of one person's labels, if the file has several.
        body_model: an SMPL, SMPL-H or SMPL-X model as NPZ, for a file of SMPL parameters. By
            default the parameters are applied to a generic adult skeleton.

    Returns:
        A uniformly sampled clip in the file's unit and axes, with NaN for gaps.

    Raises:
        UserError: if the file is malformed, ambiguous or exceeds the size limits.
    """
    people = read_people(path, fps=fps, layout=layout, body_model=body_model)
    return select_person(str(path), people, person)


def read_people(
    path: PathLike,
    *,
    fps: float | None = None,
    layout: Layout = None,
    body_model: PathLike | None = None,
) -> dict[str, Clip]:
    """Reads the motion of every person in a file.

    Args:
        path: as in `read_clip`.
        fps: as in `read_clip`.
        layout: as in `read_clip`.
        body_model: as in `read_clip`.

    Returns:
        A clip for each prefix of the labels, which is "" if they have none.

    Raises:
        UserError: as `read_clip` does.
    """
    _require_path(path)
    require_type("body_model", body_model, str | os.PathLike | None, "a string or a path")
    model = read_body_model(body_model) if body_model else None
    return parse_people(str(path), read_file(path), fps, layout, model)


def parse_clip(
    name: str, content: bytes, fps: float | None, layout: Layout, person: str | None = None
) -> Clip:
    return select_person(name, parse_people(name, content, fps, layout), person)


def select_person(name: str, people: Mapping[str, Clip], person: str | None) -> Clip:
    """Returns the clip of `person` or, by default, of the only person in the file `name`."""
    require_type("person", person, str | None, "a string")
    available = ", ".join(people) or "one unnamed person"
    if person:
        require(
            person in people, f"person='{person}' is not in {name}, which contains {available}."
        )
        return people[person]
    require(
        len(people) == 1, f"{name} contains several people: {available}. Select one with --person."
    )
    return next(iter(people.values()))


def parse_people(
    name: str,
    content: bytes,
    fps: float | None,
    layout: Layout,
    body_model: BodyModel | None = None,
) -> dict[str, Clip]:
    require_type("layout", layout, str | Skeleton | None, "the name of a layout")
    fps = None if fps is None else to_float("fps", fps)
    if fps:
        limits.check_fps(name, fps)
    read = get_clip_format(name).read
    if read is array_clips.read_npz_people:
        read = partial(array_clips.read_npz_people, body_model=body_model)
    # `fps` overrides a rate that the reader inferred, but not one that the file declares.
    people = read(name, content, fps, layout)
    for clip in people.values():
        require(
            not fps or np.isclose(fps, clip.fps, 1e-3),
            f"fps={fps} conflicts with the frame rate of {name} ({clip.fps:g} Hz).",
        )
    return people


def write_clip(
    path: PathLike, clip: Clip, *, after: Clip | None = None, append: bool = False
) -> None:
    """Writes a clip, such as a forecast.

    Args:
        path: the file to write or replace. Its extension chooses the format.
        clip: the motion.
        after: the preceding clip. BVH uses its rig and continues its last pose. TRC, C3D
            and tables use its unit and style, and continue its frame numbers and times.
        append: writes `after` and then `clip`, whose joints are matched by name and which is
            resampled to the rate of `after`. If `after` was read from this format, the rest of
            its file is kept too: other points, channels, events, parameters and names.

    Raises:
        UserError: for an unknown extension, for BVH without a rig that fits, or if `clip` is to
            be appended and has joints that `after` lacks.
    """
    _require_path(path)
    _require_clip("clip", clip)
    if after is not None:
        _require_clip("after", after)
    require(after or not append, "append=True needs the preceding clip as `after`, got None.")
    write_output(
        path, _encode_people(get_clip_format(path), [clip], [after] if after else [], append)
    )


def write_people(
    path: PathLike,
    forecasts: Mapping[str, Clip],
    *,
    after: Mapping[str, Clip],
    append: bool = False,
) -> None:
    """Writes several people into one file, as Person1, Person2 and so on.

    Their original names are written only when appending in the format that they were read from.

    Args:
        path: as in `write_clip`.
        forecasts: each person's motion.
        after: each person's preceding clip, under the same keys.
        append: as in `write_clip`.

    Raises:
        UserError: if there are several, and the format is BVH, NPY or NPZ.
    """
    _require_path(path)
    for parameter, people in ("forecasts", forecasts), ("after", after):
        require_type(parameter, people, Mapping, "a mapping from names to clips")
        for person, clip in people.items():
            _require_clip(f"{parameter}[{person!r}]", clip)
    require(forecasts, "forecasts is empty; expected at least one Clip.")
    missing = [person for person in forecasts if person not in after]
    require(not missing, f"after has no clip for the keys {missing} of forecasts.")
    require(
        len(forecasts) == 1 or get_clip_format(path).supports_multiple_people,
        f"{path} can store only one person, got {len(forecasts)}. Write TRC, C3D, CSV or TSV, or "
        "select one with --person.",
    )
    observed = [after[person] for person in forecasts]
    write_output(
        path, _encode_people(get_clip_format(path), list(forecasts.values()), observed, append)
    )


def _encode_people(
    file_format: ClipFormat, forecasts: list[Clip], observed: list[Clip], append: bool
) -> bytes:
    """`observed` is empty, or has the clip that precedes each of the `forecasts`."""
    if observed:
        pairs = zip(forecasts, observed, strict=True)
        forecasts = [align_clip(clip, after, append) for clip, after in pairs]
    for clips in forecasts, observed:
        shapes = {(len(clip.positions), clip.fps, clip.unit_mm) for clip in clips}
        require(
            len(shapes) < 2,
            f"People in one file need the same (frame count, fps, unit_mm), got {shapes}.",
        )
    source = _find_shared_source(observed, file_format) if append else None
    if source and file_format.append_to_source:
        if content := file_format.append_to_source(source, forecasts, observed):
            return content
        logging.getLogger(__name__).warning(
            "The frames, rate, unit or joint names of `after` differ from those of its source "
            "file, so only its points are written."
        )
    clips = apply_conventions([*observed, *forecasts], file_format.declares_unit)
    after = merge_people(clips[: len(observed)]) if observed else None
    return file_format.write(merge_people(clips[len(observed) :]), after, append)


def _find_shared_source(clips: Sequence[Clip], file_format: ClipFormat) -> SourceFile | None:
    """Returns the file of that format from which all `clips` were read, if there is one."""
    source = clips[0].source
    if not source or source.extension not in file_format.extensions:
        return None
    is_shared = all(clip.source and clip.source.content == source.content for clip in clips)
    return source if is_shared else None
