"""Samples, radii and physical constraints of the bundled model."""

import jax
import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, UserError, read_clip, write_clip
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.retargeting.layout_detection import make_retargeting
from hmp_jax.streaming.radius_correction import RadiusCorrection

CLIP = read_bvh("a.bvh", make_humanoid_bvh(swing=20).encode())
PAST = 10 * make_retargeting(CLIP).extract_body(CLIP.positions)[1:60:2].astype("f")


def compute_bone_lengths(clip):
    parents, children = clip.skeleton.bones.T
    return np.linalg.norm(clip.positions[:, children] - clip.positions[:, parents], axis=-1)


@pytest.mark.parametrize("fps", [24, 60])
def test_point_forecasts_and_samples_preserve_bone_lengths(bundled, fps):
    clip = Clip(CLIP.positions / 100, CLIP.joint_names, fps, CLIP.parents)
    for future in (bundled.forecast(clip), *bundled.continuations(clip, 2)):
        np.testing.assert_allclose(
            compute_bone_lengths(future), compute_bone_lengths(clip)[[-1] * fps], 1e-4, 1e-6
        )


def test_seed_determines_the_samples(bundled):
    first, repeated, other = (
        np.stack([clip.positions for clip in bundled.continuations(CLIP, 2, seed)])
        for seed in (5, 5, 6)
    )
    np.testing.assert_array_equal(first, repeated)
    assert abs(first - other)[:, -1].mean() > 1 < abs(first[0] - first[1])[-1].mean()
    for arguments in ({"count": 0}, {"count": 10**6}, {"count": 1, "seed": -1}):
        with pytest.raises(UserError, match="count|seed"):
            bundled.continuations(CLIP, **arguments)


@pytest.mark.slow
def test_sample_works_under_jit_and_vmap(bundled):
    keys = jax.random.split(jax.random.key(0))
    both = jax.jit(jax.vmap(lambda key: bundled.sample(PAST, key, 2)))(keys)
    np.testing.assert_allclose(both[1], bundled.sample(PAST, keys[1], 2), atol=0.1)


def test_radii_cover_tracker_noise(bundled):
    noisy = CLIP.positions + np.random.default_rng(0).normal(0, 2, CLIP.positions.shape)
    is_covered = []
    for end in range(60, 110, 5):
        future = bundled.forecast(Clip(noisy[:end], CLIP.joint_names, 60, CLIP.parents))
        errors = np.linalg.norm(future.positions[:6] - CLIP.positions[end : end + 6], axis=-1)
        is_covered.append(errors <= future.radii[:6])
    assert np.mean(is_covered) > 0.85


def test_a_short_past_is_padded_and_a_long_one_is_used(bundled):
    short = bundled(PAST[-10:])
    np.testing.assert_array_equal(short, bundled(PAST[[20] * 20 + list(range(20, 30))]))
    assert abs(short - bundled(PAST)).mean() > 1
    with pytest.raises(UserError, match="10 to 30"):
        bundled(PAST[-9:])


def test_predict_writes_numbered_samples_of_each_clip(bundled, cli, run_failing_cli, tmp_path):
    clips = [tmp_path / "a.bvh", tmp_path / "b.npz"]
    clips[0].write_text(make_humanoid_bvh(swing=20))
    write_clip(clips[1], CLIP)
    cli("predict", *clips, f"--output={tmp_path}/out", "--samples=2", "--seed=5")
    names = sorted(path.name for path in (tmp_path / "out").iterdir())
    assert names == ["a_1.bvh", "a_2.bvh", "b_1.npz", "b_2.npz"]
    expected = bundled.continuations(read_clip(clips[1]), 2, 5)[1].positions
    np.testing.assert_array_equal(read_clip(tmp_path / "out/b_2.npz").positions, expected)
    assert "is the input" in run_failing_cli("predict", *clips, f"--output={tmp_path}")
    assert "must be a directory" in run_failing_cli("predict", *clips, f"--output={tmp_path}/c.npz")
    same_name_clips = clips[0], tmp_path / "out/A.bvh"
    assert "Two clips" in run_failing_cli("predict", *same_name_clips, f"--output={tmp_path}/more")
    # One invalid file does not prevent the other forecasts.
    assert "1 of the 2" in run_failing_cli(
        "predict", tmp_path / "no.bvh", clips[1], f"--output={tmp_path}/x"
    )
    assert (tmp_path / "x/b.npz").exists()


