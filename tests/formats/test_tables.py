import csv

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hmp_jax import Clip, UserError, read_clip, write_clip
from hmp_jax.formats.clips import get_clip_format, parse_clip, parse_people

# Every table below contains these two frames of `head` and `toe`.
EXPECTED = np.array([[[1.5, 2, 3], [4, 5, 6]], [[7, 8, 9], [np.nan] * 3]])
ROWS = "1.5,2,3,4,5,6\n7,8,9,,,\n"
PLAIN = "head_x,head_y,head_z,toe_x,toe_y,toe_z\n"
NEXUS = (
    "Model Outputs\n50\n,,Anna:LHip,,\nFrame,Sub Frame,X,Y,Z\n,,mm,mm,mm\n1,0,9,9,9\n\n"
    "Trajectories\n50\n,,Anna:head,,,Anna:toe,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n,,mm,mm,mm,mm,mm,mm\n"
    "11,0,1.5,2,3,4,5,6\n12,0,7,8,9,,,\n\nDevices\n1000\nFrame,Fx\n1,2\n"
)
QUALISYS = (
    "NO_OF_FRAMES\t1\nFREQUENCY\t50\nDESCRIPTION\tAnna\nMARKER_NAMES\thead\ttoe\n"
    "Frame\tTime\thead X\thead Y\thead Z\ttoe X\ttoe Y\ttoe Z\t\n"
    "-1\t-0.02\t1.5\t2\t3\t4\t5\t6\n0\t0\t7\t8\t9\t0.000\t0.000\t0.000\n"
)
MOTIVE = (
    "Format Version,1.23,Take Name,Anna,Export Frame Rate,50.000,Length Units,Meters\n\n"
    ",Type,Bone,Bone,Bone,Bone,Bone,Bone,Bone,Marker,Marker,Marker\n"
    f",Name{',Anna:head' * 7}{',Anna:toe' * 3}\n,ID,1,1,1,1,1,1,1,2,2,2\n"
    f",{',Rotation' * 4}{',Position' * 6}\nFrame,Time (Seconds),X,Y,Z,W,X,Y,Z,X,Y,Z\n"
    "0,0,0,0,0,1,1.5,2,3,4,5,6\n1,0.02,0,0,0,1,7,8,9,,,\n"
)
LONG = (
    "Frame,Landmark,Landmark_X,Landmark_Y,Landmark_Z\n0,head,1.5,2,3\n0,toe,4,5,6\n1,head,7,8,9\n"
)
SEMICOLONS = (
    "Time (ms);head.x;head.y;head.z;toe.x;toe.y;toe.z\r\n0;1,5;2;3;4;5;6\r\n20;7;8;9;;;\r\n"
)
TABLES = {
    "plain": PLAIN + ROWS,
    "axis first": "X_head,Y_head,Z_head,X_toe,Y_toe,Z_toe\n" + ROWS,
    "pos": "head_posX,head_posY,head_posZ,toe_posX,toe_posY,toe_posZ\n" + ROWS,
    "homogeneous": "head[0],head[1],head[2],head[3],toe[0],toe[1],toe[2],toe[3]\n"
    "1.5,2,3,1,4,5,6,1\n7,8,9,1,,,,\n",
    "other columns": "note,head_z,head_y,head_x,head_visibility,toe_x,toe_y,toe_z,toe_rot_x,"
    'toe_rot_y,toe_rot_z\n"a, b",3,2,1.5,1,4,5,6,0,0,0\nc,9,8,7,1,NaN,NaN,NaN,0,0,0\n',
    "saved by a spreadsheet": "\ufeffAnna,,,,,\r,,,,,\r"
    + (PLAIN + ROWS + ",,,,,\n").replace("\n", "\r"),
    "ragged": PLAIN + "1.5, 2, 3, 4, 5, 6,\n\n# lost the toe\n" + PLAIN + "7,8,9\n",
    "semicolons": SEMICOLONS,
    "long": LONG,
    "mixed line ends": LONG.replace("6\n", "6\r"),
    "long, sorted by joint": "t,joint,x,y,z\n0.02,head,7,8,9\n0,HEAD,1.5,2,3\n0,toe,4,5,6\n",
    "nexus": NEXUS,
    "qualisys": QUALISYS,
    "qualisys without titles": "FREQUENCY\t50\nMARKER_NAMES\thead\ttoe\n"
    "1.5\t2\t3\t4\t5\t6\n7\t8\t9\t0\t0\t0\n",
    "qualisys with reordered columns": "MARKER_NAMES\ttoe\thead\n"
    + (PLAIN + ROWS).replace(",", "\t"),
    "motive": MOTIVE,
    "captury": "Frames;2\n;headPositions;;;headAngles;;;toePositions;;\n;X;Y;Z;X;Y;Z;X;Y;Z\n"
    ";mm;mm;mm;deg;deg;deg;mm;mm;mm\n0;1.5;2;3;0;0;0;4;5;6\n1;7;8;9;0;0;0;;;\nCameras;1\n0;1;2\n",
}


