import dataclasses
import hashlib
import logging
import re
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any

from hmp_jax._internal.errors import require
from hmp_jax._internal.settings import parse_section
from hmp_jax._internal.storage import read_file, to_absolute_path
from hmp_jax.data.auxiliary_files import JSON_FILES, find_auxiliary_json, find_body_shape_files
from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import Description, MotionData
from hmp_jax.data.layout_check import read_validated_people
from hmp_jax.data.sources import Member, open_source
from hmp_jax.data.split_directories import parse_directory_splits
from hmp_jax.data.table_selection import find_auxiliary_tables
from hmp_jax.data.unit_check import require_same_unit
from hmp_jax.data.user_clips import CLIP_OPTIONS, ClipFile, ClipOptions, build_clips_dataset
from hmp_jax.formats.clips import CLIP_FILES, FORMAT_NAMES
from hmp_jax.motion.clip import Clip


class Clips(MotionBuilder):
    """A user's directory or archive of clips."""

    FILES = CLIP_FILES
    OPTIONS = CLIP_OPTIONS
    INSTRUCTIONS = f"Put your {FORMAT_NAMES} files in a directory."

    def _get_hashed_options(self) -> dict[str, Any]:
        # Names the split algorithm. Changing the entry makes every source be rebuilt.
        options = super()._get_hashed_options() | {"splitting": "motion"}
        if "body_model" in options:
            options["body_model"] = hashlib.sha256(read_file(options["body_model"])).hexdigest()
        return options

    def _get_hashed_files(self) -> re.Pattern[str]:
        if not to_absolute_path(self.source).is_dir():  # an archive is hashed as one file
            return CLIP_FILES
        with open_source(self.source, CLIP_FILES) as members:
            excluded_names = "|".join(map(re.escape, _find_auxiliary_text_files(members)))
        return re.compile(rf"(?s)^(?!(?:{excluded_names})$).*(?i:{CLIP_FILES.pattern})")

    def read(self, stored: Description | None = None) -> MotionData:
        """Parses `self.source`, with the splits and joint matches of `stored` if it is passed."""
        options = parse_section(ClipOptions, self.options, "data.")
        with open_source(self.source, CLIP_FILES) as members:
            auxiliary_files = _find_auxiliary_text_files(members)
            for reason in filter(None, auxiliary_files.values()):
                logging.getLogger(__name__).warning("Skipped: %s", reason)
            skipped_names = {*auxiliary_files, *find_body_shape_files(members)}
            if stored:  # a run's source may contain JSON files that it was not trained on
                json_names = {member.name for member in members if JSON_FILES.search(member.name)}
                skipped_names |= json_names - stored.file_splits.keys()
            members = [member for member in members if member.name not in skipped_names]
            qualifier = " of motion" if skipped_names else ""
            require(members, f"data.source={self.source} has no {FORMAT_NAMES} file{qualifier}.")
            names = [member.name for member in members]
            if stored:
                _require_same_files(names, stored.file_splits)
            splits = stored.file_splits if stored else parse_directory_splits(names)
            data = build_clips_dataset(
                _read_files(members, splits, options),
                fps=options.fps,
                rig=options.rig,
                root=options.root,
                unit_mm=options.unit_mm,
                stored=stored,
            )
        if options.rig == "native":
            require_same_unit(data)
        return data


def _find_auxiliary_text_files(members: Sequence[Member]) -> dict[str, str]:
    return find_auxiliary_tables(members) | find_auxiliary_json(members)


def _require_same_files(names: Collection[str], expected_names: Collection[str]) -> None:
    differing_names = sorted(set(names) ^ set(expected_names))
    require(
        not differing_names,
        f"{len(differing_names)} file(s) were added or removed: {', '.join(differing_names[:5])}.",
    )


def _read_files(
    members: Sequence[Member], splits: Mapping[str, str], options: ClipOptions
) -> Iterator[ClipFile]:
    """Yields the files in `options.unit_mm` or, if that is 0, in the first declared unit."""
    unit_mm: float | None = options.unit_mm
    files = read_validated_people(members, options.source_fps, options.layout, options.body_model)
    for member, people in zip(members, files, strict=True):
        clips = []
        for clip in people:
            unit_mm = unit_mm or clip.unit_mm
            clips.append(_convert_unit(clip, unit_mm))
        yield splits.get(member.name, ""), member.name, *clips


def _convert_unit(clip: Clip, unit_mm: float | None) -> Clip:
    """Rescales a clip that declares another unit, as TRC in metres beside C3D in millimetres."""
    if not unit_mm or clip.unit_mm in (None, unit_mm):
        return clip
    positions = clip.positions * ((clip.unit_mm or unit_mm) / unit_mm)
    return dataclasses.replace(clip, positions=positions, unit_mm=unit_mm)
