"""Reading C3D files: points, or else the origins of segments."""

import math
from typing import NamedTuple

import numpy as np
from jaxtyping import Float, Shaped

from hmp_jax._internal import limits
from hmp_jax._internal.errors import require
from hmp_jax.formats.array_clips import Layout
from hmp_jax.formats.c3d_container import (
    BLOCK_BYTES,
    FLOAT,
    INTEGER,
    MAX_WORD,
    Container,
    parse_container,
)
from hmp_jax.formats.captures import Capture, parse_unit_mm, split_people
from hmp_jax.motion.clip import Clip, FileStyle, SourceFile

POINT_WORDS = 4  # x, y, z and a residual, which is negative for a missing point
POSE_WORDS = 17  # a 4 x 4 matrix by columns, and a reliability, which is negative if it is missing
POSE_POINT_WORDS = [12, 13, 14, 16]  # the words of a pose that correspond to those of a point
_NON_MARKER_PARAMETERS = ("ANGLES", "FORCES", "MOMENTS", "POWERS", "SCALARS", "REACTIONS")
_MAX_COORDINATE = 1e12
_PROXIMAL_JOINTS = {
    "thigh": "hip", "shank": "knee", "foot": "ankle",
    "uarm": "shoulder", "larm": "elbow", "hand": "wrist",
}  # fmt: skip


class C3dFile(NamedTuple):
    container: Container
    first_frame: int
    scale: float  # of integer points; negative if the frames hold floats
    frames: Shaped[np.ndarray, "frame word"]  # the points, and then the analog samples
    poses: Float[np.ndarray, "frame subframe segment 17"]  # of the ROTATION group


def read_c3d(name: str, content: bytes, fps: float | None, layout: Layout) -> dict[str, Clip]:
    capture = extract_capture(name, parse_c3d(name, content), fps)
    return split_people(name, capture, layout, SourceFile(".c3d", content, fps))


def parse_c3d(name: str, content: bytes) -> C3dFile:
    container = parse_container(name, content)
    header = container.header
    scale = [*container.get_numbers("POINT:SCALE"), header.scale][0]
    require(0 < abs(scale) < 1e6, f"{name} is corrupt: its POINT:SCALE is {scale:g}.")
    data_type = FLOAT if scale < 0 else INTEGER
    word_count = POINT_WORDS * header.point_count + header.analog_count
    frame_bytes = word_count * data_type
    pose_shape = (*map(container.get_count, ("ROTATION:RATIO", "ROTATION:USED")), POSE_WORDS)
    pose_bytes = math.prod(pose_shape) * FLOAT
    require(header.point_count or pose_bytes, f"{name} contains no points and no segment poses.")

    pose_block = container.get_count("ROTATION:DATA_START") if pose_bytes else 0
    data = _slice_blocks(content, header.data_block, pose_block)
    pose_data = _slice_blocks(content, pose_block, header.data_block)
    if frame_bytes:
        frame_count = _count_frames(name, container, data, frame_bytes)
    else:
        frame_count = _count_frames(name, container, pose_data, pose_bytes)
    if not 0 < frame_count * pose_bytes <= len(pose_data):  # some writers keep only the group
        require(
            header.point_count, f"{name} has fewer segment poses than its {frame_count} frames."
        )
        pose_shape = (0, 0, POSE_WORDS)
        pose_bytes = 0
    frames = container.processor.decode_numbers(data[: frame_count * frame_bytes], data_type)
    poses = container.processor.decode_numbers(pose_data[: frame_count * pose_bytes], FLOAT)

    first_frame, last_frame = _get_trial_range(container)
    if header.first_frame < MAX_WORD and last_frame - first_frame + 1 != frame_count:
        first_frame = header.first_frame  # the TRIAL group is stale
    frames = frames.reshape(frame_count, word_count)
    return C3dFile(container, first_frame, scale, frames, poses.reshape(frame_count, *pose_shape))


def _slice_blocks(content: bytes, block: int, other_block: int) -> memoryview:
    """Returns the section from `block` to `other_block`, if that is later, or else to the end."""
    end = (other_block - 1) * BLOCK_BYTES if other_block > block else len(content)
    return memoryview(content)[(block - 1) * BLOCK_BYTES if block else end : end]


def _get_trial_range(container: Container) -> tuple[int, int]:
    """Returns the first and last frame numbers. The TRIAL group has each as two 16-bit words."""

    def get_frame_number(key: str, default: int) -> int:
        words = container.get_numbers(key, unsigned=True)[:2]
        number = sum(word * 2 ** (16 * index) for index, word in enumerate(words))
        return int(number) if words and 0 <= number < 2**32 else default

    return (
        get_frame_number("TRIAL:ACTUAL_START_FIELD", container.header.first_frame),
        get_frame_number("TRIAL:ACTUAL_END_FIELD", container.header.last_frame),
    )