@pytest.mark.parametrize("convention", TABLES)
def test_each_convention_is_read_and_written_without_the_subject_name(tmp_path, convention):
    source = tmp_path / "in.csv"
    output = tmp_path / "out.csv"
    source.write_bytes(TABLES[convention].encode())
    clip = read_clip(source, fps=50)
    assert clip.joint_names == ("head", "toe")
    assert clip.unit_mm == {"nexus": 1, "captury": 1, "motive": 1000}.get(convention)
    np.testing.assert_array_equal(clip.positions, EXPECTED)

    write_clip(output, Clip(EXPECTED + 10, clip.joint_names, 50), after=clip, append=True)
    actual = read_clip(output, fps=50)
    np.testing.assert_array_equal(actual.positions, np.concatenate([EXPECTED, EXPECTED + 10]))
    assert (actual.joint_names, actual.unit_mm) == (clip.joint_names, clip.unit_mm)

    write_clip(output, Clip(EXPECTED + 10, clip.joint_names, 50), after=clip)
    np.testing.assert_array_equal(read_clip(output, fps=50).positions, EXPECTED + 10)
    assert "Anna" not in output.read_text() + repr(clip)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        (
            NEXUS,
            "Trajectories\n50\n,,head,,,toe,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z\n,,mm,mm,mm,mm,mm,mm\n"
            "13,0,1.2,0.0,0.0,1500.0,0.0,-2.0\n",
        ),
        (
            QUALISYS,
            "NO_OF_FRAMES\t1\nFREQUENCY\t50\nDESCRIPTION\t--\nMARKER_NAMES\thead\ttoe\n"
            "Frame\tTime\thead X\thead Y\thead Z\ttoe X\ttoe Y\ttoe Z\n"
            "1\t0.0200000\t1.2\t0.0\t0.0\t1500.0\t0.0\t-2.0\n",
        ),
        (SEMICOLONS, SEMICOLONS.split("0;")[0] + "40,0000;1,2;0,0;0,0;1500,0;0,0;-2,0\r\n"),
        (LONG, LONG.split("0,")[0] + "2,head,1.2,0.0,0.0\n2,toe,1500.0,0.0,-2.0\n"),
    ],
)
def test_forecast_continues_its_input_in_the_same_style(tmp_path, text, expected):
    clip = parse_clip("in.csv", text.encode(), 50, None)
    forecast = Clip(np.array([[[1.23, 0, 0], [1500, 0, -2]]]), clip.joint_names, 50)
    write_clip(tmp_path / "out.csv", forecast, after=clip)
    assert (tmp_path / "out.csv").read_bytes().decode() == expected


def test_formula_like_names_are_escaped(tmp_path):
    names = ("=1+1", "@a", 'b,"c"')
    write_clip(tmp_path / "a.csv", Clip(np.arange(18).reshape(2, 3, 3), names, 25))
    _, row = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    actual = [float(row[key]) for key in ("Frame", "Time", "'=1+1_x", "'@a_y", 'b,"c"_z')]
    assert actual == [2, 0.04, 9, 13, 17]
    assert read_clip(tmp_path / "a.csv").joint_names == names


def test_numbered_joints_are_named_by_layout_and_written_as_numbers(tmp_path):
    rows = "".join(f"0,{joint},{joint},0,1\n" for joint in reversed(range(17)))
    content = f"Frame,Landmark_ID,X,Y,Z\n{rows}".encode()
    assert parse_clip("a.csv", content, 30, "mediapipe").joint_names[0] == "16"
    clip = parse_clip("a.csv", content, 30, "coco17")
    assert clip.positions[0, clip.joint_names.index("left_hip"), 0] == 11
    write_clip(tmp_path / "a.csv", clip, after=clip)
    assert "\n1,11,11.00,0.00,1.00\n" in (tmp_path / "a.csv").read_text()


def test_person_column_separates_people():
    rows = "0,7,1,1,1,2,2,2\n0,9,3,3,3,4,4,4\n1,9,5,5,5,6,6,6\n"
    people = parse_people("a.csv", f"frame,body_id,{PLAIN}{rows}".encode(), 30, None)
    np.testing.assert_array_equal(people["7"].positions[..., 0], [[1, 2], [np.nan, np.nan]])
    np.testing.assert_array_equal(people["9"].positions[..., 0], [[3, 4], [5, 6]])


