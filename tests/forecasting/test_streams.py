"""Recovery of streams and clips from the faults of trackers and clocks."""

import functools

import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, UserError, read_clip
from hmp_jax.forecasting.adapters import HumanoidAdapter
from hmp_jax.forecasting.output_resampling import OutputResampler
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.motion.resampling import change_frame_rate
from hmp_jax.streaming.clip_replay import ClipReplay
from hmp_jax.streaming.frame_buffer import FrameBuffer

GENERATED = read_bvh("a.bvh", make_humanoid_bvh(frames=300).encode())  # in cm, like the real one
# Frames at 30 Hz. The model looks back a second, so it has recovered that long after an event.
EVENT_FRAME = 20
RECOVERY_FRAME = 53
FRAME_COUNT = 63
HORIZON = 12
Z_UP = np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])


@pytest.fixture(scope="module", params=["generated", "real"])
def recording(request):
    if request.param == "generated":
        return replace_positions(GENERATED, GENERATED.positions[::2])
    clip = read_clip(request.getfixturevalue("real_data") / "data/rigs/bandai_walk_normal_001.bvh")
    return replace_positions(clip, clip.positions)


def replace_positions(clip, positions, fps=30):
    return Clip(positions, clip.joint_names, fps, clip.parents)


def get_joint_index(bundled, recording, part):
    return recording.joint_names.index(bundled.match(recording)[part])


def compute_errors(bundled, recording, times, poses, targets=None, rejection_count=0):
    """Returns each frame's maximum and mean joint error at 0.4 s; NaN without a forecast."""
    stream = bundled.stream(recording.skeleton)
    targets = poses if targets is None else targets
    horizon = round(0.4 * recording.fps)
    errors = np.full((2, len(times)), np.nan)
    for frame, time in enumerate(times):
        try:
            future = stream.push(time, poses[frame])
        except UserError:
            rejection_count -= 1
            continue
        if future is None:
            assert stream.lack
        else:
            distances = np.linalg.norm(
                future.positions[HORIZON - 1] - targets[frame + horizon], axis=-1
            )
            errors[:, frame] = distances.max(), distances.mean()
    assert rejection_count == 0
    return errors


@functools.cache
def compute_clean_errors(bundled, recording):
    return compute_errors(bundled, recording, np.arange(FRAME_COUNT) / 30, recording.positions)


def assert_recovers(errors, clean):
    assert errors[1, RECOVERY_FRAME:].mean() < 1.15 * clean[1, RECOVERY_FRAME:].mean()
    assert np.nanmax(errors[0, EVENT_FRAME:]) < 1.5 * np.nanmax(clean[0])


GLITCHES = {
    "frame": (EVENT_FRAME, None, lambda x: x * 1e4),
    "first frame": (0, None, lambda x: x * 1e4),
    "three frames": (slice(EVENT_FRAME - 2, EVENT_FRAME + 1), None, lambda x: x * 1e4),
    "collapsed frames": (slice(EVENT_FRAME - 5, EVENT_FRAME + 1), None, lambda x: x * 0 - 1),
    "joint": (EVENT_FRAME, "left_knee", lambda x: x * 1e4),
    "joint offset": (EVENT_FRAME, "left_wrist", lambda x: x + [70, 0, 0]),
    "joint from the start": (slice(EVENT_FRAME + 1), "left_knee", lambda x: x * 0 - 9999),
}
REJECTED_ENDS = {  # the clip lengths whose last frames cannot be repaired
    "frame": [EVENT_FRAME + 1],
    "first frame": [],
    "three frames": [EVENT_FRAME + 1, EVENT_FRAME + 2],
    "collapsed frames": [EVENT_FRAME + 1, EVENT_FRAME + 2],
    "joint": [],
    "joint offset": [],
    "joint from the start": [EVENT_FRAME + 1],
}


def insert_glitch(bundled, recording, name):
    frames, part, corrupt = GLITCHES[name]
    joints = get_joint_index(bundled, recording, part) if part else slice(None)
    poses = recording.positions.copy()
    poses[frames, joints] = corrupt(poses[frames, joints])
    return poses


@pytest.mark.parametrize("glitch", GLITCHES)
def test_stream_recovers_from_outliers(bundled, recording, glitch):
    poses = insert_glitch(bundled, recording, glitch)
    errors = compute_errors(
        bundled, recording, np.arange(FRAME_COUNT) / 30, poses, recording.positions
    )
    assert_recovers(errors, compute_clean_errors(bundled, recording))
    if glitch in ("frame", "joint"):  # a single outlier is interpolated
        assert np.isnan(errors[0, 9:]).sum() == (glitch == "frame")


