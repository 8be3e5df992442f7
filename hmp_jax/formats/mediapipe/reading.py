"""Clips from MediaPipe's world landmarks in JSON."""

import logging
import math
from typing import Any, NamedTuple

import numpy as np

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.array_clips import Layout
from hmp_jax.formats.confidence import find_low_confidence
from hmp_jax.formats.mediapipe.document import (
    ClockPaths,
    Document,
    find_clock_paths,
    find_declared_fps,
    get_number,
    parse_document,
    parse_frame_number,
)
from hmp_jax.formats.mediapipe.landmarks import HIPS, SKELETON, Path, iter_poses, parse_landmarks
from hmp_jax.formats.mediapipe.tracking import Detection, track_people
from hmp_jax.formats.uniform_resampling import (
    Column,
    Positions,
    compute_frame_positions,
    infer_ticks_per_second,
    resample_uniformly,
)
from hmp_jax.motion.clip import Clip, SourceFile

logger = logging.getLogger(__name__)
# In the file's unit. World landmarks have the hips' midpoint within 0.01 m of the origin, and image
# landmarks only if the person is in the image's corner.
_MAX_HIP_OFFSET = 0.05
_MAX_PERSON_COUNT = 30
_RATE_TOLERANCE = 0.1  # relative; between a camera's nominal rate and that of its timestamps


class ImageLandmarksError(UserError):
    """The file has poses, but only in image coordinates."""


class Timeline(NamedTuple):
    frame_positions: Column  # each row's time in frames since the first row
    fps: float
    paths: ClockPaths
    frame_numbers: Column | None
    times: Column | None  # in the file's unit
    ticks_per_second: float | None = None  # of `times`, if they determine `frame_positions`


class Recording(NamedTuple):
    document: Document
    timeline: Timeline
    tracks: dict[str, list[Detection | None]]  # by person


def read_json(name: str, content: bytes, fps: float | None, layout: Layout) -> dict[str, Clip]:
    """Returns a clip in metres for each person. Several people are numbered from 1."""
    recording = parse_recording(name, content, fps)
    timeline = recording.timeline
    source = SourceFile(f".{name.rpartition('.')[2].lower()}", content, fps)
    return {
        person: Clip(
            compute_positions(name, track, timeline),
            SKELETON.names,
            timeline.fps,
            SKELETON.parents,
            unit_mm=1000.0,
            source=source,
        )
        for person, track in recording.tracks.items()
    }


def parse_recording(name: str, content: bytes, fps: float | None) -> Recording:
    document, frames = parse_detections(name, content)
    first_frame = next(index for index, detections in enumerate(frames) if detections)
    try:
        timeline = _read_timeline(name, document, document.frames[first_frame], fps)
    except OverflowError as error:
        raise UserError(f"{name} has a time or a rate that is out of range.") from error
    tracks = track_people(frames)
    if len(tracks) == 1:
        return Recording(document, timeline, {"": tracks[0]})
    if any(len(detections) > 1 and detections[0].image is None for detections in frames):
        logger.warning(
            "%s has several people but no image landmarks, so they are distinguished only by "
            "their poses, and may be exchanged.",
            name,
        )
    return Recording(document, timeline, {str(n): track for n, track in enumerate(tracks, 1)})


def parse_detections(name: str, content: bytes) -> tuple[Document, list[list[Detection]]]:
    """Returns the document and each frame's detections."""
    document = parse_document(name, content)
    frames = []
    has_poses = False
    for index, frame in enumerate(document.frames if document else ()):
        try:
            detections, pose_count = _parse_frame(frame)
        except (TypeError, ValueError, OverflowError) as error:
            raise UserError(
                f"{name}: frame {index} has a landmark whose values are not finite numbers."
            ) from error
        require(
            len(detections) <= _MAX_PERSON_COUNT,
            f"{name}: frame {index} has {len(detections)} people; the limit is "
            f"{_MAX_PERSON_COUNT}. The outermost list must be that of the frames.",
        )
        frames.append(detections)
        has_poses |= pose_count > 0
    if not document or not has_poses:
        raise UserError(
            f"{name} has no MediaPipe poses: expected a list of frames, each with the 33 world "
            "landmarks as x, y and z."
        )
    if not any(frames):
        raise ImageLandmarksError(
            f"{name} has only image landmarks (pose_landmarks), whose x and y are positions in the "
            "image and not metres. Export the world landmarks: pose_world_landmarks in Python, or "
            "worldLandmarks in JavaScript."
        )
    limits.check_clip_size(name, len(frames), max(map(len, frames)) * len(SKELETON))
    return document, frames


