"""Qualisys' export: `KEY<tab>value` lines, optional column titles, and `0 0 0` for gaps."""

import re

from hmp_jax._internal import limits
from hmp_jax.formats.delimited import iterate_header_lines, parse_number, split_cells
from hmp_jax.formats.tables.columns import Point, count_points, parse_titles
from hmp_jax.formats.tables.header import Header, RawHeader, build_header, scan_header
from hmp_jax.formats.tables.preamble import strip_empty_cells

SIGNATURE = re.compile(rb'(?im)^"?marker.names"?[,;\t]')


def read_header(name: str, content: bytes) -> Header:
    raw = _scan_without_titles(name, content) or scan_header(name, content)
    header = build_header(name, content, raw)
    return header._replace(
        body=header.body._replace(is_origin_missing=True),
        style=header.style._replace(missing_text="0"),
    )


def _scan_without_titles(name: str, content: bytes) -> RawHeader | None:
    """Returns the header if the rows follow the keys directly, in the order of MARKER_NAMES."""
    lines: list[str] = []
    labels: list[str] = []
    for line, start, _ in iterate_header_lines(name, content):
        limits.check_table_size(name, 0, line.count("\t") + 1)
        row = split_cells(line.rstrip(), "\t") or [""]
        clock_count = len(row) - 3 * len(labels)
        if labels and clock_count in (0, 2) and parse_number(row[0]) is not None:
            points = [
                Point(label, {axis: clock_count + 3 * index + axis for axis in range(3)})
                for index, label in enumerate(labels)
            ]
            titles = ["Frame", "Time"][:clock_count] + [""] * 3 * len(labels)
            rows = [split_cells(text, "\t") for text in lines]
            return RawHeader(lines, "\t", rows, [], titles, [], [row], points, start)
        if labels and (row[0].lower() == "frame" or count_points(parse_titles(line)[2])[0]):
            return None
        if row[0] == "MARKER_NAMES":
            labels = strip_empty_cells(row[1:])
        lines.append(line)
    return None
