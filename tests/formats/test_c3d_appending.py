"""C3D frame counts and appending, on files from an independent writer and read back by ezc3d."""

import contextlib
import struct

import numpy as np
import pytest

from hmp_jax import Clip, UserError, read_clip, read_people, write_clip, write_people
from hmp_jax.formats.c3d_files import parse_c3d
from hmp_jax.formats.clips import parse_clip

INTEL = 84
DEC = 85
MIPS = 86
LABELS = ["Anna:LKNE", "Anna:RKNE", "Bert:LKNE", "Bert:RKNE", "Anna:LKneeAngles", "*5"]
ANALOG_OFFSETS = [2048, 7]


def make_c3d(
    frame_count=5, parameters=(), header_range=None, processor=INTEL, scale=-1.0, labels=LABELS
):
    """Returns a file with 2 analog channels of 3 samples per frame, and its point positions."""
    order = ">" if processor == MIPS else "<"

    def encode(values):
        values = np.ravel(values, "F")
        if values.dtype.kind == "i":
            return values.astype(f"{order}u2").tobytes()
        if processor == DEC:
            return (4 * values).astype("<f4").view("<u2").reshape(-1, 2)[:, ::-1].tobytes()
        return values.astype(f"{order}f4").tobytes()

    def encode_record(group_id, name, body):
        return struct.pack("bb", len(name), group_id) + name.encode() + encode(len(body) + 2) + body

    defaults = {
        "POINT:USED": len(labels), "POINT:FRAMES": min(frame_count, 65535), "POINT:SCALE": scale,
        "POINT:RATE": 50.0, "POINT:DATA_START": 6, "POINT:LABELS": labels, "POINT:UNITS": ["mm"],
        "POINT:X_SCREEN": ["-Y"], "POINT:Y_SCREEN": ["+Z"], "ANALOG:USED": 2, "ANALOG:RATE": 150.0,
        "ANALOG:LABELS": ["Fz", "EMG"], "ANALOG:OFFSET": ANALOG_OFFSETS, "ANALOG:GEN_SCALE": 1.0,
        "ANALOG:SCALE": [0.5, 2.0], "EVENT:LABELS": ["Foot Strike"], "EVENT:TIMES": [[0.0], [0.04]],
        "SUBJECTS:NAMES": ["Anna", "Bert"],
    }  # fmt: skip
    section = bytes([1, 80, 4, processor])
    groups = []
    for key, value in (defaults | dict(parameters)).items():
        group, name = key.split(":")
        if group not in groups:
            groups.append(group)
            section += encode_record(-len(groups), group, b"\0")
        value = np.array(value)
        if value.dtype.kind == "U":
            width = max(map(len, value))
            body = bytes([255, 2, width, len(value)])
            body += "".join(text.ljust(width) for text in value).encode()
        else:
            size = 2 if value.dtype.kind == "i" else 4
            body = bytes([size, value.ndim, *value.shape]) + encode(value)
        section += encode_record(groups.index(group) + 1, name.strip(), body + b"\4note")
    rng = np.random.default_rng(0)
    words = rng.integers(1, 2000, (frame_count, 4 * len(labels) + 6))
    data = encode((words if scale > 0 else words.astype(float)).T)
    header = b"\2P" + encode([len(labels), 6, *(header_range or (1, frame_count)), 0])
    header += encode(scale) + encode([6, 3]) + encode(50.0)
    content = header.ljust(512, b"\0") + section.ljust(2048, b"\0") + data + bytes(-len(data) % 512)
    positions = words[:, :-6].reshape(frame_count, -1, 4)[..., :3] * (scale if scale > 0 else 1)
    return content, positions


def make_trial(first_frame, last_frame):
    return {
        "TRIAL:ACTUAL_START_FIELD": divmod(first_frame, 65536)[::-1],
        "TRIAL:ACTUAL_END_FIELD": divmod(last_frame, 65536)[::-1],
    }


def make_forecast(clip, frame_count=3, value=100.0):
    shape = (frame_count, *clip.positions.shape[1:])
    return Clip(value + np.arange(np.prod(shape)).reshape(shape), clip.joint_names, clip.fps)


def read_with_ezc3d(path):
    return pytest.importorskip("ezc3d").c3d(str(path))


def assert_parameters_unchanged(before, after, changed=()):
    changed = {"FRAMES", "DATA_START", "ACTUAL_END_FIELD", *changed}
    for group, parameters in before["parameters"].items():
        for name in parameters.keys() - changed:
            np.testing.assert_equal(after["parameters"][group][name], parameters[name], name)


