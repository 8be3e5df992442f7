"""NPZ files of SMPL parameters, and the joint layouts of the SMPL family."""

import dataclasses
import zipfile

import numpy as np
import pytest
from scipy.linalg import expm

from hmp_jax import Clip, UserError, dataset_builder, read_clip, read_people, write_clip
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.motion.smpl import make_generic_rest_joints
from hmp_jax.retargeting.matching import match_humanoid
from hmp_jax.retargeting.proportions import find_human_layouts

PARENTS = [-1, 0, 0, 0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 9, 9, 12, 13, 14, 16, 17, 18, 19]
FRAME_COUNT = 16  # also the length of AMASS's `betas`
RANDOM = np.random.default_rng(0)
POSES = RANDOM.normal(0, 0.6, (FRAME_COUNT, 55, 3))
TRANSLATIONS = RANDOM.normal(0, 0.01, (FRAME_COUNT, 3)).cumsum(0) + 1
BETAS = RANDOM.normal(size=16)
MATRICES = expm(np.cross(np.eye(3), POSES[:, :, None]))


def compute_reference_positions(rest_joints):
    """Equation 3 of the SMPL paper: a product of homogeneous transforms along each chain."""
    transforms = np.tile(np.eye(4), (FRAME_COUNT, 22, 1, 1))
    transforms[..., :3, :3] = MATRICES[:, :22]
    for joint, parent in enumerate(PARENTS):
        transforms[:, joint, :3, 3] = rest_joints[joint] - (rest_joints[parent] if joint else 0)
        if joint:
            transforms[:, joint] = transforms[:, parent] @ transforms[:, joint]
    return transforms[..., :3, 3] + TRANSLATIONS[:, None]


EXPECTED = compute_reference_positions(make_generic_rest_joints())


class FailsOnUnpickling:
    def __reduce__(self):
        return pytest.fail, ("an entry was unpickled",)


def flatten(values):
    return values.reshape(len(values), -1)


def make_amass_arrays(**overrides):
    return {
        "poses": flatten(POSES[:, :52]),
        "trans": TRANSLATIONS,
        "betas": BETAS,
        "gender": np.array(b"female"),
        "dmpls": np.ones((FRAME_COUNT, 8)),
        "mocap_framerate": np.array(60.0),
        "markers_latent_vids": np.array(FailsOnUnpickling()),
    } | overrides


def make_walk_arrays(seed=0, frame_count=75):
    """A body that walks along y at 1.2 m/s, with z up, at 30 Hz."""
    times = np.arange(frame_count) / 30
    swing = np.sin(2 * np.pi * (0.9 + 0.1 * seed) * times + seed)
    poses = np.zeros((frame_count, 52, 3))
    poses[:, 0] = np.pi / np.sqrt(2) * np.array([0, 1, 1])
    poses[:, [1, 2, 16, 17], 0] = np.outer(swing, [0.4, -0.4, -0.3, 0.3])
    poses[:, [4, 5], 0] = 0.3 + np.outer(np.roll(swing, 7), [0.3, -0.3])
    poses[:, [16, 17], 2] = -1.3, 1.3
    translations = np.outer(times, [0, 1.2, 0]) + [0, 0, 0.92]
    return {"poses": flatten(poses), "trans": translations, "mocap_frame_rate": 30}


def make_model_arrays(joint_count=52, coefficient_count=16):
    """Each joint is the midpoint of two vertices."""
    random = np.random.default_rng(1)
    return {
        "v_template": random.normal(0, 0.3, (2 * joint_count, 3)),
        "shapedirs": random.normal(0, 0.01, (2 * joint_count, 3, coefficient_count)),
        "J_regressor": np.kron(np.eye(joint_count), [0.5, 0.5]),
        "bs_style": np.array(FailsOnUnpickling()),
    }


@pytest.fixture
def save(tmp_path):
    def save_arrays(arrays, name="a.npz"):
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        np.savez(tmp_path / name, **arrays)
        return tmp_path / name

    return save_arrays