@pytest.mark.parametrize("glitch", GLITCHES)
def test_clip_with_outliers_is_rejected_only_without_a_clean_window(bundled, recording, glitch):
    poses = insert_glitch(bundled, recording, glitch)
    for end in (EVENT_FRAME + 1, EVENT_FRAME + 2, 130):
        if end in REJECTED_ENDS[glitch]:
            with pytest.raises(UserError, match="The end of the clip has"):
                bundled.forecast(replace_positions(recording, poses[:end]))
            continue
        actual = bundled.forecast(replace_positions(recording, poses[:end])).positions
        distances = np.linalg.norm(
            actual - bundled.forecast(recording.until(end)).positions, axis=-1
        )
        assert distances[:HORIZON].mean() < (0.1 if end == 130 else 3)


CHANGES = {  # applied to the frames before the event
    "larger unit": lambda x: x / 100,
    "smaller unit": lambda x: x * 10,
    "up axis": lambda x: x @ Z_UP,
    "handedness": lambda x: x * [1, 1, -1],
    "far person": lambda x: x * 0.7 + [300, 0, 200],
    "lateral offset": lambda x: x + [50, 0, 0],
    "forward offset": lambda x: x + [0, 0, 50],
}


@pytest.mark.parametrize("change", CHANGES)
def test_forecasts_recover_from_a_change_of_person_unit_or_axis(bundled, recording, change):
    poses = recording.positions.copy()
    poses[:EVENT_FRAME] = CHANGES[change](poses[:EVENT_FRAME])
    assert_recovers(
        compute_errors(bundled, recording, np.arange(FRAME_COUNT) / 30, poses),
        compute_clean_errors(bundled, recording),
    )
    poses[:100] = CHANGES[change](recording.positions[:100])
    if change != "handedness":
        future, expected = (
            bundled.forecast(replace_positions(recording, x)) for x in (poses[:120], poses[100:120])
        )
        assert np.linalg.norm(future.positions - expected.positions, axis=-1)[:HORIZON].mean() < 1


def test_up_estimate_survives_a_reset_unless_the_body_has_rotated():
    def estimate_up_axis(*observations):
        adapter = HumanoidAdapter(GENERATED.skeleton, None, None)
        for frames, is_reset in observations:
            adapter.observe_stream(frames, is_reset)
        return np.abs(adapter._estimator._totals[0, 1:4]).argmax()

    standing = GENERATED.positions[:100]
    lying = GENERATED.positions[:10] @ Z_UP
    assert estimate_up_axis((standing, True), (lying, False), (lying, True)) == 1
    assert estimate_up_axis((standing, True), (lying, True)) == 2


def test_occluded_joint_follows_the_body_through_a_jump(bundled, recording):
    poses = recording.positions.copy()
    poses[:EVENT_FRAME] = poses[:EVENT_FRAME] * 10 + [3000, 0, 0]
    poses[10:, get_joint_index(bundled, recording, "left_wrist")] = np.nan
    errors = compute_errors(
        bundled, recording, np.arange(FRAME_COUNT) / 30, poses, recording.positions
    )
    assert errors[0, RECOVERY_FRAME:].max() < 100


CLOCKS = {  # the timestamps for frames `n`, and how many are rejected
    "far future": (lambda n: n / 30 + 1e9 * (n == EVENT_FRAME), 0),
    "far past": (lambda n: n / 30 - 1e9 * (n == EVENT_FRAME), 1),
    "outlier first": (lambda n: n / 30 + 1e9 * (n == 0), 1),
    "reset": (lambda n: n / 30 + 1e3 * (n < EVENT_FRAME), 1),
    "jump": (lambda n: n / 30 + 1e3 * (n >= EVENT_FRAME), 0),
    "slow start": (lambda n: n / 30 + np.minimum(n, EVENT_FRAME), 0),
    "milliseconds at first": (lambda n: np.where(n < EVENT_FRAME, n * 33, n / 30), 10),
}


@pytest.mark.parametrize("clock", CLOCKS)
def test_stream_recovers_from_invalid_timestamps(bundled, recording, clock):
    make_timestamps, rejection_count = CLOCKS[clock]
    errors = compute_errors(
        bundled,
        recording,
        make_timestamps(np.arange(FRAME_COUNT)),
        recording.positions,
        rejection_count=rejection_count,
    )
    assert_recovers(errors, compute_clean_errors(bundled, recording))


