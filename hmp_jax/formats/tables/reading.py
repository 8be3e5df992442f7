"""Reading CSV and TSV tables of points: wide, with a row per frame, or long, with one per point."""

import logging
import re
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Int

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.array_clips import Layout
from hmp_jax.formats.captures import Capture, split_people
from hmp_jax.formats.delimited import Body, Rows, normalize_text, read_body
from hmp_jax.formats.tables import captury, motive, qualisys, vicon
from hmp_jax.formats.tables.header import Header, build_header, scan_header
from hmp_jax.formats.uniform_resampling import compute_frame_positions, infer_ticks_per_second
from hmp_jax.motion.clip import Clip, FileStyle, SourceFile

Indices = Int[np.ndarray, " row"]

_PRODUCERS = (qualisys, vicon, captury, motive)
_SIGNATURE_BYTES = 2**14  # searched for a producer's signature; a longer prefix only costs time
_DATA_ROW = re.compile(rb"\n(?:-?[\d.]++[,;\t]){6}")


class Table(NamedTuple):
    """A parsed table. A sample is all rows of one instant, and a group all rows of one person,
    or in a long table of one person's joint. `capture` has the points of each group in turn."""

    content: bytes  # in UTF-8, as `header` indexes it
    header: Header
    rows: Rows
    group_indices: Indices
    sample_indices: Indices
    clocks: dict[str, Float[np.ndarray, " sample"]]  # the frame and time columns
    ticks_per_second: float | None  # None if the time column is missing or only a counter
    capture: Capture


def read_table(name: str, content: bytes, fps: float | None, layout: Layout) -> dict[str, Clip]:
    """Returns a clip for each person in a CSV or TSV file."""
    capture = parse_table(name, content, fps).capture
    return split_people(name, capture, layout, SourceFile(name[-4:].lower(), content, fps))


def read_header(name: str, content: bytes) -> Header:
    """Reads the header with the reader of the first producer whose signature it contains."""
    data_row = _DATA_ROW.search(content, 0, _SIGNATURE_BYTES)
    header_end = data_row.start() if data_row else _SIGNATURE_BYTES
    for producer in _PRODUCERS:
        if producer.SIGNATURE.search(content, 0, header_end):
            return producer.read_header(name, content)
    return build_header(name, content, scan_header(name, content))


def parse_table(name: str, content: bytes, requested_fps: float | None) -> Table:
    """Parses a table, without resampling it or splitting it into people."""
    content = normalize_text(content)
    header = read_header(name, content)
    try:
        rows = read_body(name, content, header.body)
    except UserError:
        if not header.body.confidence_columns:
            raise
        # Some trackers write confidences as words, such as "High".
        rows = read_body(name, content, header.body._replace(confidence_columns={}))
    _reject_summary_row(name, content, header.body)

    labels, group_indices = _group_rows(header.labels, rows)
    sample_indices = np.arange(len(group_indices))
    positions = rows.positions
    clocks = {
        role: rows.columns[role] for role in header.body.clock_columns if role in rows.columns
    }
    if group_indices.any():
        require(clocks, f"{name} has several rows per frame, so it needs a Frame or Time column.")
        samples, sample_indices = _find_unique(next(iter(clocks.values())))
        limits.check_clip_size(name, len(samples), len(labels))
        positions = _pivot_rows(name, positions, sample_indices, group_indices)
        clocks = {role: np.empty(len(samples)) for role in clocks}
        for role, column in clocks.items():
            column[sample_indices] = rows.columns[role]

    frame_positions, fps, ticks_per_second = _resolve_timing(
        name, header, clocks, len(positions), requested_fps
    )
    style = FileStyle(
        first_frame=int(clocks["frame"][0]) if "frame" in clocks else 1,
        start_seconds=float(clocks["time"][0] / ticks_per_second) if ticks_per_second else 0.0,
        table=header.style._replace(
            extension=name[-4:].lower(),
            decimal=rows.decimal,
            ticks_per_second=ticks_per_second or 1,
        ),
    )
    capture = Capture(labels, positions, frame_positions, fps, header.unit_mm, style)
    return Table(
        content, header, rows, group_indices, sample_indices, clocks, ticks_per_second, capture
    )


