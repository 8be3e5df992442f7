"""Formats a table of means and standard deviations as Markdown, LaTeX or CSV, escaping its text."""

import csv
import io
import re
from collections.abc import Sequence
from statistics import fmean, stdev
from typing import NamedTuple

from tabulate import tabulate

from hmp_jax.evaluation.statistics import Interval
from hmp_jax.reporting.latex_text import escape_latex

_INTERVAL_CAPTION = (
    "95% intervals from resampling stretches of the scored recordings. A difference is paired on "
    "the same windows, and is real if its interval leaves out zero and, where a row has several "
    "seeds, it also exceeds their noise. Neither covers people or actions that were not scored."
)
# An interval this close to zero counts as including it, so that rounding is not significant.
_ZERO_TOLERANCE_MM = 1e-3
# Longer LaTeX labels wrap, since a wide column would scale down the entire table.
_MAX_UNWRAPPED_CHARACTERS = 40


class Row(NamedTuple):
    labels: Sequence[str]
    samples: Sequence[Sequence[float]]  # per column, one value per seed
    group: str = ""  # the lowest mean of each column within a group is bold
    intervals: Sequence[Interval] = ()
    differences: Sequence[Interval] = ()  # from the first row of the group
    seed_noise: Sequence[float] = ()  # the significance threshold of each difference


class Table(NamedTuple):
    label_headers: Sequence[str]
    value_headers: Sequence[str]
    rows: Sequence[Row]
    caption: Sequence[str]
    digits: int = 2
    unranked_columns: Sequence[int] = ()  # indices of columns in which lower is not better


class _TextTable(NamedTuple):
    """A table whose numbers are formatted as strings."""

    headers: Sequence[str]
    rows: Sequence[tuple[Row, list[str]]]
    caption: str


def _format_cells(table: Table, row: Row, plus_minus: str, bold_template: str) -> list[str]:
    def format_number(value: float) -> str:
        return f"{value:.{table.digits}f}"

    group_rows = [other for other in table.rows if other.group == row.group]
    cells = []
    for column, values in enumerate(row.samples):
        means = [fmean(other.samples[column]) for other in group_rows if other.samples[column]]
        text = format_number(fmean(values)) if values else ""
        is_ranked = len(means) > 1 and column not in table.unranked_columns
        if is_ranked and text == format_number(min(means)):
            text = bold_template.format(text)
        if len(values) > 1:
            text += plus_minus + format_number(stdev(values))
        cells.append(text)
    return cells


def _format_difference(difference: Interval, seed_noise: float, plus_minus: str) -> str:
    if difference.low <= _ZERO_TOLERANCE_MM and difference.high >= -_ZERO_TOLERANCE_MM:
        significance = "unclear"
    elif abs(difference.mean) > seed_noise:
        significance = "real"
    else:
        significance = "seed noise"
    half_width = difference.high - difference.mean
    return f"{difference.mean:+.2f}{plus_minus}{half_width:.2f} {significance}"


def _make_text_tables(table: Table, plus_minus: str, bold_template: str) -> list[_TextTable]:
    """Returns the table of means and, if any row has intervals, the table of intervals."""
    mean_rows = [(row, _format_cells(table, row, plus_minus, bold_template)) for row in table.rows]
    interval_rows = []
    for row in table.rows:
        if not row.intervals:
            continue
        cells = [f"{low:.2f} to {high:.2f}" for _, low, high in row.intervals]
        interval_rows.append((row._replace(labels=[*row.labels[:-1], "error"]), cells))
        if row.differences:
            baseline_row = next(other for other in table.rows if other.group == row.group)
            labels = [*row.labels[:-1], f"minus {baseline_row.labels[-2]}"]
            cells = [
                _format_difference(difference, seed_noise, plus_minus)
                for difference, seed_noise in zip(row.differences, row.seed_noise, strict=True)
            ]
            interval_rows.append((row._replace(labels=labels), cells))
    mean_headers = [*table.label_headers, *table.value_headers]
    interval_headers = [*table.label_headers[:-1], "95% interval of", *table.value_headers]
    text_tables = [
        _TextTable(mean_headers, mean_rows, " ".join(table.caption)),
        _TextTable(interval_headers, interval_rows, _INTERVAL_CAPTION),
    ]
    return [text_table for text_table in text_tables if text_table.rows]