def test_amass_file_matches_the_reference_without_unpickling(save):
    clip = read_clip(save(make_amass_arrays()))
    assert (clip.fps, clip.unit_mm, clip.parents) == (60, 1000, tuple(PARENTS))
    np.testing.assert_allclose(clip.positions, EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    "arrays",
    [
        {"poses": flatten(POSES[:, :24])},
        {"poses": flatten(POSES).astype(np.float32)},
        {"pose": POSES[:, :24]},
        {"poses": POSES[None, :, :22]},
        {"poses": MATRICES[:, :24]},
        {"poses": flatten(MATRICES[:, :52])},
        {"global_orient": POSES[:, 0], "body_pose": flatten(POSES[:, 1:24])},
        {"global_orient": POSES[:, :1], "body_pose": flatten(POSES[:, 1:22])[:, None]},
        {"global_orient": MATRICES[:, :1], "body_pose": MATRICES[:, 1:24]},
        {"root_orient": MATRICES[:, 0], "pose_body": POSES[:, 1:22], "poses": flatten(POSES)},
        {"pose_world": POSES[:, :24], "trans_world": TRANSLATIONS, "pose": -POSES[:, :24]},
    ],
    ids=lambda arrays: str({key: array.shape for key, array in arrays.items()}),
)
def test_estimator_variants_give_the_same_positions(save, arrays):
    translations = -TRANSLATIONS if "trans_world" in arrays else TRANSLATIONS
    clip = read_clip(save(arrays | {"transl": translations}), fps=30)
    np.testing.assert_allclose(clip.positions, EXPECTED, atol=1e-5)


def test_generic_skeleton_has_adult_proportions():
    joints = make_generic_rest_joints()
    assert find_human_layouts(joints[None]) == ["smpl22"]
    assert joints[20, 0] == pytest.approx(0.71) and joints[21, 0] == pytest.approx(-0.71)
    assert joints[10, 2] > joints[7, 2] and 1.5 < np.ptp(joints[:, 1]) < 1.6


def test_file_without_translation_is_hip_centred_with_a_warning(save, caplog):
    clip = read_clip(save({"poses": POSES}), fps=30)
    np.testing.assert_allclose(clip.positions, EXPECTED - EXPECTED[:, :1], atol=1e-6)
    assert "the pelvis does not move" in caplog.text


@pytest.mark.parametrize(("poses", "placeholder"), [(POSES, np.nan), (MATRICES, 0)])
def test_frame_without_a_detection_is_a_gap(save, poses, placeholder):
    poses = poses.copy()
    poses[3] = placeholder
    clip = read_clip(save(make_amass_arrays(poses=poses)))
    assert np.isnan(clip.positions).any((1, 2)).nonzero()[0].tolist() == [3]
    assert np.isnan(clip.positions[3]).all()


def test_frame_ids_preserve_the_duration_of_a_dropout(save):
    frame_ids = np.r_[100:108, 140:148]
    clip = read_clip(save(make_amass_arrays(frame_ids=frame_ids)))
    np.testing.assert_allclose(clip.positions[frame_ids - 100], EXPECTED, atol=1e-6)
    assert np.isnan(clip.positions[8:40]).all()