def test_person_header_row_separates_people():
    header = "who,Al,,,Al,,,Bo,,,Bo,,\npart" + ",head,,,toe,," * 2 + "\nFrame" + ",x,y,z" * 4
    people = parse_people("a.csv", f"{header}\n0{',1' * 9},4,5,6".encode(), 30, None)
    assert people["Bo"].joint_names == ("head", "toe")
    assert people["Bo"].positions[0, 1].tolist() == [4, 5, 6]


def test_table_of_several_blocks_is_read_completely(monkeypatch):
    monkeypatch.setattr("hmp_jax.formats.delimited._BLOCK_BYTES", 1)
    for text in TABLES["long"], TABLES["ragged"], SEMICOLONS:
        np.testing.assert_array_equal(
            parse_clip("a.csv", text.encode(), 50, None).positions, EXPECTED
        )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (PLAIN + ROWS, "no frame rate.*--fps"),
        (PLAIN, "contains no frames"),
        ("file,label\na.bvh,walk\n", "not a table of points"),
        ("head_x,head_y,toe_x,toe_y\n1,2,3,4\n", "2D points"),
        ("head_x,head_y,head_z,toe_x,toe_y\n1,2,3,4,5\n", "no z column for toe"),
        ("X,Y,Z,X,Y,Z\n" + ROWS, "X, Y and Z columns without point names"),
        (PLAIN + ROWS + "1,2,3,4,5\n", "line 4: 5 values, not 6"),
        (PLAIN + ROWS + "1,5,2,3,4,5,6\n", "line 4: 7 values, not 6"),
        (PLAIN + "1,2,3,4,5,6,\n1,5,2,3,4,5,6\n", "line 3: 7 values, not 6"),
        (PLAIN + ROWS + "1,2,#DIV/0!,4,5,6\n", "line 4, column 3: '#DIV/0!'"),
        (PLAIN + ROWS + "#REF!,2,3,4,5,6\n", "line 4, column 1: '#REF!'"),
        (PLAIN + "1,2,inf,4,5,6\n", "line 2, column 3: 'inf'"),
        (PLAIN + '987,"1,234",345,12,800,"1,500"\n', "thousands separators"),
        (SEMICOLONS + "10;1;2;3;4;5;6", "time decreases from 0.02 to 0.01 in data row 3"),
        (LONG + "1,head,0,1,2\n", "data rows 3 and 4 give one point two positions"),
        (f"class,{PLAIN}walk,1,2,3,4,5,6\nTotal,1,2,3,4,5,6\n", "summary row, 'Total'"),
        (NEXUS.split("Trajectories")[0], "Model Outputs but no Trajectories"),
    ],
)
def test_malformed_table_error_names_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        parse_clip("a.csv", text.encode(), None, None)


def make_timed_table(times, frames=None, time_title="Time"):
    """Returns a table whose point is at x = frame number, with a Frame column if given."""
    titles = f"{time_title},a_x,a_y,a_z" + ("" if frames is None else ",Frame")
    rows = [
        f"{time},{frame},1,2" + ("" if frames is None else f",{frame}")
        for time, frame in zip(times, range(len(times)) if frames is None else frames, strict=True)
    ]
    return "\n".join([titles, *rows]).encode()


@pytest.mark.parametrize("has_frames", [False, True])
@pytest.mark.parametrize(
    ("fps", "decimals"), [(120, 2), (90, 2), (60, 2), (240, 2), (30, 1), (119.88, 2), (960, 3)]
)
def test_rate_is_fitted_to_coarsely_rounded_times(fps, decimals, has_frames):
    frames = np.arange(3000)
    times = (12.3456 + frames / fps).round(decimals)
    for requested_fps in None, fps:
        content = make_timed_table(times, frames if has_frames else None, "Time (s)")
        clip = parse_clip("a.csv", content, requested_fps, None)
        assert clip.fps == fps
        np.testing.assert_array_equal(clip.positions[:, 0, 0], frames)


@pytest.mark.parametrize("fps", [100, 120])
def test_skipped_frames_are_interpolated_despite_rounded_times(fps):
    frames = np.delete(np.arange(200), [20, 21, 22, 90, 150])
    clip = parse_clip("a.csv", make_timed_table((frames / fps).round(2), frames), None, None)
    assert clip.fps == fps
    np.testing.assert_allclose(clip.positions[:, 0, 0], np.arange(200))


