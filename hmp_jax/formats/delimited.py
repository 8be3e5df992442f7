"""Parsing delimited text, as in TRC files and tables: header cells and the numeric body."""

import contextlib
import csv
import io
import re
import unicodedata
from collections.abc import Collection, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.confidence import find_low_confidence
from hmp_jax.formats.number_table import MAX_MAGNITUDE
from hmp_jax.formats.text_encoding import decode_text

_BLOCK_BYTES = 2**22  # parsed at a time; larger blocks need more memory, smaller ones more calls
_NULLS = ["", "-", "--", "NA", "N/A", "n/a", "#N/A", "null", "NULL", "None", "1.#QNAN", "-1.#IND"]
_FORMULA = re.compile(r"'*[=+\-@]")
_QUOTED = re.compile(rb'"[^"]*"')
_NUMBER = re.compile(r"(?ai)[-+]?((\d++[.,]?\d*+|[.,]\d++)(e[-+]?\d+)?|nan)")
# A number, a spreadsheet's error or a null, unlike the first word of a note.
_STARTS_VALUE = re.compile(
    rf'[ "]*([-+.\d]|#(N/A|[A-Z/0]+[!?])|((?i:nan)|{"|".join(_NULLS)})$)'.encode()
)


class Body(NamedTuple):
    """The byte range of the data rows, and the indices of the columns to read."""

    start: int
    end: int
    delimiter: str
    width: int  # cells per row; any further ones must be empty
    point_columns: Sequence[int]  # x, y and z of each point
    clock_columns: dict[str, int]  # by role: "frame" or "time"
    text_columns: dict[str, int]  # by role: "joint" or "person"
    header_lines: Collection[str] = ()  # which a logger may repeat among the rows
    confidence_columns: Mapping[int, int] = {}  # by point index
    is_origin_missing: bool = False  # whether `0 0 0` is a gap


class Rows(NamedTuple):
    positions: Float[np.ndarray, "row point 3"]
    columns: dict[str, np.ndarray]  # by role: clock values, or indices into `categories`
    categories: dict[str, list[str]]  # the distinct values of each text column
    decimal: str  # the decimal separator
    record_mask: Bool[np.ndarray, " record"]  # False for the empty records of `find_records`


def normalize_text(content: bytes) -> bytes:
    """Converts `content` to UTF-8, and its line endings to LF if any of them is a bare CR."""
    text, encoding, byte_order_mark = decode_text(content)
    content = (
        content.removeprefix(byte_order_mark.encode()) if encoding == "utf-8" else text.encode()
    )
    if b"\r" in content and re.search(rb"\r(?!\n)", content):
        return re.sub(rb"\r{0,2}\n|\r", b"\n", content)
    return content


