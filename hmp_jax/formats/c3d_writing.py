"""Writing C3D files: a new one, or the file that a clip was read from with further frames."""

from collections.abc import Sequence

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import require
from hmp_jax.formats.appending import PointUpdates, find_point_updates
from hmp_jax.formats.c3d_container import (
    BLOCK_BYTES,
    FLOAT,
    INTEGER,
    MAX_WORD,
    Container,
    Header,
    pad_to_block,
)
from hmp_jax.formats.c3d_files import (
    POINT_WORDS,
    POSE_POINT_WORDS,
    POSE_WORDS,
    C3dFile,
    extract_capture,
    parse_c3d,
)
from hmp_jax.formats.captures import choose_unit_name, make_output_capture
from hmp_jax.motion.clip import Clip, SourceFile

_MAX_INTEGER = 2**15 - 1
_MAX_LABEL_BYTES = 120  # so that 255 labels fit the signed 16-bit size of a record
_MISSING_POINT = (0, 0, 0, -1)


def encode_c3d(clip: Clip, after: Clip | None, append: bool) -> bytes:
    """Returns a new file with the clip's points and nothing else."""
    capture = make_output_capture(clip, after, append)
    longest = max(capture.labels, key=lambda label: len(label.encode()))
    require(
        len(longest.encode()) <= _MAX_LABEL_BYTES,
        f"Joint name '{longest}' exceeds C3D's limit of {_MAX_LABEL_BYTES} bytes. Write TRC.",
    )
    step = capture.style.integer_step
    scale = step if _fits_integers(capture.positions, step) else -1.0
    container = Container(Header(len(capture.labels), 0, 0, 0, 0, scale, 0, 0, capture.fps))
    container.set_numbers("POINT:USED", len(capture.labels))
    container.set_numbers("POINT:SCALE", scale, FLOAT)
    container.set_numbers("POINT:RATE", capture.fps, FLOAT)
    container.set_string("POINT:UNITS", choose_unit_name(capture))
    container.set_strings("POINT:LABELS", capture.labels)
    container.set_strings("POINT:DESCRIPTIONS", [" "] * len(capture.labels))
    for axis, direction in zip("XY", capture.style.screen_axes, strict=False):
        if direction:
            container.set_string(f"POINT:{axis}_SCREEN", direction)
    container.set_numbers("ANALOG:USED", 0)
    container.set_numbers("ANALOG:RATE", 0, FLOAT)
    container.set_numbers("ANALOG:GEN_SCALE", 1, FLOAT)
    container.set_numbers("FORCE_PLATFORM:USED", 0)
    frame_count = len(capture.positions)
    frames = _to_point_words(capture.positions, scale).reshape(frame_count, -1)
    first_frame = capture.style.first_frame
    first_frame = first_frame if 1 <= first_frame < 2**32 - frame_count else 1
    poses = np.empty((frame_count, 0, 0, POSE_WORDS))
    return _encode_file(C3dFile(container, first_frame, scale, frames, poses))


def append_to_c3d(
    source: SourceFile, forecasts: Sequence[Clip], observed: Sequence[Clip]
) -> bytes | None:
    """Returns `source` followed by the forecasts, or None if `observed` no longer matches it."""
    name = "The source of `after`"
    file = parse_c3d(name, source.content)
    updates = find_point_updates(extract_capture(name, file, source.fps), forecasts, observed)
    if updates is None:
        return None
    point_count = file.container.header.point_count
    new_positions = updates.positions[updates.mask]
    if point_count and file.scale > 0 and not _fits_integers(new_positions, file.scale):
        file = _convert_to_floats(file)
    frames = _extend_frames(file.frames, _make_blank_frame(file), updates)
    poses = _extend_frames(file.poses, np.array([np.nan] * (POSE_WORDS - 1) + [-1]), updates)
    frame_indices, columns = np.nonzero(updates.mask)
    point_indices = np.array(updates.point_indices)[columns, None]
    if point_count:
        word_indices = POINT_WORDS * point_indices + np.arange(POINT_WORDS)
        frames[frame_indices[:, None], word_indices] = _to_point_words(new_positions, file.scale)
    else:
        words = _to_point_words(new_positions, -1.0)
        poses[frame_indices[:, None], 0, point_indices, POSE_POINT_WORDS] = words
    return _encode_file(file._replace(frames=frames, poses=poses))


def _fits_integers(positions: Float[np.ndarray, "*batch 3"], step: float) -> bool:
    return step > 0 and not (np.abs(positions) > _MAX_INTEGER * step).any()


