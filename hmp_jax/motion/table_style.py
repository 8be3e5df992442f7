"""The layout of a CSV or TSV file, which is reused to write its forecast."""

from typing import NamedTuple


class TableStyle(NamedTuple):
    """The delimiters, header rows and columns of a table of points.

    In `point`, `{}` is a placeholder for a point's label, `{#}` for its number, `{kind}` for its
    entry in `kinds` and `{unit}` for the unit. `preamble` has placeholders such as `{fps}` too.
    """

    extension: str = ""
    delimiter: str = ","
    decimal: str = "."
    newline: str = "\n"
    missing_text: str = ""  # the cell text of a missing value
    ticks_per_second: float = 1.0  # units of the time column per second
    preamble: tuple[tuple[str, ...], ...] = ()
    roles: tuple[str, ...] = ("frame", "time")  # of the columns before the points
    titles: tuple[tuple[str, ...], ...] = (("Frame", "Time"),)  # header rows of those columns
    point: tuple[tuple[str, ...], ...] = (("{}_x", "{}_y", "{}_z"),)  # and of each point's
    axes: tuple[int, ...] = (0, 1, 2)  # of a point's columns; 3 is a constant 1
    unit: str = ""  # as written in the header, or empty if the header has no `{unit}`
    kinds: tuple[tuple[str, str], ...] = ()  # labels without prefix, each with Motive's type