@pytest.mark.parametrize("axis", [0, 1])
def test_second_leading_axis_indexes_people(save, axis):
    poses = np.stack([-POSES, POSES], axis)
    path = save({"poses": poses, "trans": np.stack([TRANSLATIONS] * 2, axis), "fps": 30})
    assert list(read_people(path)) == ["1", "2"]
    np.testing.assert_allclose(read_clip(path, person="2").positions, EXPECTED, atol=1e-6)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"mocap_framerate": None}, "--fps"),
        ({"mocap_framerate": 0}, "frame rate of 0 Hz"),
        ({"poses": np.ones((FRAME_COUNT, 24, 6))}, "6D rotations"),
        ({"poses": np.ones((0, 72))}, r"shape \(0, 72\)"),
        ({"poses": np.ones((FRAME_COUNT, 24, 3, 3))}, "not rotation matrices"),
        ({"poses": EXPECTED}, "joint positions, not rotations"),
        ({"poses": POSES[:, :23]}, "no 'global_orient'"),
        ({"poses": POSES * np.inf}, "infinity"),
        ({"poses": np.array(FailsOnUnpickling())}, "pickled objects"),
        ({"poses": None}, "no SMPL parameters .* trans, betas"),
        ({"trans": TRANSLATIONS[1:]}, r"'trans' in .* has shape \(15, 3\)"),
        ({"trans": 100 * TRANSLATIONS}, "must be in metres"),
        ({"Rh": POSES[:, 0]}, "EasyMocap"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_invalid_parameters_are_rejected_with_the_cause(save, overrides, message):
    arrays = make_amass_arrays(**overrides)
    with pytest.raises(UserError, match=message):
        read_clip(save({key: array for key, array in arrays.items() if array is not None}))


@pytest.mark.parametrize(
    ("joint_count", "coefficient_count", "used_count", "betas"),
    [
        (52, 16, 16, BETAS),
        (24, 10, 10, BETAS[None]),
        (55, 20, 10, BETAS),  # the other ten components are expressions
        (55, 400, 16, BETAS + np.resize([1, -1], (FRAME_COUNT, 1))),
    ],
)
def test_body_model_applies_betas(save, caplog, joint_count, coefficient_count, used_count, betas):
    model = make_model_arrays(joint_count, coefficient_count)
    vertices = model["v_template"] + model["shapedirs"][..., :used_count] @ BETAS[:used_count]
    expected = compute_reference_positions((vertices[::2] + vertices[1::2]) / 2)
    path = save(make_amass_arrays(poses=POSES[:, :joint_count], betas=betas))
    clip = read_clip(path, body_model=save(model, "female/model.npz"))
    np.testing.assert_allclose(clip.positions, expected, atol=1e-9)
    assert ("the body model uses 10" in caplog.text) == (used_count == 10)
    assert "gender" not in caplog.text


def test_unsuitable_body_model_is_reported(save, caplog):
    path = save(make_amass_arrays())
    read_clip(path, body_model=save(make_model_arrays(), "SMPLH_MALE.npz"))
    assert "has gender 'female'" in caplog.text
    for model, message in [
        (save(make_model_arrays(55), "x.npz"), "has SMPL-H parameters, but .* is SMPL-X"),
        (save(make_model_arrays(16), "mano.npz"), "24, 52 or 55"),
        (path, "has no v_template"),
        ("model.pkl", "Pickles are not loaded"),
    ]:
        with pytest.raises(UserError, match=message):
            read_clip(path, body_model=model)


def split_clip(clip, frame):
    return clip.until(frame), Clip(clip.positions[frame:], clip.joint_names, clip.fps)


@pytest.mark.parametrize("uses_matrices", [False, True])
def test_appending_continues_the_parameters(save, tmp_path, uses_matrices):
    arrays = make_amass_arrays(**make_walk_arrays(frame_count=FRAME_COUNT), mocap_framerate=30)
    poses = arrays["poses"].reshape(FRAME_COUNT, 52, 3)
    poses[:, 22:] = POSES[:, 22:52]
    body = expm(np.cross(np.eye(3), poses[:, :, None])) if uses_matrices else poses
    arrays |= {"root_orient": body[:, 0], "pose_body": body[:, 1:22], "pose": -poses}
    arrays |= {"marker_data": np.ones((FRAME_COUNT, 4, 3)), "frame_ids": np.arange(FRAME_COUNT)}
    options = {"body_model": save(make_model_arrays(), "model.npz")} if uses_matrices else {}
    clip = read_clip(save(arrays), **options)
    observed, forecast = split_clip(clip, 10)
    write_clip(tmp_path / "b.npz", forecast, after=observed, append=True)

    actual = read_clip(tmp_path / "b.npz", **options)
    np.testing.assert_allclose(actual.positions, clip.positions, atol=0.01)
    written = np.load(tmp_path / "b.npz")
    assert set(written) == {*arrays, "fps"}
    for key in "betas", "gender", "dmpls", "frame_ids":
        np.testing.assert_array_equal(written[key], arrays[key], strict=True)
    np.testing.assert_array_equal(written["poses"][:10], arrays["poses"][:10])
    np.testing.assert_array_equal(written["poses"][-1, 66:], arrays["poses"][9, 66:])
    full_pose_path = save(
        {key: written[key] for key in ("poses", "trans", "betas", "fps")}, "c.npz"
    )
    np.testing.assert_allclose(
        read_clip(full_pose_path, **options).positions, actual.positions, atol=1e-6
    )
    assert np.isnan(written["marker_data"][10:]).all() and np.isnan(written["pose"][10:]).all()
    source_entry, written_entry = (
        zipfile.ZipFile(tmp_path / name).read("markers_latent_vids.npy")
        for name in ("a.npz", "b.npz")
    )
    assert source_entry == written_entry


def test_appending_to_an_edited_clip_writes_positions(save, tmp_path, caplog):
    clip = read_clip(save(make_amass_arrays()))
    clip = dataclasses.replace(clip, positions=clip.positions[..., ::-1])
    observed, forecast = split_clip(clip, 10)
    write_clip(tmp_path / "b.npz", forecast, after=observed, append=True)
    assert "not continued" in caplog.text
    np.testing.assert_array_equal(read_clip(tmp_path / "b.npz").positions, clip.positions)
    poses = np.load(tmp_path / "b.npz")["poses"]
    np.testing.assert_array_equal(poses[:10], flatten(POSES[:10, :52]))
    assert np.isnan(poses[10:]).all()


def test_predict_continues_a_walk(save, tmp_path, cli, run_failing_cli):
    path = save(make_walk_arrays() | {"mocap_time_length": 2.5})
    cli("predict", path, "--append", f"--output={tmp_path / 'b.npz'}")
    translations = np.load(tmp_path / "b.npz")["trans"]
    assert (len(translations), np.load(tmp_path / "b.npz")["mocap_time_length"]) == (105, 3.5)
    np.testing.assert_allclose(translations[-1] - translations[74], [0, 1.2, 0], atol=0.4)
    assert "not a body model" in run_failing_cli("check", path, f"--body-model={path}")


def test_clips_dataset_reads_an_amass_directory(save, tmp_path):
    for seed, split in enumerate(["train", "test"]):
        save(make_walk_arrays(seed), f"amass/{split}/walk_poses.npz")
    save({"betas": BETAS, "gender": "male"}, "amass/train/shape.npz")

    def make_builder(**options):
        return dataset_builder("clips", source=tmp_path / "amass", data_dir=tmp_path, **options)

    (recording,) = make_builder(rig="humanoid").read().splits["train"]
    assert recording.positions.shape == (75, 17, 3)
    assert np.ptp(recording.positions[:, 0, 1]) < 1  # z has become y
    with pytest.raises(UserError, match="data.layout=smpl has no effect"):
        make_builder(layout="smpl").read()

    model = save(make_model_arrays(), "model.npz")
    builder = make_builder(body_model=str(model), unit_mm=1000.0)
    expected = read_clip(tmp_path / "amass/test/walk_poses.npz", body_model=model).positions
    np.testing.assert_allclose(
        builder.read().splits["test"][0].positions, expected * 1000, atol=0.01
    )
    save(make_model_arrays(24), "model.npz")
    rebuilt = make_builder(body_model=str(model), unit_mm=1000.0)
    assert rebuilt.builder_config.name != builder.builder_config.name


@pytest.mark.parametrize(
    ("layout", "joint_count", "index", "name", "parent"),
    [
        ("smpl", 45, 31, "left_heel", "left_ankle"),
        ("smpl", 52, 37, "right_index1", "right_wrist"),
        ("SMPL-H", 73, 72, "right_pinky_tip", "right_pinky3"),
        ("smplx", 55, 39, "left_thumb3", "left_thumb2"),
        ("smplx", 127, 55, "nose", "head"),
        ("smplx", 144, 63, "right_bigtoe", "right_ankle"),
    ],
)
def test_smpl_layout_is_selected_by_joint_count(layout, joint_count, index, name, parent):
    skeleton = Clip.from_layout(np.ones((1, joint_count, 3)), layout, 30).skeleton
    assert (skeleton.names[index], skeleton.names[skeleton.parents[index]]) == (name, parent)
    match = match_humanoid(skeleton)
    parts = ["left_hip", "right_knee", "left_ankle", "right_shoulder", "left_wrist", "head"]
    assert [match[part] for part in parts] == [(1,), (5,), (7,), (17,), (20,), (15,)]


def test_numbered_body25_is_distinguished_from_kinect():
    smpl_indices = [
        15,
        12,
        17,
        19,
        21,
        16,
        18,
        20,
        0,
        2,
        5,
        8,
        1,
        4,
        7,
        *[15] * 4,
        10,
        10,
        7,
        11,
        11,
        8,
    ]
    assert find_human_layouts(EXPECTED[:, smpl_indices]) == ["body25"]
    match = match_humanoid(get_layout_skeleton("BODY_25"))
    assert [match[part] for part in ("left_toe", "right_toe", "left_wrist")] == [(19,), (22,), (7,)]