@pytest.mark.parametrize(
    ("fps", "ticks_per_second"), [(30, 1e7), (60, 1e7), (25, 1e6), (30, 1e9), (5, 1e3)]
)
def test_unambiguous_time_unit_is_inferred(fps, ticks_per_second):
    content = make_timed_table(np.rint(np.arange(90) / fps * ticks_per_second))
    assert parse_clip("a.csv", content, None, None).fps == fps


def test_ambiguous_time_unit_requires_fps():
    content = make_timed_table(np.rint(np.arange(90) / 120 * 1e7))
    with pytest.raises(UserError, match="12 Hz in microseconds or 120 Hz in 100 ns ticks.*--fps"):
        parse_clip("a.csv", content, None, None)
    for fps in 12, 120:
        clip = parse_clip("a.csv", content, fps, None)
        assert (clip.fps, len(clip.positions)) == (fps, 90)


def test_fps_overrides_an_inferred_rate_but_not_a_declared_one():
    times = np.arange(20) / 25
    clip = parse_clip("a.csv", make_timed_table(times), 50, None)
    assert (clip.fps, len(clip.positions)) == (50, 20)
    with pytest.raises(UserError, match="25 Hz"):
        parse_clip("a.csv", make_timed_table(times, time_title="Time (s)"), 50, None)


@pytest.mark.parametrize("title", ["frame_nr", "Bild", "n"])
def test_counter_is_recognized_under_any_title(title):
    frames = np.delete(np.arange(80), range(30, 60))
    clip = parse_clip("a.csv", make_timed_table(frames, time_title=title), 60, None)
    is_missing = np.isnan(clip.positions[:, 0, 0])
    assert np.flatnonzero(is_missing).tolist() == list(range(30, 60))


@pytest.mark.parametrize(
    ("channels", "expected"),
    [
        (("_R", "_T"), ("head", "toe")),
        ((".rotate", ".translate"), ("head", "toe")),
        (("_R", "_L"), ("head_R", "head_L", "toe_R", "toe_L")),
    ],
)
def test_only_translation_channels_are_points(channels, expected):
    titles = [
        f"{name}{channel}{axis}"
        for name in ("head", "toe")
        for channel in channels
        for axis in "XYZ"
    ]
    content = f"{','.join(titles)}\n{','.join(map(str, range(12)))}".encode()
    clip = parse_clip("a.csv", content, 30, None)
    assert clip.joint_names == expected
    assert clip.positions[0, -1].tolist() == [9, 10, 11]


@pytest.mark.parametrize(
    ("confidences", "is_missing"),
    [
        ((0.02, 0.4), [True, False]),
        ((2, 95), [True, False]),
        ((0, 2), [True, False]),
        ((0, 0), [False, False]),
        (("", 0.9), [False, False]),
        (("Low", "High"), [False, False]),
    ],
)
@pytest.mark.parametrize(
    "template",
    [
        "a_x,a_y,a_z,a_visibility,b_x,b_y,b_z\n1,2,3,{},4,5,6\n2,2,3,{},5,5,6",
        "a_x,a_y,a_z,b_x,b_y,b_z,conf_a\n1,2,3,4,5,6,{}\n2,2,3,5,5,6,{}",
        "a,,,,b,,\nx,y,z,likelihood,x,y,z\n1,2,3,{},4,5,6\n2,2,3,{},5,5,6",
        "frame,joint,score,x,y,z\n0,a,{},1,2,3\n0,b,,4,5,6\n1,a,{},2,2,3\n1,b,,5,5,6",
    ],
)
def test_points_of_very_low_confidence_are_missing(template, confidences, is_missing):
    clip = parse_clip("a.csv", template.format(*confidences).encode(), 30, None)
    assert np.isnan(clip.positions[:, 0, 0]).tolist() == is_missing
    assert clip.positions[:, 1, 0].tolist() == [4, 5]


def make_motive_table(notes="", space="Global", separator=":", root="Anna", has_titles=True):
    points = [
        ("Bone", root, "A1B2C3"),
        ("Bone", "Head", "A1B2C3"),
        ("Bone Marker", "LFHD", "A"),
        ("Bone Marker", "C7", "B"),
        ("Marker", "LFHD", "0123456789ABCDEF01"),
    ]
    rows = [
        f"Format Version,1.23,Take Notes,{notes},Export Frame Rate,30.0,Total Exported Frames,1,"
        f"Length Units,Meters,Coordinate Space,{space}\n"
    ]
    for index, title in enumerate(["Type", "Name", "ID"]):
        prefix = f"Anna{separator}" if title == "Name" else ""
        cells = "".join(f",{prefix}{point[index]}" * 3 for point in points)
        rows.append(f",{title if has_titles else ''}{cells}")
    rows += [f",{',Position' * 15}", f"Frame,Time (Seconds){',X,Y,Z' * 5}"]
    return "\n".join([*rows, "0,0.0," + ",".join(map(str, range(1, 16)))]).encode()