@pytest.mark.slow
def test_worker_processes_write_the_same_files_as_one_process(
    cli, run_failing_cli, tmp_path, monkeypatch
):
    monkeypatch.setattr("hmp_jax.cli.predict.count_cpu_cores", lambda: 2)
    clips = [tmp_path / f"{swing}.bvh" for swing in range(1, 51)]
    for swing, clip in enumerate(clips, 1):
        clip.write_text(make_humanoid_bvh(swing=swing))
    clips[20].write_text("not motion")
    assert "1 of the 50" in run_failing_cli("predict", *clips, f"--output={tmp_path}/out")
    assert len(list((tmp_path / "out").iterdir())) == 49
    for clip in clips[::49]:
        cli("predict", clip, f"--output={tmp_path}/single.bvh")
        assert (tmp_path / "out" / clip.name).read_text() == (tmp_path / "single.bvh").read_text()


@pytest.mark.slow
def test_predict_samples_beyond_the_horizon(bundled, cli, tmp_path):
    write_clip(tmp_path / "a.npz", CLIP)
    cli("predict", tmp_path / "a.npz", f"--output={tmp_path}/b.npz", "--seconds=2")
    clip, written = read_clip(tmp_path / "a.npz"), np.load(tmp_path / "b.npz")
    expected = bundled.continuations(clip, 1, seconds=2)[0].positions
    np.testing.assert_array_equal(written["positions"], expected)
    assert (written["radii"][:60] > bundled.forecast(clip).radii).all()
    assert np.isnan(written["radii"][60:]).all()


@pytest.mark.parametrize("scale", [0.5, 2.0])
def test_radius_correction_converges_to_the_true_quantile(scale):
    walk = np.random.default_rng(0).normal(size=(3000, 20, 3)).cumsum(0)
    # The chi distribution's 90% quantile, for a random walk's distance after each number of steps.
    expected = 2.5 * np.sqrt(np.arange(1, 31))[:, None].repeat(20, 1)
    correction = RadiusCorrection(0.9, 30)
    for frame, pose in enumerate(walk):
        radii = correction.correct_radii(
            frame / 30, pose, pose[None].repeat(30, 0), scale * expected
        )
    np.testing.assert_allclose(radii[2:], expected[2:], rtol=0.12)


@pytest.mark.parametrize("name", ["bandai_walk_normal_001", "blender_walk01"])
@pytest.mark.slow
def test_real_walk_keeps_speed_and_floor_contact_for_ten_seconds(bundled, real_data, name):
    clip = read_clip(real_data / f"data/rigs/{name}.bvh")
    parts = bundled.match(clip)
    fps = round(clip.fps)
    hip, *feet = (
        clip.joint_names.index(parts[part])
        for part in ("left_hip", "left_ankle", "right_ankle", "left_toe", "right_toe")
        if part in parts
    )
    leg_length = np.linalg.norm(clip.positions[:, hip] - clip.positions[:, feet[0]], axis=-1).max()

    def compute_speed(positions):
        return np.linalg.norm(np.diff(positions[:: fps // 2, hip], axis=0), axis=-1).mean()

    for future in bundled.continuations(clip, 3, seconds=10):
        last = future.positions[-3 * fps :]
        assert compute_speed(last) == pytest.approx(
            compute_speed(clip.positions[-2 * fps :]), rel=0.2
        )
        assert last[:, feet, 1].min() == pytest.approx(
            clip.positions[:, feet, 1].min(), abs=leg_length / 20
        )


def test_restoring_bone_lengths_preserves_foot_positions(bundled):
    feet = [CLIP.joint_names.index(f"{side}Foot") for side in ("Left", "Right")]
    without_hierarchy = Clip(CLIP.positions, CLIP.joint_names, 60)
    actual, expected = (
        bundled.forecast(clip).positions[:, feet].mean(1) for clip in (CLIP, without_hierarchy)
    )
    np.testing.assert_allclose(actual, expected, atol=0.01)