def _count_frames(name: str, container: Container, data: memoryview, frame_bytes: int) -> int:
    """Chooses among the four declared frame counts, any of which may be stale or overflowed.

    The first that leaves only zero padding in `data` is selected, or else the first that fits.
    """
    header = container.header
    first_frame, last_frame = _get_trial_range(container)
    declared = [
        container.get_count("POINT:LONG_FRAMES"),
        container.get_count("POINT:FRAMES"),
        last_frame - first_frame + 1,
        header.last_frame - header.first_frame + 1,
    ]
    declared = [count for count in declared if count > 0]
    require(declared, f"{name} contains no frames.")
    capacity = len(data) // frame_bytes
    rows = np.frombuffer(data, np.uint8, capacity * frame_bytes).reshape(capacity, frame_bytes)
    # A count that ends at the largest 16-bit frame number has overflowed, and is a lower bound.
    saturated = {MAX_WORD, declared[-1]} if header.last_frame == MAX_WORD else set()
    fitting = [count for count in declared if count <= capacity]
    complete = [count for count in fitting if not rows[count:].any()]
    count = [*complete, *declared][0]
    if not complete and count in saturated and count <= capacity:
        count = max(declared)
        count += int(np.flatnonzero(rows[count:].any(1)).max(initial=-1)) + 1
    elif not complete:
        padding_rows = BLOCK_BYTES // frame_bytes
        count = next(
            (candidate for candidate in fitting if capacity - candidate <= padding_rows), count
        )
    limits.check_clip_size(name, count, header.point_count)
    require(
        count <= capacity,
        f"{name} declares {count} frames but contains {capacity}. It may be truncated.",
    )
    return count


def extract_capture(name: str, file: C3dFile, fps: float | None) -> Capture:
    container = file.container
    rate = [*container.get_numbers("POINT:RATE"), container.header.fps][0]
    rate = float(str(np.float32(rate))) or fps or 0  # 59.94, not 59.939999
    require(rate, f"{name} has no frame rate: give it with --fps, or data.source_fps for training.")
    limits.check_fps(name, rate)
    if point_count := container.header.point_count:
        labels = _read_labels(container, container.get_strings("POINT:LABELS"), point_count)
        words = file.frames[:, : POINT_WORDS * point_count].reshape(-1, point_count, POINT_WORDS)
    else:
        words = file.poses[:, 0][..., POSE_POINT_WORDS]
        limits.check_clip_size(name, *words.shape[:2])
        names = list(map(_name_segment_origin, container.get_strings("ROTATION:LABELS")))
        labels = _read_labels(container, names, words.shape[1])
    with np.errstate(invalid="ignore"):  # of a signalling NaN
        positions = words[..., :3].astype(float, order="C")
        is_observed = words[..., 3] >= 0
        for axis in range(3):
            is_observed &= np.abs(words[..., axis]) < _MAX_COORDINATE
    positions[~is_observed] = np.nan
    integer_step = max(file.scale, 0) if point_count else 0
    if integer_step:
        positions *= integer_step
    x_screen, y_screen = ("".join(container.get_strings(f"POINT:{axis}_SCREEN")) for axis in "XY")
    style = FileStyle(
        file.first_frame,
        (file.first_frame - 1) / rate,
        integer_step=integer_step,
        screen_axes=(x_screen, y_screen),
    )
    unit_mm = parse_unit_mm("".join(container.get_strings("POINT:UNITS")))
    return Capture(labels, positions, np.arange(len(positions), dtype=float), rate, unit_mm, style)


def _name_segment_origin(label: str) -> str:
    """A limb segment's origin is its proximal joint: `l_shank_4X4` gives `l_knee`."""
    side, separator, segment = label.removesuffix("_4X4").rpartition("_")
    return side + separator + _PROXIMAL_JOINTS.get(segment, segment)


def _read_labels(container: Container, labels: list[str], count: int) -> list[str]:
    """Returns `count` labels: empty for other quantities, and with any prefix before a colon."""
    non_marker_labels = {
        label for kind in _NON_MARKER_PARAMETERS for label in container.get_strings(f"POINT:{kind}")
    }
    labels = ["" if label in non_marker_labels else label for label in labels[:count]]
    prefixes = {f"{name}_" for name in container.get_strings("SUBJECTS:NAMES") if name}
    prefixes.update(filter(None, container.get_strings("SUBJECTS:LABEL_PREFIXES")))
    for prefix in sorted(prefixes, key=len, reverse=True):
        labels = [
            f"{prefix.rstrip(':_ ')}:{label.removeprefix(prefix)}"
            if label.startswith(prefix) and ":" not in label
            else label
            for label in labels
        ]
    return labels + [""] * (count - len(labels))
