"""Swapped sides, shifted bodies and hidden limbs, against the forecasts of the clean input."""

import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, Skeleton, UserError, read_clip
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.streaming.body_shifts import remove_body_shifts
from hmp_jax.streaming.side_swaps import find_counterparts

RIG = read_bvh("a.bvh", make_humanoid_bvh(frames=300).encode())  # in cm, at 60 Hz
WALK = RIG.positions[::2]
JOINTS = np.arange(len(RIG.joint_names))
IS_LEG = RIG.skeleton.legs
IS_LEFT = np.array(RIG.skeleton.sides) == "left"
IS_SHIN = np.array([name.endswith(("tLeg", "Foot", "ToeBase")) for name in RIG.joint_names])
SHIFT = np.array([6, 0, -8])  # 100 mm
TIMES = np.arange(32) / 30


def make_clip(positions):
    return Clip(positions, RIG.joint_names, 30, RIG.parents)


def swap_sides(positions, frames, is_swapped):
    swapped = positions.copy()
    swapped[frames] = positions[frames][:, np.where(is_swapped, RIG.skeleton.mirror, JOINTS)]
    return swapped


def push_frames(bundled, positions):
    stream = bundled.stream(RIG.skeleton)
    return [stream.push(frame / 30, pose) for frame, pose in enumerate(positions)]


def forecast_last_frame(bundled, positions):
    """Returns the positions from `forecast`, `forecast_along`, a stream and a crowd."""
    clip = make_clip(positions)
    crowd = bundled.crowd(RIG.skeleton, 2)
    crowd_clips = [crowd.push(frame / 30, {0: pose})[0] for frame, pose in enumerate(positions)]
    last_frame = len(positions) - 1
    clips = [
        bundled.forecast(clip),
        dict(bundled.forecast_along(clip, last_frame))[last_frame],
        push_frames(bundled, positions)[-1],
        crowd_clips[-1],
    ]
    return np.array([clip.positions for clip in clips])


@pytest.fixture(scope="module")
def clean_forecasts(bundled):
    return forecast_last_frame(bundled, WALK[:40])


@pytest.mark.parametrize(
    ("frames", "is_swapped"),
    [
        (slice(-1, None), IS_LEG),
        (slice(-3, None), ~IS_LEG),
        (slice(-12, None), True),
        (slice(-5, -2), IS_SHIN),
        (slice(-9, None, 2), IS_LEG),
        (slice(3), IS_LEG),  # the first labelling is the wrong one
    ],
)
def test_swapped_sides_are_corrected(bundled, clean_forecasts, frames, is_swapped):
    actual = forecast_last_frame(bundled, swap_sides(WALK[:40], frames, is_swapped))
    np.testing.assert_allclose(actual, clean_forecasts, atol=2)


def test_stream_adopts_a_labelling_that_lasts_over_a_second(bundled):
    actual = push_frames(bundled, swap_sides(WALK[:80], slice(40), IS_LEG))
    expected = bundled.forecast(make_clip(WALK[:80]))
    assert all(actual[9:])
    np.testing.assert_allclose(actual[-1].positions[:3], expected.positions[:3], atol=2)


def test_counterparts_come_from_names_marker_labels_and_matches():
    names = ("LKNE", "RKNE", "CLAV", "hand.L", "hand.R", "Knie1", "Knie2", "LASI")
    match = {"left_knee": "Knie1", "right_knee": "Knie2", "head": "CLAV"}
    counterparts = find_counterparts(Skeleton(names, (-1,) * 8), match)
    assert counterparts.tolist() == [1, 0, 2, 4, 3, 6, 5, 7]


@pytest.mark.parametrize("frame_count", [1, 2, 3])
def test_body_shift_translates_the_forecast(bundled, clean_forecasts, frame_count):
    shifted = WALK[:40].copy()
    shifted[-frame_count:] += SHIFT
    distances = np.linalg.norm(
        forecast_last_frame(bundled, shifted) - SHIFT - clean_forecasts, axis=-1
    )
    assert distances[:, :12].mean((1, 2)).max() < 1


@pytest.mark.parametrize("seed", range(8))
def test_shifts_of_uniform_motion_are_removed_exactly(seed):
    random = np.random.default_rng(seed)
    times = np.cumsum(random.uniform(0.02, 0.04, 32))
    frames = WALK[0] + times[:, None, None] * random.normal(0, 10, (len(JOINTS), 3))
    frames[random.random(frames.shape[:2]) < 0.05] = np.nan
    frames[:, -1] = 50  # a prop
    start = random.integers(4, 32)
    end = start + random.integers(1, 6)
    shifted = frames.copy()
    shifted[start:end, :-1] += SHIFT
    expected = shifted.copy()
    expected[:, :-1] = frames[:, :-1] + (SHIFT if end >= 32 else 0)
    actual = remove_body_shifts(shifted, times, JOINTS[:-1])
    np.testing.assert_allclose(actual, expected, atol=0.5)


