"""Tilted, partial, hip-centred and marker bodies, forecast by the bundled model."""

import json
import re

import numpy as np
import pytest
from builders import make_humanoid_bvh
from conftest import ROOT
from scipy.spatial.transform import Rotation

from hmp_jax import Clip, UserError, load, read_clip, read_people, write_clip
from hmp_jax.data.user_clips import build_clips_dataset
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.reporting.scenes import clip_scene
from hmp_jax.workflows.diagnostics import check_clip

TEXT = make_humanoid_bvh(swing=6)
CLIP = read_bvh("a.bvh", TEXT.encode())
TILT = Rotation.from_euler("zx", [15, 26], degrees=True).as_matrix().T
LEGS = "Leg|Foot|Toe|HipJoint"
ARMS = "Arm|Hand|Finger|Thumb|Shoulder"


@pytest.fixture(scope="module", params=["generated", "real"])
def walk(request):
    if request.param == "generated":
        return replace_positions(CLIP, CLIP.positions)
    clip = read_clip(request.getfixturevalue("real_data") / "data/rigs/cmu_cgspeed_02_01.bvh")
    return Clip(clip.positions[1::2], clip.joint_names, 60, clip.parents)


def replace_positions(clip, positions):
    return Clip(positions, clip.joint_names, clip.fps, clip.parents)


def remove_joints(clip, pattern):
    indices = [j for j, name in enumerate(clip.joint_names) if not re.search(pattern, name)]
    return Clip(clip.positions[:, indices], [clip.joint_names[j] for j in indices], clip.fps)


def compute_errors(bundled, clip):
    """Returns the errors of the model and of the zero-velocity baseline at 1 s."""
    errors = []
    for end in np.linspace(30, len(clip.positions) - 60, 3).astype(int):
        forecasts = [bundled.forecast(clip.until(end)).positions[-1], clip.positions[end - 1]]
        errors.append(np.linalg.norm(forecasts - clip.positions[end + 59], axis=-1).mean(1))
    return np.mean(errors, 0)


def test_camera_tilt_does_not_reduce_accuracy(bundled, walk):
    tilted = replace_positions(walk, walk.positions @ TILT)
    assert compute_errors(bundled, tilted)[0] < 1.15 * compute_errors(bundled, walk)[0]
    stream = bundled.stream(walk.skeleton, fps=60)
    for frame in range(0, 61, 2):
        future = stream.push(frame / 60, tilted.positions[frame])
    level = bundled.forecast(walk.until(61)).positions @ TILT
    travel = np.linalg.norm(level[-1, 0] - level[0, 0])
    assert np.linalg.norm(future.positions - level, axis=-1)[-1].mean() < 0.1 * travel


@pytest.mark.parametrize("fixed_axes", [[1, 1, 1], [1, 0, 1]], ids=["hip-centred", "treadmill"])
def test_fixed_root_stays_fixed(bundled, walk, fixed_axes):
    oscillating = walk.positions + np.sin(np.arange(len(walk.positions)) / 5)[:, None, None] * [
        0,
        1,
        0,
    ]
    future = bundled.forecast(
        replace_positions(walk, oscillating - oscillating[:, :1] * fixed_axes)
    ).positions
    assert abs(future[:, 0] * fixed_axes).max() < 1e-6
    assert (np.ptp(future[:, 0, 1]) > 1e-3) == (not fixed_axes[1])


def test_image_coordinates_are_rejected(bundled, walk):
    for axes in (np.eye(3), TILT):
        with pytest.raises(UserError, match="are 2D"):
            bundled.forecast(replace_positions(walk, (walk.positions + 1) * [0, 1, 1] @ axes))
    hips = [walk.joint_names.index(f"{side}UpLeg") for side in ("Left", "Right")]
    image = walk.positions[..., ::-1] * [1, -1, 1] + [500, 500, 0]
    image[..., 2] -= image[:, hips, 2].mean(1, keepdims=True)
    names = ["nose" if name == "Head" else name for name in walk.joint_names]
    with pytest.raises(UserError, match="image coordinates"):
        bundled.forecast(Clip(image / 1000, names, 60))


@pytest.mark.parametrize("missing", [LEGS, ARMS, f"{LEGS}|Hips", f"{ARMS}|Spine|Neck|Head|Chest"])
def test_partial_body_is_forecast(bundled, walk, missing):
    clip = remove_joints(walk, missing)
    model_error, baseline_error = compute_errors(bundled, clip)
    assert model_error < 0.6 * baseline_error
    assert bundled.forecast(clip).joint_names == clip.joint_names


