"""Rows of numbers in text, as in exponential-map and BVH files."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.text_encoding import decode_text

MAX_MAGNITUDE = 1e12  # of a value in a file; larger ones risk float32 overflow in a norm


def split_text_lines(name: str, content: bytes) -> list[str]:
    return decode_text(content).text.splitlines()


def parse_rows(
    name: str,
    lines: Sequence[str],
    column_count: int,
    delimiter: str | None,
    first_line_number: int = 1,
) -> Float[np.ndarray, "row column"]:
    """Parses lines of `column_count` finite numbers, skipping blank lines."""

    def try_parse_rows(rows: Sequence[str]) -> Float[np.ndarray, "row column"] | None:
        try:
            table = np.loadtxt(rows, delimiter=delimiter, comments=None, ndmin=2)
        except ValueError:
            return None
        return (
            table
            if table.shape[1] == column_count and np.abs(table).max() < MAX_MAGNITUDE
            else None
        )

    rows = {
        line_number: line
        for line_number, line in enumerate(lines, first_line_number)
        if line.strip()
    }
    require(rows, f"{name} contains no frames.")
    table = try_parse_rows(list(rows.values()))
    if table is not None:
        return table
    line_number, line = next(
        (n, line) for n, line in rows.items() if try_parse_rows([line]) is None
    )
    value_count = len(line.split(delimiter))
    qualifier = "comma-separated " if delimiter else ""
    require(
        value_count == column_count,
        f"{name}, line {line_number}: {value_count} {qualifier}values, not {column_count}.",
    )
    raise UserError(f"{name}, line {line_number}: a value is not a finite number.")
