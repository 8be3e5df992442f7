"""MediaPipe's world landmarks, under the column titles that users' scripts give them."""

import numpy as np
import pytest

from hmp_jax import write_clip
from hmp_jax.formats.clips import parse_clip
from hmp_jax.motion.layouts import get_layout_skeleton

NAMES = get_layout_skeleton("mediapipe").names
WORLD = np.random.default_rng(0).uniform(-1, 1, (3, 33, 3)).round(4)
VISIBILITY = np.full((3, 33), 0.9)
VISIBILITY[1, 25] = 0.02
EXPECTED = np.where(VISIBILITY[..., None] < 0.5, np.nan, WORLD)


def format_cells(titles, frame, index):
    """Returns a landmark's cells. Next to world coordinates, the others are in the image."""
    has_world_titles = any("world" in title for title in titles)
    world = iter(WORLD[frame, index])
    cells = []
    for title in titles:
        if "presence" in title:
            cells.append(1)
        elif "v" in title:
            cells.append(VISIBILITY[frame, index])
        else:
            cells.append(next(world) if "world" in title or not has_world_titles else 0.5)
    return cells


def assert_landmarks_round_trip(rows, output):
    content = "".join(",".join(map(str, row)) + "\n" for row in rows).encode()
    clip = parse_clip("a.csv", content, 30, "mediapipe")
    assert tuple(name.lower() for name in clip.joint_names) == NAMES
    np.testing.assert_array_equal(clip.positions, EXPECTED)
    for append in False, True:
        write_clip(output, clip, after=clip, append=append)
        actual = parse_clip("a.csv", output.read_bytes(), 30, "mediapipe")
        np.testing.assert_array_equal(actual.positions, np.concatenate([EXPECTED] * (1 + append)))


@pytest.mark.parametrize(
    "pattern",
    [
        "x{0} y{0} z{0} v{0}",
        "x{1} y{1} z{1} vis{1}",
        "x_{0} y_{0} z_{0} visibility_{0}",
        "landmark_{0}_x landmark_{0}_y landmark_{0}_z landmark_{0}_v",
        "world_x{0} world_y{0} world_z{0} world_v{0}",
        "{2}_world_x {2}_world_y {2}_world_z {2}_world_visibility",
        "{2}_x {2}_y {2}_z {2}_presence {2}_visibility",
        "{2}_x {2}_y {2}_z {2}_visibility {2}_world_x {2}_world_y {2}_world_z",
        "{2}_x {2}_y {2}_x_world {2}_y_world {2}_z_world {2}_visibility",
    ],
)
def test_wide_table_gives_world_landmarks_and_visibility(tmp_path, pattern):
    titles = [
        title
        for index, name in enumerate(NAMES)
        for title in pattern.format(index, index + 1, name.upper()).split()
    ]
    rows = [
        [cell for index in range(33) for cell in format_cells(pattern.split(), frame, index)]
        for frame in range(3)
    ]
    assert_landmarks_round_trip([titles, *rows], tmp_path / "a.csv")


@pytest.mark.parametrize(
    "header",
    [
        "frame landmark_id x y z visibility",
        "frame_count idx x y z presence visibility",
        "Frame lm_id x y z vis",
        "frame_number name x y z visibility world_x world_y world_z",
        "frame name x y x_world y_world z_world visibility",
    ],
)
def test_long_table_gives_world_landmarks_and_visibility(tmp_path, header):
    titles = header.split()
    rows = [
        [frame, name if "name" in titles else index, *format_cells(titles[2:], frame, index)]
        for frame in range(3)
        for index, name in enumerate(NAMES)
    ]
    assert_landmarks_round_trip([titles, *rows], tmp_path / "a.csv")


def test_speed_column_is_not_a_visibility():
    clip = parse_clip("a.csv", b"hip_x,hip_y,hip_z,hip_v\n1,2,3,0.01\n2,2,3,0.9\n", 30, None)
    assert clip.positions[:, 0, 0].tolist() == [1, 2]
