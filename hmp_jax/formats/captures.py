"""Conversion between labelled points, as in TRC, C3D and tables, and one clip per person."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax.formats.array_clips import Layout
from hmp_jax.formats.point_labels import group_labels_by_person, match_numbered_labels
from hmp_jax.formats.uniform_resampling import Column, Positions, count_decimals, resample_uniformly
from hmp_jax.motion.clip import Clip, FileStyle, SourceFile
from hmp_jax.retargeting.props import is_prop

UNITS_MM = {"mm": 1.0, "cm": 10.0, "dm": 100.0, "m": 1000.0, "in": 25.4, "ft": 304.8}
_UNIT_PREFIXES = {"millimet": "mm", "centimet": "cm", "met": "m", "inch": "in", "feet": "ft"}
_TYPICAL_EXTENT_MM = 1500.0  # of a person's points along their longest axis


class Capture(NamedTuple):
    labels: Sequence[str]
    positions: Positions
    frame_positions: Column  # each row's time in frames since the first row; may be fractional
    fps: float
    unit_mm: float | None
    style: FileStyle


def parse_unit_mm(unit: str) -> float | None:
    """Returns millimetres per `unit`, which is a symbol or a name, or None if it is unknown."""
    unit = unit.strip(" ()[]\0").lower()
    symbols = (symbol for prefix, symbol in _UNIT_PREFIXES.items() if unit.startswith(prefix))
    return UNITS_MM.get(next(symbols, unit))


def split_people(
    name: str, capture: Capture, layout: Layout, source: SourceFile | None = None
) -> dict[str, Clip]:
    """Returns a uniformly sampled clip for each person in `capture`, keyed by label prefix."""
    people = group_labels_by_person(capture.labels)
    require(people, f"{name} has no labelled markers, only unlabelled points or other quantities.")
    sample = capture.positions[:: len(capture.positions) // 100 + 1]
    clips = {}
    for person, points in people.items():
        names = labels = list(points)
        style = capture.style._replace(decimals=count_decimals(sample))
        parents: tuple[int, ...] = ()
        if layout_match := match_numbered_labels(labels, layout):
            skeleton, labels = layout_match
            names = list(skeleton.names)
            parents = skeleton.parents
            style = style._replace(source_labels=tuple(zip(names, labels, strict=True)))
        column_indices = [points[label] for label in labels]
        positions = capture.positions
        if column_indices != list(range(len(capture.labels))):
            positions = positions.take(column_indices, 1)
        positions = resample_uniformly(name, positions, capture.frame_positions, capture.fps)
        point_indices = dict(zip(names, column_indices, strict=True))
        clips[person] = Clip(
            positions,
            tuple(names),
            capture.fps,
            parents,
            unit_mm=capture.unit_mm,
            style=style,
            source=dataclasses.replace(source, point_indices=point_indices) if source else None,
        )
    if len(clips) == 1:
        return clips
    observed = {key: clip for key, clip in clips.items() if not np.isnan(clip.positions).all()}
    return {key: clip for key, clip in observed.items() if not is_prop(clip)} or observed or clips


def warn_on_count_mismatch(name: str, declared_count: int, row_count: int) -> None:
    if declared_count != row_count:
        logging.getLogger(__name__).warning(
            "%s declares %d frames but contains %d, which are read.%s",
            name,
            declared_count,
            row_count,
            " It may be truncated." if row_count < declared_count else "",
        )


def make_output_capture(clip: Clip, after: Clip | None, append: bool) -> Capture:
    """Returns `clip` with the unit and style of `after`, continuing its frame numbers and times."""
    source = after or clip
    style = source.style or FileStyle()
    if after and not append:
        duration = (len(after.positions) - 1) / after.fps + 1 / clip.fps
        style = style._replace(
            first_frame=style.first_frame + len(after.positions),
            start_seconds=style.start_seconds + duration,
        )
    positions = clip.prepend_clip(after if append else None).positions
    require(positions.size, f"clip must have frames to write, got shape {positions.shape}.")
    style = style._replace(decimals=choose_decimals(style, positions))
    source_labels = dict(style.source_labels)
    labels = [" ".join(source_labels.get(name, name).split()) for name in clip.joint_names]
    frame_positions = np.arange(len(positions), dtype=float)
    return Capture(
        labels, positions, frame_positions, clip.fps, source.unit_mm or clip.unit_mm, style
    )


def choose_decimals(style: FileStyle | None, positions: Positions) -> int:
    """Returns the input's number of decimals, or enough to resolve a thousandth of the body."""
    minimum = int(np.ceil(3 - np.log10(_measure_extent(positions))))
    return max((style or FileStyle()).decimals, minimum)


def choose_unit_name(capture: Capture) -> str:
    """Returns the symbol of `capture.unit_mm`, or else of the unit that gives a human size."""
    if capture.unit_mm in UNITS_MM.values():
        return next(unit for unit, mm in UNITS_MM.items() if mm == capture.unit_mm)
    estimated_mm = _TYPICAL_EXTENT_MM / _measure_extent(capture.positions)
    return min(("mm", "cm", "m"), key=lambda unit: abs(np.log(UNITS_MM[unit] / estimated_mm)))


def _measure_extent(positions: Positions) -> float:
    sample = positions[:: len(positions) // 100 + 1]
    sizes = (np.fmax.reduce(sample, 1) - np.fmin.reduce(sample, 1)).max(-1)
    return float(np.median(sizes[sizes > 0])) if (sizes > 0).any() else 1.0


def merge_people(people: Sequence[Clip]) -> Clip:
    """Concatenates the joints of `people` under the anonymous prefixes Person1, Person2, ..."""
    first = people[0]
    if len(people) == 1:
        return first
    prefixed = [(f"Person{number}:", clip) for number, clip in enumerate(people, 1)]
    numbered = tuple(
        (prefix + name, prefix + label)
        for prefix, clip in prefixed
        for name, label in (clip.style or FileStyle()).source_labels
    )
    return dataclasses.replace(
        first,
        positions=np.concatenate([clip.positions for clip in people], 1),
        joint_names=tuple(prefix + name for prefix, clip in prefixed for name in clip.joint_names),
        parents=(),
        radii=None,
        animation=None,
        source=None,
        style=first.style._replace(source_labels=numbered) if first.style else None,
    )
