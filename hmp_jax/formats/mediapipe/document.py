"""The sequence of frames in a JSON document, and their times."""

import json
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError
from hmp_jax.formats.mediapipe.landmarks import Path, iter_children, iter_poses, normalize_key

# A frame number as a key: "12", "frame_12" or "img_0012.jpg".
NUMBERED_KEY = re.compile(r"(?i)(?!person|people|track|subject|id|pose)(\D*)(\d{1,15})(\.[a-z]+)?")
_FRAME_KEY = re.compile("frame(s|id|idx|index|no|nr|num|number|count)?s?|index|idx")
_TIME_KEY = re.compile(
    "(?:(?:frame|current|media|video|elapsed)?time(?:stamp)?s??|t|ts|elapsed)"
    "(?P<unit>s|sec|seconds|ms|msec|millis|us|ns)?"
)
_RATE_KEY = re.compile("(video|source|original)?(fps|framerate)")
_TICKS_PER_SECOND = {
    "sec": 1.0, "seconds": 1.0, "ms": 1e3, "msec": 1e3, "millis": 1e3, "us": 1e6, "ns": 1e9,
}  # fmt: skip
_MAX_METADATA_DEPTH = 2  # of nested objects that are searched for a clock or a rate


class Document(NamedTuple):
    """A parsed file. Several sequences have an item per frame if times are listed separately."""

    root: dict[str, Any]  # the file's value, under the key ""
    parent: dict[str, Any]  # the object that contains the sequences
    frames: list[dict[str, Any]]  # each frame's item of each sequence, by the key in `parent`
    frame_keys: list[str]  # if the frames are the values of an object


class ClockPaths(NamedTuple):
    """Where a frame has its number and its time; empty if it has none."""

    frame: Path
    time: Path
    ticks_per_second: float | None  # if the time's key declares a unit


def is_json_lines(name: str) -> bool:
    return name.lower().endswith(".jsonl")


def parse_document(name: str, content: bytes) -> Document | None:
    """Returns None if the file is valid JSON without a sequence of poses."""
    try:
        if is_json_lines(name):
            root = {"": [json.loads(line) for line in content.splitlines() if line.strip()]}
        else:
            root = {"": json.loads(content)}
        return _find_frames(name, root, root)
    except UserError:
        raise
    except (ValueError, RecursionError) as error:
        raise UserError(
            f"{name} is not valid JSON: {error}. A file with one value per line needs the "
            "extension .jsonl."
        ) from error


def _find_frames(name: str, root: dict[str, Any], parent: dict[str, Any]) -> Document | None:
    for child in parent.values():
        if not next(iter_poses(child), None):
            continue
        if not _is_sequence(child):
            return _find_frames(name, root, child)
        limits.check_clip_size(name, len(child), 0)
        sequences = {
            key: _list_items(value)
            for key, value in parent.items()
            if type(value) is type(child) and len(value) == len(child) and _is_sequence(value)
        }
        frames = [
            dict(zip(sequences, items, strict=True))
            for items in zip(*sequences.values(), strict=True)
        ]
        return Document(root, parent, frames, sort_keys(child) if isinstance(child, dict) else [])
    return None


def _is_sequence(node: Any) -> bool:
    return isinstance(node, list) or all(map(NUMBERED_KEY.fullmatch, node))


def _list_items(sequence: Any) -> list[Any]:
    return (
        sequence if isinstance(sequence, list) else [sequence[key] for key in sort_keys(sequence)]
    )


def sort_keys(sequence: dict[str, Any]) -> list[str]:
    return sorted(sequence, key=parse_frame_number)


def parse_frame_number(key: str) -> int:
    return int(NUMBERED_KEY.findall(key)[0][1])


def _iter_numbers(node: Any, path: Path = ()) -> Iterator[tuple[Path, str]]:
    """Yields the path and the normalized key of each number in nested objects."""
    for key, child in iter_children(node if isinstance(node, dict) else None):
        if type(child) in (int, float):
            yield (*path, key), normalize_key(key)
        elif len(path) < _MAX_METADATA_DEPTH:
            yield from _iter_numbers(child, (*path, key))


def find_clock_paths(frame: dict[str, Any]) -> ClockPaths:
    numbers = list(_iter_numbers(frame))
    frame_path = next((path for path, key in numbers if _FRAME_KEY.fullmatch(key)), ())
    for path, key in numbers:
        if match := _TIME_KEY.fullmatch(key):
            return ClockPaths(frame_path, path, _TICKS_PER_SECOND.get(match["unit"]))
    return ClockPaths(frame_path, (), None)


def find_declared_fps(document: Document) -> Any:
    """Returns the rate in the document's metadata, or else in its first frame, or None."""
    metadata = {
        key: value for key, value in document.parent.items() if key not in document.frames[0]
    }
    for node in metadata, document.root, document.frames[0]:
        for path, key in _iter_numbers(node):
            if _RATE_KEY.fullmatch(key):
                return get_number(node, path)
    return None


def get_number(node: Any, path: Path) -> float | None:
    for key in path:
        node = node.get(key) if isinstance(node, dict) else None
    return node if type(node) in (int, float) else None
