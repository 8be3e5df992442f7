"""Reading TRC files, the marker tables of OpenSim, OpenCap and Pose2Sim."""

import re
from typing import NamedTuple

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.array_clips import Layout
from hmp_jax.formats.captures import Capture, parse_unit_mm, split_people, warn_on_count_mismatch
from hmp_jax.formats.delimited import (
    Body,
    Rows,
    count_line_breaks,
    find_records,
    iterate_header_lines,
    normalize_text,
    parse_number,
    read_body,
    split_cells,
)
from hmp_jax.formats.uniform_resampling import compute_frame_positions
from hmp_jax.motion.clip import Clip, FileStyle, SourceFile

CLOCK_COLUMNS = {"frame": 0, "time": 1}


class TrcFile(NamedTuple):
    content: bytes  # as `body` indexes it
    body: Body
    rows: Rows
    declared_count: int | None  # of frames
    capture: Capture


def read_trc(name: str, content: bytes, fps: float | None, layout: Layout) -> dict[str, Clip]:
    file = parse_trc(name, content, fps)
    if file.declared_count:
        warn_on_count_mismatch(name, file.declared_count, len(file.rows.positions))
    return split_people(name, file.capture, layout, SourceFile(".trc", content, fps))


def parse_trc(name: str, content: bytes, fps: float | None) -> TrcFile:
    content = normalize_text(content)
    fields, labels, body = _read_header(name, content)
    declared_count = _get_count(fields, "numframes")
    line_count = count_line_breaks(content, body.start, body.end)
    last_line = content.rfind(b"\n") + 1
    if content[last_line:].rstrip().count(b"\t") < body.width - 1 and declared_count:
        # The unterminated last row of a truncated file may end inside a number.
        last_cells = content[last_line:].strip()
        if last_cells and 0 < line_count < declared_count:
            body = body._replace(end=last_line)
    # Checked here, since the retry below would scan every row of an oversized file.
    limits.check_clip_size(name, line_count, len(labels))
    try:
        rows = read_body(name, content, body)
    except UserError:
        body = _include_unnamed_columns(content, body)
        rows = read_body(name, content, body)
    frames = rows.columns.get("frame")
    seconds = rows.columns.get("time")
    declared_fps = parse_number(fields.get("datarate", ""))
    frame_positions, fps = compute_frame_positions(
        name, len(rows.positions), frames, seconds, declared_fps, fps
    )
    style = FileStyle(
        1 if frames is None else int(frames[0]), 0.0 if seconds is None else float(seconds[0])
    )
    unit_mm = parse_unit_mm(fields.get("units", ""))
    capture = Capture(labels, rows.positions, frame_positions, fps, unit_mm, style)
    return TrcFile(content, body, rows, declared_count, capture)


def _include_unnamed_columns(content: bytes, body: Body) -> Body:
    """Widens `body` to the rows' further x, y and z columns, as of unlabelled markers.

    Any other surplus means that a row's values are shifted, and stays an error.
    """
    widths = {record[0].rstrip().count(b"\t") + 1 for record in find_records(content, body)}
    surpluses = [width - body.width for width in widths if width > body.width]
    has_complete_points = all(surplus % 3 == 0 for surplus in surpluses)
    return (
        body._replace(width=body.width + max(surpluses, default=0)) if has_complete_points else body
    )


def _get_count(fields: dict[str, str], key: str) -> int | None:
    return int(fields[key]) if re.fullmatch("[0-9]{1,12}", fields.get(key, "")) else None


def _read_header(name: str, content: bytes) -> tuple[dict[str, str], list[str], Body]:
    lines = (entry for entry in iterate_header_lines(name, content) if entry[0].strip())
    preamble_rows: list[list[str]] = []
    for line, _, end in lines:
        row = split_cells(line, "\t")
        if row[1:] and row[0].lower().startswith("frame") and row[1].lower().startswith("time"):
            body_start = end
            break
        preamble_rows.append(line.replace('"', "").lower().split())
    else:
        raise UserError(
            f"{name} is not a TRC file: no line starts with Frame# and Time, with tabs between."
        )
    pairs = zip(preamble_rows, preamble_rows[1:], strict=False)
    fields = next(
        (dict(zip(keys, values, strict=False)) for keys, values in pairs if "datarate" in keys), {}
    )
    names = row[2 : max(column for column, cell in enumerate(row) if cell) + 1]
    # A name stands over its X column, and a marker may have none. Some writers just list them.
    labels = list(filter(None, names)) if any(names[1::3] + names[2::3]) else names[::3]
    require(labels, f"{name} names no markers after Frame# and Time.")
    limits.check_clip_size(name, 0, len(labels))
    axis_count = 0
    for text, _, end in lines:
        axes = list(filter(None, split_cells(text, "\t")))
        if axes and parse_number(axes[0]) is not None:
            break
        if axes and re.fullmatch(r"(?i)x\d*", axes[0]):
            body_start = end
            axis_count = len(axes)
    marker_count = axis_count // 3 or _get_count(fields, "nummarkers") or 0
    if len(labels) == 1 < marker_count:
        labels = _split_names(name, labels[0], marker_count)
    else:
        require(
            axis_count // 3 <= len(labels) or labels == names[::3],
            f"{name} names {len(labels)} markers but has columns for {axis_count // 3}.",
        )
    width = 2 + max(3 * len(labels), axis_count)
    points = range(2, 2 + 3 * len(labels))
    body = Body(
        body_start, len(content), "\t", width, points, CLOCK_COLUMNS, {}, is_origin_missing=True
    )
    return fields, labels, body


def _split_names(name: str, cell: str, marker_count: int) -> list[str]:
    """Splits names that are separated by spaces. A name may contain a single space."""
    limits.check_clip_size(name, 0, marker_count)
    for labels in re.split(" {2,}", cell), cell.split():
        if len(labels) == marker_count:
            return labels
    raise UserError(
        f"{name} has 1 name for the columns of {marker_count} markers. Separate names with tabs."
    )
