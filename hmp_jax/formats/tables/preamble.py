"""The key-value lines above a table's column titles."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hmp_jax.formats.captures import parse_unit_mm
from hmp_jax.formats.delimited import parse_number

# Known keys, with the value that a forecast's file gives them: a placeholder, "--" for free text,
# or "=" for the input's value. Anything else may name a person, so it is not repeated.
_KEYS = {
    "(export |sampl(e|ing) )?(frame ?|data ?)?(rate|frequency)( hz)?|fps": "{fps}",
    "(length )?units?": "{unit}",
    "frames|no of frames|total (exported frames|frames in take)": "{frames}",
    "no of markers": "{count}",
    "marker names": "{names}",
    "trajectory types": "{types}",
    "(file|format) version|no of (cameras|analog)|analog frequency|data included"
    "|capture (frame rate|start frame)|rotation type|coordinate space": "=",
    "description|time stamp|take (name|notes)|capture start time": "--",
}


class Preamble(NamedTuple):
    fps: float | None
    unit: str
    template: tuple[tuple[str, ...], ...]  # the known keys, for `TableStyle.preamble`


def find_placeholder(key: str) -> str | None:
    """Returns the entry of `_KEYS` that `key` matches, ignoring case and punctuation."""
    words = " ".join(re.findall("[a-z]+", key.lower()))
    return next((value for keys, value in _KEYS.items() if re.fullmatch(keys, words)), None)


def parse_preamble(rows: Sequence[Sequence[str]]) -> Preamble:
    """Parses rows of alternating keys and values, `key: value` cells, and a rate as `100,Hz`."""
    values: dict[str, str] = {}
    template: list[tuple[str, ...]] = []
    for row in map(strip_empty_cells, rows):
        if len(row) == 1:
            row = re.split(r" ?[:=] *", row[0], maxsplit=1)
        known_cells: list[str] = []
        if row[1:] == ["Hz"] and parse_number(row[0]):
            values["{fps}"] = row[0]
            known_cells = ["{fps}", "Hz"]
        for key, value in zip(row[::2], row[1::2], strict=False):
            placeholder = find_placeholder(key)
            if placeholder == "{unit}" and not parse_unit_mm(value):
                break
            if placeholder:
                values.setdefault(placeholder, value)
                known_cells += [key, value if placeholder == "=" else placeholder]
            if placeholder in ("{names}", "{types}") or not known_cells:
                break
        if known_cells or (template and not row):
            template.append(tuple(known_cells))
    fps = parse_number(re.sub(r"(?i) ?(hz|fps)$", "", values.get("{fps}", "")))
    return Preamble(fps, values.get("{unit}", ""), tuple(template))


def strip_empty_cells(row: Sequence[str]) -> list[str]:
    """Returns `row` without its trailing empty cells."""
    return list(row[: max((column + 1 for column, cell in enumerate(row) if cell), default=0)])
