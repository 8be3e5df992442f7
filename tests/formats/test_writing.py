"""Round trips across formats, units, rates, joint orders and edits."""

import dataclasses
import io
import itertools

import numpy as np
import pytest
from builders import make_humanoid_bvh
from hypothesis import given, settings
from hypothesis import strategies as st

from hmp_jax import Clip, UserError, read_clip, read_people, write_clip, write_people
from hmp_jax.formats.c3d_files import parse_c3d
from hmp_jax.formats.clips import FORMATS, parse_clip
from hmp_jax.retargeting.humanoid import LEG_MM

# JSON stores only MediaPipe's landmarks.
EXTENSIONS = [FORMATS[name].extensions[0] for name in FORMATS if not name.startswith("JSON")]
NAMED_EXTENSIONS = [extension for extension in EXTENSIONS if extension not in (".bvh", ".npy")]
WALK = parse_clip("a.bvh", make_humanoid_bvh(frames=30).encode(), None, None)  # in cm, at 60 Hz
LEG_CM = np.hypot(42, 3) + np.hypot(41, 3)


def make_clip(positions=WALK.positions, fps=60, **fields):
    return Clip(positions, WALK.joint_names, fps, **fields)


def write_and_read(path, clip, **options):
    write_clip(path, clip, **options)
    return read_clip(
        path, **({"fps": 60, "layout": WALK.skeleton} if path.suffix == ".npy" else {})
    )


def measure_leg_mm(clip):
    joints = [clip.joint_names.index(f"Left{name}") for name in ("UpLeg", "Leg", "Foot")]
    return np.linalg.norm(np.diff(clip.positions[0, joints], axis=0), axis=-1).sum() * clip.unit_mm


@pytest.mark.parametrize(("first", "second"), list(itertools.product(NAMED_EXTENSIONS, repeat=2)))
@settings(derandomize=True, deadline=None, database=None, max_examples=4)
@given(
    seed=st.integers(0, 2**32 - 1),
    fps=st.sampled_from([24, 29.97, 120, 1000]),
    unit_mm=st.sampled_from([1, 10, 25.4, 56.4, 1000]),
    append=st.booleans(),
)
def test_round_trip_through_any_two_formats(
    tmp_path_factory, first, second, seed, fps, unit_mm, append
):
    rng = np.random.default_rng(seed)
    expected_mm = 10 * WALK.positions[:9] + rng.normal(0, 3, WALK.positions[:9].shape)
    expected_mm[rng.random(expected_mm.shape[:2]) < 0.05] = np.nan
    directory = tmp_path_factory.mktemp("round_trip")
    clip = make_clip(expected_mm[:6] / unit_mm, fps, unit_mm=unit_mm)
    observed = write_and_read(directory / f"first{first}", clip)
    order = rng.permutation(len(WALK.joint_names))
    forecast = Clip(expected_mm[6:, order], np.array(WALK.joint_names)[order], fps, unit_mm=1)
    actual = write_and_read(directory / f"second{second}", forecast, after=observed, append=append)
    assert actual.joint_names == WALK.joint_names
    assert actual.fps == pytest.approx(fps, 1e-4)
    expected_mm = expected_mm if append else expected_mm[6:]
    np.testing.assert_allclose(actual.positions * actual.unit_mm, expected_mm, atol=0.01)


@pytest.mark.parametrize("extension", EXTENSIONS)
@pytest.mark.parametrize("seed", range(3))
def test_round_trip_of_a_bvh_clip(tmp_path, extension, seed):
    clip = parse_clip("a.bvh", make_humanoid_bvh(5, seed, swing=90).encode(), None, None)
    clip = dataclasses.replace(clip, positions=clip.positions - clip.positions[0, 0])
    actual = write_and_read(tmp_path / f"a{extension}", clip)
    assert (actual.joint_names, actual.fps) == (clip.joint_names, 60)
    np.testing.assert_allclose(actual.positions, clip.positions, atol=1e-4)


@pytest.mark.parametrize("extension", [".trc", ".c3d"])
@pytest.mark.parametrize(
    ("scale", "declared_mm", "expected_leg_mm"),
    [
        (1 / 5.64, None, LEG_MM),  # CMU's unit
        (1 / 2.54, None, LEG_MM),  # inches
        (1, None, 10 * LEG_CM),
        (6, None, 6 * LEG_CM),  # a child in mm
        (0.01, 1, 10 * LEG_CM),  # metres declared as mm
        (10, 1000, 10 * LEG_CM),
    ],
)
def test_declared_unit_gives_a_human_size(tmp_path, extension, scale, declared_mm, expected_leg_mm):
    observed = make_clip(WALK.positions[:20] * scale, unit_mm=declared_mm)
    forecast = make_clip(WALK.positions[20:] * scale, unit_mm=declared_mm)
    actual = write_and_read(tmp_path / f"a{extension}", forecast, after=observed)
    assert measure_leg_mm(actual) == pytest.approx(expected_leg_mm, 1e-4)


