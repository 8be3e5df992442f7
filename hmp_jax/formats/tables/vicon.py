"""Vicon's export: sections with a title and a rate each, of which Trajectories has the markers."""

import re

from hmp_jax.formats.delimited import parse_number
from hmp_jax.formats.tables.columns import NoPointsError
from hmp_jax.formats.tables.header import Header, build_header, scan_header
from hmp_jax.formats.tables.preamble import parse_preamble, strip_empty_cells

_TRAJECTORIES = rb'"?((?i:trajectories))"?[,;\t \r]*\n'
_OTHER_SECTION = (
    rb'"?(devices|joints|model outputs|segments|events|analog|force plates)"?[,;\t \r]*\n'
    rb'\s*"?\d+"?[,;\t\r\n]'
)
SIGNATURE = re.compile(rb"(?im)^(?:%b|%b)" % (_OTHER_SECTION, _TRAJECTORIES))
_NEXT_SECTION = re.compile(rb'\n[,;\t \r]*+\n"?[A-Za-z]')


def read_header(name: str, content: bytes) -> Header:
    title = re.match(_TRAJECTORIES, content) or re.search(b"\n" + _TRAJECTORIES, content)
    if not title:
        section = next(SIGNATURE.finditer(content))[1].decode()
        raise NoPointsError(
            f"{name} is not a table of points: it has {section} but no Trajectories. Export the "
            "markers' trajectories."
        )
    raw = scan_header(name, content, title.end())
    preamble = parse_preamble(raw.preamble_rows)
    for row in map(strip_empty_cells, raw.preamble_rows):
        if len(row) == 1 and (fps := parse_number(row[0])):  # Nexus writes the rate without Hz
            preamble = preamble._replace(fps=fps, template=(("{fps}",), *preamble.template))
            break
    preamble = preamble._replace(template=((title[1].decode(),), *preamble.template))
    header = build_header(name, content, raw, preamble)
    return header._replace(body=header.body._replace(end=find_section_end(content, raw.body_start)))


def find_section_end(content: bytes, start: int) -> int:
    """Returns the offset of the next blank line that text follows, or the length of `content`."""
    match = _NEXT_SECTION.search(content, start)
    return match.start() + 1 if match else len(content)
