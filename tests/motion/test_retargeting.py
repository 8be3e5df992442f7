"""Matching of marker sets, detection of layouts and estimation of up, without a model."""

import numpy as np
import pytest
from builders import make_humanoid_bvh, make_rest_pose
from scipy.spatial.transform import Rotation

from hmp_jax import Clip, Skeleton, UserError
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.retargeting.humanoid import HIPS, HUMANOID, Retargeting
from hmp_jax.retargeting.layout_detection import make_retargeting, resolve_joint_names
from hmp_jax.retargeting.matching import list_missing_parts, match_humanoid
from hmp_jax.retargeting.up_axis import find_up, format_up, parse_up

PARTS = ("knee", "ankle", "toe", "shoulder", "elbow", "wrist", "hip")
Y = np.eye(3)[1]
TILT = Rotation.from_euler("zx", [15, 26], degrees=True).as_matrix().T
CLIP = read_bvh("a.bvh", make_humanoid_bvh(swing=5).encode())
# The labels of each of the `PARTS`, then distractors that must not match. `*` is the side.
LABELS = {
    "Plug-in Gait": "*KNE *ANK *TOE *SHO *ELB *WRA+*WRB *ASI+RASI+SACR *THI *HEE *FIN",
    "OpenSim": "*.Knee *.Ankle *.Toe *.Acromium *.Elbow *.Wrist *.ASIS+R.ASIS+*.PSIS+R.PSIS "
    "*.Forearm",
    "OpenCap": "*_knee_study+*_mknee_study *_ankle_study+*_mankle_study *_toe_study "
    "*_shoulder_study *_lelbow_study+*_melbow_study *_lwrist_study+*_mwrist_study *HJC_study "
    "*_thigh1_study",
    "OptiTrack": "*KneeOut *AnkleOut *ToeTip *ShoulderTop *ElbowOut *WristIn+*WristOut "
    "Waist*Front+WaistRFront+Waist*Back+WaistRBack *Thigh *Shin *UArmHigh *HandOut",
    "Motive": "*Shin *Foot *Toe *UArm *FArm *Hand *Thigh *Shoulder",
    "prefixed": "a_*Knee a_*Ankle a_*ToeEnd a_*UArm a_*LoArm a_*Wrist a_*Hip",
}


def make_flat_skeleton(*names):
    return Skeleton(names, (-1,) * len(names))


def measure_degrees(actual, expected):
    return np.degrees(np.arccos(min(actual @ expected, 1)))


@pytest.mark.parametrize("convention", LABELS)
def test_marker_labels_are_matched(convention):
    labels = LABELS[convention].replace("+", " ")
    skeleton = make_flat_skeleton(
        *sorted({name for side in "LR" for name in labels.replace("*", side).split()})
    )
    match = match_humanoid(skeleton)
    actual = ["+".join(skeleton.names[joint] for joint in match[f"left_{part}"]) for part in PARTS]
    assert actual == LABELS[convention].replace("*", "L").split()[: len(PARTS)]
    assert not list_missing_parts(match)


@pytest.mark.parametrize("handedness", [1, -1])
def test_hip_joints_are_estimated_from_pelvis_markers(handedness):
    markers = {"SACR": (0, 1000, -180)}
    for side, x in (("L", 1), ("R", -1)):
        heights = {"ASI": 1000, "KNE": 500, "ANK": 80}
        markers |= {side + name: (125 * x, y, 0) for name, y in heights.items()}
    skeleton = make_flat_skeleton(*markers)
    axes = TILT * handedness
    rig = Retargeting(skeleton, match_humanoid(skeleton))
    hips = rig.extract_body(np.array([list(markers.values())]) @ axes)[0, HIPS] @ axes.T
    np.testing.assert_allclose(hips, [[90, 925, -47.5], [-90, 925, -47.5]], atol=1e-6)


def test_missing_markers_are_not_matched():
    names = [side + name for side in "LR" for name in ("HJC", "KJC", "KNE", "ANK")]
    positions = np.ones((5, 8, 3))
    positions[:, 1] = np.nan
    match = make_retargeting(Clip(positions, names, 30)).match
    assert (match["left_knee"], match["right_knee"]) == ((2,), (5,))


