"""Behaviour common to TRC, C3D and tables: real files, people, resampling and fuzzing."""

import contextlib
import json
import subprocess
import sys

import numpy as np
import pytest
from conftest import ROOT
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays

from hmp_jax import Clip, UserError, read_clip, read_people, write_clip, write_people
from hmp_jax.formats.clips import get_clip_format, parse_clip, parse_people

EXTENSIONS = [".trc", ".c3d", ".csv", ".tsv"]
DETERMINISTIC = settings(derandomize=True, deadline=None, database=None, max_examples=25)
POSITIONS = np.random.default_rng(0).uniform(-900, 900, (6, 3, 3)).round(2)
NAMES = ("LKNE", "RKNE", "C7")


def make_table(header, rows):
    return "\n".join([header, *(",".join(map(str, row)) for row in rows)]).encode()


def test_real_captures_match_the_reference_values(real_data):
    reference = json.loads((real_data / "reference/capture_positions.json").read_text())
    del reference["_about"]
    marker_counts = {"vicon_plugingait_stairs.c3d": 39, "vicon_trajectories_static.csv": 35}
    assert len(reference) == 12
    for name, expected in reference.items():
        clip = read_clip(real_data / "data/captures" / name)
        point_count = marker_counts.get(name, expected["points"])
        assert clip.positions.shape == (expected["frames"], point_count, 3), name
        assert clip.fps == pytest.approx(expected["fps"], abs=1e-4), name
        declares_unit = name.endswith((".trc", ".c3d"))
        assert clip.unit_mm == ({"m": 1000, "mm": 1}[expected["unit"]] if declares_unit else None)
        if name not in marker_counts:
            assert np.isnan(clip.positions[..., 0]).sum() == expected["missing_samples"], name
        first = {"index": 30, "positions": expected["frame_30"]}
        for frame in first, expected.get("other_frame", first):
            for joint, value in frame["positions"].items():
                actual = clip.positions[frame["index"], clip.joint_names.index(joint)]
                np.testing.assert_allclose(actual, value or np.nan, atol=1e-6, err_msg=name)


@pytest.mark.parametrize("extension", EXTENSIONS)
def test_people_are_read_separately_and_written_anonymously(tmp_path, extension):
    labels = [f"{person}:{name}" for person in ("Anna", "Bert") for name in NAMES]
    positions = np.concatenate([POSITIONS, POSITIONS + 5], 1)
    source = tmp_path / f"in{extension}"
    output = tmp_path / f"out{extension}"
    write_clip(source, Clip(positions, labels, 50))
    with pytest.raises(UserError, match="several people: Anna, Bert"):
        read_clip(source)
    with pytest.raises(UserError, match="person='Carl' is not in .*, which contains Anna, Bert"):
        read_clip(source, person="Carl")
    assert read_clip(source, person="Bert").joint_names == NAMES

    people = read_people(source)
    forecasts = {person: Clip(clip.positions[:2] + 1, NAMES, 50) for person, clip in people.items()}
    write_people(output, forecasts, after=people)
    assert b"Anna" not in output.read_bytes()
    actual = read_people(output)
    assert list(actual) == ["Person1", "Person2"]
    expected = POSITIONS[:2] + 6
    np.testing.assert_allclose(actual["Person2"].positions, expected, atol=1e-3)
    with pytest.raises(UserError, match="only one person"):
        write_people(tmp_path / "out.npz", forecasts, after=people)


BODY = ["Head", "Neck", "L_Hip", "R_Hip", "L_Knee", "R_Knee", "L_Toe", "R_Toe", "Back", "Chest"]
SIDED_LABELS = [f"{side}_{name}" for side in ("left", "right") for name in BODY]


@pytest.mark.parametrize(
    ("labels", "expected"),
    [
        ([f"Anna_{name}" for name in BODY], {"Anna": BODY}),
        (
            [f"{person}_{name}" for person in ("Al", "Bo") for name in BODY],
            {"Al": BODY, "Bo": BODY},
        ),
        ([*(f"Anna:{name}" for name in BODY), "Bat:Tip", "Floor"], {"Anna": [*BODY, "Floor"]}),
        (SIDED_LABELS, {"": SIDED_LABELS}),
        (
            ["RK", "RK", "*3", "Left Knee Angle", "PELO", "PELA", "LTIP"],
            {"": ["RK", "RK (2)", "LTIP"]},
        ),
    ],
)
def test_label_prefixes_assign_markers_to_people(labels, expected):
    header = ",".join(f"{label} {axis}" for label in labels for axis in "XYZ")
    people = parse_people("a.csv", make_table(header, [range(3 * len(labels))]), 30, None)
    assert {person: list(clip.joint_names) for person, clip in people.items()} == expected


