"""Finding the poses in a JSON value, and converting between a pose and an array.

MediaPipe has no file format, so each program dumps its results in another structure. A pose is
therefore recognised by its content, wherever it is nested.
"""

import functools
import re
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.layouts import get_layout_skeleton

SKELETON = get_layout_skeleton("mediapipe")
HIPS = [SKELETON.names.index("left_hip"), SKELETON.names.index("right_hip")]
Landmarks = Float[np.ndarray, "33 4"]  # x, y, z and visibility; NaN where absent
Path = tuple[str | int, ...]  # keys and list indices

_AXES = ("x", "y", "z")
_CONFIDENCE_KEYS = ("visibility", "score", "confidence", "presence", "v")
_IDENTIFIER_KEYS = ("name", "landmark_name", "id", "index", "idx", "landmark_id", "landmark_index")
_OTHER_BODY_PART = re.compile("hand|face")
_MIN_NAMED_LANDMARK_COUNT = 6  # fewer landmarks, selected by name, are not a body


class Pose(NamedTuple):
    path: Path  # from the frame to `node`
    node: Any
    slots: Mapping[int, Any]  # for each landmark's index, its index or key in `node`

    @property
    def is_labelled_world(self) -> bool:
        return any("world" in normalize_key(key) for key in self.path)


@functools.lru_cache(4096)
def normalize_key(key: str | int) -> str:
    """Makes `poseWorldLandmarks` and `pose_world_landmarks` equal."""
    return re.sub("[^a-z0-9]", "", str(key).lower())


_INDICES_BY_NAME = {normalize_key(name): index for index, name in enumerate(SKELETON.names)}
_INDICES_BY_NAME |= {"mouthleft": 9, "mouthright": 10}  # MediaPipe's own word order
_INDICES_BY_NUMBER = {
    f"{prefix}{index}": index for index in range(len(SKELETON)) for prefix in ("", "landmark")
}
_POSITIONAL_SLOTS = {index: index for index in range(len(SKELETON))}


def iter_children(node: Any) -> Iterator[tuple[Any, Any]]:
    """Yields the keys or indices of a JSON container, each with its value."""
    if isinstance(node, dict):
        yield from node.items()
    elif isinstance(node, list):
        yield from enumerate(node)


def iter_poses(node: Any, path: Path = ()) -> Iterator[Pose]:
    """Yields the poses in `node`, in document order."""
    if slots := _find_slots(node):
        yield Pose(path, node, slots)
        return
    for key, child in iter_children(node):
        if isinstance(child, dict | list) and not _OTHER_BODY_PART.search(normalize_key(key)):
            yield from iter_poses(child, (*path, key))


def _is_landmark(node: Any) -> bool:
    if isinstance(node, dict):
        return "x" in node and "y" in node
    return (
        isinstance(node, list) and 2 <= len(node) <= 5 and isinstance(node[0], float | int | None)
    )


def _find_slots(node: Any) -> Mapping[int, Any]:
    """Returns `Pose.slots` if `node` has all landmarks in order, or names those that it has."""
    if not isinstance(node, dict | list) or len(node) < _MIN_NAMED_LANDMARK_COUNT:
        return {}
    if isinstance(node, dict):
        labels = {key: key for key, child in node.items() if _is_landmark(child)}
    else:
        first = next(filter(None, node), None)
        if not _is_landmark(first):
            return {}
        keys = [
            key
            for key in _IDENTIFIER_KEYS
            if isinstance(first, dict) and first.get(key) is not None
        ]
        if not keys:
            return _POSITIONAL_SLOTS if len(node) == len(SKELETON) else {}
        labels = {
            index: str(child.get(keys[0]))
            for index, child in enumerate(node)
            if isinstance(child, dict)
        }
    is_complete = len(node) == len(SKELETON)
    indices = _INDICES_BY_NAME
    # Other models number their joints too, so numbers identify landmarks only if all are present.
    if is_complete and all(normalize_key(label) in _INDICES_BY_NUMBER for label in labels.values()):
        indices = _INDICES_BY_NUMBER
    slots = {
        indices[name]: slot
        for slot, label in labels.items()
        if (name := normalize_key(label)) in indices
    }
    if len(slots) >= _MIN_NAMED_LANDMARK_COUNT:
        return slots
    return _POSITIONAL_SLOTS if is_complete and isinstance(node, list) else {}


def parse_landmarks(pose: Pose) -> Landmarks:
    """Raises `TypeError`, `ValueError` or `OverflowError` if a landmark has another structure."""
    first = _get_first_landmark(pose)
    confidence_key = next((key for key in _CONFIDENCE_KEYS if key in first), "")
    rows: list[Any] = [(None,) * 4] * len(SKELETON)
    for index, slot in pose.slots.items():
        landmark = pose.node[slot]
        if isinstance(landmark, dict):
            get = landmark.get
            rows[index] = (get("x"), get("y"), get("z"), get(confidence_key))
        elif landmark is not None:
            rows[index] = (*landmark, *rows[index])[:4]
    return np.array(rows, float).reshape(len(SKELETON), 4)


def format_pose(template: Pose, positions: Float[np.ndarray, "33 3"]) -> Any:
    """Returns a copy of `template.node` with `positions`. Visibility is 1, or 0 for NaN."""
    first = _get_first_landmark(template)
    node: Any = {} if isinstance(template.node, dict) else [None] * len(template.node)
    for index, slot in template.slots.items():
        is_present = bool(np.isfinite(positions[index]).all())
        coordinates = positions[index].tolist() if is_present else [None] * 3
        landmark = template.node[slot] or first
        if isinstance(landmark, dict):
            node[slot] = (
                {key: landmark[key] for key in _IDENTIFIER_KEYS if key in landmark}
                | dict(zip(_AXES, coordinates, strict=True))
                | {key: float(is_present) for key in _CONFIDENCE_KEYS if key in landmark}
            )
        else:
            node[slot] = coordinates + [float(is_present)] * (len(landmark) - 3)
    return node


def make_template_pose() -> Pose:
    """Returns a pose as the Python Tasks API has it, for `format_pose`."""
    return Pose((), [{"visibility": 1.0}] * len(SKELETON), _POSITIONAL_SLOTS)


def _get_first_landmark(pose: Pose) -> Any:
    return next(filter(None, (pose.node[slot] for slot in pose.slots.values())))