def test_unobserved_limbs_are_nan_and_format_1_weights_reject_them(bundled):
    legs = np.array([bool(re.search(LEGS, name)) for name in CLIP.joint_names])
    clip = replace_positions(CLIP, np.where(legs[:, None], np.nan, CLIP.positions))
    future = bundled.forecast(clip)
    for values in (future.radii, future.positions[..., 0]):
        assert (np.isnan(values) == legs).all()
    with pytest.raises(UserError, match="require a complete body .* no joint matches left_knee"):
        load(ROOT / "tests/fixtures/humanoid_v1.npz").forecast(clip)


def test_renamed_joints_without_hierarchy_are_forecast_and_rendered(bundled, walk):
    names = [name.replace("ForeArm", "Lo#").replace("Arm", "U#") for name in walk.joint_names]
    renamed = Clip(walk.positions, [name.replace("#", "Arm") for name in names], 60)
    matched = [walk.joint_names.index(name) for name in bundled.match(walk).values()]
    actual, expected = (bundled.forecast(clip).positions[:, matched] for clip in (renamed, walk))
    # Bone lengths are restored only with a hierarchy, which moves the joints slightly.
    assert abs(actual - expected).max() < 0.01 * np.ptp(expected)
    bones = clip_scene({"forecast": bundled}, renamed).bones
    assert len(bones) == 16 and (bones[:, 0] != bones[:, 1]).all()


def test_smpl_layout_accepts_missing_hands(cli, tmp_path):
    template = (
        "Hips *UpLeg Spine *Leg Chest *Foot Chest *ToeBase Neck *Shoulder Head *Arm *ForeArm *Hand"
    )
    names = re.sub(r"\*(\w+)", r"Left\1 Right\1", template).split()
    np.save(tmp_path / "a.npy", CLIP.positions[:, [CLIP.joint_names.index(n) for n in names]])
    cli("predict", tmp_path / "a.npy", "--layout=smpl", "--fps=60", f"--output={tmp_path}/b.npz")
    assert read_clip(tmp_path / "b.npz").joint_names == get_layout_skeleton("smpl").names[:22]


def test_end_site_wrists_rotate_the_forearms(bundled, tmp_path):
    head, rows = TEXT.split("0.0166667\n")
    hand = r"JOINT \w+Hand\n\{\n(OFFSET.*)\n(?:[^}]*\}){3}"
    rig = CLIP.animation.rig
    column_joints = np.repeat(CLIP.joint_names, [len(channels) for channels in rig.channels])
    values = CLIP.animation.values[:, ["Hand" not in name for name in column_joints]]
    rows = "".join(" ".join(map(str, row)) + "\n" for row in values)
    head = re.sub(hand, r"End Site\n{\n\1\n}", head)
    clip = read_bvh("b.bvh", f"{head}0.0166667\n{rows}".encode())
    write_clip(tmp_path / "next.bvh", bundled.forecast(clip), after=clip)
    written = read_clip(tmp_path / "next.bvh")
    assert written.animation.hierarchy == clip.animation.hierarchy and len(clip.joint_names) == 19
    assert bundled.match(clip, bundled.match(clip)) == bundled.match(clip)
    wrist = bundled.resolve_clip(written).positions[:, -2]
    expected = bundled.forecast(CLIP).positions[:, CLIP.joint_names.index("LeftHand")]
    assert np.linalg.norm(wrist - expected, axis=-1).mean() < 2  # cm
    assert (
        np.ptp(written.animation.values[:, get_rotation_columns(clip, "LeftForeArm")], axis=0).max()
        > 1
    )


def get_rotation_columns(clip, joint):
    return list(clip.animation.rig.get_channel_axes(clip.joint_names.index(joint), "rotation"))


def make_marker_clip():
    """Returns Plug-in Gait markers on the generated person, and a marker on the floor."""
    joint_positions = dict(zip(CLIP.joint_names, CLIP.positions.swapaxes(0, 1), strict=True))
    points = {
        "SACR": joint_positions["Hips"] + [0, 2, -12],
        "Floor": 0 * joint_positions["Hips"] + [40, 0, 100],
    }
    joints = {"KNE": "Leg", "ANK": "Foot", "SHO": "Arm", "ELB": "ForeArm", "WRA": "Hand"}
    for side, x in (("Left", 1), ("Right", -1)):
        points |= {
            side[0] + label: joint_positions[side + joint] for label, joint in joints.items()
        }
        points[f"{side[0]}ASI"] = joint_positions[f"{side}UpLeg"] + [3 * x, 7, 5]
        points[f"{side[0]}TIB"] = (
            0.4 * joint_positions[f"{side}Foot"]
            + 0.6 * joint_positions[f"{side}Leg"]
            + [5 * x, 0, 0]
        )
    return Clip(np.stack(list(points.values()), 1), list(points), 60)


