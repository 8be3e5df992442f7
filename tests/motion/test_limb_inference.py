"""Identification of limbs and props by geometry, on generated bodies."""

import re

import numpy as np
import pytest
from builders import make_humanoid_bvh
from scipy.spatial.transform import Rotation

from hmp_jax import Clip, UserError, read_clip, read_people, write_clip
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.retargeting.layout_detection import make_retargeting

BONES = {
    "hip": "UpLeg", "knee": "Leg", "ankle": "Foot",
    "shoulder": "Arm", "elbow": "ForeArm", "wrist": "Hand",
}  # fmt: skip
JOINT_NAMES = {
    f"{side.lower()}_{part}": side + bone
    for side in ("Left", "Right")
    for part, bone in BONES.items()
}


def make_person(seed=0, swing=12):
    return read_bvh("a.bvh", make_humanoid_bvh(60, seed, swing, fps=20).encode())


def rename_joints(clip, pattern, has_hierarchy=False):
    names = [
        f"punkt{index}" if re.search(pattern, name) else name
        for index, name in enumerate(clip.joint_names)
    ]
    return Clip(clip.positions, names, clip.fps, clip.parents if has_hierarchy else ())


def get_matched_names(clip, original_names):
    match = make_retargeting(clip).match
    return {part: original_names[match[part][0]] for part in JOINT_NAMES if part in match}


@pytest.mark.parametrize("has_hierarchy", [False, True])
@pytest.mark.parametrize("pattern", ["Leg|Foot|Toe", "Arm|Hand", "LeftLeg|RightForeArm", "."])
def test_renamed_limbs_are_found_in_any_axes_and_unit(pattern, has_hierarchy):
    seed = len(pattern)
    person = make_person(seed)
    clip = rename_joints(person, pattern, has_hierarchy)
    positions = clip.positions @ Rotation.random(rng=seed).as_matrix() * 10.0 ** (seed % 4 - 2)
    clip = Clip(positions, clip.joint_names, clip.fps, clip.parents)
    assert get_matched_names(clip, person.joint_names) == JOINT_NAMES


@pytest.mark.parametrize("swing", [0, 12], ids=["static", "moving"])
def test_joints_are_found_among_noisy_markers_along_the_bones(swing):
    person = make_person(swing=swing)
    parents, children = person.skeleton.bones.T
    markers = 0.6 * person.positions[:, parents] + 0.4 * person.positions[:, children]
    positions = np.concatenate([person.positions, markers], 1)
    positions += np.random.default_rng(0).normal(0, 0.1, positions.shape)
    names = [*person.joint_names, *(f"mitte{index}" for index in children)]
    clip = rename_joints(Clip(positions, names, 20), "tLeg|Foot|Toe|ForeArm|Hand")
    rig = make_retargeting(clip)
    for part, name in JOINT_NAMES.items():
        errors = positions[:, rig.match[part][0]] - positions[:, names.index(name)]
        assert np.linalg.norm(errors, axis=-1).max() < 7, part  # cm


@pytest.mark.parametrize("seed", range(3))
@pytest.mark.parametrize("removed", ["Leg$|Foot|Toe", "ForeArm|Hand"])
def test_absent_limbs_are_not_made_of_other_points(removed, seed):
    person = make_person(seed)
    names = [name for name in person.joint_names if "UpLeg" in name or not re.search(removed, name)]
    positions = person.positions[:, [person.joint_names.index(name) for name in names]]
    clip = rename_joints(Clip(positions, names, 20), "Hips|Spine|Chest|Neck|Head|Shoulder")
    expected = {part: name for part, name in JOINT_NAMES.items() if name in names}
    assert get_matched_names(clip, names) == expected


def test_exact_point_replaces_a_stand_in():
    person = make_person()
    joints = dict(zip(person.joint_names, person.positions.swapaxes(0, 1), strict=True))
    points = {}
    for side in ("Left", "Right"):
        hip, knee, ankle = (joints[side + name] for name in ("UpLeg", "Leg", "Foot"))
        markers = {"HJC": hip, "ANK": ankle, "THI": 0.9 * hip + 0.1 * knee, "_Knie": knee}
        markers["TIB"] = 0.8 * knee + 0.2 * ankle
        points |= {side[0] + label: positions for label, positions in markers.items()}
    clip = Clip(np.stack(list(points.values()), 1), list(points), 20)
    assert get_matched_names(clip, clip.joint_names)["left_knee"] == "L_Knie"