@pytest.mark.parametrize(("fps", "sizes"), [(30, [2]), (30, [5]), (60, [2, 5, 3]), (120, [5])])
def test_bursts_are_spread_over_their_capture_interval(bundled, recording, fps, sizes):
    recording = replace_positions(recording, change_frame_rate(recording.positions, 30, fps), fps)
    poses = recording.positions + np.random.default_rng(0).normal(0, 0.5, recording.positions.shape)
    frames = np.arange(fps * 3 // 5)
    ends = np.cumsum(np.resize(sizes, len(frames))) - 1
    ends = ends[np.searchsorted(ends, frames)]
    even, bursts = (
        compute_errors(bundled, recording, times, poses, recording.positions)[1]
        for times in (frames / fps, ends / fps + (frames - ends) * 2e-4)
    )
    assert np.nanmean(bursts) < 1.2 * np.nanmean(even) and np.isfinite(bursts[fps // 2 :]).all()


def create_frame_buffer(adapter):
    joints = (adapter.required_joints, adapter.attached_joints)
    return FrameBuffer(adapter.skeleton, *joints, range(10, 31), 30)


@pytest.mark.parametrize("glitch", ["frame", "joint", "joint offset", "three frames"])
def test_clip_replay_matches_the_frame_buffer(bundled, recording, glitch):
    """`ClipReplay` skips the outlier filter for regular windows, which must not change them."""
    poses = insert_glitch(bundled, recording, glitch)[:130]
    poses[80:] += [6, 0, -8]
    adapter = HumanoidAdapter(recording.skeleton, None, None)
    create_buffer = functools.partial(create_frame_buffer, adapter)
    replay = ClipReplay(
        replace_positions(recording, poses), create_buffer, lambda frames, _: frames, only_end=False
    )
    assert replay._ends_regular_window.any()
    frame_buffer = create_buffer()
    for frame, pose in enumerate(poses):
        frame_buffer.add_frame(frame / 30, pose)
        expected = frame_buffer.get_complete_window()
        actual = replay.get_window(frame)
        assert (actual is None) == (expected is None), frame
        if actual is not None:
            np.testing.assert_allclose(actual[0], expected, atol=0.5, err_msg=f"frame {frame}")


def assert_all_accepted(clip, noise):
    adapter = HumanoidAdapter(clip.skeleton, None, None)
    frame_buffer = create_frame_buffer(adapter)
    hip, knee = (clip.joint_names.index(adapter.match[f"left_{part}"]) for part in ("hip", "knee"))
    thigh = np.linalg.norm(clip.positions[:, hip] - clip.positions[:, knee], axis=-1).mean()
    noise = np.random.default_rng(0).normal(0, noise * thigh / 420, clip.positions.shape)
    for frame, pose in enumerate(clip.positions + noise):
        frame_buffer.add_frame(frame / clip.fps, pose)
        assert (frame_buffer._frames[-1][0] == pose).all() and not frame_buffer.reset_count, frame


@pytest.mark.parametrize("noise", [0, 20])  # mm
def test_outlier_filter_accepts_fast_motion(noise):
    clip = read_bvh("a.bvh", make_humanoid_bvh(frames=300, swing=25).encode())
    sprint = clip.positions[::6] + np.outer(np.arange(50), [0, 0, 24])[:, None]  # 10 m/s
    assert_all_accepted(replace_positions(clip, sprint), noise)


def test_outlier_filter_accepts_noisy_real_motion(real_data):
    rigs = real_data / "data/rigs"
    video = Clip.from_layout(np.load(rigs / "video2bvh_3d_pose_17j.npy"), "h36m17", 30)
    for clip in (video, read_clip(rigs / "fair_dab.bvh"), read_clip(rigs / "blender_walk01.bvh")):
        assert_all_accepted(clip, 20)


@pytest.mark.parametrize("fps", [23.976, 29.97, 59.94])
def test_broadcast_rates_have_radii_to_the_last_frame(fps):
    def resample_radii(seconds):
        resampler = OutputResampler(30, 30, fps, seconds)
        radii = np.where(np.arange(resampler.model_frame_count) < 30, 1, np.nan)
        return resampler.resample_radii(radii[:, None])

    assert (resample_radii(1) == 1).all() and np.isnan(resample_radii(1.1)[-1]).all()