@pytest.mark.parametrize("notes", ["", "first\ntry", '"first\n\ntry\n"', "slow, then fast"])
@pytest.mark.parametrize("has_titles", [True, False])
def test_motive_keeps_markers_once_and_omits_the_performer(tmp_path, notes, has_titles):
    clip = parse_clip("a.csv", make_motive_table(notes, has_titles=has_titles), None, None, "Anna")
    assert (clip.joint_names, clip.fps, clip.unit_mm) == (("Head", "C7", "LFHD"), 30, 1000)
    assert clip.positions[0, :, 0].tolist() == [4, 10, 13]
    assert "Anna" not in repr(clip)

    write_clip(tmp_path / "a.csv", clip, after=clip)
    text = (tmp_path / "a.csv").read_text()
    _, _, types, names, *_ = csv.reader(text.splitlines())
    assert (types[2::3], names[2::3]) == (["Bone", "Bone Marker", "Marker"], ["Head", "C7", "LFHD"])
    assert "Anna" not in text


def test_motive_prefix_may_end_with_an_underscore():
    clip = parse_clip("a.csv", make_motive_table(separator="_", root="Hip"), None, None, "Anna")
    assert clip.joint_names == ("Hip", "Head", "C7", "LFHD")


def test_motive_local_coordinates_are_rejected():
    with pytest.raises(UserError, match="Coordinate Space,Local"):
        parse_clip("a.csv", make_motive_table("a\nb", space="Local"), None, None)


def test_motive_rotations_are_dropped_without_a_row_of_types():
    text = "".join(line for line in MOTIVE.splitlines(True) if not line.startswith(",Type"))
    clip = parse_clip("a.csv", text.replace(",W,", ",,").encode(), None, None)
    np.testing.assert_array_equal(clip.positions, EXPECTED)


@pytest.mark.parametrize("delimiter", [";", ","])
def test_captury_numbers_without_a_title_and_comments_are_ignored(delimiter):
    text = TABLES["captury"].replace("4;5;6\n", "4;5;6;1;1\n# take 2\n")
    text = text.replace(";;;\nCam", ";;;;1;1\nCam").replace(";", delimiter)
    np.testing.assert_array_equal(parse_clip("a.csv", text.encode(), 50, None).positions, EXPECTED)


@pytest.mark.parametrize("convention", [*TABLES, None])
@settings(derandomize=True, deadline=None, database=None, max_examples=12)
@given(data=st.data())
def test_written_table_reads_back_equal_in_every_style(convention, data):
    stems = st.text("abé骨1 =+-@'\",;._", min_size=1, max_size=6)
    labels = stems.map(lambda stem: " ".join(stem.split()) + "k")
    names = data.draw(st.lists(labels, min_size=2, max_size=4, unique=True))
    fps = data.draw(st.sampled_from([24, 59.94, 250]))
    unit_mm = data.draw(st.sampled_from([None, 1.0, 10.0, 56.444]))
    extension = data.draw(st.sampled_from([".csv", ".tsv"]))
    rng = np.random.default_rng(data.draw(st.integers(0, 1000)))
    positions = rng.uniform(-900, 900, (4, len(names), 3)) / (unit_mm or 1)
    positions[1:3][rng.random((2, len(names))) < 0.3] = np.nan
    style = parse_clip("a.csv", TABLES[convention].encode(), 50, None).style if convention else None
    clip = Clip(positions, names, fps, unit_mm=unit_mm, style=style)

    has_rate = not style or "time" in style.table.roles or "{fps}" in str(style.table.preamble)
    content = get_clip_format(extension).write(clip, None, False)
    actual = parse_clip(extension, content, None if has_rate else fps, None)
    assert actual.joint_names == clip.joint_names
    assert actual.fps == pytest.approx(fps, rel=1e-4)
    assert unit_mm in (None, actual.unit_mm)
    np.testing.assert_allclose(actual.positions, positions, atol=np.nanmax(positions) / 1000)


def test_unit_column_leaves_the_other_columns_unchanged(tmp_path):
    write_clip(tmp_path / "a.csv", Clip(EXPECTED, ("head", "toe"), 50, unit_mm=1000))
    first_row, _ = csv.DictReader((tmp_path / "a.csv").read_text().splitlines())
    assert list(first_row) == ["Frame", "Time", *PLAIN.strip().split(","), "unit_mm"]
    assert first_row["unit_mm"] == "1000"
