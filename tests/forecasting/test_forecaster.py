import dataclasses
import os
import re

import jax
import numpy as np
import optax
import pytest
from builders import make_humanoid_bvh

import hmp_jax
from hmp_jax import Clip, UserError, read_clip
from hmp_jax.formats.bvh import read_bvh

CLIP = read_bvh("a.bvh", make_humanoid_bvh().encode())


def replace_positions(clip, positions, fps=None):
    return Clip(positions, clip.joint_names, fps or clip.fps, clip.parents)


@pytest.mark.slow
def test_the_forecaster_works_under_jit_vmap_and_grad(trained):
    forecaster, past = trained
    future = forecaster(past)
    assert future.shape == (25, 16, 3)
    np.testing.assert_allclose(forecaster(past[:, 1:]), future[:, 1:], atol=1e-3)  # modelled joints
    np.testing.assert_allclose(jax.jit(forecaster)(past), future, atol=1e-2)
    np.testing.assert_allclose(jax.jit(lambda: forecaster(past))(), future, atol=1e-2)
    np.testing.assert_allclose(
        jax.vmap(forecaster)(np.tile(past, (2, 3, 1, 1, 1)))[1, 2], future, atol=1e-2
    )
    gradient = jax.jit(jax.grad(lambda x: forecaster(x)[5, 6, 2]))(past)
    perturbation = np.zeros_like(past)
    perturbation[-1, 6, 2] = 0.2
    slope = (forecaster(past + perturbation) - forecaster(past - perturbation))[5, 6, 2] / 0.4
    np.testing.assert_allclose(gradient[-1, 6, 2], slope, 0.02)
    assert forecaster(past, frames=61).shape == (61, 16, 3)


@pytest.mark.slow
def test_a_forecaster_is_an_argument_of_jit_and_optax_fine_tunes_it(trained, tmp_path):
    forecaster, past = trained
    target = past[-1:].repeat(25, 0)
    optimizer = optax.adam(1e-3)

    @jax.jit
    def train_step(forecaster, state):
        def compute_loss(variables):
            return abs(forecaster.apply(variables, past) - target).mean()

        loss, gradients = jax.value_and_grad(compute_loss)(forecaster.variables)
        updates, state = optimizer.update(gradients, state)
        variables = optax.apply_updates(forecaster.variables, updates)
        return forecaster.replace(variables=variables), state, loss

    tuned, state, initial_loss = train_step(forecaster, optimizer.init(forecaster.variables))
    for _ in range(30):
        tuned, state, loss = train_step(tuned, state)
    assert loss < 0.7 * initial_loss and np.isclose(
        initial_loss, abs(forecaster(past) - target).mean(), 1e-4
    )
    tuned.save(tmp_path / "tuned.npz")
    restored = hmp_jax.load(tmp_path / "tuned.npz")
    np.testing.assert_allclose(restored.with_radii(past)[1], tuned.with_radii(past)[1], 1e-3)
    with pytest.raises(UserError, match="keys and shapes"):
        forecaster.replace(variables=forecaster.variables["params"])
    with pytest.raises(UserError, match=r"got shape \(1, .*\) for variables\['.*, expected \("):
        forecaster.replace(variables=jax.tree.map(lambda x: x[None], forecaster.variables))
    with pytest.raises(UserError, match="no samples"):
        forecaster.sample(past, jax.random.key(0), 2)


def test_forecasts_and_graphs_use_float32_whatever_the_callers_default(trained):
    forecaster, past = trained
    for function in (forecaster, forecaster.graphs):
        with jax.default_matmul_precision("bfloat16"):
            products = re.findall("dot_general.*", jax.jit(function).lower(past).as_text())
        assert products and all("HIGHEST" in product for product in products)


def test_wrong_poses_are_rejected(trained):
    forecaster, past = trained
    invalid_poses = {
        "10, 15 or 16, 3": past[:9],
        r"got \(10, 5, 3\)": past[:, :5],
        "NaN": past * np.nan,
        "metres": past / 1000,
    }
    for message, poses in invalid_poses.items():
        with pytest.raises(UserError, match=message):
            forecaster(poses)


def test_match_can_be_overridden_and_non_humanoid_is_rejected(bundled):
    renamed = dataclasses.replace(
        CLIP, joint_names=[n.replace("LeftLeg", "genou") for n in CLIP.joint_names]
    )
    for match in (None, {"left_knee": "genou"}):
        actual = bundled.forecast(renamed, match=match)
        np.testing.assert_array_equal(actual.positions, bundled.forecast(CLIP).positions)
    assert (
        bundled.match(renamed, {"left_wrist": "LeftHandIndex1"})["left_wrist"] == "LeftHandIndex1"
    )
    with pytest.raises(UserError, match="does not look humanoid: no joint matches left_knee"):
        bundled.forecast(Clip(CLIP.positions[:, :5], tuple("abcde"), CLIP.fps))


@pytest.mark.parametrize(
    "matrix",
    [
        np.eye(3) / 100,
        np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]]) * 10,
        np.array([[np.cos(2), 0, np.sin(2)], [0, 1, 0], [-np.sin(2), 0, np.cos(2)]]),
        np.diag([1, -1, -1]),
        np.diag([1, 1, -1]),
    ],
    ids=["metres", "z-up", "rotated", "y-down", "left-handed"],
)
def test_forecasts_come_in_the_callers_units_and_axes(bundled, matrix):
    expected = bundled.forecast(CLIP)
    future = bundled.forecast(replace_positions(CLIP, (CLIP.positions + 1e5) @ matrix))
    scale = np.linalg.norm(matrix[0])
    np.testing.assert_allclose(
        future.positions, (expected.positions + 1e5) @ matrix, atol=0.05 * scale
    )
    np.testing.assert_allclose(future.radii, expected.radii * scale, 1e-2)


