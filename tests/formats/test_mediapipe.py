"""MediaPipe's landmarks in the JSON structures that programs write."""

import dataclasses
import json

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from hmp_jax import (
    Clip,
    UserError,
    dataset_builder,
    read_clip,
    read_people,
    write_clip,
    write_people,
)
from hmp_jax.formats.clips import parse_clip, parse_people
from hmp_jax.motion.layouts import get_layout_skeleton

NAMES = get_layout_skeleton("mediapipe").names
MEDIAPIPE_NAMES = [*NAMES[:9], "mouth_left", "mouth_right", *NAMES[11:]]


def make_world_positions(seed, frame_count=14):
    random = np.random.default_rng(seed)
    positions = random.normal(0, 0.3, (33, 3)) + random.normal(0, 0.01, (frame_count, 33, 3))
    return (positions - positions[:, 23:25].mean(1, keepdims=True)).round(5)


WORLD = make_world_positions(0)
OBSERVED_COUNT = 12


def to_objects(pose, **fields):
    return [{"x": x, "y": y, "z": z} | fields for x, y, z in pose.tolist()]


def to_image(pose, centre=0.5):
    return to_objects(0.2 * pose + [centre, 0.5, 0], visibility=0.9)


def make_tasks_frame(index, poses, centres=(0.5,)):
    return {
        "timestamp_ms": int(1000 * index / 30),
        "pose_landmarks": [to_image(*pair) for pair in zip(poses, centres, strict=False)],
        "pose_world_landmarks": [to_objects(pose, visibility=0.9, name=None) for pose in poses],
        "segmentation_masks": None,
    }


def make_frames(make_frame):
    return [make_frame(index, pose) for index, pose in enumerate(WORLD[:OBSERVED_COUNT])]


TASKS = make_frames(lambda index, pose: make_tasks_frame(index, [pose]))
# Each document, and whether it determines its rate of 30 Hz.
DOCUMENTS = {
    "tasks": (TASKS, True),
    "legacy_protobuf": (make_frames(lambda index, pose: {
        "time": 5 + index / 30,
        "pose_landmarks": {"landmark": to_image(pose)},
        "pose_world_landmarks": {"landmark": to_objects(pose, visibility=1)},
        "face_landmarks": {"landmark": to_image(pose)},
    }), True),
    "javascript": (make_frames(lambda index, pose: {
        "timestamp": 1.7e12 + 1000 * index / 30,
        "result": {
            "landmarks": [to_image(pose)], "worldLandmarks": [to_objects(pose, visibility=0)],
        },
    }), True),
    "metadata": ({"video": {"fps": 30, "frame_count": 12}, "names": NAMES, "data": {
        "frames": make_frames(lambda index, pose: {"frame": index, "points": to_objects(pose)}),
    }}, True),
    "parallel_lists": ({
        "landmarks": make_frames(lambda _, pose: to_image(pose)),
        "timestamps": make_frames(lambda index, _: index / 30),
        "world_landmarks": WORLD[:OBSERVED_COUNT].tolist(),
    }, True),
    "counter_as_timestamp": (make_frames(lambda index, pose: {
        "timestamp_ms": index, "poseWorldLandmarks": to_objects(pose),
    }), False),
    "bare_objects": (make_frames(lambda _, pose: to_objects(pose)), False),
    "bare_arrays": (np.insert(WORLD[:OBSERVED_COUNT], 3, 0.9, axis=2).tolist(), False),
    "keyed_by_frame_and_name": (dict(sorted(make_frames(lambda index, pose: (
        f"frame_{index}", dict(zip(map(str.upper, MEDIAPIPE_NAMES), to_objects(pose), strict=True)),
    )))), False),
    "reversed_with_ids": (make_frames(lambda _, pose: {"people": [{"id": 0, "keypoints3D": [
        landmark | {"id": index} for index, landmark in enumerate(to_objects(pose))
    ][::-1]}]}), False),
}  # fmt: skip


def parse(document, fps=None):
    return parse_clip("a.json", json.dumps(document).encode(), fps, None)


def make_forecast(positions=WORLD):
    return Clip(positions[OBSERVED_COUNT:], NAMES, 30, unit_mm=1000)


@pytest.mark.parametrize("structure", DOCUMENTS)
def test_structure_is_read_and_appended_to(tmp_path, structure):
    document, has_rate = DOCUMENTS[structure]
    fps = None if has_rate else 30
    clip = parse(document, fps)
    assert (clip.fps, clip.unit_mm, clip.joint_names) == (30, 1000, NAMES)
    np.testing.assert_array_equal(clip.positions, WORLD[:OBSERVED_COUNT])
    if not has_rate:
        with pytest.raises(UserError, match="--fps"):
            parse(document)

    write_clip(tmp_path / "b.json", make_forecast(), after=clip, append=True)
    appended = read_clip(tmp_path / "b.json", fps=fps)
    assert appended.fps == 30
    np.testing.assert_array_equal(appended.positions, WORLD)
    written = json.loads((tmp_path / "b.json").read_text())
    if isinstance(document, list):
        assert written[:OBSERVED_COUNT] == document
    else:
        assert written.keys() >= document.keys()


