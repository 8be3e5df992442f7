"""The generic reader of a table's header, on which the readers of known producers build."""

import itertools
import re
from collections.abc import Sequence
from typing import NamedTuple

from hmp_jax._internal import limits
from hmp_jax._internal.errors import require
from hmp_jax.formats.captures import parse_unit_mm
from hmp_jax.formats.delimited import Body, iterate_header_lines, parse_number, split_cells
from hmp_jax.formats.tables import columns
from hmp_jax.formats.tables.columns import NoPointsError, Point, Row
from hmp_jax.formats.tables.preamble import Preamble, parse_preamble, strip_empty_cells
from hmp_jax.motion.table_style import TableStyle

_POSITIONS_SUFFIX = re.compile("(?<=.)[ _]?Positions?$")
_SAMPLE_ROW_COUNT = 10  # enough to recognize a counter


class RawHeader(NamedTuple):
    """A header's cells. The rows from `upper_rows` on are at least as long as `titles`."""

    lines: list[str]  # from the first line to that of `titles`
    delimiter: str
    preamble_rows: list[Row]
    upper_rows: list[Row]  # over `titles`, with the points' names if `titles` has only axes
    titles: Row
    units: Row  # empty if there is no such row under `titles`
    data_rows: list[Row]  # the first few, and at least one
    points: list[Point]
    body_start: int  # in bytes


class Header(NamedTuple):
    """The metadata and column layout that a header declares."""

    labels: list[str]
    body: Body
    fps: float | None
    unit_mm: float | None
    ticks_per_second: float | None  # if the time column declares its unit
    roles: dict[int, str]  # by column; "one" is a homogeneous coordinate
    style: TableStyle


def scan_header(name: str, content: bytes, start: int = 0) -> RawHeader:
    """Finds the first line from offset `start` that names axes, and splits the lines near it."""
    remaining_lines = iterate_header_lines(name, content, start)
    lines = []
    for line, _, end in remaining_lines:
        limits.check_table_size(name, 0, max(map(line.count, "\t;,")) + 1)
        lines.append(line)
        delimiter, titles, points = columns.parse_titles(line)
        body_start = end
        if columns.count_points(points)[1]:
            break
    else:
        raise NoPointsError(
            f"{name} is not a table of points: none of its first {limits.MAX_HEADER_LINES} lines "
            "names columns such as head_x, head_y, head_z, between commas, semicolons or tabs."
        )
    if not columns.count_points(points)[0]:
        raise NoPointsError(
            f"{name} has 2D points: its columns give x and y but no z. Forecasting needs 3D "
            "positions."
        )

    def split_line(line: str) -> Row:
        row = split_cells(line, delimiter)
        return row + [""] * (len(titles) - len(row))

    preamble_rows = list(map(split_line, lines[:-1]))
    upper_rows: list[Row] = []
    while preamble_rows and _is_upper_row(preamble_rows[-1], points[0]):
        upper_rows.insert(0, preamble_rows.pop())

    units: Row = []
    data_rows = [split_line("")]
    for line, data_start, end in remaining_lines:
        row = split_line(line)
        if any(parse_number(cell) is not None for cell in row):
            data_lines = re.compile(rb".*\d.*").finditer(content, data_start)
            sample = itertools.islice(data_lines, _SAMPLE_ROW_COUNT)
            data_rows = [split_line(match[0].decode()) for match in sample] or [row]
            break
        if not units and sum(map(bool, row)) > 2:
            units = row
            body_start = end
    return RawHeader(
        lines, delimiter, preamble_rows, upper_rows, titles, units, data_rows, points, body_start
    )


def _is_upper_row(row: Row, first_point: Point) -> bool:
    """Returns whether a row describes unlabelled axes, unlike a caption, a rate or a key."""
    x_column = first_point.columns.get(0, 0)
    is_rate = len(strip_empty_cells(row)) == 1 and parse_number(row[0]) is not None
    return (
        not first_point.label
        and any(row[x_column : x_column + 3])
        and not is_rate
        and not parse_preamble([row]).template
    )


