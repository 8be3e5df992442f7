import itertools
import json
import pickle

import numpy as np
import pytest
from builders import make_humanoid_bvh
from hypothesis import given, settings
from hypothesis import strategies as st

from hmp_jax import Clip, UserError, read_clip, write_clip
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.formats.clips import parse_clip
from hmp_jax.formats.smpl_pickle import read_people

BVH_TEXT = make_humanoid_bvh(frames=4)
DETERMINISTIC = settings(derandomize=True, database=None, deadline=None, max_examples=150)


def assert_frame_matches_bvhio(path, clip, frame, tolerance):
    root = pytest.importorskip("bvhio").readAsHierarchy(str(path))
    root.loadPose(frame)
    positions = {joint.Name: list(joint.PositionWorld) for joint, *_ in root.layout()}
    expected = [positions[name] for name in clip.joint_names]
    np.testing.assert_allclose(clip.positions[frame], expected, atol=tolerance)


def test_real_rigs_match_the_reference_positions(real_data):
    reference = json.loads((real_data / "reference/rig_positions.json").read_text())
    del reference["note"]
    for name, joints in reference.items():
        clip = read_clip(real_data / "data/rigs" / name)
        assert clip.joint_names == tuple(joints)
        np.testing.assert_allclose(clip.positions[50], list(joints.values()), atol=2e-3)


@pytest.mark.parametrize("seed", range(4))
def test_any_rotation_order_and_channel_count_matches_bvhio(tmp_path, seed):
    (tmp_path / "a.bvh").write_text(make_humanoid_bvh(frames=3, seed=seed, swing=170))
    assert_frame_matches_bvhio(tmp_path / "a.bvh", read_clip(tmp_path / "a.bvh"), 2, 1e-3)


@pytest.mark.parametrize(
    "reformat",
    [
        lambda text: "\ufeff" + text.replace("\n", "\r\n") + "\r\n \r\n",
        lambda text: text.replace("\n", "\r"),
        lambda text: text.replace("\n", "\n\n").replace(" ", " \t"),
        lambda text: text.replace("\n{", " {"),
        lambda text: (
            text.replace("OFFSET", "offset")
            .replace("rotation", "ROTATION")
            .replace("MOTION", "Motion")
        ),
        lambda text: text.replace("OFFSET 0 ", "OFFSET -0.0E+00 ").replace(
            "Time: 0.0166667", "Time:1.66667e-2"
        ),
    ],
)
def test_bvh_parsing_ignores_whitespace_case_and_number_notation(reformat):
    expected, actual = (read_bvh("a.bvh", text.encode()) for text in (BVH_TEXT, reformat(BVH_TEXT)))
    assert (actual.joint_names, actual.fps) == (expected.joint_names, 60)
    np.testing.assert_array_equal(actual.positions, expected.positions)


def test_duplicate_joint_name_is_numbered():
    clip = read_bvh("a.bvh", BVH_TEXT.replace("JOINT Head", "JOINT Neck").encode())
    assert clip.joint_names[3:5] == ("Neck", "Neck (2)")


def test_names_keep_colons_dots_spaces_and_accents():
    name = "Rig 1:Tête haute.001"
    assert (
        name
        in read_bvh("a.bvh", BVH_TEXT.replace("JOINT Head", f"JOINT {name} ").encode()).joint_names
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (BVH_TEXT.rstrip().rpartition(" ")[0], rf"line {BVH_TEXT.count(chr(10))}: \d+ values, not"),
        (BVH_TEXT.replace("Frames: 4", "Frames: 99999999999"), "the limit is 2,000,000"),
        (BVH_TEXT.replace("0.0166667", "0"), "frame rate of 0 Hz"),
        (
            BVH_TEXT.replace("CHANNELS 6", "CHANNELS 5", 1),
            "line 5: expected one CHANNELS .* 5 known channels; got 6",
        ),
        (BVH_TEXT.replace("}\nMOTION", "MOTION"), "never closed"),
        ("ROOT a {\n" + "JOINT b {\n" * 5000 + "MOTION", "nest deeper than the limit of 100"),
        ("ROOT a {\n" + "JOINT b {}\n" * 5000 + "MOTION", "the limit is 1,000"),
        ("", "not a BVH file"),
    ],
    ids=lambda value: value[-20:],
)
def test_malformed_bvh_error_names_the_cause(text, message):
    with pytest.raises(UserError, match=message):
        read_bvh("a.bvh", text.encode())


