"""Appending frames to the table that a clip was read from, preserving its existing rows."""

import csv
import io
import itertools
import re
from collections.abc import Iterator, Sequence

import numpy as np
from jaxtyping import Float

from hmp_jax.formats.appending import find_point_updates
from hmp_jax.formats.captures import choose_decimals
from hmp_jax.formats.delimited import find_records
from hmp_jax.formats.tables.reading import Table, parse_table
from hmp_jax.formats.text_encoding import restore_encoding
from hmp_jax.formats.uniform_resampling import count_decimals
from hmp_jax.motion.clip import Clip, SourceFile

_FRAME_COUNT = re.compile(
    rb'(?im)((?:^|[,;\t])[ "]*(?:(?:no.of.|total exported )?frames|total frames (in take))'
    rb'[ "]*[,;\t:=][ "]*)(\d+)\b(?![.])'
)


def append_to_table(
    source: SourceFile, forecasts: Sequence[Clip], observed: Sequence[Clip]
) -> bytes | None:
    """Returns `source` up to the end of `observed`, followed by the rows of `forecasts`.

    Args:
        source: the CSV or TSV file that `observed` was read from.
        forecasts: each person's new frames, with the joints, unit and rate of `observed`.
        observed: each person's clip, possibly shortened by `Clip.until`.

    Returns:
        The content, or None if `observed` was edited, and so no longer matches `source`.
    """
    table = parse_table("The source of `after`", source.content, source.fps)
    content = table.content
    # A unit that was only declared or corrected leaves the values as they are.
    capture = table.capture._replace(unit_mm=observed[0].unit_mm)
    updates = find_point_updates(capture, forecasts, observed)
    if not updates or not updates.source_frame_count:
        return None
    frame_count = updates.source_frame_count
    records = list(find_records(content, table.header.body))
    if updates.mask[:frame_count].any() or len(records) != len(table.rows.record_mask):
        return None

    records = list(itertools.compress(records, table.rows.record_mask))
    sample_count = int(np.searchsorted(capture.frame_positions, frame_count - 0.5))
    is_observed = table.sample_indices < sample_count
    new_frames = np.arange(frame_count, len(updates.positions))
    new_rows = _format_rows(
        table,
        records,
        _extend_clocks(table, sample_count, new_frames),
        updates.point_indices,
        updates.positions[frame_count:],
        choose_decimals(observed[0].style, forecasts[0].positions),
    )
    style = table.header.style
    text = io.StringIO()
    csv.writer(text, delimiter=style.delimiter, lineterminator=style.newline).writerows(new_rows)

    body_start = table.header.body.start
    pieces = [content[:body_start]]
    if any("{frames}" in row for row in style.preamble):
        pieces = [_update_frame_count(pieces[0], sample_count + len(new_frames))]
    # The new rows follow the last observed one, and precede any footer or further section.
    last_row = np.flatnonzero(is_observed)[-1]
    offset = body_start
    for row in sorted([last_row, *np.flatnonzero(~is_observed)]):
        record = records[row]
        pieces.append(content[offset : record.start()])
        offset = record.end()
        if row == last_row:
            pieces += [record[0].rstrip(b"\r\n"), (style.newline + text.getvalue()).encode()]
    return restore_encoding(b"".join([*pieces, content[offset:]]), source.content)


def _extend_clocks(
    table: Table, sample_count: int, new_frames: Float[np.ndarray, " frame"]
) -> dict[int, list[str]]:
    """Returns the cells of `new_frames` in each clock column, after `sample_count` samples."""
    frame_positions = table.capture.frame_positions
    cells = {}
    for role, values in table.clocks.items():
        # Keeping the column's precision keeps the rate that is fitted to it.
        decimals = count_decimals(values)
        if role == "time" and table.ticks_per_second:
            step = table.ticks_per_second / table.capture.fps
            offsets = values - frame_positions * step
            new_values = (offsets.min() + offsets.max()) / 2 + new_frames * step
            if not np.ptp(values):
                decimals = max(decimals, 7)
        else:
            step = np.ptp(values) / np.ptp(frame_positions) if np.ptp(frame_positions) else 1
            step = step and max(round(step, decimals), 10**-decimals)
            new_values = values[sample_count - 1] + step * (
                new_frames - np.rint(frame_positions[sample_count - 1]).clip(max=new_frames[0] - 1)
            )
        cells[table.header.body.clock_columns[role]] = [
            f"{value:.{decimals}f}".replace(".", table.rows.decimal) for value in new_values
        ]
    return cells


def _format_rows(
    table: Table,
    records: Sequence[re.Match[bytes]],
    clock_cells: dict[int, list[str]],
    point_indices: Sequence[int],
    positions: Float[np.ndarray, "frame joint 3"],
    decimals: int,
) -> Iterator[list[str]]:
    """Yields a row for each frame and each group that has a point among `point_indices`."""
    body = table.header.body
    gap = f"{0:.{decimals}f}" if table.header.style.missing_text == "0" else ""
    joints_by_group: dict[int, list[tuple[int, int]]] = {}
    for joint, point_index in enumerate(point_indices):
        group, point = divmod(point_index, len(body.point_columns) // 3)
        joints_by_group.setdefault(group, []).append((joint, point))

    templates = {}
    groups, reversed_rows = np.unique(table.group_indices[::-1], return_index=True)
    for group, row in zip(groups.tolist(), -1 - reversed_rows, strict=True):
        text = io.StringIO(records[row][0].decode(), newline="")
        cells = next(csv.reader(text, delimiter=body.delimiter))
        template = [""] * max(
            len(cells), *(1 + column for column in [*body.point_columns, *clock_cells])
        )
        for column in body.point_columns:
            template[column] = gap.replace(".", table.rows.decimal)
        for column, role in table.header.roles.items():
            if role not in ("frame", "time"):
                template[column : column + 1] = cells[column : column + 1] or [""]
        templates[group] = template

    for frame, pose in enumerate(positions.tolist()):
        for group, joints in sorted(joints_by_group.items()):
            row_cells = templates[group].copy()
            for column, values in clock_cells.items():
                row_cells[column] = values[frame]
            for joint, point in joints:
                for axis, value in enumerate(pose[joint]):
                    if not np.isnan(value):
                        cell = f"{value:.{decimals}f}".replace(".", table.rows.decimal)
                        row_cells[body.point_columns[3 * point + axis]] = cell
            yield row_cells


def _update_frame_count(header: bytes, frame_count: int) -> bytes:
    def replace_count(match: re.Match[bytes]) -> bytes:
        # Motive's take can be longer than the exported range.
        return match[1] + b"%d" % (max(frame_count, int(match[3])) if match[2] else frame_count)

    return _FRAME_COUNT.sub(replace_count, header)
