"""Motive's export: rows of types, names, IDs and quantities over the axes."""

import re

from hmp_jax._internal.errors import require
from hmp_jax.formats.delimited import split_cells
from hmp_jax.formats.tables.header import (
    Header,
    RawHeader,
    build_header,
    get_cell_above,
    scan_header,
)
from hmp_jax.formats.tables.preamble import find_placeholder, parse_preamble

_TYPE = "(bone|rigid body)( marker)?|marker"
SIGNATURE = re.compile(
    rf'(?i)([,;\t] ?"?({_TYPE})"? ?){{3}}|[,;\t] ?"?(position|rotation)"? ?[,;\t]'.encode()
)
# The cells of each upper row in a forecast's header, by the row's title. Quantities have none.
_ROW_PATTERNS = {"Type": "{kind}", "Name": "{}", "ID": "{#}", "": "Position"}


def read_header(name: str, content: bytes) -> Header:
    raw = scan_header(name, content)
    rows = _classify_rows(raw)
    if not rows.keys() & {"Type", ""}:
        return build_header(name, content, raw)
    labels = rows.get("Name", [""] * len(raw.points))
    kinds = rows.get("Type", ["Marker"] * len(raw.points))
    quantities = rows.get("", ["Position"] * len(raw.points))
    # Older versions put an underscore after the skeleton's name, and call its root Hip.
    people = {label.rpartition(":")[0] for label in labels}
    people |= {
        label[:-4] for label in labels if re.fullmatch("(?!L_|R_|Left_|Right_)[^:]+_Hip", label)
    }
    for person in sorted(filter(None, people), key=len, reverse=True):
        labels = [re.sub(f"^({re.escape(person)})_(?!.*:)", r"\1:", label) for label in labels]

    # A bone marker or rigid body marker is the solver's estimate of the marker with its name.
    measured = {
        label for label, kind in zip(labels, kinds, strict=True) if kind.lower() == "marker"
    }
    points = []
    kind_by_name = {}
    for point, label, kind, quantity in zip(raw.points, labels, kinds, quantities, strict=True):
        is_estimate = kind.lower().endswith(" marker") and label in measured
        if label and quantity.lower() == "position" and not is_estimate:
            points.append(point._replace(label=label))
            kind_by_name[label.rpartition(":")[2]] = kind
    require(points, f"{name} has no named Position columns. Export positions from Motive.")

    fields = _parse_fields(raw)
    space = {key.lower(): value for key, value in fields.items()}.get("coordinate space", "")
    require(
        space.lower() != "local" or "bone" not in map(str.lower, kind_by_name.values()),
        f"{name} has Coordinate Space,Local, so its bones are offsets from their parents. Export "
        "it from Motive with global (world) coordinates.",
    )
    preamble = parse_preamble([[cell for field in fields.items() for cell in field], []])
    header = build_header(name, content, raw._replace(upper_rows=[], points=points), preamble)
    style = header.style
    leading_cells = [
        tuple(title if role == "time" else "" for role in style.roles) for title in rows
    ]
    style = style._replace(
        titles=(*leading_cells, *style.titles),
        point=(*((_ROW_PATTERNS[title],) * 3 for title in rows), *style.point),
        # Newer versions name the root after the skeleton, so it must not stay in the style.
        kinds=tuple((label, kind) for label, kind in kind_by_name.items() if label not in people),
    )
    return header._replace(style=style)


def _classify_rows(raw: RawHeader) -> dict[str, list[str]]:
    """Returns each point's cell in each upper row. Motive 1 has no titles, but the same order."""
    rows: dict[str, list[str]] = {}
    for row in raw.upper_rows:
        title = "".join(row[: min(raw.points[0].columns.values())]).lower()
        cells = [get_cell_above(row, point) for point in raw.points]
        if title == "name":
            rows["Name"] = cells
        elif title == "type" or ("Type" not in rows and re.fullmatch(f"(?i){_TYPE}", cells[0])):
            rows = {"Type": cells}  # any earlier row is a caption
        elif cells[0].lower() in ("position", "rotation"):
            rows[""] = cells
        elif title != "parent":
            rows.setdefault("ID" if "Name" in rows or title == "id" else "Name", cells)
    return rows


def _parse_fields(raw: RawHeader) -> dict[str, str]:
    """Returns the known keys of the first line, which the notes can break or shift by commas."""
    lines = raw.lines[: len(raw.preamble_rows)]
    row = split_cells(" ".join(line for line in lines if line.strip(" ,;\t")), raw.delimiter)
    return {key: value for key, value in zip(row, row[1:], strict=False) if find_placeholder(key)}