@pytest.mark.parametrize(
    ("frame_count", "parameters", "header_range", "first_frame"),
    [
        (60, make_trial(70001, 70060), (65535, 65535), 70001),
        (60, make_trial(65501, 65560), (65501, 65535), 65501),
        (60, make_trial(1, 900), (101, 160), 101),
        (60, {key: np.reshape(words, (2, 1)) for key, words in make_trial(1, 60).items()}, None, 1),
        (200, {}, (0, 199), 0),
        (200, {}, (1, 1000), 1),
        (200, {"POINT:FRAMES": 1000}, None, 1),
        (200, {"POINT:FRAMES": 199}, None, 1),
        (70000, {"POINT:LONG_FRAMES": 70000.0}, (501, 65535), 501),
        (70000, {}, (501, 65535), 501),
        (5, {"PROCESSING:Bodymass": 60.0, "PROCESSING:Bodymass ": 60.0}, None, 1),
    ],
)  # fmt: skip
def test_frame_count_under_each_convention(frame_count, parameters, header_range, first_frame):
    content, expected = make_c3d(frame_count, parameters, header_range, labels=["LKNE"])
    clip = parse_clip("a.c3d", content, None, None)
    np.testing.assert_array_equal(clip.positions, expected)
    assert clip.style.first_frame == first_frame


def test_stale_count_is_ignored_despite_nonzero_padding():
    content, expected = make_c3d(200, {"POINT:FRAMES": 20}, labels=["LKNE"])
    content = content[: 2560 + 200 * 40].ljust(len(content), b"\xff")
    np.testing.assert_array_equal(parse_clip("a.c3d", content, None, None).positions, expected)


def test_truncated_file_is_rejected_despite_a_smaller_stale_count():
    content, _ = make_c3d(200, header_range=(1, 20))
    with pytest.raises(UserError, match="declares 200 frames but contains 100"):
        parse_clip("a.c3d", content[: 2560 + 100 * 120], None, None, "Anna")


@pytest.mark.parametrize(
    ("processor", "scale", "value"),
    [(INTEL, -0.1, 100), (DEC, -0.1, 100), (INTEL, 0.5, 100), (DEC, 0.5, 100), (INTEL, 0.5, 1e5)],
)
@pytest.mark.parametrize("retained_count", [5, 3])
def test_append_keeps_all_content(tmp_path, processor, scale, value, retained_count):
    content, _ = make_c3d(5, make_trial(1, 5), None, processor, scale)
    (tmp_path / "in.c3d").write_bytes(content)
    observed = read_clip(tmp_path / "in.c3d", person="Bert").until(retained_count)
    forecast = make_forecast(observed, value=value)
    write_clip(tmp_path / "out.c3d", forecast, after=observed, append=True)

    before = read_with_ezc3d(tmp_path / "in.c3d")
    after = read_with_ezc3d(tmp_path / "out.c3d")
    assert_parameters_unchanged(before, after, ["SCALE"] if value > 2**15 else [])
    assert list(after["parameters"]["TRIAL"]["ACTUAL_END_FIELD"]["value"]) == [
        retained_count + 3,
        0,
    ]
    expected = np.full((retained_count + 3, 6, 3), np.nan)
    expected[:retained_count] = before["data"]["points"][:3].T[:retained_count]
    expected[retained_count:, 2:4] = forecast.positions
    np.testing.assert_array_equal(after["data"]["points"][:3].T, expected)
    expected = np.pad(before["data"]["analogs"][0, :, : 3 * retained_count], ((0, 0), (0, 9)))
    np.testing.assert_array_equal(after["data"]["analogs"][0], expected)


@pytest.mark.parametrize("scale", [-1.0, 0.5])
def test_append_for_several_people_keeps_big_endian_frames_and_names(tmp_path, scale):
    content, positions = make_c3d(processor=MIPS, scale=scale)
    (tmp_path / "in.c3d").write_bytes(content)
    people = read_people(tmp_path / "in.c3d")
    forecasts = {"Bert": make_forecast(people["Bert"]), "Anna": make_forecast(people["Anna"], 3, 7)}
    write_people(tmp_path / "out.c3d", forecasts, after=people, append=True)
    assert content[2560 : 2560 + 5 * 60] in (tmp_path / "out.c3d").read_bytes()
    for person, points in ("Anna", slice(0, 2)), ("Bert", slice(2, 4)):
        expected = np.concatenate([positions[:, points], forecasts[person].positions])
        actual = read_clip(tmp_path / "out.c3d", person=person).positions
        np.testing.assert_array_equal(actual, expected)


