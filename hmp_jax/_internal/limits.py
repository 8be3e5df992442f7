"""Size limits on users' input, each far above the size of real recordings."""

from hmp_jax._internal.errors import require

MAX_FILE_BYTES = 2**31
MAX_JOINTS = 1000
MAX_FRAMES = 2_000_000
MAX_JOINT_FRAMES = 50_000_000
MAX_COLUMNS = 20_000
MAX_CELLS = 400_000_000
MAX_HEADER_LINES = 200
MAX_HEADER_BYTES = 2**20
MAX_JOINT_DEPTH = 100
MAX_DIRECTORY_DEPTH = 12
FPS_RANGE = (1.0, 2000.0)


def check_file_size(name: object, byte_count: int) -> None:
    require(
        byte_count <= MAX_FILE_BYTES,
        f"{name} is {byte_count:,} bytes long; the limit is {MAX_FILE_BYTES:,}.",
    )


def check_clip_size(name: object, frame_count: int, joint_count: int) -> None:
    require(
        joint_count <= MAX_JOINTS,
        f"{name} has {joint_count:,} joints; the limit is {MAX_JOINTS:,}.",
    )
    require(
        frame_count <= MAX_FRAMES,
        f"{name} has {frame_count:,} frames; the limit is {MAX_FRAMES:,}.",
    )
    require(
        frame_count * joint_count <= MAX_JOINT_FRAMES,
        f"{name} has {frame_count:,} frames of {joint_count:,} joints; "
        f"the limit on their product is {MAX_JOINT_FRAMES:,}.",
    )


def check_table_size(name: object, row_count: int, column_count: int) -> None:
    require(
        column_count <= MAX_COLUMNS,
        f"{name} has {column_count:,} columns; the limit is {MAX_COLUMNS:,}.",
    )
    require(
        row_count * column_count <= MAX_CELLS,
        f"{name} has {row_count:,} rows of {column_count:,} columns; "
        f"the limit on their product is {MAX_CELLS:,}.",
    )


def check_fps(name: object, fps: float) -> None:
    require(
        FPS_RANGE[0] <= fps <= FPS_RANGE[1],
        f"{name} has a frame rate of {fps:g} Hz; "
        f"it must be between {FPS_RANGE[0]:g} and {FPS_RANGE[1]:g}.",
    )
