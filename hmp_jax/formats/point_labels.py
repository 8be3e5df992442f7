"""Parsing point labels: marker or other quantity, person prefix, and joint number."""

import re
from collections import Counter
from collections.abc import Sequence

from hmp_jax.formats.array_clips import Layout
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.motion.skeleton import Skeleton

_QUANTITY = re.compile(
    r"(?i:(angle|force|moment|power|grf|rotation|orientation|velocity|acceleration)s?)$"
    r"|((^|[_ .])(rot|ori|quat|vel|acc|accel|gyro?|mag)|Rot|Ori|Quat|Vel|Acc|Accel)$"
    r"|(?i:^cent(re|er)_?of_?mass)"
)
_UNLABELLED = re.compile(r"(^|:)(\*\d*$|unlabell?ed|$)", re.IGNORECASE)
# Plug-in Gait stores each segment as an origin and three axes.
_SEGMENT_AXIS = re.compile(r"((?:.*[:_])?(?:PEL|HED|TRX|[LR](?:FE|TI|FO|TO|CL|HU|RA|HN)))[OALP]")
_NON_PERSON_PREFIX = re.compile(
    "l|r|left|right|body|pose|world|face|hand|(landmark|joint|marker|keypoint|point)s?|kp|lm",
    re.IGNORECASE,
)
_NUMBERED = re.compile(r"(\D*)(\d{1,4})")
_MIN_BODY_POINT_COUNT = 8  # a prefix with fewer points is a prop, if the file also has a body


def compute_marker_mask(labels: Sequence[str]) -> list[bool]:
    """Returns whether each label is a marker, unlike an angle, an axis or an unlabelled point."""
    label_set = set(labels)

    def is_axis(label: str) -> bool:
        segment = _SEGMENT_AXIS.fullmatch(label)
        return bool(segment and {segment[1] + "O", segment[1] + "A"} <= label_set)

    return [
        not (_QUANTITY.search(label) or _UNLABELLED.search(label) or is_axis(label))
        for label in labels
    ]


def group_labels_by_person(labels: Sequence[str]) -> dict[str, dict[str, int]]:
    """Returns, for each person's prefix, the index in `labels` of each unprefixed marker name."""
    indices = [index for index, is_marker in enumerate(compute_marker_mask(labels)) if is_marker]
    parts = [labels[index].rpartition(":")[::2] for index in indices]
    if not any(prefix for prefix, _ in parts):
        parts = _split_at_underscore([name for _, name in parts]) or parts
    point_counts = Counter(prefix for prefix, _ in parts)
    min_count = min(_MIN_BODY_POINT_COUNT, max(point_counts.values(), default=0) / 3)
    prefixes = [prefix for prefix, count in point_counts.items() if prefix and count >= min_count]
    people: dict[str, dict[str, int]] = {prefix: {} for prefix in prefixes or [""]}
    name_counts: Counter[tuple[str, str]] = Counter()
    for index, (prefix, name) in zip(indices, parts, strict=True):
        person = prefixes[0] if len(prefixes) == 1 and not prefix else prefix
        name = name.strip()
        if person in people and name not in prefixes:  # Motive names the root after the person
            name_counts[person, name] += 1
            count = name_counts[person, name]
            people[person][f"{name} ({count})" if count > 1 else name] = index
    return {prefix: points for prefix, points in people.items() if points}


def _split_at_underscore(labels: Sequence[str]) -> list[tuple[str, str]]:
    """Splits labels such as `Anna_LKNE`, or returns [] unless all prefixes share a body's names."""
    parts = [label.partition("_")[::2] for label in labels]
    names_by_prefix: dict[str, set[str]] = {}
    for prefix, name in parts:
        if not name or name.isdigit() or _NON_PERSON_PREFIX.fullmatch(prefix):
            return []
        names_by_prefix.setdefault(prefix, set()).add(name)
    shared_names = set.intersection(*names_by_prefix.values()) if names_by_prefix else set()
    return parts if len(shared_names) >= _MIN_BODY_POINT_COUNT else []


def match_numbered_labels(
    names: Sequence[str], layout: Layout
) -> tuple[Skeleton, list[str]] | None:
    """Returns the layout's skeleton and `names` sorted by number, if they number its joints."""
    matches = [match for name in names if (match := _NUMBERED.fullmatch(name))]
    if layout in (None, "", "plain") or len(matches) < len(names):
        return None
    skeleton = (
        layout if isinstance(layout, Skeleton) else get_layout_skeleton(str(layout), len(names))
    )
    if len(skeleton) != len(names) or len({match[1] for match in matches}) > 1:
        return None
    return skeleton, [match[0] for match in sorted(matches, key=lambda match: int(match[2]))]
