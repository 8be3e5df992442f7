import struct

import numpy as np
import pytest

from hmp_jax import Clip, UserError, read_clip, write_clip
from hmp_jax.formats.clips import parse_clip

INTEL = 84
DEC = 85
MIPS = 86
POINTS = np.arange(1, 28).reshape(3, 3, 3) * 0.5


def make_c3d(processor, scale):
    """Returns a file with two markers, an angle and analog samples, starting at frame 300."""
    order = ">" if processor == MIPS else "<"

    def encode_integers(*values):
        return struct.pack(f"{order}{len(values)}h", *map(int, values))

    def encode_floats(*values):
        if processor != DEC:
            return struct.pack(f"{order}{len(values)}f", *values)
        packed = (struct.pack("<f", 4 * value) for value in values)
        return b"".join(data[2:] + data[:2] for data in packed)

    def encode_record(group, name, data):
        return (
            struct.pack("bb", len(name), group)
            + name
            + encode_integers(len(data) + 3)
            + data
            + b"\0"
        )

    def encode_strings(*values):
        return bytes([255, 2, 9, len(values)]) + b"".join(value.ljust(9) for value in values)

    header = (
        b"\2P"
        + encode_integers(3, 2, 300, 302, 0)
        + encode_floats(scale)
        + encode_integers(3, 2)
        + encode_floats(59.94)
    )
    parameters = [
        bytes([0, 0, 1, processor]),
        encode_record(-1, b"POINT", b""),
        encode_record(
            1, b"LABELS", encode_strings(b"Anna_LKNE", b"Anna_RKNE", b"Anna_Bend", b"Spare")
        ),
        encode_record(1, b"ANGLES", encode_strings(b"Anna_Bend")),
        encode_record(1, b"UNITS", b"\xff\1\1m"),
        encode_record(-2, b"SUBJECTS", b""),
        encode_record(2, b"LABEL_PREFIXES", encode_strings(b"Anna_")),
    ]
    stored = np.pad(POINTS / max(scale, 0) if scale > 0 else POINTS, ((0, 0), (0, 0), (0, 1)))
    stored[1, 0, 3] = -1
    frames = [
        (encode_integers if scale > 0 else encode_floats)(*frame.ravel(), 99, 99)
        for frame in stored
    ]
    return header.ljust(512, b"\0") + b"".join(parameters).ljust(512, b"\0") + b"".join(frames)


@pytest.mark.parametrize("processor", [INTEL, DEC, MIPS])
@pytest.mark.parametrize("scale", [-0.1, 0.5])
def test_each_processor_and_number_type_is_decoded(processor, scale):
    clip = parse_clip("a.C3D", make_c3d(processor, scale), None, None)
    expected = POINTS[:, :2].copy()
    expected[1, 0] = np.nan
    np.testing.assert_array_equal(clip.positions, expected)
    assert (clip.joint_names, clip.fps, clip.unit_mm) == (("LKNE", "RKNE"), 59.94, 1000)


@pytest.mark.parametrize(
    ("scale", "z_coordinate", "expected"),
    [(-0.1, 1, [0.9, -0.9, 1]), (0.5, 1, [1, -1, 1]), (0.5, 1e5, [0.9, -0.9, 1e5])],
)
def test_ezc3d_reads_a_written_forecast(tmp_path, scale, z_coordinate, expected):
    ezc3d = pytest.importorskip("ezc3d")
    clip = parse_clip("a.c3d", make_c3d(DEC, scale), None, None)
    forecast = Clip(
        np.array([[[0.9, -0.9, z_coordinate], [np.nan] * 3]] * 2), ("Knée", "RKNE"), clip.fps
    )
    write_clip(tmp_path / "a.c3d", forecast, after=clip)
    file = ezc3d.c3d(str(tmp_path / "a.c3d"))
    point = file["parameters"]["POINT"]
    assert (point["LABELS"]["value"], point["UNITS"]["value"]) == (["Knée", "RKNE"], ["m"])
    assert file["header"]["points"]["frame_rate"] == pytest.approx(59.94)
    assert file["header"]["points"]["first_frame"] + 1 == 303
    np.testing.assert_allclose(file["data"]["points"][:3].T, [[expected, [np.nan] * 3]] * 2, 1e-6)
    assert b"Anna" not in (tmp_path / "a.c3d").read_bytes()


def test_real_files_match_ezc3d_in_every_frame(real_data):
    ezc3d = pytest.importorskip("ezc3d")
    for name in "pose2sim_integer", "vicon_no_arms_occluded", "vicon_plugingait_stairs":
        path = real_data / f"data/captures/{name}.c3d"
        clip = read_clip(path)
        file = ezc3d.c3d(str(path))
        order = list(map(file["parameters"]["POINT"]["LABELS"]["value"].index, clip.joint_names))
        np.testing.assert_array_equal(clip.positions, file["data"]["points"][:3].T[:, order])


def test_truncated_or_non_c3d_file_is_rejected():
    with pytest.raises(UserError, match="declares 3 frames but contains 2"):
        parse_clip("a.c3d", make_c3d(INTEL, -1)[:-4], None, None)
    with pytest.raises(UserError, match="not a C3D file"):
        parse_clip("a.c3d", b"text" * 200, None, None)