@pytest.mark.parametrize("extension", [".trc", ".c3d"])
def test_tracker_zeros_are_written_as_gaps(tmp_path, extension):
    positions = WALK.positions.copy()
    positions[3, WALK.joint_names.index("LeftFoot")] = 0
    actual = write_and_read(tmp_path / f"a{extension}", make_clip(positions))
    np.testing.assert_array_equal(np.isnan(actual.positions).all(-1), ~positions.any(-1))


@pytest.mark.parametrize(("axes", "expected"), [([0, 1, 2], "+Y"), ([2, 0, 1], "+Z")])
def test_c3d_screen_axes_follow_the_body(tmp_path, axes, expected):
    write_clip(tmp_path / "a.c3d", make_clip(WALK.positions[..., axes]))
    container = parse_c3d("a.c3d", (tmp_path / "a.c3d").read_bytes()).container
    assert container.get_strings("POINT:Y_SCREEN") == [expected]


@pytest.mark.parametrize(
    ("edit", "tolerance"),
    [
        (lambda positions: positions + [100, 0, -30], 1e-6),
        (lambda positions: positions[10::2], 0),
        (lambda positions: positions[::-1], 0),
        (lambda positions: positions[..., [2, 1, 0]] * [1, 1, -1], 0.2),
    ],
)
def test_bvh_has_replaced_positions_and_rate(tmp_path, edit, tolerance):
    expected = edit(WALK.positions)
    clip = dataclasses.replace(WALK, positions=expected, fps=30)
    actual = write_and_read(tmp_path / "a.bvh", clip)
    assert actual.fps == 30
    np.testing.assert_allclose(actual.positions, expected, rtol=1e-12, atol=tolerance)


@pytest.mark.parametrize(("factor", "message"), [(10, "10 times as long"), (np.nan, "NaN")])
def test_bvh_rejects_positions_that_its_rig_cannot_reach(tmp_path, factor, message):
    clip = dataclasses.replace(WALK, positions=WALK.positions * factor)
    with pytest.raises(UserError, match=message):
        write_clip(tmp_path / "a.bvh", clip)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_append_resamples_and_reorders_the_forecast(tmp_path, extension):
    forecast = Clip(WALK.positions[11::2, ::-1], WALK.joint_names[::-1], 30)
    path = tmp_path / f"a{extension}"
    actual = write_and_read(path, forecast, after=WALK.until(10), append=True)
    assert (actual.joint_names, actual.fps) == (WALK.joint_names, 60)
    np.testing.assert_allclose(actual.positions, WALK.positions, atol=0.2)


def test_append_converts_to_the_undeclared_unit_of_the_observed_clip(tmp_path):
    forecast = make_clip(WALK.positions[10:] / 100, unit_mm=1000)
    actual = write_and_read(tmp_path / "a.npz", forecast, after=WALK.until(10), append=True)
    np.testing.assert_allclose(actual.positions, WALK.positions)


def test_append_rejects_unknown_joints_and_leaves_absent_ones_blank(tmp_path):
    options = {"after": WALK, "append": True}
    with pytest.raises(UserError, match="Tail"):
        write_clip(tmp_path / "a.npz", Clip(np.ones((1, 1, 3)), ["Tail"], 60), **options)
    actual = write_and_read(tmp_path / "a.npz", Clip(np.ones((1, 1, 3)), ["Head"], 60), **options)
    assert np.flatnonzero(actual.positions[-1, :, 0] == 1).tolist() == [4]
    assert np.isnan(actual.positions[-1]).sum() == 3 * (len(WALK.joint_names) - 1)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1252"])
def test_bvh_append_keeps_the_source_text(tmp_path, encoding):
    text = make_humanoid_bvh(frames=30).replace("\n", "\r\n").replace("Head", "Tête")
    observed = parse_clip("a.bvh", text.encode(encoding), None, None)
    forecast = Clip(WALK.positions[-2:], observed.joint_names, 60)
    write_clip(tmp_path / "a.bvh", forecast, after=observed, append=True)
    expected = text.replace("Frames: 30", "Frames: 32").encode(encoding)
    assert (tmp_path / "a.bvh").read_bytes().startswith(expected)


@pytest.mark.parametrize("extension", [".trc", ".c3d"])
@pytest.mark.parametrize("start", [0, 5])
def test_append_writes_the_edits_of_the_observed_clip(tmp_path, extension, start):
    observed = write_and_read(tmp_path / f"in{extension}", make_clip(WALK.positions[:20]))
    edited = observed.positions[start:].copy()
    edited[2, 3] = np.nan
    edited[4, 1] += 5
    observed = dataclasses.replace(observed, positions=edited)
    forecast = make_clip(WALK.positions[20:])
    actual = write_and_read(tmp_path / f"out{extension}", forecast, after=observed, append=True)
    expected = np.concatenate([edited, forecast.positions])
    np.testing.assert_allclose(actual.positions, expected, atol=1e-4)