def _to_point_words(
    positions: Float[np.ndarray, "*batch 3"], scale: float
) -> Float[np.ndarray, "*batch 4"]:
    """The residual is 0, which marks a point that was computed and not measured."""
    words = np.zeros((*positions.shape[:-1], POINT_WORDS))
    words[..., :3] = np.rint(positions / scale) if scale > 0 else positions
    words[np.isnan(positions).any(-1)] = _MISSING_POINT
    return words


def _has_unsigned_analogs(container: Container) -> bool:
    return "".join(container.get_strings("ANALOG:FORMAT")).upper() == "UNSIGNED"


def _make_blank_frame(file: C3dFile) -> Float[np.ndarray, " word"]:
    """Returns missing points, and each analog channel's offset, which is its sample for zero."""
    container = file.container
    header = container.header
    channel_count = container.get_count("ANALOG:USED")
    offsets = container.get_numbers("ANALOG:OFFSET", unsigned=_has_unsigned_analogs(container))
    samples = np.resize((offsets + [0] * channel_count)[:channel_count], header.analog_count)
    return np.concatenate([np.tile(_MISSING_POINT, header.point_count), samples])


def _extend_frames(frames: np.ndarray, blank: np.ndarray, updates: PointUpdates) -> np.ndarray:
    extended = np.empty((len(updates.mask), *frames.shape[1:]), frames.dtype)
    extended[: updates.source_frame_count] = frames[: updates.source_frame_count]
    is_integer = frames.dtype.kind == "i"
    extended[updates.source_frame_count :] = blank.astype(int) if is_integer else blank
    return extended


def _convert_to_floats(file: C3dFile) -> C3dFile:
    """For a forecast that leaves the range of 16-bit integers. Only coordinates are scaled."""
    container = file.container
    analog_start = POINT_WORDS * container.header.point_count
    frames = file.frames.astype(float)
    for axis in range(3):
        frames[:, axis:analog_start:POINT_WORDS] *= file.scale
    if _has_unsigned_analogs(container):
        frames[:, analog_start:] %= MAX_WORD + 1
    container.header = container.header._replace(scale=-file.scale)
    container.set_numbers("POINT:SCALE", -file.scale, FLOAT)
    return file._replace(scale=-file.scale, frames=frames)


def _declare_frame_range(container: Container, first_frame: int, frame_count: int) -> None:
    """Sets every frame count that the file has, and adds those that 16 bits make necessary."""
    last_frame = first_frame + frame_count - 1
    container.header = container.header._replace(
        first_frame=min(first_frame, MAX_WORD), last_frame=min(last_frame, MAX_WORD)
    )
    frames = container.find_parameter("POINT:FRAMES")
    is_float = frames is not None and frames.data_type == FLOAT
    container.set_numbers("POINT:FRAMES", frame_count if is_float else min(frame_count, MAX_WORD))
    if frame_count >= MAX_WORD or container.find_parameter("POINT:LONG_FRAMES"):
        container.set_numbers("POINT:LONG_FRAMES", frame_count, FLOAT)
    for field, number in ("START", first_frame), ("END", last_frame):
        key = f"TRIAL:ACTUAL_{field}_FIELD"
        if last_frame >= MAX_WORD or container.find_parameter(key):
            container.set_numbers(key, [number & MAX_WORD, number >> 16])


def _encode_file(file: C3dFile) -> bytes:
    container = file.container
    encode_numbers = container.processor.encode_numbers
    data = pad_to_block(encode_numbers(file.frames, FLOAT if file.scale < 0 else INTEGER))
    _declare_frame_range(container, file.first_frame, len(file.frames))
    # The block numbers are parameters themselves, so setting them can move the blocks.
    data_block = 0
    while data_block != (next_block := 2 + len(container.encode_parameters()) // BLOCK_BYTES):
        data_block = next_block
        container.set_numbers("POINT:DATA_START", data_block)
        if container.find_parameter("ROTATION:DATA_START"):
            pose_block = data_block + len(data) // BLOCK_BYTES
            data_type = FLOAT if pose_block > MAX_WORD and file.poses.size else INTEGER
            container.set_numbers("ROTATION:DATA_START", pose_block, data_type)
    container.header = container.header._replace(data_block=data_block)
    poses = pad_to_block(encode_numbers(file.poses, FLOAT))
    return b"".join([container.encode_header(), container.encode_parameters(), data, poses])
