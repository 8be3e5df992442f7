"""Points that match no joint of the model travel with the body, unless they are stationary."""

import re

import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, write_clip
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.workflows.diagnostics import check_clip, format_findings

CLIP = read_bvh("a.bvh", make_humanoid_bvh(40, swing=6, fps=30).encode())  # 90 cm/s along z


def make_marker_clip(joint_names, extra_points):
    """Keeps `joint_names` of both sides, without a hierarchy, and adds the `extra_points`."""
    names = [side + name for side in ("Left", "Right") for name in joint_names]
    points = [get_joint(name) for name in names] + list(extra_points.values())
    return Clip(np.stack(points, 1), [*names, *extra_points], 30)


def get_joint(name):
    return CLIP.positions[:, CLIP.joint_names.index(name)]


def forecast_last_frame(bundled, clip, is_streamed):
    if not is_streamed:
        return bundled.forecast(clip)
    stream = bundled.stream(clip.joint_names)
    return [stream.push(index / 30, pose) for index, pose in enumerate(clip.positions)][-1]


@pytest.mark.parametrize("is_streamed", [False, True])
def test_distant_points_travel_with_the_body_and_floor_markers_stay(bundled, is_streamed):
    noise = np.random.default_rng(0).normal(0, 0.03, (40, 3))
    extra_points = {
        "hat": get_joint("Head"),
        "pole tip": get_joint("Hips") + [0, 100, 200],
        "floor": noise + [90, 0, 70],
        "handrail": noise + [15, 95, 60],
        "ball": np.arange(40)[:, None] * [5, 0, 0] + [400, 0, 0],
    }
    clip = make_marker_clip(["UpLeg", "Leg", "Foot"], extra_points)
    future = forecast_last_frame(bundled, clip, is_streamed)
    travel = future.positions[-1] - clip.positions[-1]
    pelvis_travel = travel[[0, 3]].mean(0)
    assert pelvis_travel[2] > 50
    np.testing.assert_allclose(travel[-5:-3], [pelvis_travel] * 2, atol=4)
    np.testing.assert_allclose(travel[-3:], 0, atol=1e-6)


def anonymise_legs(parents=()):
    names = [
        f"point{index}" if re.search("Leg|Foot|Toe", name) else name
        for index, name in enumerate(CLIP.joint_names)
    ]
    return Clip(CLIP.positions, names, 30, parents)


@pytest.mark.parametrize(
    ("parents", "is_streamed"), [((), False), ((), True), (CLIP.parents, False)]
)
def test_legs_with_unknown_names_are_forecast_like_named_ones(bundled, parents, is_streamed):
    expected = forecast_last_frame(
        bundled, Clip(CLIP.positions, CLIP.joint_names, 30, parents), is_streamed
    )
    actual = forecast_last_frame(bundled, anonymise_legs(parents), is_streamed)
    assert np.linalg.norm(actual.positions - expected.positions, axis=-1).mean() < 1  # cm


def test_crowd_infers_each_persons_legs_separately(bundled):
    clip = anonymise_legs()
    order = np.arange(len(clip.joint_names))
    knee, ankle = (CLIP.joint_names.index(name) for name in ("LeftLeg", "LeftFoot"))
    order[[knee, ankle]] = ankle, knee
    crowd = bundled.crowd(clip.joint_names, 2)
    for index, pose in enumerate(clip.positions):
        futures = crowd.push(index / 30, {"first": pose, "second": pose[order]})
    np.testing.assert_allclose(
        futures["second"].positions, futures["first"].positions[:, order], atol=0.1
    )


def test_unmatched_legs_travel_with_the_pelvis_if_inference_is_off(bundled):
    clip = anonymise_legs()
    travel = bundled.forecast(clip, match={"left_knee": ""}).positions[-1] - clip.positions[-1]
    feet = [CLIP.joint_names.index(name) for name in ("LeftFoot", "RightToeBase")]
    assert travel[0, 2] > 50
    np.testing.assert_allclose(travel[feet], travel[[0, 0]], atol=0.1)


def test_arms_without_elbows_are_omitted_and_the_elbows_are_named(bundled):
    legs = ["UpLeg", "Leg", "Foot", "Arm"]
    clip = make_marker_clip([*legs, "Hand"], {})
    expected = bundled.forecast(make_marker_clip(legs, {})).positions
    np.testing.assert_allclose(
        np.delete(bundled.forecast(clip).positions, [4, 9], axis=1), expected, atol=1e-3
    )
    text = format_findings(check_clip(bundled, clip))
    assert "left_elbow, right_elbow, so the model runs without the left arm, right arm" in text
    assert "--match left_elbow=NAME" in text


def test_trunk_without_limbs_is_forecast(bundled):
    clip = make_marker_clip(["UpLeg", "Arm"], {})
    travel = bundled.forecast(clip).positions[-1] - clip.positions[-1]
    np.testing.assert_allclose(travel.mean(0), [0, 0, 90], atol=35)


def test_match_flag_accepts_the_row_that_check_prints(cli, tmp_path):
    pelvis_markers = {
        "LASI": get_joint("LeftUpLeg") + [3, 7, 5],
        "RASI": get_joint("RightUpLeg") + [-3, 7, 5],
        "V SAC": get_joint("Hips") + [0, 2, -12],
        "point one": get_joint("LeftLeg"),
        "point two": get_joint("RightLeg"),
    }
    write_clip(tmp_path / "a.npz", make_marker_clip(["Foot"], pelvis_markers))
    rows = dict(re.findall(r"^(\w+) +(.*)", cli("check", tmp_path / "a.npz"), re.MULTILINE))
    assert "left_knee=pointone, left_hip=LASI+RASI+VSAC" in rows["match"]
    assert rows["inferred"].startswith("left_knee, right_knee") and "knee" not in rows["missing"]
    output = cli("check", tmp_path / "a.npz", "--match", rows["match"])
    assert rows["match"] in output and "inferred" not in output


def test_gait2392_markers_are_forecast_without_knee_or_ankle_markers(bundled):
    points = {"V.Sacral": get_joint("Hips") + [0, 2, -12], "Top.Head": get_joint("Head")}
    for side, x in (("Left", 1), ("Right", -1)):
        hip, knee, ankle, toe, shoulder = (
            get_joint(side + name) for name in ("UpLeg", "Leg", "Foot", "ToeBase", "Arm")
        )
        markers = {"ASIS": hip + [3 * x, 7, 5], "Heel": ankle + [0, -3, -6], "Toe.Tip": toe}
        markers["Acromium"] = shoulder + [0, 4, 0]
        for segment, centre in (("Thigh", (hip + knee) / 2), ("Shank", (knee + ankle) / 2)):
            offsets = {"Upper": [6 * x, 6, 0], "Front": [6 * x, -3, 4], "Rear": [6 * x, -3, -4]}
            markers |= {f"{segment}.{name}": centre + offset for name, offset in offsets.items()}
        points |= {f"{side[0]}.{label}": positions for label, positions in markers.items()}
    clip = make_marker_clip([], points)
    travel = bundled.forecast(clip).positions[-1] - clip.positions[-1]
    assert {"left_knee", "right_ankle"} <= bundled.match(clip).keys()
    np.testing.assert_allclose(travel.mean(0), [0, 0, 90], atol=35)