@pytest.mark.parametrize("seed", range(3))
def test_random_points_are_no_body(seed):
    random = np.random.default_rng(seed)
    positions = random.normal(0, 30, (20, 3)) + random.normal(0, seed, (30, 20, 3)).cumsum(0)
    with pytest.raises(UserError, match="does not look humanoid"):
        make_retargeting(Clip(positions, [f"punkt{index}" for index in range(20)], 20))


def test_still_rigid_points_are_a_prop_unless_they_have_body_labels(tmp_path):
    person = make_person()
    random = np.random.default_rng(0)
    groups = {
        "Table": rename_joints(person, ".").joint_names,
        "Sitter": person.joint_names,
        "Actor": rename_joints(person, ".").joint_names,
    }
    still = person.positions[:1] + random.normal(0, 0.03, person.positions.shape)
    names = [f"{prefix}:{name}" for prefix, labels in groups.items() for name in labels]
    write_clip(tmp_path / "a.trc", Clip(np.hstack([still, still, person.positions]), names, 20))
    assert list(read_people(tmp_path / "a.trc")) == ["Sitter", "Actor"]


def test_stand_in_that_makes_unequal_limbs_is_omitted():
    person = make_person()
    joints = dict(zip(person.joint_names, person.positions.swapaxes(0, 1), strict=True))
    labels = {"HJC": "UpLeg", "ANK": "Foot"}
    points = {
        side[0] + label: joints[side + name]
        for side in ("Left", "Right")
        for label, name in labels.items()
    }
    points |= {"RKNE": joints["RightLeg"], "LTHI": joints["LeftLeg"], "LTIB": joints["LeftFoot"]}
    match = make_retargeting(Clip(np.stack(list(points.values()), 1), list(points), 20)).match
    assert "right_knee" in match and "left_knee" not in match


def test_limbs_are_found_when_the_person_is_mostly_outside_the_volume():
    person = make_person()
    clip = rename_joints(person, "Leg|Foot|Toe")
    is_missing = np.random.default_rng(0).random((120, len(clip.joint_names), 1)) < 0.7
    partial = np.where(is_missing, np.nan, np.tile(clip.positions, (2, 1, 1)))
    clip = Clip(np.concatenate([partial, clip.positions]), clip.joint_names, 20)
    assert get_matched_names(clip, person.joint_names) == JOINT_NAMES


def test_quadruped_is_no_person():
    phases = np.arange(40)[:, None] / 3
    positions = [np.zeros((40, 3))]
    parents = [-1]
    for index, (x, z) in enumerate([(8, 0), (-8, 0), (8, 60), (-8, 60)]):
        parents += [0, len(parents), len(parents) + 1]
        positions.append(positions[0] + [x, 0, z])
        for joint in range(2):
            angles = 0.5 * np.sin(phases + 1.5 * index + joint)
            bone = 25 * np.hstack([0 * angles, -np.cos(angles), np.sin(angles)])
            positions.append(positions[-1] + bone)
    names = [f"punkt{index}" for index in range(len(parents))]
    with pytest.raises(UserError, match="does not look humanoid"):
        make_retargeting(Clip(np.stack(positions, 1) + 1, names, 20, parents))


@pytest.mark.parametrize(
    "name",
    [
        "opensim_run_gaps.trc",
        "opensim_walk.trc",
        "pose2sim_integer.c3d",
        "vicon_plugingait_stairs.c3d",
        "vicon_trajectories_static.csv",
    ],
)
@pytest.mark.parametrize(("renamed_fraction", "dropped_fraction"), [(0.3, 0), (0, 0.1)])
def test_real_capture_is_matched_after_random_renaming_and_dropping(
    real_data, name, renamed_fraction, dropped_fraction
):
    clip = read_clip(real_data / "data/captures" / name)
    expected = make_retargeting(clip).extract_body(clip.positions)
    leg_length = 2 * np.nanmedian(np.linalg.norm(expected[:, 4] - expected[:, 5], axis=-1))
    random = np.random.default_rng(list(name.encode()))
    indices = np.flatnonzero(random.random(len(clip.joint_names)) >= dropped_fraction)
    names = [
        f"punkt{index}" if random.random() < renamed_fraction else clip.joint_names[index]
        for index in indices
    ]
    rig = make_retargeting(Clip(clip.positions[:, indices], names, clip.fps))
    errors = np.linalg.norm(rig.extract_body(clip.positions[:, indices]) - expected, axis=-1)
    assert dropped_fraction or not rig.absent.any()
    assert np.nanmean(errors[:, 3:]) < 0.1 * leg_length