@pytest.mark.filterwarnings("ignore")
def test_corrupt_file_is_appended_to_or_rejected(tmp_path):
    rng = np.random.default_rng(0)
    original, _ = make_c3d(5, make_trial(1, 5), labels=["LKNE"], scale=0.5)
    appended_count = 0
    for _ in range(200):
        content = np.frombuffer(original, np.uint8).copy()
        content[rng.choice(np.r_[:24, 512:1200], 2)] = rng.choice([0, 1, 4, 127, 255], 2)
        with contextlib.suppress(UserError):
            observed = parse_clip("a.c3d", content.tobytes(), None, None)
            write_clip(tmp_path / "a.c3d", make_forecast(observed), after=observed, append=True)
            appended_count += 1
    assert appended_count > 100


def test_append_past_frame_65535(tmp_path):
    content, positions = make_c3d(65534, labels=["LKNE"])
    observed = parse_clip("a.c3d", content, None, None)
    write_clip(tmp_path / "out.c3d", make_forecast(observed), after=observed, append=True)
    file = parse_c3d("out.c3d", (tmp_path / "out.c3d").read_bytes())
    assert len(file.frames) == file.container.get_count("POINT:LONG_FRAMES") == 65537
    assert file.container.get_numbers("TRIAL:ACTUAL_END_FIELD") == [1, 1]


def test_forecast_without_append_has_screen_axes_and_frame_numbers_but_no_names(tmp_path):
    content, _ = make_c3d(5, make_trial(70001, 70005), (65535, 65535))
    observed = parse_clip("a.c3d", content, None, None, "Anna")
    write_clip(tmp_path / "out.c3d", make_forecast(observed), after=observed)
    assert b"Anna" not in (tmp_path / "out.c3d").read_bytes() and "Anna" not in repr(observed)
    assert read_clip(tmp_path / "out.c3d").style.first_frame == 70006
    point = read_with_ezc3d(tmp_path / "out.c3d")["parameters"]["POINT"]
    assert (point["X_SCREEN"]["value"], point["Y_SCREEN"]["value"]) == (["-Y"], ["+Z"])


def test_more_than_255_points_are_written(tmp_path):
    positions = np.arange(1.0, 1801).reshape(2, 300, 3)
    names = [f"M{index}" for index in range(300)]
    write_clip(tmp_path / "a.c3d", Clip(positions, names, 30))
    assert read_clip(tmp_path / "a.c3d").joint_names == tuple(names)
    actual = read_with_ezc3d(tmp_path / "a.c3d")["data"]["points"][:3].T
    np.testing.assert_array_equal(actual, positions)


@pytest.mark.parametrize("point_count", [0, 1])
def test_segment_poses_are_read_and_preserved(tmp_path, point_count):
    file = pytest.importorskip("ezc3d").c3d()
    poses = np.random.default_rng(0).integers(1, 900, (4, 4, 2, 20)).astype(float)
    file["parameters"]["POINT"]["RATE"]["value"] = [30]
    file["parameters"]["POINT"]["LABELS"]["value"] = ["C7"] * point_count
    file["data"]["points"] = np.ones((4, point_count, 20)).cumsum(-1)
    file.add_parameter("ROTATION", "RATE", [30])
    file.add_parameter("ROTATION", "LABELS", ["head_4X4", "l_shank_4X4"])
    file["data"]["rotations"] = poses
    file.write(str(tmp_path / "in.c3d"))
    observed = read_clip(tmp_path / "in.c3d")
    forecast = make_forecast(observed, 40)
    write_clip(tmp_path / "out.c3d", forecast, after=observed, append=True)
    actual = read_with_ezc3d(tmp_path / "out.c3d")["data"]["rotations"]
    np.testing.assert_array_equal(actual[..., :20], poses)
    assert actual.shape[-1] == 60 and np.isnan(actual[:3, :3, :, 20:]).all()
    if not point_count:
        assert observed.joint_names == ("head", "l_knee")
        np.testing.assert_array_equal(observed.positions, poses[:3, 3].T)
        np.testing.assert_array_equal(actual[:3, 3, :, 20:].T, forecast.positions)


@pytest.mark.parametrize(
    "name", ["pose2sim_integer", "vicon_no_arms_occluded", "vicon_plugingait_stairs"]
)
def test_append_keeps_real_files(real_data, tmp_path, name):
    path = real_data / f"data/captures/{name}.c3d"
    observed = read_clip(path)
    write_clip(tmp_path / "out.c3d", make_forecast(observed), after=observed, append=True)
    before = read_with_ezc3d(path)
    after = read_with_ezc3d(tmp_path / "out.c3d")
    assert_parameters_unchanged(before, after)
    np.testing.assert_array_equal(after["data"]["points"][..., :-3], before["data"]["points"])
    analogs = before["data"]["analogs"]
    np.testing.assert_array_equal(after["data"]["analogs"][..., : analogs.shape[-1]], analogs)
    assert not after["data"]["analogs"][..., analogs.shape[-1] :].any()