def test_appending_replaces_the_frames_after_the_observed_ones(tmp_path):
    write_clip(tmp_path / "b.json", make_forecast(), after=parse(TASKS).until(6), append=True)
    written = json.loads((tmp_path / "b.json").read_text())
    assert written[:6] == TASKS[:6] and len(written) == 8
    assert written[6] == {
        "timestamp_ms": 200,
        "pose_world_landmarks": [to_objects(WORLD[OBSERVED_COUNT], visibility=1, name=None)],
    }


@pytest.mark.parametrize("name", ["b.json", "b.JSONL"])
def test_written_file_is_in_metres_and_keeps_gaps(tmp_path, name):
    expected = WORLD.copy()
    expected[3] = np.nan
    expected[5, 7] = np.nan
    write_clip(tmp_path / name, Clip(100 * expected, NAMES, 25, unit_mm=10))
    assert "NaN" not in (tmp_path / name).read_text()
    clip = read_clip(tmp_path / name)
    assert clip.fps == 25
    np.testing.assert_allclose(clip.positions, expected, atol=1e-6)
    with pytest.raises(UserError, match="33 landmarks"):
        write_clip(tmp_path / name, Clip.from_layout(WORLD[:, :17], "coco17", 30))


def test_edited_clip_is_written_without_its_source(tmp_path, caplog):
    edited = dataclasses.replace(parse(TASKS), positions=-WORLD[:OBSERVED_COUNT])
    write_clip(tmp_path / "b.json", make_forecast(-WORLD), after=edited, append=True)
    np.testing.assert_array_equal(read_clip(tmp_path / "b.json").positions, -WORLD)
    assert "only its points are written" in caplog.text


@pytest.mark.parametrize(
    "make_empty_frame",
    [
        lambda index: None,
        lambda index: {},
        lambda index: make_tasks_frame(index, []),
        lambda index: {"pose_world_landmarks": [to_objects(np.zeros((33, 3)))]},
        lambda index: {"pose_world_landmarks": [None] * 33},
    ],
)
def test_frame_without_a_detection_is_a_gap(make_empty_frame):
    gaps = [0, 4, 11]
    frames = [make_empty_frame(i) if i in gaps else frame for i, frame in enumerate(TASKS)]
    expected = WORLD[:OBSERVED_COUNT].copy()
    expected[gaps] = np.nan
    np.testing.assert_array_equal(parse(frames).positions, expected)


def test_omitted_frames_are_restored_from_timestamps():
    indices = [*range(6), *range(30, 36)]
    clip = parse([make_tasks_frame(i, [pose]) for i, pose in zip(indices, WORLD, strict=False)])
    np.testing.assert_allclose(clip.positions[indices], WORLD[:OBSERVED_COUNT], atol=1e-12)
    assert clip.fps == 30 and np.isnan(clip.positions[6:30]).all()


@pytest.mark.parametrize("key", ["pose_world_landmarks", "pose_landmarks"])
def test_low_visibility_is_a_gap(key):
    frames = json.loads(json.dumps(TASKS))
    if key == "pose_landmarks":  # which supply the visibility if the world landmarks have none
        for frame, pose in zip(frames, WORLD, strict=False):
            frame["pose_world_landmarks"] = [to_objects(pose)]
    frames[2][key][0][25]["visibility"] = 0.09
    frames[3][key][0][25]["visibility"] = 0.11
    assert np.argwhere(np.isnan(parse(frames).positions).any(-1)).tolist() == [[2, 25]]


def test_landmarks_selected_by_name_leave_the_others_missing():
    clip = parse(
        make_frames(lambda _, pose: dict(zip(NAMES[11:], pose[11:].tolist(), strict=True))), 30
    )
    np.testing.assert_array_equal(clip.positions[:, 11:], WORLD[:OBSERVED_COUNT, 11:])
    assert np.isnan(clip.positions[:, :11]).all()


