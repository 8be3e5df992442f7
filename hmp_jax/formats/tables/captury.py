"""Captury's export: a frame count, that many rows, and then a table of cameras."""

import itertools
import re

from hmp_jax.formats.tables.header import Header, build_header, scan_header
from hmp_jax.formats.tables.vicon import find_section_end

SIGNATURE = re.compile(rb'(?im)^"?frames"? ?[,;\t:=] *"?([1-9]\d{0,8})"?[,;\t \r]*$')


def read_header(name: str, content: bytes) -> Header:
    raw = scan_header(name, content)
    header = build_header(name, content, raw)
    declared = SIGNATURE.search(content, 0, raw.body_start)
    if not declared:
        return header
    frame_count = int(declared[1])
    rows = re.compile(rb"(?m)^(?!#)(?=.*\d).*\n?").finditer(content, raw.body_start)
    boundary = list(itertools.islice(rows, frame_count - 1, frame_count + 1))
    # If the row after the declared ones has the same width, the count is stale.
    is_count_valid = len({row[0].count(raw.delimiter.encode()) for row in boundary}) > 1
    end = boundary[0].end() if is_count_valid else find_section_end(content, raw.body_start)
    # Rows can end with numbers that have no title. Between commas, those may be split decimals.
    is_ambiguous = raw.delimiter == "," and "." not in "".join(raw.data_rows[0])
    width = header.body.width if is_ambiguous else len(raw.data_rows[0])
    return header._replace(body=header.body._replace(end=end, width=width))