def parse_linear_motion(times, measured_times=None):
    """Returns the clip of a table with rows at `times` and a point at x = 10 * measured_times."""
    measured_times = times if measured_times is None else measured_times
    rows = [
        (time, 10 * measured_time, 1, 2)
        for time, measured_time in zip(times, measured_times, strict=True)
    ]
    return parse_clip("a.csv", make_table("time,a_x,a_y,a_z", rows), None, None)


def test_irregular_times_are_resampled():
    times = np.cumsum([0, *np.random.default_rng(0).uniform(0.02, 0.06, 50)])
    clip = parse_linear_motion(times + 1000, times)
    assert clip.fps == pytest.approx(50 / times[-1])
    np.testing.assert_allclose(clip.positions[:, 0, 0], np.arange(51) * 10 / clip.fps, atol=1e-6)


def test_duplicate_poses_are_interpolated_and_extrapolated():
    clip = parse_linear_motion(np.arange(30) / 100, np.arange(30) // 3 * 0.03)
    np.testing.assert_allclose(clip.positions[:, 0, 0], np.arange(30) / 10)


def test_stationary_segment_is_not_interpolated():
    measured_times = np.maximum(np.arange(60) - 40, 0) / 100
    np.testing.assert_array_equal(
        parse_linear_motion(np.arange(60) / 100, measured_times).positions[:, 0, 0],
        10 * measured_times,
    )


def test_short_dropout_is_interpolated_and_long_dropout_is_nan():
    clip = parse_linear_motion(np.delete(np.arange(60), [5, *range(20, 40)]) / 50)
    expected = np.arange(60) / 5
    expected[20:40] = np.nan
    assert clip.fps == 50
    np.testing.assert_allclose(clip.positions[:, 0, 0], expected)


@pytest.mark.parametrize("ticks_per_second", [1, 1e3, 1e6])
def test_rounded_times_in_any_unit_give_the_rate_without_resampling(ticks_per_second):
    exact_times = np.arange(200) / 120
    clip = parse_linear_motion((exact_times * 1000).round() * ticks_per_second / 1000, exact_times)
    assert clip.fps == 120
    np.testing.assert_array_equal(clip.positions[:, 0, 0], 10 * exact_times)


@pytest.mark.parametrize("extension", EXTENSIONS)
@DETERMINISTIC
@given(data=st.data())
def test_round_trip_of_arbitrary_clips(extension, data):
    name_strategy = st.text("abé骨1 =+-@'\",;._", min_size=1, max_size=6).map(
        lambda stem: " ".join(stem.split()) + "k"
    )
    names = data.draw(st.lists(name_strategy, min_size=1, max_size=4, unique=True))
    frame_count = data.draw(st.integers(2, 5))
    fps = data.draw(st.sampled_from([24, 59.94, 250]))
    positions = data.draw(arrays(float, (frame_count, len(names), 3), elements=st.floats(1, 2000)))
    positions += np.arange(frame_count)[:, None, None] * 2000.5
    positions[data.draw(arrays(bool, (frame_count, len(names))))] = np.nan
    content = get_clip_format(extension).write(Clip(positions, names, fps), None, False)
    actual = parse_clip(extension, content, None, None)
    assert actual.joint_names == tuple(names)
    assert actual.fps == pytest.approx(fps, 1e-4)
    np.testing.assert_allclose(actual.positions, positions, atol=1e-3)


@pytest.mark.parametrize("extension", [".trc", ".c3d", ".csv"])
@settings(DETERMINISTIC, max_examples=80)
@given(data=st.data())
def test_corrupt_file_parses_or_raises_user_error(extension, data):
    content = bytearray(get_clip_format(extension).write(Clip(POSITIONS, NAMES, 50), None, False))
    replacements = st.sampled_from(
        [b"\t", b",", b"\n", b'"', b"9e99", b"nan", b"\0", b"\xff", b"-", b""]
    )
    for _ in range(data.draw(st.integers(1, 4))):
        offset = data.draw(st.integers(0, len(content)))
        replacement = data.draw(replacements)
        content[offset : offset + data.draw(st.sampled_from([len(replacement), 0, 30]))] = (
            replacement
        )
    with contextlib.suppress(UserError):
        assert len(parse_clip(extension, bytes(content), None, None).positions)


def test_importing_formats_imports_neither_jax_nor_pyarrow():
    code = "import sys, hmp_jax.formats.clips; print({'jax', 'pyarrow'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], cwd=ROOT).strip() == b"set()"
