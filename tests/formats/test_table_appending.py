"""Appending to a table keeps the input's bytes, and adds rows with only the forecast filled in."""

import dataclasses
import re

import numpy as np
import pytest

from hmp_jax import Clip, read_clip, read_people, write_clip, write_people

WIDE = (
    "Anna, trial 3\r\nnote,Frame,Time,a_x,a_y,a_z,a_conf,a_angle\r\n"
    '"two\nlines",7,0.50,1,2,3,0.9,10\r\n'
    "# paused\r\n,8,0.52,2.50,2,3,0.01,11\r\nx,10,0.56,4,2,3,0.9,12\r\nEnd of trial\r\n"
)
PEOPLE = (
    "body_id,frame,a_x,a_y,a_z\n7,0,1,1,1\n8,0,2,2,2\n9,0,3,3,3\n8,1,4,4,4\n9,1,5,5,5\n7,1,6,6,6"
)
LONG = (
    "frame;joint_id;name;x;y;z;state\n0;4;head;1,5;2;3;ok\n2;4;head;2;2;3;ok\n0;9;toe;4;5;6;ok\n"
    "2;9;toe;5;5;6;ok\n"
)
VICON = (
    "Trajectories\n50\n,,Al:a,,,Bo:a,,,*2,,\nFrame,Sub Frame,X,Y,Z,X,Y,Z,X,Y,Z\n"
    "1,0,1,2,3,4,5,6,7,8,9\n\nDevices\n1000\nFrame,Fx\n1,2\n"
)
QUALISYS = (
    "NO_OF_FRAMES\t2\nFREQUENCY\t50\nMARKER_NAMES\ta\tb\n1\t2\t3\t0\t0\t0\n2\t2\t3\t4\t5\t6\n"
)


def make_forecast(clip, value=100, frame_count=1):
    offsets = np.arange(frame_count)[:, None, None] + np.zeros(clip.positions.shape[1:])
    return Clip(value + offsets, clip.joint_names, clip.fps)


def append_forecasts(path, people):
    """Returns the text written for forecasts at 100, 200 and so on, one for each of `people`."""
    forecasts = {
        person: make_forecast(clip, 100 * number)
        for number, (person, clip) in enumerate(people.items(), 1)
    }
    write_people(path, forecasts, after=people, append=True)
    return re.sub(r"(?<=[12]00)[.,]0+\b", "", path.read_bytes().decode())


def load_people(path, text):
    path.write_bytes(text.encode())
    return read_people(path, fps=50)


@pytest.mark.parametrize(
    ("text", "frame_count", "expected"),
    [
        (WIDE, 4, WIDE.replace("End", ",11,0.58,100,100,100,,\r\nEnd")),
        (WIDE, 2, WIDE.replace("x,10,0.56,4,2,3,0.9,12", ",9,0.54,100,100,100,,")),
        (WIDE, 3, WIDE.replace("x,10,0.56,4,2,3,0.9,12", ",10,0.56,100,100,100,,")),
        (LONG, 3, LONG + "3;4;head;100;100;100;\n3;9;toe;100;100;100;\n"),
        (
            LONG,
            1,
            "frame;joint_id;name;x;y;z;state\n0;4;head;1,5;2;3;ok\n0;9;toe;4;5;6;ok\n"
            "1;4;head;100;100;100;\n1;9;toe;100;100;100;\n",
        ),
        (QUALISYS, 2, QUALISYS.replace("\t2", "\t3", 1) + "\t".join(["100"] * 6) + "\n"),
    ],
)
def test_append_keeps_the_observed_rows(tmp_path, text, frame_count, expected):
    (clip,) = load_people(tmp_path / "in.csv", text).values()
    assert append_forecasts(tmp_path / "out.csv", {"": clip.until(frame_count)}) == expected


@pytest.mark.parametrize(
    ("text", "selected", "expected"),
    [
        (PEOPLE, ["9"], PEOPLE + "\n9,2,100,100,100\n"),
        (PEOPLE, ["9", "7"], PEOPLE + "\n7,2,200,200,200\n9,2,100,100,100\n"),
        (VICON, ["Bo"], VICON.replace("9\n", "9\n2,0,,,,100,100,100,,,\n")),
        (VICON, ["Bo", "Al"], VICON.replace("9\n", "9\n2,0,200,200,200,100,100,100,,,\n")),
    ],
)
def test_append_keeps_people_who_are_not_forecast(tmp_path, text, selected, expected):
    people = load_people(tmp_path / "in.csv", text)
    assert (
        append_forecasts(tmp_path / "out.csv", {person: people[person] for person in selected})
        == expected
    )


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_append_reads_and_keeps_the_encoding(tmp_path, encoding):
    text = "Zoë, 5 €™\nframe,joint,x,y,z\n0,Hüfte,1,2,3\n"
    (tmp_path / "in.csv").write_bytes(text.encode(encoding))
    clip = read_clip(tmp_path / "in.csv", fps=50)
    assert clip.joint_names == ("Hüfte",)
    write_clip(tmp_path / "out.csv", make_forecast(clip), after=clip, append=True)
    expected = text + "1,Hüfte,100.000,100.000,100.000\n"
    assert (tmp_path / "out.csv").read_bytes() == expected.encode(encoding)


def test_append_writes_an_edited_clip_instead_of_its_source(tmp_path):
    clip = load_people(tmp_path / "in.csv", QUALISYS)[""]
    edited = dataclasses.replace(clip, positions=clip.positions + 10)
    write_clip(tmp_path / "out.csv", make_forecast(clip), after=edited, append=True)
    np.testing.assert_array_equal(read_clip(tmp_path / "out.csv").positions[:2], edited.positions)


def test_append_maps_a_layout_back_to_numbered_columns(tmp_path):
    text = "frame,id,x,y,z\n" + "".join(f"0,{index},{index},0,1\n" for index in reversed(range(17)))
    (tmp_path / "in.csv").write_text(text)
    clip = read_clip(tmp_path / "in.csv", fps=30, layout="coco17")
    write_clip(tmp_path / "out.csv", clip, after=clip, append=True)
    output = (tmp_path / "out.csv").read_text()
    assert output.startswith(text)
    assert "\n1,11,11.00,0.00,1.00\n" in output


@pytest.mark.parametrize("frame_count", [50, 97, 200])
def test_append_continues_rounded_times(tmp_path, frame_count):
    rows = "".join(f"{2 * index},{3.004 + index / 120:.2f},{index},1,2\n" for index in range(200))
    (tmp_path / "in.csv").write_text("Frame,Time,a_x,a_y,a_z\n" + rows)
    clip = read_clip(tmp_path / "in.csv").until(frame_count)
    forecast = make_forecast(clip, frame_count, 120)
    write_clip(tmp_path / "out.csv", forecast, after=clip, append=True)
    actual = read_clip(tmp_path / "out.csv")
    assert actual.fps == 120
    np.testing.assert_array_equal(actual.positions[:, 0, 0], np.arange(frame_count + 120))


def test_append_keeps_the_lines_of_real_captures(real_data, tmp_path):
    paths = sorted((real_data / "data/captures").glob("*.[ct]sv"))
    assert paths
    for path in paths:
        clip = read_clip(path)
        output = tmp_path / path.name
        write_clip(output, make_forecast(clip, frame_count=3), after=clip, append=True)
        expected, actual = (
            [line for line in file.read_text().splitlines() if line and "NO_OF_FRAMES" not in line]
            for file in (path, output)
        )
        assert actual[:-3] == expected, path.name
