import jax
import numpy as np
import pytest
from builders import make_random_motion

from hmp_jax import UserError
from hmp_jax.data.augmentation import Augmentation, add_tracker_noise, gather_augmented_batch
from hmp_jax.data.dataset import INTERPOLATED, Recording
from hmp_jax.data.windows import build_window_table, gather_retimed, get_shuffled_indices
from hmp_jax.motion.geometry import reflect_poses
from hmp_jax.retargeting.humanoid import HUMANOID

KEY = jax.random.PRNGKey(0)
TABLE = build_window_table([Recording("a", make_random_motion(83, 17))], np.arange(17), 20)
ORIGINAL = TABLE.frames[TABLE.spans[:, :1] + np.arange(20)]


def augment_windows(**settings):
    run = jax.jit(
        lambda *table: gather_augmented_batch(
            KEY, *table, 20, HUMANOID, Augmentation(**settings), past_frames=10
        )
    )
    return map(np.asarray, run(*TABLE))


def compute_bone_lengths(windows):
    parents, children = HUMANOID.bones.T
    return np.linalg.norm(windows[:, :, children] - windows[:, :, parents], axis=-1)


@pytest.mark.parametrize("count", [5, 70, 1025])
def test_each_epoch_is_a_new_permutation(count):
    steps = count // 5
    get_indices = jax.vmap(lambda step: get_shuffled_indices(KEY, step, 5, count))
    epochs = np.asarray(get_indices(np.arange(3 * steps))).reshape(3, count)
    assert all(sorted(epoch) == list(range(count)) for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == 3


def test_windows_stay_inside_recordings_and_actions_balance(caplog):
    sizes = {"long": 49, "short": 19, "too short": 9}
    recordings = [Recording(a, np.full((n, 1, 3), n), a) for a, n in sizes.items()]
    for balance, counts in ((0, [10, 40]), (1, [40, 40])):
        table = build_window_table(recordings, np.arange(1), 10, balance)
        windows = table.frames[table.spans[:, :1] + np.arange(10), 0, 0]
        assert not np.ptp(windows, axis=1).any()
        assert np.unique(windows[:, 0], return_counts=True)[1].tolist() == counts
    assert "skipped: too short" in caplog.text
    with pytest.raises(UserError, match=r"takes 50 frames.*long, has 49"):
        build_window_table(recordings, np.arange(1), 50)


def test_retiming_interpolates_a_ramp_within_the_recording():
    frames = np.tile(np.arange(100.0)[:, None, None], (1, 1, 3))
    spans = np.array([[5, 0, 59], [49, 0, 59], [60, 60, 71]])
    speed = np.array([0.75, 1.4, 1.4])
    windows, actual_speed = gather_retimed(jax.numpy.asarray(frames), spans, 11, speed, 1.4)
    np.testing.assert_allclose(actual_speed, [0.75, 1.4, 1.1], 1e-6)
    expected = np.array([[5], [45], [60]]) + actual_speed[:, None] * np.arange(11)
    np.testing.assert_allclose(windows[..., 0, 0], expected, atol=0.08)


def test_without_augmentation_windows_are_exact():
    windows, conditioning = augment_windows()
    np.testing.assert_array_equal(windows, ORIGINAL)
    assert not conditioning.any()


def test_conditioning_matches_augmentation():
    windows, conditioning = augment_windows(reverse=0.5, splice=0.5, mirror=1.0)
    assert 10 < conditioning[:, 0].sum() < 54 and 10 < conditioning[:, 1].sum() < 54
    for index, (reversed_, spliced, *_) in enumerate(conditioning):
        expected = ORIGINAL[index].copy()
        if spliced:
            expected[:, HUMANOID.legs] = ORIGINAL[index - 1][:, HUMANOID.legs]
        np.testing.assert_array_equal(
            windows[index], reflect_poses(expected[:: -1 if reversed_ else 1], HUMANOID)
        )


def test_rotation_preserves_heights_and_bone_lengths():
    windows, _ = augment_windows(turn=np.pi)
    np.testing.assert_allclose(windows[..., 1], ORIGINAL[..., 1], atol=1e-3)
    np.testing.assert_allclose(
        compute_bone_lengths(windows), compute_bone_lengths(ORIGINAL), atol=1e-2
    )
    assert np.abs(windows - ORIGINAL).mean() > 20


def test_proportions_are_symmetric_and_only_end_joints_are_dropped():
    windows, _ = augment_windows(proportions=0.1, drop=0.3)
    scales = np.insert(
        compute_bone_lengths(windows) / compute_bone_lengths(ORIGINAL), 0, 1, axis=-1
    )
    assert np.ptp(scales, axis=1).max() < 1e-3
    inner = np.unique(HUMANOID.parents[1:])
    np.testing.assert_allclose(scales[..., inner], scales[..., HUMANOID.mirror[inner]], atol=1e-3)
    assert np.log(scales[..., inner[1:]]).std() == pytest.approx(0.1, abs=0.02)
    assert (np.delete(scales, inner, axis=-1) < 1e-3).mean() == pytest.approx(0.3, abs=0.1)


def test_tracker_noise_leaves_unselected_windows_unchanged():
    tracked = np.asarray(
        jax.jit(add_tracker_noise, static_argnums=2)(KEY, ORIGINAL, Augmentation(tracker=0.25))
    )
    assert np.isfinite(tracked).all()
    assert (tracked == ORIGINAL).all((1, 2, 3)).mean() == pytest.approx(0.75**2, abs=0.15)


def test_arm_from_another_window_is_attached_to_the_neck():
    windows, conditioning = augment_windows(arm=0.6, cue="arm")
    relative_to_neck = ORIGINAL - ORIGINAL[:, :, 1:2]
    sides = []
    arms = [HUMANOID.list_subtree(arm_root) for arm_root in HUMANOID.arms]
    for index, window in enumerate(windows):
        changed = np.flatnonzero(np.abs(window - ORIGINAL[index]).max((0, 2)) > 1e-2).tolist()
        assert changed in (arms if conditioning[index, 2] else [[]])
        np.testing.assert_allclose(
            (window - window[:, 1:2])[:, changed],
            relative_to_neck[index - 2][:, changed],
            atol=1e-3,
        )
        sides += changed[:1]
    assert min(map(sides.count, HUMANOID.arms)) > 10


def test_arm_tilt_preserves_bone_lengths_and_amplitude_preserves_the_last_observed_pose():
    windows, _ = augment_windows(arm_tilt=0.3)
    np.testing.assert_allclose(
        compute_bone_lengths(windows), compute_bone_lengths(ORIGINAL), atol=1e-2
    )
    moved_joints = np.flatnonzero(np.abs(windows - ORIGINAL).mean((0, 1, 3)) > 5)
    assert moved_joints.tolist() == [7, 8, 9, 14, 15, 16]
    windows, _ = augment_windows(amplitude=0.1)
    np.testing.assert_allclose(windows[:, 9], ORIGINAL[:, 9], atol=1e-4)
    assert np.log(windows.std(1) / ORIGINAL.std(1)).std() == pytest.approx(0.1, abs=0.03)


def test_build_preserves_thigh_and_shin_lengths():
    windows, _ = augment_windows(build=0.1)
    log_stds = np.log(compute_bone_lengths(windows) / compute_bone_lengths(ORIGINAL)).std((0, 1))
    by_name = dict(zip(HUMANOID.names[1:], log_stds, strict=True))
    actual = [by_name[name] for name in ("left_knee", "right_ankle", "chest", "head")]
    assert actual == pytest.approx([0, 0, 0.1, 0.2], abs=0.04)


def test_in_place_removes_root_motion_and_partial_removes_limbs():
    windows, _ = augment_windows(in_place=0.75)
    np.testing.assert_allclose(
        windows - windows[:, :, :1], ORIGINAL - ORIGINAL[:, :, :1], atol=1e-3
    )
    is_fixed = np.ptp(windows[:, :, 0], axis=1) == 0
    ends_at_start = abs(windows[:, -1, 0, 0] - windows[:, 0, 0, 0]) < 1e-3
    assert [is_fixed.all(1).mean(), is_fixed[:, 0].mean(), ends_at_start.mean()] == pytest.approx(
        [0.25, 0.5, 0.75], abs=0.16
    )
    windows, _ = augment_windows(partial=0.5)
    absent = (compute_bone_lengths(windows) == 0).all(1)
    assert absent.any(1).mean() == pytest.approx(0.5, abs=0.15)
    tracked = jax.jit(add_tracker_noise, static_argnums=(2, 3))(
        KEY, windows, Augmentation(tracker=1.0), 1
    )
    np.testing.assert_array_equal((compute_bone_lengths(np.asarray(tracked)) == 0).all(1), absent)


def test_drift_is_smooth_and_leaves_unselected_windows_unchanged():
    errors = next(augment_windows(wander=0.5)) - ORIGINAL
    assert errors.any((1, 2, 3)).mean() == pytest.approx(0.5, abs=0.15)
    assert abs(np.diff(errors, axis=1)).mean() < 0.6 * abs(errors).mean()


def test_short_past_is_padded_with_its_first_pose_and_never_reversed():
    table = build_window_table(
        [Recording("a", make_random_motion(40, 17), INTERPOLATED)], np.arange(17), 20, 0, 6
    )
    settings = Augmentation(reverse=1.0, cue="interpolated", tracker=1.0)

    @jax.jit
    def gather_observed_frames(*table):
        windows, conditioning = gather_augmented_batch(
            KEY, *table, 20, HUMANOID, settings, past_frames=10, max_padding=6
        )
        return add_tracker_noise(KEY, windows[:, :10], settings, 6), conditioning

    past_frames, conditioning = gather_observed_frames(*table)
    repeats = ~np.diff(past_frames, axis=1).any((2, 3))
    assert repeats.sum(1).tolist() == [6, 5, 4, 3, 2, 1] + [0] * 21
    assert conditioning[:, 0].tolist() == [0] * 6 + [1] * 21 and conditioning[:, 2].all()
