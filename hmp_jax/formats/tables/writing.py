"""Writing a table of points in the style of the one that it continues."""

import csv
import io
from collections.abc import Iterable, Sequence

import numpy as np

from hmp_jax.formats.captures import UNITS_MM, Capture, make_output_capture, parse_unit_mm
from hmp_jax.formats.delimited import escape_cell
from hmp_jax.motion.clip import Clip
from hmp_jax.motion.table_style import TableStyle


def encode_table(extension: str, clip: Clip, after: Clip | None, append: bool) -> bytes:
    """Returns `clip` as a table in the style of `after`, preceded by `after` if `append`."""
    capture = make_output_capture(clip, after, append)
    style = capture.style.table
    if style.extension != extension:
        style = style._replace(delimiter="\t" if extension == ".tsv" else ",", decimal=".")
    if not style.point:  # Qualisys' layout without column titles requires tabs
        style = style._replace(delimiter="\t")
    if capture.unit_mm and style.unit and parse_unit_mm(style.unit) != capture.unit_mm:
        unit_names = {unit_mm: unit for unit, unit_mm in UNITS_MM.items()}
        style = style._replace(unit=unit_names.get(capture.unit_mm, style.unit))
    if not capture.unit_mm or parse_unit_mm(style.unit) == capture.unit_mm:
        return encode_delimited(_format_header(capture, style), capture, style)

    # A last column declares the unit, so that the other columns keep their titles and indices.
    if not style.point:
        titles = tuple(role.title() for role in style.roles)
        style = style._replace(titles=(titles,), point=(("{} X", "{} Y", "{} Z"),))
    header = _format_header(capture, style)
    is_unit_row = "{unit}" in style.point[-1]
    header[-2 if is_unit_row else -1].append("unit_mm")
    unit_cell = repr(float(capture.unit_mm)).removesuffix(".0").replace(".", style.decimal)
    return encode_delimited(header, capture, style, [unit_cell])


def _format_header(capture: Capture, style: TableStyle) -> list[list[str]]:
    """Fills in the placeholders of the preamble and of the column titles."""
    fields = {
        "{fps}": [f"{capture.fps:.10g}".replace(".", style.decimal)],
        "{unit}": [style.unit],
        "{frames}": [str(len(capture.positions))],
        "{count}": [str(len(capture.labels))],
        "{names}": [escape_cell(label) for label in capture.labels],
        "{types}": ["Measured"] * len(capture.labels),
        "--": ["--"],
    }
    header = [
        [filled for cell in row for filled in fields.get(cell, [escape_cell(cell)])]
        for row in style.preamble
    ]
    kinds = dict(style.kinds)
    for titles, patterns in zip(style.titles, style.point, strict=True):
        row = list(map(escape_cell, titles))
        for number, label in enumerate([""] if "joint" in style.roles else capture.labels, 1):
            kind = kinds.get(label.rpartition(":")[2], "Marker")
            for pattern in patterns:
                cell = pattern.replace("{#}", str(number)).replace("{kind}", kind)
                row.append(escape_cell(cell.replace("{unit}", style.unit).replace("{}", label)))
        header.append(row)
    return header


def encode_delimited(
    header: Iterable[Sequence[str]],
    capture: Capture,
    style: TableStyle,
    last_cells: Sequence[str] = (),
) -> bytes:
    """Returns `header` and the rows of `capture`, each of which ends with `last_cells`."""
    text = io.StringIO()
    writer = csv.writer(text, delimiter=style.delimiter, lineterminator=style.newline)
    writer.writerows(header)
    number_format = f"%.{capture.style.decimals}f"
    gap = number_format % 0 if style.missing_text == "0" else style.missing_text
    point_format = " ".join("1" if axis == 3 else number_format for axis in style.axes)
    axes = [axis for axis in style.axes if axis < 3]
    time_digits = max(7 - round(np.log10(style.ticks_per_second)), 0)
    for frame, pose in enumerate(capture.positions):
        time = (capture.style.start_seconds + frame / capture.fps) * style.ticks_per_second
        leading_cells = {
            "frame": str(capture.style.first_frame + frame),
            "subframe": "0",
            "time": f"{time:.{time_digits}f}".replace(".", style.decimal),
        }
        numbers = " ".join([point_format] * len(pose)) % tuple(pose[:, axes].ravel().tolist())
        row = numbers.replace("nan", gap).replace(".", style.decimal).split(" ")
        if "joint" not in style.roles:
            writer.writerow([*(leading_cells[role] for role in style.roles), *row, *last_cells])
            continue
        for start, label in zip(range(0, len(row), len(style.axes)), capture.labels, strict=True):
            leading_cells["joint"] = escape_cell(label)
            point = row[start : start + len(style.axes)]
            writer.writerow([*(leading_cells[role] for role in style.roles), *point, *last_cells])
    return text.getvalue().encode()