@pytest.fixture(scope="module", params=list(itertools.product(range(3), [60, 120])), ids=str)
def fitted_file(request, tmp_path_factory):
    """Returns a BVH file whose channels from frame 30 on were fitted to a clip, and that clip."""
    seed, fps = request.param
    clip = read_bvh("a.bvh", make_humanoid_bvh(frames=90, fps=fps, seed=seed, swing=120).encode())
    future = Clip(clip.positions[30:], clip.joint_names, fps)
    path = tmp_path_factory.mktemp("fitted") / "b.bvh"
    write_clip(path, future, after=clip.until(30), append=True)
    return path, clip


def test_fitted_rotations_reproduce_poses_without_flips(fitted_file):
    path, clip = fitted_file
    written = read_clip(path)
    assert written.animation.hierarchy == clip.animation.hierarchy
    np.testing.assert_allclose(written.animation.values[:30], clip.animation.values[:30], atol=1e-9)
    assert np.linalg.norm(written.positions - clip.positions, axis=-1).mean() < 0.1  # cm
    channel_steps = np.abs(np.diff(written.animation.values, axis=0))
    assert channel_steps[29].max() < 25 and channel_steps.max() < 60


def test_fitted_rotations_match_bvhio(fitted_file):
    path, _ = fitted_file
    assert_frame_matches_bvhio(path, read_clip(path), 80, 1e-2)


def test_array_files_round_trip_and_report_missing_metadata(tmp_path):
    clip = read_bvh("a.bvh", BVH_TEXT.encode())
    for name in ("a.NPZ", "a.npy"):
        write_clip(tmp_path / name, clip)
    actual = read_clip(tmp_path / "a.NPZ")
    assert (actual.joint_names, actual.parents, actual.fps) == (clip.joint_names, clip.parents, 60)
    np.testing.assert_array_equal(actual.positions, clip.positions)
    for options, message in [
        ({}, "no frame rate"),
        ({"fps": 30}, "layout"),
        ({"fps": 30, "layout": "COCO-17"}, "17, 3"),
    ]:
        with pytest.raises(UserError, match=message):
            read_clip(tmp_path / "a.npy", **options)
    with pytest.raises(UserError, match="only a BVH input"):
        write_clip(tmp_path / "b.bvh", actual)


def test_array_files_with_pickles_or_oversized_headers_are_rejected(tmp_path):
    np.savez(tmp_path / "a.npz", positions=np.array([print], object))
    with pytest.raises(UserError, match="pickled objects"):
        read_clip(tmp_path / "a.npz")
    with (tmp_path / "a.npy").open("wb") as file:
        np.lib.format.write_array_header_1_0(
            file, {"descr": "<f8", "fortran_order": False, "shape": (10**5, 17, 3)}
        )
    with pytest.raises(UserError, match=r"too few values for the shape \(100000, 17, 3\)"):
        read_clip(tmp_path / "a.npy", fps=30, layout="coco17")


@pytest.fixture(scope="module")
def sample_files(tmp_path_factory):
    directory = tmp_path_factory.mktemp("sample_files")
    clip = read_bvh("a.bvh", BVH_TEXT.encode()).until(1)
    for name in ("a.bvh", "a.npy", "a.npz"):
        write_clip(directory / name, clip)
    (directory / "a.pkl").write_bytes(pickle.dumps({"jointPositions": [np.zeros((1, 72), "f")]}, 2))
    return {path.name: path.read_bytes() for path in directory.iterdir()}


@pytest.mark.parametrize("name", ["a.bvh", "a.npy", "a.npz", "a.pkl"])
@pytest.mark.filterwarnings("ignore")
@DETERMINISTIC
@given(
    edits=st.lists(
        st.tuples(
            st.floats(0, 1),
            st.integers(0, 9),
            st.binary(max_size=3) | st.text("{}e-.09 \n", max_size=3).map(str.encode),
        ),
        min_size=1,
        max_size=3,
    )
)
def test_corrupt_file_parses_or_raises_user_error(sample_files, name, edits):
    content = bytearray(sample_files[name])
    for fraction, removed_count, inserted in edits:
        offset = int(fraction * len(content))
        content[offset : offset + (removed_count or len(inserted))] = inserted
    try:
        if name == "a.pkl":
            assert read_people(name, bytes(content))[0].shape[1:] == (24, 3)
        else:
            assert parse_clip(name, bytes(content), 60, "plain").positions.shape[2] == 3
    except UserError as error:
        assert str(error)


@pytest.mark.parametrize("declared_count", [3, 5])
def test_bvh_with_a_stale_frame_count_is_read_with_a_warning(caplog, declared_count):
    content = BVH_TEXT.replace("Frames: 4", f"Frames: {declared_count}").encode()
    assert len(read_bvh("a.bvh", content).positions) == 4
    assert f"declares {declared_count} frames but contains 4" in caplog.text