def count_line_breaks(content: bytes, start: int, end: int) -> int:
    """As `bytes.count`, but several times faster."""
    codes = np.frombuffer(content, np.uint8)[start:end]
    blocks = np.array_split(codes, len(codes) // _BLOCK_BYTES + 1)
    return sum(int(np.count_nonzero(block == ord("\n"))) for block in blocks)


def iterate_header_lines(
    name: str, content: bytes, start: int = 0
) -> Iterator[tuple[str, int, int]]:
    """Yields each line within the header limits, with its start and end offsets in bytes."""
    head = io.BytesIO(content[start : start + limits.MAX_HEADER_BYTES + 1])
    for _ in range(limits.MAX_HEADER_LINES):
        if not (line := head.readline()):
            return
        require(
            head.tell() <= limits.MAX_HEADER_BYTES,
            f"{name} has a header longer than the limit of {limits.MAX_HEADER_BYTES:,} bytes.",
        )
        yield line.decode().rstrip(" \r\n"), start, start + len(line)
        start += len(line)


def split_cells(line: str, delimiter: str) -> list[str]:
    try:
        row = next(csv.reader([line], delimiter=delimiter, skipinitialspace=True), [])
    except csv.Error:  # a cell of more than 128 kB
        return []
    return [unescape_cell(cell) for cell in row]


def parse_number(cell: str) -> float | None:
    return float(cell.replace(",", ".")) if _NUMBER.fullmatch(cell) else None


def escape_cell(text: str) -> str:
    """Prepends an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return "'" + text if _FORMULA.match(text) else text


def unescape_cell(cell: str) -> str:
    cell = cell.strip()
    return cell[1:] if cell.startswith("'") and _FORMULA.match(cell) else cell


def read_body(name: str, content: bytes, body: Body) -> Rows:
    """Parses the data rows, and drops the empty ones. Incomplete points become NaN."""
    numbers, texts, decimal = _parse_columns(name, content, body)
    clocks = {role: numbers[role][:, 0] for role in body.clock_columns}
    is_missing = np.isnan(numbers["points"])
    record_mask = ~np.asarray(is_missing.all(1))
    for column in clocks.values():  # a row with only a clock is a frame without points
        record_mask |= ~np.isnan(column)
    if not clocks:  # only trailing rows are dropped
        record_mask = np.logical_or.accumulate(record_mask[::-1])[::-1]
    require(record_mask.any(), f"{name} contains no frames.")
    is_missing = is_missing[:, 0::3] | is_missing[:, 1::3] | is_missing[:, 2::3]
    if body.is_origin_missing:
        is_zero = numbers["points"] == 0
        is_missing |= is_zero[:, 0::3] & is_zero[:, 1::3] & is_zero[:, 2::3]
    is_missing[:, list(body.confidence_columns)] |= find_low_confidence(numbers["confidences"])
    positions = numbers["points"].reshape(*is_missing.shape, 3)
    positions[is_missing] = np.nan

    records = slice(None) if record_mask.all() else record_mask  # a slice is not copied
    rows = Rows(positions[records], {}, {}, decimal, record_mask)
    for role, column in clocks.items():
        is_valid = np.abs(column[records]) < 1e20
        if is_valid.any():
            require(
                is_valid.all(),
                f"{name}: data row {is_valid.argmin() + 1} has no {role}. Fill it in or delete "
                "the row.",
            )
            rows.columns[role] = column[records]
    for role, chunks in texts.items():
        rows.categories[role], indices = _merge_categories(name, chunks)
        rows.columns[role] = indices[records]
    _reject_thousands_separators(name, positions[:: len(positions) // 1000 + 1])
    return rows


def _parse_columns(
    name: str, content: bytes, body: Body
) -> tuple[dict[str, Float[np.ndarray, "record column"]], dict[str, list[Any]], str]:
    """Parses block by block into preallocated arrays, so peak memory stays near the file's size.

    Returns:
        The numbers of the "points", the "confidences" and each clock; each text column, as an
        Arrow dictionary array per block; and the decimal separator.
    """
    line_count = count_line_breaks(content, body.start, body.end - 1) + 1
    limits.check_table_size(name, line_count, body.width)
    require(
        line_count <= limits.MAX_JOINT_FRAMES,
        f"{name} has {line_count:,} rows; the limit is {limits.MAX_JOINT_FRAMES:,}.",
    )
    if not body.text_columns:
        limits.check_clip_size(name, line_count, len(body.point_columns) // 3)
    groups = {"points": body.point_columns, "confidences": list(body.confidence_columns.values())}
    groups |= {role: [column] for role, column in body.clock_columns.items()}
    numbers = {key: np.empty((line_count, len(columns))) for key, columns in groups.items()}
    texts: dict[str, list[Any]] = {role: [] for role in body.text_columns}
    decimal = "."
    rows = slice(0, 0)
    block = body._replace(end=body.start)
    while block.end < body.end:
        end = content.find(b"\n", block.end + _BLOCK_BYTES, body.end) + 1 or body.end
        block = body._replace(start=block.end, end=end)
        table, decimal = _parse_block(name, content, block, decimal)
        rows = slice(rows.stop, rows.stop + len(table))
        for key, columns in groups.items():
            numbers[key][rows] = np.array([table[str(column)].to_numpy() for column in columns]).T
        if (np.abs(numbers["points"][rows]) >= MAX_MAGNITUDE).any():
            raise _diagnose_parse_error(name, content, block)
        for role, column in body.text_columns.items():
            texts[role].append(table[str(column)].combine_chunks().dictionary_encode())
    return {key: values[: rows.stop] for key, values in numbers.items()}, texts, decimal


def _merge_categories(
    name: str, chunks: Sequence[Any]
) -> tuple[list[str], Int[np.ndarray, " record"]]:
    """Returns the first spelling of each distinct name in `chunks`, and each record's index."""
    categories: dict[str, tuple[int, str]] = {}
    indices = []
    for chunk in chunks:
        limits.check_clip_size(name, 0, max(len(categories), len(chunk.dictionary)))
        chunk_indices = [
            categories.setdefault(_normalize_name(text), (len(categories), text))[0]
            for text in map(unescape_cell, chunk.dictionary.to_pylist())
        ]
        indices.append(np.array(chunk_indices, np.int32)[chunk.indices.to_numpy()])
    return [text for _, text in categories.values()], np.concatenate(indices)


def _normalize_name(name: str) -> str:
    """Returns a key that ignores case, Unicode form and trailing periods."""
    return unicodedata.normalize("NFKC", name).casefold().rstrip(".\0")


def _reject_thousands_separators(name: str, sample: Float[np.ndarray, "row point 3"]) -> None:
    """Rejects values such as 1,234 or 1.234 among integers such as 987, which may mean 1234."""
    magnitudes = np.abs(sample[np.isfinite(sample)])
    fractional = magnitudes[magnitudes % 1 > 0]
    if not len(fractional):
        return
    if 1 < fractional.min() <= fractional.max() < 10 and 100 <= magnitudes.max() < 1000:
        require(
            (magnitudes >= 100).mean() < 0.2 or (fractional.round(3) != fractional).any(),
            f"{name} has {fractional[0]:.3f} among integers such as {magnitudes.max():g}, so it "
            f"may mean {fractional[0] * 1000:.0f}. Save it without thousands separators.",
        )


def _parse_block(name: str, content: bytes, body: Body, decimal: str) -> tuple[Any, str]:
    """Returns the rows of `body` as an Arrow table, and their decimal separator.

    `decimal` is tried first. The rows are normalized only if Arrow rejects them as they are.
    """
    import pyarrow as pa  # slow to import, and only these formats need it
    from pyarrow import csv as arrow

    numeric = [*body.point_columns, *body.clock_columns.values(), *body.confidence_columns.values()]
    column_types = {str(column): pa.float64() for column in numeric}
    column_types |= {str(column): pa.string() for column in body.text_columns.values()}
    block: bytes | memoryview = memoryview(content)[body.start : body.end]
    # Often only the titles, or only the rows, end with a delimiter.
    first_row = re.search(rb"[^\r\n]+", block)
    row_width = _count_cells(first_row[0], body.delimiter.encode()) if first_row else 0
    row_width = max(min(row_width, limits.MAX_COLUMNS), max(map(int, column_types)) + 1)
    for normalize in False, True:
        block = _normalize_block(name, content, body) if normalize else block
        width = body.width if normalize else row_width
        types = column_types | {str(column): pa.null() for column in range(body.width, width)}
        for separator in ".," if decimal == "." else ",.":
            with contextlib.suppress(pa.ArrowInvalid):
                return arrow.read_csv(
                    pa.BufferReader(block),
                    arrow.ReadOptions(
                        column_names=list(map(str, range(width))),
                        use_threads=False,
                        block_size=min(len(block) + 1, 2**31 - 1),
                    ),
                    arrow.ParseOptions(delimiter=body.delimiter),
                    arrow.ConvertOptions(
                        column_types=types,
                        include_columns=list(types),
                        null_values=_NULLS,
                        decimal_point=separator,
                    ),
                ), separator
    raise _diagnose_parse_error(name, content, body)


def find_records(content: bytes, body: Body) -> Iterator[re.Match[bytes]]:
    """Yields each data row with its line ending, skipping blank lines, notes and headers."""
    delimiter = body.delimiter.encode()
    padding = delimiter + b" \r\n"
    header = {line.encode().rstrip(padding) for line in body.header_lines}
    # A quoted cell may contain a line break.
    pattern = rb'(?:[^"\n]++|(?<![^%b\n])"(?:[^"]|"")*+"|")++\n?' % delimiter
    if content.find(b'"', body.start, body.end) < 0:
        pattern = rb".+\n?"
    starts_with_number = 0 in body.point_columns or 0 in body.clock_columns.values()
    for record in re.compile(pattern).finditer(content, body.start, body.end):
        row = record[0].rstrip(padding)
        if not record[0].strip(b" \r\n") or (row and row in header):
            continue
        is_note = not _STARTS_VALUE.match(row) and (
            row.startswith(b"#") or _count_cells(row, delimiter) == 1
        )
        if is_note and (starts_with_number or record[0].count(delimiter) < body.width - 1):
            continue
        yield record


def _count_cells(row: bytes, delimiter: bytes) -> int:
    return (_QUOTED.sub(b"", row) if b'"' in row else row).count(delimiter) + 1


def _normalize_block(name: str, content: bytes, body: Body) -> bytes:
    """Returns the records of `body`, each padded to `body.width` cells."""
    delimiter = body.delimiter.encode()
    inner_columns = {*body.point_columns[1::3], *body.point_columns[2::3]}
    rows = []
    for record in find_records(content, body):
        row = record[0].rstrip(delimiter + b" \r\n")
        count = _count_cells(row, delimiter)
        is_truncated = count in inner_columns and record[0].count(delimiter) < body.width - 1
        if count > body.width or is_truncated:
            raise UserError(f"{_locate_record(name, record)}: {count} values, not {body.width}.")
        rows.append(row + delimiter * (body.width - count))
    block = b"\n".join(rows) + b"\n"
    return re.sub(delimiter + b" +", delimiter, block) if b" " in block else block


def _locate_record(name: str, record: re.Match[bytes]) -> str:
    line_number = record.string.count(b"\n", 0, record.start()) + 1
    return f"{name}, line {line_number}"


def _diagnose_parse_error(name: str, content: bytes, body: Body) -> UserError:
    """Returns an error that locates the first cell of `body` that is not a valid number."""
    separators: set[str] = set()
    for record in find_records(content, body):
        row = split_cells(record[0].decode(), body.delimiter)
        for column in [*body.clock_columns.values(), *body.point_columns]:
            if column >= len(row) or (cell := row[column]) in _NULLS:
                continue
            value = parse_number(cell)
            separators |= set(cell) & set(".,")
            if value is None or (abs(value) >= MAX_MAGNITUDE and column in body.point_columns):
                cause = (
                    "is not a finite number. Write it without a unit or thousands separator, or "
                    "leave the cell empty"
                )
            elif len(separators) > 1:
                cause = "mixes decimal points and commas"
            else:
                continue
            location = f"{_locate_record(name, record)}, column {column + 1}"
            return UserError(f"{location}: '{cell[:40]}' {cause}.")
    return UserError(
        f"{name} has a row that is not numbers separated by {body.delimiter!r}. Check for an "
        "unmatched quote or a note."
    )