def _escape_markdown(text: str) -> str:
    # An underscore between two alphanumeric characters is literal, so it is not escaped.
    pattern = r"([\\`*\[\]<>|&~$]|(?<![^\W_])_|_(?![^\W_]))"
    return re.sub(pattern, r"\\\1", " ".join(text.split()))


def format_markdown(table: Table) -> str:
    paragraphs = []
    for headers, rows, caption in _make_text_tables(table, " ± ", "**{}**"):
        lines = [[*map(_escape_markdown, row.labels), *cells] for row, cells in rows]
        paragraphs.append(tabulate(lines, headers, "github", disable_numparse=True))
        paragraphs.append(_escape_markdown(caption))
    return "\n\n".join(paragraphs)


def format_latex(table: Table) -> str:
    """Returns LaTeX that needs the booktabs and graphicx packages."""
    text_tables = _make_text_tables(table, r"\,$\pm$\,", r"\textbf{{{}}}")
    return "\n\n".join(map(_format_latex_table, text_tables))


def _format_latex_table(table: _TextTable) -> str:
    lines = []
    previous_group = None
    for row, cells in table.rows:
        if row.group != previous_group:
            lines.append(r"\midrule")
        lines.append(" & ".join([*map(escape_latex, row.labels), *cells]) + r" \\")
        previous_group = row.group
    label_columns = zip(*(row.labels for row, _ in table.rows), strict=True)
    column_spec = "".join(
        "p{6cm}" if max(map(len, labels)) > _MAX_UNWRAPPED_CHARACTERS else "l"
        for labels in label_columns
    )
    column_spec += "c" * len(table.rows[0][0].samples)
    return "\n".join(
        [
            r"\begin{table*}\centering % needs \usepackage{booktabs,graphicx}",
            rf"\caption{{{escape_latex(table.caption)}}}",
            r"\medskip\resizebox{\linewidth}{!}{%",
            rf"\begin{{tabular}}{{{column_spec}}}",
            r"\toprule",
            " & ".join(map(escape_latex, table.headers)) + r" \\",
            *lines,
            r"\bottomrule",
            r"\end{tabular}}",
            r"\end{table*}",
        ]
    )


def _escape_csv_formula(text: str) -> str:
    """Prefixes an apostrophe to text that a spreadsheet would evaluate as a formula."""
    return "'" + text if text.lstrip().startswith(("=", "+", "-", "@")) else text


def format_csv(table: Table) -> str:
    def make_headers(*suffixes: str) -> list[str]:
        return [f"{header} {suffix}" for header in table.value_headers for suffix in suffixes]

    interval_headers = []
    if any(row.intervals for row in table.rows):
        interval_headers += make_headers("low", "high")
        interval_headers += make_headers("difference", "difference low", "difference high")
        interval_headers += make_headers("seed noise")
    headers = [*table.label_headers, *table.value_headers, *make_headers("sd"), "protocol"]
    caption = _escape_csv_formula(" ".join(table.caption))
    output = io.StringIO()
    writer = csv.writer(output, lineterminator="\n")
    writer.writerow([*headers, *interval_headers])
    for row in table.rows:
        means = [f"{fmean(values):.4f}" if values else "" for values in row.samples]
        stds = [f"{stdev(values):.4f}" if len(values) > 1 else "" for values in row.samples]
        interval_values = [bound for _, *bounds in row.intervals for bound in bounds]
        if row.differences:
            interval_values += [value for difference in row.differences for value in difference]
            interval_values += row.seed_noise
        interval_cells = [f"{value:.4f}" for value in interval_values]
        interval_cells += [""] * (len(interval_headers) - len(interval_cells))
        labels = map(_escape_csv_formula, row.labels)
        writer.writerow([*labels, *means, *stds, caption, *interval_cells])
    return output.getvalue().rstrip("\n")


FORMATS = {"markdown": format_markdown, "latex": format_latex, "csv": format_csv}
