"""Writing MediaPipe's world landmarks as JSON, in a new file or after a source file's frames."""

import itertools
import json
from collections.abc import Sequence
from typing import Any

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax.formats.mediapipe.document import NUMBERED_KEY, Document, is_json_lines, sort_keys
from hmp_jax.formats.mediapipe.landmarks import (
    SKELETON,
    Path,
    Pose,
    format_pose,
    make_template_pose,
)
from hmp_jax.formats.mediapipe.reading import (
    Recording,
    Timeline,
    compute_positions,
    parse_recording,
)
from hmp_jax.formats.uniform_resampling import Column
from hmp_jax.motion.clip import Clip, SourceFile

_DECIMALS = 6  # of a metre, and of a time


def encode_json(extension: str, clip: Clip, after: Clip | None, append: bool) -> bytes:
    """Writes frames as the Python Tasks API structures its results, each with a timestamp."""
    names = tuple(name.rpartition(":")[2] for name in clip.joint_names)
    person_count = len(names) // len(SKELETON)
    require(
        names == SKELETON.names * person_count,
        f"{extension} stores MediaPipe's 33 landmarks, but the clip has other joints, such as "
        f"{', '.join(names[:3])}. Write .csv or .npz.",
    )
    positions = clip.prepend_clip(after if append else None).positions
    positions = (positions * ((clip.unit_mm or 1000) / 1000)).round(_DECIMALS)
    start_seconds = 0.0
    if after and not append:
        start_seconds = (len(after.positions) - 1) / after.fps + 1 / clip.fps
    template = make_template_pose()
    frames = [
        {
            "timestamp_ms": round(1000 * (start_seconds + index / clip.fps), _DECIMALS),
            "pose_world_landmarks": [
                format_pose(template, pose) for pose in poses if not np.isnan(pose).all()
            ],
        }
        for index, poses in enumerate(positions.reshape(-1, person_count, len(SKELETON), 3))
    ]
    return _encode_value(
        extension, frames if is_json_lines(extension) else {"fps": clip.fps, "frames": frames}
    )


def _encode_value(extension: str, value: Any) -> bytes:
    lines = value if is_json_lines(extension) else [value]
    return "".join(json.dumps(line) + "\n" for line in lines).encode()


def append_to_json(
    source: SourceFile, forecasts: Sequence[Clip], observed: Sequence[Clip]
) -> bytes | None:
    """Adds frames in the structure of the source's own. Returns None if `observed` was edited."""
    name = f"The source of `after`, a {source.extension}"
    recording = parse_recording(name, source.content, source.fps)
    timeline = recording.timeline
    frame_count = len(observed[0].positions)
    originals = [compute_positions(name, track, timeline) for track in recording.tracks.values()]
    if observed[0].fps != timeline.fps or not all(
        clip.joint_names == SKELETON.names
        and any(np.array_equal(clip.positions, old[:frame_count], True) for old in originals)
        for clip in observed
    ):
        return None

    row_count = int(np.searchsorted(timeline.frame_positions, frame_count - 0.5))
    new_positions = frame_count + np.arange(len(forecasts[0].positions))
    clocks = _extrapolate_clocks(timeline, row_count, new_positions)
    templates = _find_template_poses(recording)
    frames = []
    for index in range(len(new_positions)):
        values = {path: clock[index] for path, clock in clocks.items() if path}
        for template, forecast in zip(templates, forecasts, strict=False):
            values[template.path] = format_pose(
                template, forecast.positions[index].round(_DECIMALS)
            )
        frames.append(_nest_values(values))
    _replace_frames(recording.document, row_count, frames, clocks.get(timeline.paths.frame, []))
    return _encode_value(source.extension, recording.document.root[""])


def _extrapolate_clocks(
    timeline: Timeline, row_count: int, new_positions: Column
) -> dict[Path, list[float]]:
    """Returns the times and frame numbers that follow `row_count` rows. Integers stay integers."""
    positions = timeline.frame_positions
    clocks = {}
    for path, values, ticks_per_second in [
        (timeline.paths.time, timeline.times, timeline.ticks_per_second),
        (timeline.paths.frame, timeline.frame_numbers, None),
    ]:
        if values is None:
            continue
        if ticks_per_second:
            new_values = values[0] + new_positions * ticks_per_second / timeline.fps
        else:
            step = np.ptp(values) / max(np.ptp(positions), 1) or 1
            new_values = values[row_count - 1] + step * (new_positions - positions[row_count - 1])
        is_integer = np.median(values % 1) == 0 and np.ptp(values) >= len(values) - 1
        clocks[path] = [
            round(value, None if is_integer else _DECIMALS) for value in new_values.tolist()
        ]
    return clocks


def _find_template_poses(recording: Recording) -> list[Pose]:
    """Returns the poses of the frame with the most people and landmarks, in document order."""
    frames = (
        [detection.pose for detection in detections if detection]
        for detections in zip(*recording.tracks.values(), strict=True)
    )
    poses = max(frames, key=lambda poses: (len(poses), sum(len(pose.slots) for pose in poses)))
    return sorted(poses, key=lambda pose: [key for key in pose.path if isinstance(key, int)])


def _nest_values(values: dict[Path, Any]) -> Any:
    """Returns the JSON value that has each of `values` at its path, and nothing else."""
    if () in values:
        return values[()]
    children = {
        key: _nest_values({path[1:]: value for path, value in values.items() if path[0] == key})
        for key in dict.fromkeys(path[0] for path in values)
    }
    indices = [key for key in children if isinstance(key, int)]
    return [children.get(index) for index in range(max(indices) + 1)] if indices else children


def _replace_frames(
    document: Document, row_count: int, frames: list[dict[str, Any]], frame_numbers: list[float]
) -> None:
    """Replaces the frames after the first `row_count` in `document.root`."""
    for key in document.frames[0]:
        sequence = document.parent[key]
        items = [frame.get(key) for frame in frames]
        if isinstance(sequence, list):
            sequence[row_count:] = items
            continue
        keys = sort_keys(sequence)[:row_count]
        ((prefix, digits, suffix),) = NUMBERED_KEY.findall(keys[-1])
        new_keys = (f"{prefix}{round(number):0{len(digits)}}{suffix}" for number in frame_numbers)
        document.parent[key] = dict(
            itertools.chain(
                ((key, sequence[key]) for key in keys), zip(new_keys, items, strict=True)
            )
        )