def test_markers_follow_their_segments_and_floor_markers_are_static(bundled):
    clip = make_marker_clip()
    future = bundled.forecast(clip)
    index = clip.joint_names.index
    shin = np.linalg.norm(
        future.positions[:, index("LTIB")] - future.positions[:, index("LANK")], axis=1
    )
    assert np.ptp(shin) < 0.01
    assert (future.positions[:, index("Floor")] == [40, 0, 100]).all()
    assert np.isnan(future.radii).any(0).nonzero()[0].tolist() == [index("Floor")]


def test_training_data_of_tilted_markers_is_upright():
    def compute_slope(positions):
        displacement = positions[-1, 0] - positions[0, 0]
        return abs(displacement[1]) / np.linalg.norm(displacement)

    clip = make_marker_clip()
    tilted = replace_positions(clip, clip.positions @ TILT)
    options = {"fps": 30, "rig": "humanoid", "root": "keep", "unit_mm": 0}
    (recording,) = build_clips_dataset([("train", "a", tilted)], **options).splits["train"]
    assert compute_slope(tilted.positions) > 0.4
    assert compute_slope(recording.positions) < 0.05


def test_each_person_is_forecast_and_checked_anonymously(cli, run_failing_cli, tmp_path):
    clip = make_marker_clip().until(50)
    source = tmp_path / "two.trc"
    names = [f"{person}:{name}" for person in ("Anna", "Bo") for name in clip.joint_names]
    write_clip(source, Clip(np.hstack([clip.positions, clip.positions + 200]), names, 60))
    cli("predict", source, f"--output={tmp_path}/both.trc")
    cli("predict", source, "--person=Bo", f"--output={tmp_path}/one.trc")
    first, second = (person.positions for person in read_people(tmp_path / "both.trc").values())
    np.testing.assert_allclose(first + 200, second, atol=0.05)
    np.testing.assert_allclose(read_clip(tmp_path / "one.trc").positions, second, atol=0.05)
    output = cli("check", source, f"--output={tmp_path}/findings.json")
    assert "left_knee=LKNE" in output and "--config.train.init=bundled" in output
    findings = json.loads((tmp_path / "findings.json").read_text())["people"]
    assert [person["fps"] for person in findings] == [60, 60]
    expected = np.linalg.norm(clip.positions[[42, 48]] - clip.positions[[18, 24]], axis=-1).mean()
    assert findings[0]["errors_mm"]["400"]["frozen"] == pytest.approx(10 * expected, 1e-3)
    for name in ("both.trc", "one.trc", "findings.json"):
        assert not re.search("Anna|Bo", (tmp_path / name).read_text())
    assert "--person" in run_failing_cli("render", source, f"--output={tmp_path}/a.png")
    (tmp_path / "link.json").hardlink_to(source)
    assert "is the input" in run_failing_cli("check", source, f"--output={tmp_path}/link.json")
    assert "A test needs 0.7 s" in run_failing_cli("check", source, "--at=0.5")


def test_check_measures_noise_and_gaps(bundled):
    random = np.random.default_rng(0)
    positions = CLIP.positions[:50] + random.normal(0, 0.5, (50, 23, 3))
    positions[random.random((50, 23)) < 0.1] = 0
    findings = check_clip(bundled, replace_positions(CLIP, positions))
    assert (findings["unit_mm"], findings["noise_mm"], findings["unseen_share"]) == pytest.approx(
        (10, 5, 0.1), 0.2
    )


@pytest.mark.parametrize(
    ("name", "max_ratio"),
    [
        ("opencap_walk.trc", 0.3),
        ("opensim_walk.trc", 0.2),
        ("plugingait_tennis.csv", 0.8),
        ("pose2sim_integer.c3d", 0.9),
        ("vicon_no_arms_occluded.c3d", 0.2),
        ("vicon_plugingait_stairs.c3d", 0.7),
    ],
)
def test_forecasts_of_real_captures_beat_zero_velocity(
    bundled, real_data, monkeypatch, name, max_ratio
):
    monkeypatch.setattr("hmp_jax.evaluation.clip_scores._MAX_WINDOW_COUNT", 6)
    findings = check_clip(bundled, read_clip(real_data / "data/captures" / name))["errors_mm"][400]
    assert findings["model"] < max_ratio * findings["frozen"]


def test_unit_and_axes_of_real_depth_cameras_are_detected(bundled, real_data, monkeypatch):
    monkeypatch.setattr("hmp_jax.evaluation.clip_scores._MAX_WINDOW_COUNT", 2)
    azure, kinect = (
        check_clip(bundled, read_clip(real_data / "data/captures" / name))
        for name in ("azure_kinect_walk.csv", "kinect_v2.tsv")
    )
    assert (azure["unit_mm"], azure["up"], azure["left_handed"]) == (1000, "y", True)
    assert 0.2 < float(kinect["up"].split(",")[2]) < 0.4 and not kinect["left_handed"]