def test_forecasts_have_the_callers_rate_and_requested_duration(bundled):
    full = bundled.forecast(CLIP)
    assert (full.positions.shape, full.fps, full.joint_names) == ((60, 23, 3), 60, CLIP.joint_names)
    half = bundled.forecast(replace_positions(CLIP, CLIP.positions[1::2], 30))
    np.testing.assert_allclose(half.positions, full.positions[1::2], atol=0.2)
    longer = bundled.forecast(CLIP, seconds=2.35)
    assert len(longer.positions) == 141 and np.isnan(longer.radii[-1]).all()
    np.testing.assert_allclose(longer.positions[:52], full.positions[:52], atol=0.01)
    assert (bundled.forecast(CLIP, probability=0.5).radii < full.radii).all()


def test_unmodelled_joints_follow_their_parents(bundled):
    future = bundled.forecast(CLIP).positions
    index = CLIP.joint_names.index
    finger = np.linalg.norm(
        future[:, index("LeftHandIndex1")] - future[:, index("LeftHand")], axis=1
    )
    np.testing.assert_allclose(finger, np.hypot(9, 2), 1e-4)
    assert np.abs(future[0] - CLIP.positions[-1]).max() < 4  # cm; the body moves 1.5 per frame


def test_a_stream_agrees_with_the_clip_through_uneven_timing_and_gaps(bundled):
    random = np.random.default_rng(0)
    stream = bundled.stream(CLIP.skeleton, fps=60)
    program_count = None
    for frame, pose in enumerate(CLIP.positions):
        if frame < 100 and frame and random.random() < 0.3:
            continue
        is_missing = (random.random(len(pose)) < 0.1) & (0 < frame < 110)
        future = stream.push(1.8e9 + frame / 60, np.where(is_missing[:, None], np.nan, pose))
        assert (future is None) == (frame < 18)
        if future is not None and program_count is None:
            program_count = bundled._forecast_single._cache_size()
    assert (
        np.linalg.norm(future.positions - bundled.forecast(CLIP).positions, axis=-1)[:24].mean() < 1
    )
    assert bundled._forecast_single._cache_size() == program_count
    assert len(stream._tracker._frame_buffer._frames) < 65
    with pytest.raises(UserError, match="must increase"):
        stream.push(0, pose)
    assert stream.push(1.9e9, pose) is None  # a time gap resets the stream


def test_occluded_joint_follows_its_parent_and_unobserved_joint_is_omitted(bundled):
    positions = CLIP.positions.copy()
    hand = CLIP.joint_names.index("LeftHand")
    positions[70:, hand] = np.nan
    future = bundled.forecast(replace_positions(CLIP, positions)).positions
    elbow = CLIP.positions[:, CLIP.joint_names.index("LeftForeArm")]
    expected = CLIP.positions[69, hand] + elbow[-1] - elbow[69]
    assert np.linalg.norm(future[0, hand] - expected) < 5  # cm; the body moved 75
    positions[:, hand] = np.nan
    future = bundled.forecast(replace_positions(CLIP, positions)).positions
    assert np.isnan(future).any((0, 2)).nonzero()[0].tolist() == [hand]


def test_bundled_weights_beat_zero_and_constant_velocity_on_real_rigs(bundled, real_data):
    gains = {}
    for name in ("bandai_walk_normal_001", "blender_walk01", "cmu_daz_08_08", "fair_dab"):
        clip = read_clip(real_data / f"data/rigs/{name}.bvh")
        horizon = round(0.4 * clip.fps)
        errors = []
        for end in range(horizon, len(clip.positions) - horizon, horizon // 2):
            before, last = clip.positions[end - 2 : end]
            predicted = bundled.forecast(clip.until(end)).positions[horizon - 1]
            forecasts = [predicted, last, last + horizon * (last - before)]
            errors.append(
                np.linalg.norm(forecasts - clip.positions[end + horizon - 1], axis=-1).mean(1)
            )
        model_error, *baselines = np.mean(errors, 0)
        gains[name] = 1 - model_error / min(baselines)
    assert gains.pop("fair_dab") > 0 and min(gains.values()) > 0.6, gains


def test_predict_writes_each_format_and_rejects_invalid_input(cli, run_failing_cli, tmp_path):
    source = tmp_path / "walk.bvh"
    source.write_text(make_humanoid_bvh())
    assert "left_knee       LeftLeg" in cli(
        "predict", source, f"--output={tmp_path}/a.npz", "--show-match"
    )
    saved = np.load(tmp_path / "a.npz")
    assert (saved["positions"].shape, saved["radii"].shape, saved["fps"]) == (
        (60, 23, 3),
        (60, 23),
        60,
    )
    assert tuple(saved["joint_names"]) == CLIP.joint_names
    cli("predict", source, f"--output={tmp_path}/a.bvh", "--append")
    joined = read_clip(tmp_path / "a.bvh")
    assert joined.animation.frame_time == "0.0166667" and len(joined.positions) == 180
    assert np.abs(np.diff(joined.animation.values, axis=0))[119].max() < 6

    os.link(source, tmp_path / "alias.bvh")
    assert "is the input" in run_failing_cli("predict", source, f"--output={tmp_path}/alias.bvh")
    assert source.read_text() == make_humanoid_bvh()
    source.write_text(make_humanoid_bvh(frames=10))
    assert "19 frames at 60 Hz" in run_failing_cli("predict", source, f"--output={tmp_path}/b.npz")
    assert not (tmp_path / "b.npz").exists()
