"""Classifying a table's columns by their titles: points, confidences, clocks and identifiers."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.delimited import parse_number, split_cells
from hmp_jax.formats.point_labels import compute_marker_mask

Row = list[str]

_UNIT = r"(?:[ _]?[(\[]?(?P<unit>(?<=[ _(\[])(?:[mc]?m|in|deg|rad|px)(?:/s.{0,2})?)[)\]]?)?"
_TRANSLATION, _UNLABELLED, _SEPARATED, *_OTHER_SPELLINGS = (
    re.compile(pattern + _UNIT, re.IGNORECASE)
    for pattern in (
        r"(?P<label>.+?)[_ .:-](?:[tp]|trans(?:late|lation)?|loc(?:ation)?)(?P<axis>[xyz])",
        r"(?P<label>)(?P<axis>[xyz])",
        r"(?P<label>.+?)(?:[_ .:-]?pos(?:ition)?s?|_world)?[_ .:-](?P<axis>[xyzw])",
        r"(?P<label>.+?)(?:[_ .:-]?pos(?:ition)?s?)?(?P<axis>[xyzw])",
        r"(?P<axis>[xyzw])[_ .:-]?(?P<label>.+?)",
        r"(?P<label>.+)\[(?P<axis>[0-3])\]",
    )
)
_AXES = {"x": 0, "y": 1, "z": 2, "0": 0, "1": 1, "2": 2, "3": 3, "w": 4}
_NON_LENGTH_UNIT = re.compile(r"deg|rad|°|px|pixel|/|^\W*(N\.?m*|W)\W*$")
_WORLD = re.compile(r"(?i)^world[_ .]?|[_ .]?world")
_CONFIDENCE = (
    "vis(?:ibility)?|conf(?:idence)?(?:.?level)?|score|likelihood|presence|prob(?:ability)?"
)
_CONFIDENCE_TITLE = re.compile(
    rf"(.*?)(?:_world)?[_ .:-]?(?:{_CONFIDENCE})|(?:{_CONFIDENCE})(?:[_ .:-]|(?=\d))(.+)"
)
_MEDIAPIPE_POINT_COUNT = 33
_ID = r"[ _]?(id|idx|index|no|nr|num|number|#)?"
_JOINT = "landmark|lm|joint|marker|key_?point|point|body[ _]?part|node"
# Within a role, the earlier spelling takes precedence.
_ROLES = [
    ("frame", rf"(frames?|field|sample){_ID}"),
    ("frame", "frame[ _]?count(er)?"),
    ("subframe", "sub ?frame"),
    ("time", r"(t|time|seconds|secs?)([ _]?[(\[]?(s|sec|seconds|ms|msec|milliseconds)[)\]]?)?"),
    ("time", r"(elapsed|time)[ _]?(time|stamp)?s?([ _]?[(\[]?(s|sec|ms|us|usec|ns)[)\]]?)?"),
    ("person", rf"(person|subject|participant|individual|actor|body|skeleton|track(ing)?){_ID}"),
    ("joint", rf"({_JOINT})?[ _]?(name|label)"),
    ("joint", rf"({_JOINT})({_ID}|_?type)"),
    ("joint", "id|idx|index"),
    ("unit", "unit_mm|units?"),
]
_TICKS_PER_SECOND = {"s|secs?|seconds": 1.0, "ms|msec|milliseconds": 1e3, "usec|us": 1e6, "ns": 1e9}
_MAX_TITLE_LENGTH = 200  # in characters; bounds the time that the patterns spend on free text


class NoPointsError(UserError):
    """A table is valid but contains something other than 3D points, such as labels or angles."""


class Point(NamedTuple):
    label: str
    columns: dict[int, int]  # by axis
    unit: str = ""
    spelling: re.Pattern[str] = _UNLABELLED  # matches the titles of `columns`


def parse_titles(line: str) -> tuple[str, Row, list[Point]]:
    """Returns the delimiter that gives `line` the most points, the titles, and those points."""
    candidates = []
    for delimiter in "\t;,":
        titles = _select_world_columns(split_cells(line, delimiter))
        candidates.append((delimiter, titles, _find_points(titles)))
    return max(candidates, key=lambda candidate: count_points(candidate[2]))


def _select_world_columns(titles: Row) -> Row:
    """Gives `hip_world_x` the title of `hip_x`, which is then MediaPipe's position in the image."""
    renamed = {title: _WORLD.sub("", title) for title in titles if _WORLD.search(title)}
    replaced = set(renamed.values())
    has_both = len(replaced.intersection(titles)) >= 3
    if not renamed or (not has_both and _find_points(titles)):
        return titles
    return ["" if title in replaced else renamed.get(title, title) for title in titles]


def _find_points(titles: Row) -> list[Point]:
    """Groups columns into points, by the spelling of axes that explains the most of them."""
    spellings = [_UNLABELLED, _SEPARATED, *_OTHER_SPELLINGS]
    candidates = [_group_columns(titles, spelling) for spelling in spellings]
    if count_points(candidates[1])[0]:  # next to `hip_x`, `hip_rx` is not a position
        del candidates[2]
    points = max(candidates, key=count_points)
    # If all segments have a translation such as `hip_TX`, then `hip_RX` is another channel.
    segments = _group_columns(titles, _TRANSLATION) if points else []
    segment_labels = {segment.label for segment in segments}
    has_segments = len(segments) > 1 and all(
        re.sub(r"[_ .:-][A-Za-z]+$", "", point.label) in segment_labels for point in points
    )
    return segments if has_segments else points