TRC = (
    "PathFileType\t4\t(X/Y/Z)\tC:\\Anaïs\\walk.trc\r\n"
    "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits\tOrigNumFrames\r\n"
    "50.0\t\t100.0\t  3\t3\tmm\t3\r\n"
    "Frame#\tTime\tAnna:C7\t\t\t*1\t\t\tBert:C7\t\t\r\n"
    "\t\tX1\tY1\tZ1\tX2\tY2\tZ2\tX3\tY3\tZ3\r\n"
    "\t\t\t\r\n"
    "7\t0.12\t1.50\t2\t3\t4\t5\t6\t7\t8\t9\r\n"
    "8\t0.14\t0\t0\t0\t4\t5\t6\t7\t8\t10\r\n"
    "10\t0.18\t1.75\t2\t3\t\t\t\t7\t8\t11\r\n"
)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-16", "windows-1252"])
@pytest.mark.parametrize(("frame_count", "row_count"), [(4, 3), (2, 2)])
def test_trc_append_keeps_the_source_text(tmp_path, frame_count, row_count, encoding):
    (tmp_path / "in.trc").write_bytes(TRC.encode(encoding))
    people = {
        person: clip.until(frame_count) for person, clip in read_people(tmp_path / "in.trc").items()
    }
    forecasts = {"Bert": Clip([[[1, 2, 3]], [[4, 5, 6]]], ["C7"], 50)}
    write_people(tmp_path / "out.trc", forecasts, after=people, append=True)
    *lines, last, end = (tmp_path / "out.trc").read_bytes().decode(encoding).split("\r\n")
    expected = TRC.replace("  3", f"  {row_count + 2}").split("\r\n")[: 6 + row_count]
    assert (lines[:-1], end) == (expected, "")
    expected = [8 + frame_count, (7 + frame_count) / 50, *[np.nan] * 6, 4, 5, 6]
    np.testing.assert_allclose(np.array(last.split("\t"), float), expected)


def test_npz_append_keeps_other_arrays(tmp_path):
    positions = WALK.positions[:20].astype("f")
    constant_arrays = {
        "subject": "Anna",
        "betas": np.arange(10),
        "settings": np.array({"camera": 2}),
    }
    per_frame_arrays = {
        "scores": np.ones((20, 23), "f"),
        "ids": np.arange(20),
        "labels": ["walk"] * 20,
    }
    metadata = {"joint_names": WALK.joint_names, "fps": 60}
    np.savez(
        tmp_path / "in.npz", positions=positions, **metadata, **constant_arrays, **per_frame_arrays
    )
    observed = read_clip(tmp_path / "in.npz").until(15)
    forecast = make_clip(WALK.positions[15:18], radii=np.ones((3, 23)))
    write_clip(tmp_path / "out.npz", forecast, after=observed, append=True)
    with np.load(tmp_path / "out.npz", allow_pickle=True) as actual:
        np.testing.assert_array_equal(actual["positions"], positions[:18], strict=True)
        for key, expected in constant_arrays.items():
            np.testing.assert_array_equal(actual[key], expected)
        np.testing.assert_array_equal(actual["ids"], [*range(15), *[np.nan] * 3])
        np.testing.assert_array_equal(actual["scores"][:, 0], [1] * 15 + [np.nan] * 3)
        assert actual["labels"].tolist() == ["walk"] * 15 + [""] * 3
    assert read_clip(tmp_path / "out.npz").radii[:, 0].tolist() == [0] * 15 + [1] * 3
    write_clip(tmp_path / "alone.npz", forecast, after=observed)
    assert "subject" not in np.load(io.BytesIO((tmp_path / "alone.npz").read_bytes()))


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda: make_clip(fps="30"), "fps must be a number, got '30'"),
        (lambda: make_clip(WALK), "positions must be .* Clip"),
        (lambda: make_clip(unit_mm="mm"), "unit_mm must be .* 'mm'"),
        (lambda: Clip(np.ones((1, 3, 3)), "abc", 30), "joint_names must be .* 'abc'"),
        (lambda: Clip.from_layout(np.ones((1, 17, 3)), 17, 30), "layout must be .* 17"),
        (lambda: WALK.until(1.98), "frame must be an integer, got 1.98"),
        (lambda: WALK.count_frames_until("1"), "seconds must be a number, got '1'"),
        (lambda: read_clip(None), "path must be .* None"),
        (lambda: parse_clip("a.bvh", b"", "30", None), "fps must be a number, got '30'"),
        (lambda: write_clip(WALK, "a.npz"), "path must be .* Clip"),
        (lambda: write_clip("a.npz", WALK.positions), r"clip must be a Clip.*\(30, 23, 3\)"),
        (lambda: write_clip("a.npz", WALK, after=WALK.positions), "after must be a Clip"),
        (lambda: write_people("a.trc", [WALK], after={}), "forecasts must be a mapping"),
    ],
)
def test_wrong_type_names_the_parameter_and_value(call, message):
    with pytest.raises(UserError, match=message):
        call()


def test_masked_positions_become_nan():
    masked = np.ma.masked_greater(np.arange(102).reshape(2, 17, 3), 98)
    for clip in Clip.from_layout(masked, "coco17", 30), Clip(masked, range(17), 30):
        np.testing.assert_array_equal(np.isnan(clip.positions), masked.mask)