def test_toe_end_is_matched_only_without_toe_base():
    renamed = Skeleton(
        [name.replace("ToeBase", "ToeEnd") for name in CLIP.joint_names], CLIP.parents
    )
    assert {"left_toe", "right_toe"} <= match_humanoid(renamed).keys()
    extended = make_flat_skeleton(*CLIP.joint_names, "LeftToeEnd")
    assert extended.names[match_humanoid(extended)["left_toe"][0]] == "LeftToeBase"


@pytest.mark.parametrize("layout", ["kinect_v2", "azure_kinect", "h36m17", "coco17", "mediapipe"])
def test_layout_of_numbered_joints_is_detected_only_with_human_proportions(layout):
    skeleton = get_layout_skeleton(layout)
    body = make_retargeting(CLIP).extract_body(CLIP.positions)
    positions = np.repeat(body[:, 2:3], len(skeleton), axis=1)
    for part, joints in match_humanoid(skeleton).items():
        positions[:, joints] = body[:, HUMANOID.names.index(part), None]
    numbered_names = [f"P{joint}" for joint in range(len(skeleton))]
    assert resolve_joint_names(Clip(positions, numbered_names, 60)).joint_names == skeleton.names
    resolved = resolve_joint_names(Clip(positions, numbered_names, 60), {"left_hip": "left_hip"})
    assert resolved.joint_names == skeleton.names
    reordered = resolve_joint_names(Clip(np.roll(positions, 2, axis=1), numbered_names, 60))
    assert reordered.joint_names == tuple(numbered_names)  # matched by geometry
    with pytest.raises(UserError, match="only numbered.*--layout"):
        resolve_joint_names(Clip(positions * [5, 1, 1], numbered_names, 60))


def make_linear_motion(pose, velocity):
    return pose + np.arange(40)[:, None, None] * np.array(velocity)


def make_crawl():
    """Returns a crawl on hands and knees, in which diagonal pairs of limbs alternate."""
    left = [(0.1, 0.5, 0), (0.1, 0, 0), (0.1, 0.03, -0.5), (0.1, 0, -0.6)]
    left += [(0.2, 0.6, 0.6), (0.2, 0.3, 0.58), (0.2, 0, 0.6)]
    pose = np.array([(0, 0.5, 0), (0, 0.6, 0.6), (0, 0.7, 0.8), *left, *left])
    pose[10:, 0] *= -1
    body = make_linear_motion(pose, [0, 0, 0.06])
    for phase, limbs in enumerate(([4, 5, 6, 16], [11, 12, 13, 9])):
        body[:, limbs, 2] += 0.06 * (1.5 - (np.arange(40)[:, None] + 2 * phase) % 4)
    return body


LEANING_POSE = make_rest_pose() @ Rotation.from_euler("x", 7, degrees=True).as_matrix().T
MOTIONS = {
    "standing": make_linear_motion(make_rest_pose(), [0, 0, 0]),
    "leaning run": make_linear_motion(LEANING_POSE, [0, 0, 0.4]),
    "stairs": make_linear_motion(make_rest_pose(), [0, 0.05, 0.08]),
    "crawling": make_crawl(),
}


@pytest.mark.parametrize("motion", MOTIONS)
def test_up_is_exact_axis_when_level_and_follows_tilt(motion):
    assert find_up(MOTIONS[motion]).tolist() == [0, 1, 0]
    assert measure_degrees(find_up(MOTIONS[motion] @ TILT), Y @ TILT) < 4


def test_up_text_round_trips_and_invalid_text_is_rejected():
    assert [format_up(parse_up(up)) for up in ("-z", "0,3,4")] == ["-z", "0.000,0.600,0.800"]
    for invalid_text in ("up", "0,0,0", "1,2", "nan,1,0"):
        with pytest.raises(UserError, match="Unknown up axis"):
            parse_up(invalid_text)
