import csv

import numpy as np
import pytest

from hmp_jax import Clip, UserError, write_clip
from hmp_jax.formats.clips import parse_clip

TRC = (
    "PathFileType  4\t(X/Y/Z) C:\\Anna\\walk.trc\n"
    "DataRate\tCameraRate\tNumFrames\tNumMarkers\tUnits\t\t\n"
    "  50.0\t\t  100.0\t\t  9\t\t 2\t\t m\n"
    "Frame#\tTime\tAnna:L.Knee\t\t\tAnna:R.Knee\t\t\t\n"
    "\t\tX1\tY1\tZ1\tX2\tY2\tZ2\n"
    "\t\t\t\t\n"
    "7\t-0.02\t\t\t\t0.1234\t2\t3\t\n"
    "8\t0.00\t   NaN\t   NaN\t   NaN\t0\t0\t0\n"
    "9\t0.02\n"
    "10\t0.04\t4\t5\t6\t  \t  \t  \n"
)


@pytest.mark.parametrize("text", [TRC, TRC.replace("50.0", "0"), TRC.replace("\n", "\r\n")])
def test_each_gap_notation_is_assigned_to_its_marker(text):
    clip = parse_clip("a.trc", text.encode(), None, None)
    expected = np.full((4, 2, 3), np.nan)
    expected[0, 1] = (0.1234, 2, 3)
    expected[3, 0] = (4, 5, 6)
    np.testing.assert_array_equal(clip.positions, expected)
    assert (clip.joint_names, clip.fps, clip.unit_mm) == (("L.Knee", "R.Knee"), 50, 1000)


def test_forecast_continues_the_frame_numbers_in_the_same_unit(tmp_path):
    clip = parse_clip("a.trc", TRC.encode(), None, None)
    forecast = Clip(np.array([[[1 / 3, 2, 3], [np.nan] * 3]]), clip.joint_names, 50)
    write_clip(tmp_path / "a.trc", forecast, after=clip)
    text = (tmp_path / "a.trc").read_text()
    _, keys, values, names, axes, _, row = csv.reader(text.splitlines(), delimiter="\t")
    fields = dict(zip(keys, values, strict=True))
    actual = [fields[key] for key in ("DataRate", "NumFrames", "NumMarkers", "Units")]
    assert actual == ["50", "1", "2", "m"]
    assert (names[2::3], axes[-1]) == (["L.Knee", "R.Knee"], "Z2")
    assert row == ["11", "0.0600000", "0.3333", "2.0000", "3.0000", "NaN", "NaN", "NaN"]
    assert "Anna" not in text


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (TRC.replace("\t", ","), "with tabs between"),
        (TRC + "11\t0.06\t1\t2\n", "line 11: 4 values"),
    ],
)
def test_malformed_trc_error_names_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        parse_clip("a.trc", text.encode(), None, None)


def make_trc(names, axes="X1\tY1\tZ1\tX2\tY2\tZ2", declared_count=2, last_row="4\t5\t6\t7\t8\t9\n"):
    return (
        f"DataRate\tNumFrames\n30\t{declared_count}\nFrame#\tTime\t{names}\n\t\t{axes}\n"
        f"1\t0\t1\t2\t3\t4\t5\t6\n2\t0.033\t{last_row}"
    ).encode()


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        (make_trc("Head C7"), ("Head", "C7")),
        (make_trc("Left Knee   C7"), ("Left Knee", "C7")),
        (make_trc("Head\t\t\tC7", "X5\tY5\tZ5\tX6\tY6\tZ6"), ("Head", "C7")),
    ],
)
def test_header_variants_are_parsed(content, expected):
    clip = parse_clip("a.trc", content, None, None)
    assert clip.joint_names == expected
    np.testing.assert_array_equal(clip.positions[1], [[4, 5, 6], [7, 8, 9]])


def test_one_name_for_several_markers_is_rejected():
    with pytest.raises(UserError, match="1 name for the columns of 2 markers"):
        parse_clip("a.trc", make_trc("Left Knee C7"), None, None)


@pytest.mark.parametrize(
    ("last_row", "frame_count"), [("4\t5\t6\t7\t8\t9\n", 2), ("4\t5\t6\t7\t8\t9", 2), ("4\t5", 1)]
)
def test_truncated_file_is_read_with_a_warning(caplog, last_row, frame_count):
    content = make_trc("Head\t\t\tC7", declared_count=60, last_row=last_row)
    assert len(parse_clip("a.trc", content, None, None).positions) == frame_count
    assert f"declares 60 frames but contains {frame_count}" in caplog.text


@pytest.mark.parametrize("surplus", ["\t" * 7, "\tNaN" * 6, "\t\t\t\t1\t2\t3"])
def test_columns_beyond_the_last_marker_are_ignored(surplus):
    content = make_trc("Head\t\t\tC7", last_row=f"4\t5\t6\t7\t8\t9{surplus}\n")
    clip = parse_clip("a.trc", content, None, None)
    np.testing.assert_array_equal(clip.positions[1], [[4, 5, 6], [7, 8, 9]])


def test_titled_column_after_the_last_marker_is_ignored():
    axes = "X1\tY1\tZ1\tX2\tY2\tZ2\tRemarks"
    content = make_trc("Head\t\t\tC7", axes, last_row="4\t5\t6\t7\t8\t9\tchecked\n")
    clip = parse_clip("a.trc", content, None, None)
    np.testing.assert_array_equal(clip.positions[1], [[4, 5, 6], [7, 8, 9]])


def test_first_rows_without_markers_are_gaps_despite_surplus_cells():
    content = make_trc("Head\t\t\tC7", last_row="4\t5\t6\t7\t8\t9" + "\t" * 138 + "\n")
    clip = parse_clip("a.trc", content.replace(b"\t1\t2\t3\t4\t5\t6", b""), None, None)
    np.testing.assert_array_equal(clip.positions, [[[np.nan] * 3] * 2, [[4, 5, 6], [7, 8, 9]]])


def test_row_with_shifted_values_is_rejected():
    with pytest.raises(UserError, match="9 values, not 8"):
        parse_clip("a.trc", make_trc("a\t\t\tb", last_row="\t4\t5\t6\t7\t8\t9\n"), None, None)