def test_people_are_tracked_through_reordered_detections(tmp_path):
    people = np.stack([WORLD, make_world_positions(1)], 1)
    orders = [[0], [0, 1], [1, 0], [1], [1, 0], [0, 1]] * 2
    frames = [
        make_tasks_frame(index, people[index, order], np.take([0.3, 0.7], order))
        for index, order in enumerate(orders)
    ]
    clips = parse_people("a.json", json.dumps(frames).encode(), None, None)
    expected = people.copy()
    expected[[0, 6], 1] = np.nan
    expected[[3, 9], 0] = np.nan
    forecasts = {"1": make_forecast(people[:, 0]), "2": make_forecast(people[:, 1])}
    for append in False, True:
        write_people(tmp_path / "b.json", forecasts, after=clips, append=append)
        actual = np.stack([clip.positions for clip in read_people(tmp_path / "b.json").values()], 1)
        np.testing.assert_array_equal(actual, expected[0 if append else OBSERVED_COUNT :])


def test_identical_poses_are_tracked_by_their_image_positions():
    poses = np.stack([WORLD[:2], WORLD[:2][::-1]], 1)  # the people exchange their poses
    frames = [make_tasks_frame(index, poses[index], [0.3, 0.7]) for index in range(2)]
    clips = parse_people("a.json", json.dumps(frames).encode(), 30, None)
    np.testing.assert_array_equal(clips["1"].positions, WORLD[:2])


def test_conflicting_rates_need_fps():
    document = {"fps": 60, "frames": TASKS}
    with pytest.raises(UserError, match="declares 60 Hz, but its timestamps give 30 Hz"):
        parse(document)
    for fps in 30, 60:
        clip = parse(document, fps)
        assert (clip.fps, len(clip.positions)) == (fps, OBSERVED_COUNT)
    with pytest.raises(UserError, match="fps=60.0 conflicts"):
        parse(TASKS, 60)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (json.dumps([{"pose_landmarks": to_image(WORLD[0])}]), "only image landmarks"),
        (json.dumps([{"landmarks_3d": to_image(WORLD[0], 320)}]), "only image landmarks"),
        (json.dumps([WORLD[0, :, :2].tolist()]), "only image landmarks"),
        (json.dumps([to_objects(WORLD[0, :17])]), "no MediaPipe poses"),
        (json.dumps([to_objects(WORLD[0], z="high")]), "frame 0 has a landmark"),
        (json.dumps([to_objects(WORLD[0], z=np.inf)]), "frame 0 has a landmark"),
        (json.dumps([[to_objects(WORLD[0])] * 31]), "31 people"),
        ("{}\n{}", ".jsonl"),
        ("[" * 100_000, "not valid JSON"),
    ],
    ids=lambda value: value[:25],
)
def test_invalid_file_is_rejected_with_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        parse_clip("a.json", text.encode(), 30, None)


JSON_VALUES = st.recursive(
    st.sampled_from([None, True, "", "x", 0, -1, 1e308, 10**400, np.nan, to_objects(WORLD[0])]),
    lambda values: (
        st.lists(values, max_size=3)
        | st.dictionaries(st.sampled_from(["x", "y", "0", "fps", "time", "frame", "id"]), values)
    ),
    max_leaves=4,
)


@pytest.mark.filterwarnings("ignore")
@settings(derandomize=True, database=None, deadline=None, max_examples=60)
@given(
    st.sampled_from(list(DOCUMENTS)),
    st.lists(st.integers(0, 40), min_size=1, max_size=6),
    JSON_VALUES,
)
def test_corrupt_document_parses_or_raises_user_error(structure, indices, value):
    child = document = json.loads(json.dumps(DOCUMENTS[structure][0]))
    for index in indices:
        if isinstance(child, dict | list) and child:
            parent = child
            key = (
                list(parent)[index % len(parent)]
                if isinstance(parent, dict)
                else index % len(parent)
            )
            child = parent[key]
    parent[key] = value
    try:
        assert parse(document, 30).positions.shape[1:] == (33, 3)
    except UserError as error:
        assert str(error)


def test_clips_dataset_skips_other_json_files(tmp_path, caplog):
    source = tmp_path / "clips"
    for seed, split in enumerate(["train", "test"]):
        write_clip(source / split / "a.json", Clip(make_world_positions(seed), NAMES, 30))
    builder = dataset_builder("clips", source=source, data_dir=tmp_path)
    (source / "labels.json").write_text('{"a.json": "walk"}')
    (source / "settings.json").write_text("// not JSON")
    (source / "image.json").write_text(json.dumps([to_image(WORLD[0])]))
    rebuilt = dataset_builder("clips", source=source, data_dir=tmp_path)
    assert rebuilt.builder_config.name == builder.builder_config.name
    description = rebuilt.read().description
    assert description.file_splits == {"train/a.json": "train", "test/a.json": "test"}
    assert "image.json has only image landmarks" in caplog.text

    (source / "train/b.json").write_text(json.dumps(TASKS)[:-1])
    with pytest.raises(UserError, match="b.json is not valid JSON"):
        rebuilt.read()
    assert rebuilt.read(description).description.fingerprint == description.fingerprint
