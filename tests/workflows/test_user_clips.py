import numpy as np
import pytest
from builders import make_humanoid_bvh
from conftest import TINY_FLAGS

import hmp_jax
from hmp_jax import Clip, read_clip
from hmp_jax.formats.bvh import read_bvh

CLIP = read_bvh("a.bvh", make_humanoid_bvh().encode())


@pytest.mark.slow
def test_model_trains_on_a_non_human_skeleton_and_predicts_in_its_units(
    cli, run_failing_cli, tmp_path
):
    time = np.arange(150)[:, None, None] / 50
    names = ("body", "neck", "tail", "tip")
    joints = np.arange(4)[:, None]
    (tmp_path / "clips").mkdir()
    for index in range(6):
        wave = 0.1 * np.sin((4 + index / 4) * time + index + joints) + 0.3 * joints * [1, 0, 0]
        np.savez(
            tmp_path / f"clips/{index}.npz",
            positions=wave + 50 * index + time * [1, 0, 0],
            joint_names=names,
            fps=50,
        )
    cli(
        "--config=joint_attention:clips",
        f"--config.data.source={tmp_path}/clips",
        *TINY_FLAGS,
        f"--workdir={tmp_path}/run",
    )
    clip = read_clip(tmp_path / "clips/0.npz")
    hmp_jax.write_clip(tmp_path / "start.npz", Clip(clip.positions[:50, ::-1], names[::-1], 50))
    cli(
        "predict",
        tmp_path / "start.npz",
        f"--workdir={tmp_path}/run",
        f"--output={tmp_path}/next.npy",
    )
    future = np.load(tmp_path / "next.npy")[:, ::-1]
    assert future.shape == (50, 4, 3)
    assert (
        np.abs(future - clip.positions[50:100]).mean()
        < 0.5 * np.abs(clip.positions[49] - clip.positions[50:100]).mean()
    )
    (tmp_path / "a.bvh").write_text(make_humanoid_bvh())
    assert "differ in" in run_failing_cli(
        "predict", tmp_path / "a.bvh", f"--workdir={tmp_path}/run", f"--output={tmp_path}/b.npy"
    )


@pytest.mark.slow
def test_the_bundled_weights_can_be_fine_tuned(bundled, cli, run_failing_cli, tmp_path):
    for seed in range(5):
        (tmp_path / f"{seed}.bvh").write_text(make_humanoid_bvh(seed=seed))
    flags = [
        f"--config.data.source={tmp_path}",
        "--config.train.init=bundled",
        f"--workdir={tmp_path}/run",
    ]
    assert "humanoid:clips" in run_failing_cli("--config=joint_attention:clips", *flags)
    settings = [
        "train.steps=30",
        "train.batch_size=16",
        "optimizer.learning_rate=3e-4",
        "eval.batch_size=16",
    ]
    cli("--config=humanoid:clips", *flags, *(f"--config.{setting}" for setting in settings))
    before, after = (
        np.abs(forecaster.forecast(CLIP.until(60)).positions - CLIP.positions[60:]).mean()
        for forecaster in (bundled, hmp_jax.load(tmp_path / "run"))
    )
    assert after < before
    radii = (f.calibration["quantiles"] for f in (bundled, hmp_jax.load(tmp_path / "run")))
    np.testing.assert_array_equal(*radii)  # two seconds of validation are too few to refit them

    # Another directory, which also contains the run's training clips.
    other_directory = tmp_path / ".other"
    other_directory.mkdir()
    for seed in range(8):
        (other_directory / f"clip {seed}.bvh").write_text(make_humanoid_bvh(seed=seed))
    original_results = (tmp_path / "run/results.json").read_bytes()
    output = cli("evaluate", f"--workdir={tmp_path}/run", f"--config.data.source={other_directory}")
    assert "Scored on 4 of the 8 recordings of another directory" in " ".join(output.split())
    assert (tmp_path / "run/results.json").read_bytes() == original_results
