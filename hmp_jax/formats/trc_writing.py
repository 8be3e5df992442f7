"""Writing TRC files: a new one, or the file that a clip was read from with further rows."""

import itertools
import re
from collections.abc import Sequence

import numpy as np

from hmp_jax.formats.appending import find_point_updates
from hmp_jax.formats.captures import choose_decimals, choose_unit_name, make_output_capture
from hmp_jax.formats.delimited import escape_cell, find_records
from hmp_jax.formats.tables.writing import encode_delimited
from hmp_jax.formats.text_encoding import restore_encoding
from hmp_jax.formats.trc import CLOCK_COLUMNS, TrcFile, parse_trc
from hmp_jax.formats.uniform_resampling import Positions
from hmp_jax.motion.clip import Clip, SourceFile
from hmp_jax.motion.table_style import TableStyle

_GAP = "NaN"  # some readers drop empty cells, and so assign values to the wrong markers


def encode_trc(clip: Clip, after: Clip | None, append: bool) -> bytes:
    """Returns a new file with the clip's points and nothing else."""
    capture = make_output_capture(clip, after, append)
    capture = capture._replace(
        positions=_move_off_origin(capture.positions, capture.style.decimals)
    )
    rate = f"{capture.fps:.10g}"
    labels = capture.labels
    fields = {
        "DataRate": rate,
        "CameraRate": rate,
        "NumFrames": len(capture.positions),
        "NumMarkers": len(labels),
        "Units": choose_unit_name(capture),
        "OrigDataRate": rate,
        "OrigDataStartFrame": capture.style.first_frame,
        "OrigNumFrames": len(capture.positions),
    }
    header = [
        ["PathFileType", "4", "(X/Y/Z)", "motion.trc"],
        list(fields),
        list(map(str, fields.values())),
        ["Frame#", "Time", *(cell for label in labels for cell in (escape_cell(label), "", ""))],
        ["", "", *(f"{axis}{number}" for number in range(1, len(labels) + 1) for axis in "XYZ")],
        [],
    ]
    return encode_delimited(header, capture, TableStyle(delimiter="\t", missing_text=_GAP))


def _move_off_origin(positions: Positions, decimals: int) -> Positions:
    """`0 0 0` is a gap in TRC, so a point at the origin moves by one unit of the last decimal."""
    is_at_origin = (np.abs(positions) <= 10.0**-decimals / 2).all(-1, keepdims=True)
    return np.where(is_at_origin, [10.0**-decimals, 0, 0], positions)


def append_to_trc(
    source: SourceFile, forecasts: Sequence[Clip], observed: Sequence[Clip]
) -> bytes | None:
    """Returns `source` followed by the forecasts, or None if `observed` no longer matches it."""
    file = parse_trc("The source of `after`", source.content, source.fps)
    updates = find_point_updates(file.capture, forecasts, observed)
    if updates is None:
        return None
    records = list(find_records(file.content, file.body))
    if len(records) != len(file.rows.record_mask):
        return None
    records = list(itertools.compress(records, file.rows.record_mask))
    lines = [record[0].rstrip(b"\r\n") for record in records]
    row_frames = np.floor(file.capture.frame_positions + 0.5).astype(int)
    retained_count = int(np.searchsorted(row_frames, updates.source_frame_count))
    lines_by_frame: dict[int, list[bytes]] = {}
    for frame, line in zip(row_frames[:retained_count].tolist(), lines, strict=False):
        lines_by_frame.setdefault(frame, []).append(line)

    decimals = choose_decimals(observed[0].style, forecasts[0].positions)
    columns = np.reshape(file.body.point_columns, (-1, 3))[updates.point_indices]
    for frame in np.flatnonzero(updates.mask.any(1)).tolist():
        row = lines_by_frame.get(frame) or [_format_clocks(file, frame, max(retained_count - 1, 0))]
        cells = row[-1].split(b"\t")
        cells += [_GAP.encode()] * (file.body.width - len(cells))
        mask = updates.mask[frame]
        numbers = _format_numbers(file, updates.positions[frame, mask].ravel().tolist(), decimals)
        for column, number in zip(columns[mask].ravel().tolist(), numbers, strict=True):
            cells[column] = number
        lines_by_frame[frame] = [b"\t".join(cells)]

    lines = [line for frame in sorted(lines_by_frame) for line in lines_by_frame[frame]]
    header = _set_frame_count(file.content[: records[0].start()], len(lines))
    newline = b"\r\n" if header.endswith(b"\r\n") else b"\n"
    return restore_encoding(header + newline.join([*lines, b""]), source.content)


def _format_numbers(file: TrcFile, values: Sequence[float], decimals: int) -> list[bytes]:
    text = f"%.{decimals}f " * len(values) % tuple(values)
    return text.replace("nan", _GAP).replace(".", file.rows.decimal).encode().split()


def _format_clocks(file: TrcFile, frame: int, last_row: int) -> bytes:
    """Returns the frame number and time of `frame`, extrapolated from the rows to `last_row`."""
    row_frames = file.capture.frame_positions
    cells = [b""] * len(CLOCK_COLUMNS)
    for role, values in file.rows.columns.items():
        if role == "time":
            step = 1 / file.capture.fps
        else:  # more than 1 in a file that keeps the frame numbers of a faster original
            step = max(np.ptp(values) / np.ptp(row_frames), 1) if np.ptp(row_frames) else 1
        # From the first row if the clock is uniform, to avoid the last row's rounding error.
        is_uniform = abs(values[last_row] - values[0] - step * row_frames[last_row]) < step / 2
        row = 0 if is_uniform else last_row
        value = values[row] + step * (frame - row_frames[row])
        if len(values) > 1 and not np.ptp(values):  # the file does not use this column
            value = values[0]
        (cells[CLOCK_COLUMNS[role]],) = _format_numbers(file, [value], 7 if role == "time" else 0)
    return b"\t".join(cells)


def _set_frame_count(header: bytes, frame_count: int) -> bytes:
    """Replaces the value below NumFrames."""
    lines = re.search(rb'(?im)^(.*?)"?\bNumFrames\b.*\n\s*(.*)', header)
    values = list(re.finditer(rb'[^\s"]+', lines[2])) if lines else []
    if not lines or (index := len(lines[1].split())) >= len(values):
        return header
    start, end = (lines.start(2) + offset for offset in values[index].span())
    return header[:start] + b"%d" % frame_count + header[end:]
