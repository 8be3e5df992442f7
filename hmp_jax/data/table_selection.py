"""Separating a dataset's auxiliary tables, such as labels and sensor logs, from its recordings."""

import re
from collections.abc import Sequence

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError
from hmp_jax.data.sources import Member
from hmp_jax.formats.delimited import normalize_text
from hmp_jax.formats.tables.columns import NoPointsError
from hmp_jax.formats.tables.reading import read_header

TABLE_FILES = re.compile(r"\.[ct]sv$", re.IGNORECASE)
# A first row of nine or more numbers may be three points whose header is missing.
_NUMERIC_ROW = re.compile(rb"\s*(?:[-+]?\d[\d.eE+-]*+[,;\t ]++){8}[-+]?\d")


def find_auxiliary_tables(members: Sequence[Member]) -> dict[str, str]:
    """Returns the names of the CSV and TSV files that contain no motion, each with the reason.

    A file that cannot be decoded or parsed is not among them, so that reading it raises an error.
    """
    reasons = {}
    for member in members:
        if not TABLE_FILES.search(member.name) or member.size > limits.MAX_FILE_BYTES:
            continue
        content = normalize_text(member.read())
        try:
            _require_body_points(member.name, content)
        except NoPointsError as error:
            if b"\0" not in content and not _NUMERIC_ROW.match(content):
                reasons[member.name] = str(error)
        except UserError:
            continue
    return reasons


def _require_body_points(name: str, content: bytes) -> None:
    header = read_header(name, content)
    if len(header.labels) < 3 and "joint" not in header.body.text_columns:
        raise NoPointsError(f"{name} has fewer than three points.")