def _reject_summary_row(name: str, content: bytes, body: Body) -> None:
    """Rejects a spreadsheet's total, which would be a frame if the first column contains text."""
    last_rows = content[max(body.start, body.end - limits.MAX_HEADER_BYTES) : body.end]
    titles = re.findall(rb'(?i)\n"?(total|sum|mean|average)"?[,;\t].*\d', last_rows)
    if len(titles) == 1:  # or else it labels frames
        raise UserError(f"{name} has a summary row, '{titles[0].decode()}'. Delete it.")


def _resolve_timing(
    name: str,
    header: Header,
    clocks: dict[str, Float[np.ndarray, " sample"]],
    sample_count: int,
    requested_fps: float | None,
) -> tuple[Float[np.ndarray, " sample"], float, float | None]:
    """Returns each sample's position in frames, the frame rate, and time units per second."""
    ticks_per_second = None
    if "time" in clocks:
        known_fps = header.fps or requested_fps
        ticks_per_second = header.ticks_per_second or infer_ticks_per_second(
            name, clocks["time"], known_fps
        )
    seconds = clocks["time"] / ticks_per_second if ticks_per_second else None
    frame_positions, fps = compute_frame_positions(
        name, sample_count, clocks.get("frame"), seconds, header.fps, requested_fps
    )
    is_inferred = not (header.fps or header.ticks_per_second)
    if ticks_per_second and is_inferred and requested_fps and requested_fps != fps:
        limits.check_fps(name, requested_fps)
        logging.getLogger(__name__).warning(
            "%s is read at fps=%g, although its times suggest %g Hz.", name, requested_fps, fps
        )
        return frame_positions, requested_fps, ticks_per_second * requested_fps / fps
    return frame_positions, fps, ticks_per_second


def _group_rows(labels: list[str], rows: Rows) -> tuple[list[str], Indices]:
    """Returns the labels of all groups' points, with people's prefixes, and each row's group."""
    people = rows.categories.get("person", [""])
    person_indices = rows.columns.get("person", np.zeros(len(rows.positions), np.int32))
    if "joint" in rows.categories:
        joints = rows.categories["joint"]
        pairs, group_indices = _find_unique(person_indices * len(joints) + rows.columns["joint"])
        points = [(people[pair // len(joints)], joints[pair % len(joints)]) for pair in pairs]
    else:
        present, group_indices = _find_unique(person_indices)
        points = [(people[index], label) for index in present for label in labels]
    if not any(people):
        return [label for _, label in points], group_indices
    # Among rows with a person, one without means that the tracker detected no person.
    return [f"{person}:{label}" if person else "" for person, label in points], group_indices


def _pivot_rows(
    name: str,
    positions: Float[np.ndarray, "row row_point 3"],
    sample_indices: Indices,
    group_indices: Indices,
) -> Float[np.ndarray, "sample point 3"]:
    """Concatenates the rows of each sample, with NaN for its missing groups."""
    shape = (sample_indices.max() + 1, group_indices.max() + 1)
    cells = sample_indices * shape[1] + group_indices
    if len(cells) == shape[0] * shape[1] and (cells[1:] > cells[:-1]).all():
        return positions.reshape(shape[0], -1, 3)
    pivoted = np.full((shape[0] * shape[1], *positions.shape[1:]), np.nan)
    pivoted[cells] = positions
    source_rows = np.empty(len(pivoted), np.int32)
    source_rows[cells] = np.arange(len(positions))
    final_rows = source_rows[cells]
    for row in np.flatnonzero(final_rows != np.arange(len(positions))):
        require(
            np.array_equal(positions[row], positions[final_rows[row]], equal_nan=True),
            f"{name}: data rows {row + 1} and {final_rows[row] + 1} give one point two positions "
            "in the same frame. Keep one recording per file, and identify people with a column "
            "named Person.",
        )
    return pivoted.reshape(shape[0], -1, 3)


def _find_unique(values: np.ndarray) -> tuple[np.ndarray, Indices]:
    """As `np.unique` with `return_inverse`, but faster for few values that repeat often."""
    distinct = np.unique(values[np.concatenate([[True], values[1:] != values[:-1]])])
    return distinct, np.searchsorted(distinct, values)