def build_header(
    name: str, content: bytes, raw: RawHeader, preamble: Preamble | None = None
) -> Header:
    """Interprets `raw`. Its unlabelled points are named from its upper rows."""
    preamble = preamble or parse_preamble(raw.preamble_rows)
    column_roles = columns.find_roles(raw.titles, raw.data_rows, raw.points)
    roles = {role: column for column, role in reversed(column_roles.items())}
    is_long = "joint" in roles
    points = raw.points
    if is_long:
        points = [
            max(points, key=lambda point: "world" in get_cell_above(raw.titles, point).lower())
        ]
    elif not points[0].label:
        points = _name_points(name, points, raw.upper_rows)
    if raw.units:
        points = [
            point._replace(unit=raw.units[min(point.columns.values())] or point.unit)
            for point in points
        ]
    points = columns.select_markers(name, points, is_long)

    units = {parse_unit_mm(point.unit): point.unit for point in points if parse_unit_mm(point.unit)}
    require(
        len(units) < 2,
        f"{name} has points in different units ({', '.join(units.values())}). Convert them to one.",
    )
    unit = next(iter(units.values()), preamble.unit)
    unit_mm = _parse_unit_column(raw, roles["unit"]) if "unit" in roles else None
    time_cells = [row[roles["time"]] for row in (raw.titles, raw.units) if row and "time" in roles]
    body = Body(
        start=raw.body_start,
        end=len(content),
        delimiter=raw.delimiter,
        width=len(raw.titles),
        point_columns=[point.columns[axis] for point in points for axis in range(3)],
        clock_columns={role: roles[role] for role in ("frame", "time") if role in roles},
        text_columns={role: roles[role] for role in ("joint", "person") if role in roles},
        header_lines=raw.lines,
        confidence_columns=columns.find_confidence_columns(raw.titles, points, is_long),
    )
    style = _build_style(raw, roles, points[0])._replace(
        newline="\r\n" if content.endswith(b"\r\n", 0, raw.body_start) else "\n",
        preamble=preamble.template,
        unit=unit if parse_unit_mm(points[0].unit) else preamble.unit,
    )
    return Header(
        labels=[point.label for point in points],
        body=body,
        fps=preamble.fps,
        unit_mm=unit_mm or parse_unit_mm(unit),
        ticks_per_second=columns.parse_time_unit(" ".join(time_cells)),
        roles=column_roles | {point.columns[3]: "one" for point in points if 3 in point.columns},
        style=style,
    )


def _parse_unit_column(raw: RawHeader, column: int) -> float | None:
    """Returns millimetres per unit, from a number under `unit_mm` or a name under `unit`."""
    cell = raw.data_rows[0][column]
    unit_mm = parse_number(cell) if raw.titles[column].lower() == "unit_mm" else parse_unit_mm(cell)
    return unit_mm if unit_mm and 0 < unit_mm < float("inf") else None


def get_cell_above(row: Row, point: Point) -> str:
    """Returns the first non-empty cell of `row` in the columns of `point`."""
    return next(filter(None, (row[column] for column in point.columns.values())), "")


def _name_points(name: str, points: Sequence[Point], upper_rows: Sequence[Row]) -> list[Point]:
    """Labels `points` from the upper row with the most distinct names, or else numbers."""
    rows = [[get_cell_above(row, point) for point in points] for row in upper_rows]
    rows = [row for row in rows if any(map(str.isalpha, "".join(row)))] or rows
    require(
        rows and all(next(iter(point.columns)) == 0 for point in points),
        f"{name} has X, Y and Z columns without point names. Put each point's name above its X, "
        "Y and Z, in that order, or give each row a frame and a column named Joint.",
    )
    labels = max(reversed(rows), key=lambda row: len(set(row)))
    for people in rows:  # a row that disambiguates repeated labels names their people
        pairs = list(zip(people, labels, strict=True))
        if len(set(pairs)) > len(set(labels)):
            labels = [f"{person}:{label}" for person, label in pairs]
    return [
        point._replace(label=_POSITIONS_SUFFIX.sub("", label))
        for point, label in zip(points, labels, strict=True)
    ]


def _build_style(raw: RawHeader, roles: dict[str, int], point: Point) -> TableStyle:
    """Returns the header's pattern, from the cells over `point` that cannot name a person."""
    leading_roles = sorted(roles.keys() - {"person", "unit"}, key=roles.__getitem__)
    axes = sorted(point.columns, key=point.columns.__getitem__)

    def abstract_title(cell: str) -> str:
        match = point.spelling.fullmatch(cell)
        if match and match["unit"]:
            cell = cell[: match.start("unit")] + "{unit}" + cell[match.end("unit") :]
        if match and match["label"] and "joint" not in roles:
            cell = cell[: match.start("label")] + "{}" + cell[match.end("label") :]
        return cell

    def abstract_cell(cell: str) -> str:
        label = _POSITIONS_SUFFIX.sub("", cell)
        if label and f":{point.label}".endswith(f":{label}"):
            return "{}" + cell.removeprefix(label)
        return "{unit}" if parse_unit_mm(cell) else ""

    title_rows = []
    point_rows = []
    for row in filter(None, [*raw.upper_rows, raw.titles, raw.units]):
        abstract = abstract_title if row is raw.titles else abstract_cell
        patterns = tuple(abstract(row[point.columns[axis]]) for axis in axes)
        leading = [row[roles[role]] for role in leading_roles]
        if row is not raw.titles:
            leading = [cell if re.fullmatch("[mun]?s", cell) else "" for cell in leading]
        if any(patterns):
            title_rows.append(tuple(leading))
            point_rows.append(patterns)
    return TableStyle(
        delimiter=raw.delimiter,
        roles=tuple(leading_roles),
        titles=tuple(title_rows),
        point=tuple(point_rows),
        axes=tuple(axes),
    )