NON_SHIFTS = {  # displacements in cm, which broadcast to (frame, joint, 3)
    "sudden start": np.maximum(TIMES - 0.9, 0)[:, None, None] * [300, 0, 0],
    "free fall": np.maximum(TIMES - 0.7, 0)[:, None, None] ** 2 * [0, -490, 0],
    "repeated frames": (np.arange(32) // 3)[:, None, None] * SHIFT,
    "one side only": (TIMES > 1)[:, None, None] * (JOINTS % 2)[:, None] * 2 * SHIFT,
    "noise": np.random.default_rng(0).normal(0, 3, (32, len(JOINTS), 3)),
    "depth noise": np.random.default_rng(0).normal(0, 4, (32, 1, 1)) * [0, 0, 1],
}


@pytest.mark.parametrize("motion", NON_SHIFTS)
def test_motion_and_noise_are_not_shifts(motion):
    frames = WALK[0] + NON_SHIFTS[motion]
    np.testing.assert_array_equal(remove_body_shifts(frames, TIMES, JOINTS), frames)


@pytest.mark.parametrize("name", ["plugingait_tennis.csv", "opensim_run_gaps.trc"])
def test_fast_real_motion_has_no_shifts(real_data, name):
    clip = read_clip(real_data / "data/captures" / name)
    positions = clip.positions[:: round(clip.fps / 25)]
    joints = np.arange(len(clip.joint_names))
    for end in range(25, len(positions)):
        frames = positions[end - 25 : end]
        np.testing.assert_array_equal(
            remove_body_shifts(frames, np.arange(25) / 25, joints), frames
        )


@pytest.mark.parametrize("missing", [np.nan, 0.0])
def test_hidden_legs_are_omitted_until_they_appear(bundled, missing):
    positions = WALK[:70].copy()
    positions[:20, IS_LEG] = missing
    actual = push_frames(bundled, positions)
    along = dict(bundled.forecast_along(make_clip(positions)))
    assert [frame for frame, clip in enumerate(actual) if clip] == list(range(9, 70)) == list(along)
    for frame in (9, 19):
        expected = bundled.forecast(make_clip(positions[: frame + 1])).positions[:6, ~IS_LEG]
        for clip in (actual[frame], along[frame]):
            assert np.abs(clip.positions[:6, ~IS_LEG] - expected).mean() < 1
    expected = bundled.forecast(make_clip(WALK[:70])).positions[:6]
    for clip in (actual[69], along[69]):
        assert np.abs(clip.positions[:6] - expected).mean() < 1
        assert np.isfinite(clip.radii).all()


def test_crowd_forecasts_complete_and_partial_bodies_together(bundled):
    people = {"complete": WALK[:10], "seated": np.where(IS_LEG[:, None], np.nan, WALK[:10])}
    crowd = bundled.crowd(RIG.skeleton, 2)
    for frame in range(10):
        actual = crowd.push(frame / 30, {key: poses[frame] for key, poses in people.items()})
    for key, poses in people.items():
        expected = push_frames(bundled, poses)[-1].positions
        np.testing.assert_allclose(actual[key].positions, expected, atol=0.05)


INVALID_POSES = {
    "2D": lambda pose: pose * [1, 1, 0],
    "shape": lambda pose: pose[:5],
    "array of real numbers": lambda pose: None,
    "joint order": lambda pose: np.where(IS_LEFT[:, None], 2 * pose - pose[0], pose),
    "only NaN": lambda pose: pose * 0 + np.inf,
}


@pytest.mark.parametrize("reason", INVALID_POSES)
def test_crowd_isolates_invalid_input(bundled, reason):
    crowd = bundled.crowd(RIG.skeleton, 2)
    for frame, pose in enumerate(WALK[:12]):
        actual = crowd.push(frame / 30, {"invalid": INVALID_POSES[reason](pose), "valid": pose})
        assert actual["invalid"] is None
    assert reason in crowd.lack("invalid")
    expected = push_frames(bundled, WALK[:12])[-1]
    np.testing.assert_allclose(actual["valid"].positions, expected.positions, atol=0.05)


def test_crowd_isolates_a_person_whom_the_model_rejects(trained):
    forecaster, past = trained
    crowd = forecaster.crowd(forecaster.skeleton, 2)
    for frame, pose in enumerate(past):
        actual = crowd.push(frame / forecaster.fps, {"metres": pose / 1000, "valid": pose})
    assert actual["metres"] is None and "unit" in crowd.lack("metres")
    np.testing.assert_allclose(actual["valid"].positions, forecaster(past), atol=0.05)


def test_crowd_raises_if_every_argument_is_invalid(bundled):
    crowd = bundled.crowd(RIG.skeleton, 2)
    crowd.push(0, {1: WALK[0], 2: WALK[0]})
    with pytest.raises(UserError, match="must increase"):
        crowd.push(0, {1: WALK[1], 2: WALK[1]})
    with pytest.raises(UserError, match=r"people\[1\].*shape"):
        crowd.push(1, {1: WALK[1].T, 2: WALK[1].T})