def _parse_frame(frame: dict[str, Any]) -> tuple[list[Detection], int]:
    """Returns the frame's detections, and its number of poses in any coordinates."""
    labelled = []
    centred = []
    uncentred = []
    for pose in iter_poses(frame):
        landmarks = parse_landmarks(pose)
        if np.isinf(landmarks).any():
            raise ValueError("infinite coordinate")
        if not np.nan_to_num(landmarks[:, :3]).any():  # a placeholder for a missed detection
            continue
        if np.isnan(landmarks[:, 2]).all():
            uncentred.append(landmarks)
        elif pose.is_labelled_world:
            labelled.append((pose, landmarks))
        elif np.abs(landmarks[HIPS, :2].mean(0)).max() < _MAX_HIP_OFFSET:
            centred.append((pose, landmarks))
        else:
            uncentred.append(landmarks)
    world = labelled or centred
    images = uncentred if len(uncentred) == len(world) else [None] * len(world)
    detections = [Detection(*pair, image) for pair, image in zip(world, images, strict=True)]
    return detections, len(world) + len(uncentred)


def compute_positions(name: str, track: list[Detection | None], timeline: Timeline) -> Positions:
    """Returns a person's uniformly sampled positions, with NaN where the visibility is low."""
    rows = np.full((len(track), len(SKELETON), 4), np.nan)
    for row, detection in zip(rows, track, strict=True):
        if detection:
            row[:] = detection.world
            if detection.image is not None and not (row[:, 3] > 0).any():
                row[:, 3] = detection.image[:, 3]
    positions = rows[..., :3].copy()
    positions[np.isnan(positions).any(-1) | find_low_confidence(rows[..., 3])] = np.nan
    return resample_uniformly(name, positions, timeline.frame_positions, timeline.fps)


def _read_clock(document: Document, path: Path) -> Column | None:
    """Frames without a value, such as `null` for a missed detection, are spaced evenly."""
    values = np.array([get_number(frame, path) for frame in document.frames], float)
    (rows,) = np.nonzero(np.isfinite(values))
    if len(rows) < 2 or not np.ptp(values[rows]):
        return None
    all_rows = np.arange(len(values))
    step = (values[rows[-1]] - values[rows[0]]) / (rows[-1] - rows[0])
    return np.interp(all_rows, rows, values[rows]) + step * (
        all_rows - all_rows.clip(*rows[[0, -1]])
    )


def _read_timeline(
    name: str, document: Document, frame: dict[str, Any], requested_fps: float | None
) -> Timeline:
    """`frame` is one with a detection, and so with all of the file's keys."""
    paths = find_clock_paths(frame)
    frame_numbers = _read_clock(document, paths.frame)
    if frame_numbers is None and document.frame_keys:
        frame_numbers = np.array(list(map(parse_frame_number, document.frame_keys)), float)
    times = _read_clock(document, paths.time)
    declared_fps = float(find_declared_fps(document) or 0) or None
    known_fps = requested_fps or declared_fps
    row_count = len(document.frames)

    ticks_per_second = None
    # Programs often pass a counter as the timestamp, since MediaPipe needs only that it increases.
    if times is not None and np.median(np.diff(times)) != 1:
        ticks_per_second = paths.ticks_per_second or infer_ticks_per_second(name, times, known_fps)
    if times is None or not ticks_per_second:
        frame_positions, fps = compute_frame_positions(
            name, row_count, frame_numbers, None, declared_fps, requested_fps
        )
        return Timeline(frame_positions, fps, paths, frame_numbers, times)

    seconds = times / ticks_per_second
    frame_positions, fps = compute_frame_positions(
        name, row_count, frame_numbers, seconds, None, known_fps
    )
    # A program that processes every second frame has half of the video's rate.
    numbered_fps = fps if frame_numbers is None else np.ptp(frame_numbers) / np.ptp(seconds)
    if declared_fps and not any(
        math.isclose(rate, declared_fps, rel_tol=_RATE_TOLERANCE) for rate in (fps, numbered_fps)
    ):
        require(
            requested_fps,
            f"{name} declares {declared_fps:g} Hz, but its timestamps give {fps:.4g} Hz. Give the "
            "right rate with --fps, or data.source_fps for training.",
        )
    can_override = requested_fps == declared_fps or not paths.ticks_per_second
    if requested_fps and requested_fps != fps and can_override:
        logger.warning(
            "%s is read at fps=%g, although its times suggest %g Hz.", name, requested_fps, fps
        )
        frame_positions, fps = compute_frame_positions(
            name, row_count, frame_numbers, None, None, requested_fps
        )
        ticks_per_second = None
    return Timeline(frame_positions, fps, paths, frame_numbers, times, ticks_per_second)
