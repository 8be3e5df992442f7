"""The up direction of slightly tilted, leaning and hip-centred motion."""

import numpy as np
import pytest
from builders import make_rest_pose
from scipy.spatial.transform import Rotation

from hmp_jax import read_clip
from hmp_jax.retargeting.fixed_root import is_root_fixed
from hmp_jax.retargeting.humanoid import HUMANOID, Retargeting
from hmp_jax.retargeting.layout_detection import estimate_up, make_retargeting
from hmp_jax.retargeting.matching import match_humanoid

RIG = Retargeting(HUMANOID, match_humanoid(HUMANOID))
Y = np.array([0.0, 1.0, 0.0])


def make_rotation(axis, degrees):
    return Rotation.from_euler(axis, degrees, degrees=True).as_matrix().T


def make_walk(lean_degrees=0.0, speed=0.05, rise=0.0):
    """One second along z, in leg lengths. The feet swing and lift alternately."""
    frames = np.arange(30)
    velocity = [0, rise, speed]
    body = make_rest_pose() @ make_rotation("x", lean_degrees) + frames[:, None, None] * velocity
    for sign, foot in ((1, [5, 6]), (-1, [12, 13])):
        body[:, foot, 1] += 0.1 * np.maximum(sign * np.cos(frames / 5), 0)[:, None]
        body[:, foot, 2] += sign * 0.25 * np.sin(frames / 5)[:, None]
    return body + np.random.default_rng(0).normal(0, 0.002, body.shape)


def measure_degrees(actual, expected):
    return np.degrees(np.arccos(min(actual @ expected, 1)))


@pytest.mark.parametrize("degrees", [-10, -5, 5, 7, 10])
def test_small_tilt_along_the_travel_is_measured(degrees):
    rotation = make_rotation("x", degrees)
    assert measure_degrees(estimate_up(RIG, make_walk() @ rotation, 1), Y @ rotation) < 1


@pytest.mark.parametrize(
    "options",
    [{}, {"lean_degrees": 8}, {"lean_degrees": 6, "speed": 0}, {"speed": 0.03, "rise": 0.018}],
    ids=["upright", "leaning", "leaning in place", "stairs"],
)
def test_level_recording_has_an_exact_axis(options):
    np.testing.assert_array_equal(estimate_up(RIG, make_walk(**options), 1), Y)


@pytest.mark.parametrize(
    ("fixed_axes", "expected"), [([1, 1, 1], True), ([1, 0, 1], False), ([0, 0, 0], False)]
)
def test_only_hip_centred_motion_has_a_fixed_root(fixed_axes, expected):
    body = make_walk() + np.sin(np.arange(30) / 2.5)[:, None, None] * [0, 0.02, 0]
    body -= body[:, :1] * fixed_axes
    assert is_root_fixed(body, body) == expected


@pytest.mark.parametrize("frame_count", [250, 300, 900])
def test_up_of_a_hip_centred_video_tracker(real_data, frame_count):
    clip = read_clip(real_data / "data/rigs/video2bvh_3d_pose_17j.npy", fps=30, layout="h36m17")
    rig = make_retargeting(clip)
    leg_length = rig.compute_body_statistics(clip.positions)[:, 0].mean()
    assert estimate_up(rig, clip.positions[:frame_count], leg_length).tolist() == [0, 0, 1]