def count_points(points: Sequence[Point]) -> tuple[int, int]:
    """Returns how many of `points` have x, y and z columns, and how many at least x and y."""
    return (
        sum(point.columns.keys() >= {0, 1, 2} for point in points),
        sum(point.columns.keys() >= {0, 1} for point in points),
    )


def _group_columns(titles: Row, spelling: re.Pattern[str]) -> list[Point]:
    points: list[Point] = []
    latest_by_label: dict[str, Point] = {}
    for column, title in enumerate(titles):
        if len(title) < _MAX_TITLE_LENGTH and (match := spelling.fullmatch(title)):
            label = match["label"].strip()
            axis = _AXES[match["axis"].lower()]
            point = latest_by_label.get(label.lower())
            if not point or axis in point.columns:
                point = latest_by_label[label.lower()] = Point(
                    label, {}, match["unit"] or "", spelling
                )
                points.append(point)
            point.columns[axis] = column
    return [point for point in points if len(point.columns) > 1]


def select_markers(name: str, points: Sequence[Point], is_long: bool) -> list[Point]:
    """Drops the points that are unlabelled or are not positions, such as angles and quaternions."""
    markers = [
        point
        for point, has_label in zip(
            points, compute_marker_mask([point.label for point in points]), strict=True
        )
        if (has_label or is_long)
        and _AXES["w"] not in point.columns
        and not _NON_LENGTH_UNIT.search(point.unit)
    ]
    for point in markers:
        missing = ["xyz"[axis] for axis in range(3) if axis not in point.columns]
        require(not missing, f"{name} has no {' or '.join(missing)} column for {point.label}.")
    if not markers:
        raise NoPointsError(
            f"{name} is not a table of points: its x, y and z columns have no labels, or contain "
            "something other than lengths, such as angles or pixels."
        )
    return markers


def find_confidence_columns(titles: Row, points: Sequence[Point], is_long: bool) -> dict[int, int]:
    """Returns the column of the confidence or visibility of each point that has one, by index."""
    titles = [title.lower() if len(title) < _MAX_TITLE_LENGTH else "" for title in titles]
    if len(points) == _MEDIAPIPE_POINT_COUNT or points[0].label.isdigit():  # or else v is a speed
        titles = [re.sub(r"(?<![a-z])v(?![a-z])", "visibility", title) for title in titles]
    if any(
        "visibility" in title for title in titles
    ):  # presence only tells that a point is in the image
        titles = [title.replace("presence", "") for title in titles]
    labels = {
        column: match[1] or match[2] or ""
        for column, title in enumerate(titles)
        if (match := _CONFIDENCE_TITLE.fullmatch(title))
    }
    first_columns = {label: column for column, label in reversed(labels.items())}

    def find_column(point: Point) -> int:
        label = point.label.lower()
        next_column = max(point.columns.values()) + 1
        if labels.get(next_column) == ("" if point.spelling is _UNLABELLED else label):
            return next_column
        return first_columns.get(label, first_columns.get("", -1) if is_long else -1)

    return {index: column for index, column in enumerate(map(find_column, points)) if column >= 0}


def find_roles(titles: Row, data_rows: Sequence[Row], points: Sequence[Point]) -> dict[int, str]:
    """Returns the role of each column that has one, in order of precedence within a role."""
    roles: dict[int, str] = {}
    for role, spelling in _ROLES:
        pattern = re.compile(spelling, re.IGNORECASE)
        for column, title in enumerate(titles):
            if pattern.fullmatch(title) and not _is_text_clock(role, data_rows[0][column]):
                roles.setdefault(column, role)
    if len(points) > 2 or not {"frame", "time"} & {*roles.values()}:
        roles = {column: role for column, role in roles.items() if role != "joint"}
    used_columns = {*roles, *(column for point in points for column in point.columns.values())}
    is_pandas_index = not titles[0] and data_rows[0][0].isdigit() and 0 not in used_columns
    if is_pandas_index and not {"frame", "joint"} & {*roles.values()}:
        roles[0] = "frame"
    if not {"frame", "time"} & {*roles.values()}:
        for column in range(len(titles)):
            if column not in used_columns and _is_counter([row[column] for row in data_rows]):
                return roles | {column: "frame"}
    return roles


def _is_text_clock(role: str, cell: str) -> bool:
    """Returns whether a time is a date or a time of day, or a frame is an image's file name."""
    pattern = {"time": r"\d[:/-]\d", "frame": r"\w"}.get(role)
    return bool(pattern and parse_number(cell) is None and re.search(pattern, cell))


def _is_counter(column_cells: Sequence[str]) -> bool:
    """Returns whether the cells are increasing integers, most of them consecutive."""
    if not all(re.fullmatch(r"-?[0-9]{1,15}(\.0*)?", cell) for cell in column_cells):
        return False
    numbers = list(map(float, column_cells))
    steps = [after - before for before, after in zip(numbers, numbers[1:], strict=False)]
    return len(steps) > 1 and min(steps) > 0 and 2 * steps.count(1) >= len(steps)


def parse_time_unit(title: str) -> float | None:
    """Returns the ticks per second of the unit in a time column's title, if it has one."""
    words = re.findall("[a-z]+", title.lower())
    units = _TICKS_PER_SECOND.items()
    return next(
        (ticks for unit, ticks in units if any(re.fullmatch(unit, word) for word in words)), None
    )
