import json
import shutil
import subprocess
import sys

import jax
import numpy as np
import pytest
from conftest import ROOT, TINY, TINY_FLAGS, read_directory_contents, read_latest_checkpoint
from etils import epath

import hmp_jax
from hmp_jax import UserError, get_config
from hmp_jax._internal import devices, storage
from hmp_jax.data.windows import build_window_table
from hmp_jax.runs.run_directory import read_log, read_results
from hmp_jax.training import loop
from hmp_jax.workflows import training


def test_run_beats_zero_velocity_and_writes_logs(tiny_run):
    results = read_results(tiny_run)
    log = read_log(tiny_run)
    assert results["mpjpe"]["average"][3] < 0.7 * results["mpjpe_zero_velocity"]["average"][3]
    assert "Synthetic" in results["protocol"]["note"] and results["protocol"]["partial"] is False
    assert [row["step"] for row in log] == list(range(5, 41, 5))
    assert [row["step"] for row in log if "validation_mpjpe" in row] == [10, 20, 30, 40]
    assert next((tiny_run / "tensorboard").iterdir()).stat().st_size > 500


def test_moved_run_has_the_same_results_and_weights(tiny_run, run, cli):
    (run / "results.json").unlink()
    assert "jumping_jacks" in cli("evaluate", f"--workdir={run}", f"--output={run}/copy.json")
    assert read_results(run)["run"] == read_results(tiny_run)["run"]
    expected = read_results(tiny_run)["mpjpe"]
    assert read_results(run)["mpjpe"] == read_results(run / "copy.json")["mpjpe"] == expected
    file_params = hmp_jax.load(run).variables["params"]
    (run / "weights.npz").unlink()
    jax.tree.map(np.testing.assert_array_equal, hmp_jax.load(run).variables["params"], file_params)


def test_resume_rejects_changed_keys_and_writes_nothing(run, run_failing_cli):
    original_files = read_directory_contents(run)
    message = run_failing_cli(
        *TINY_FLAGS, f"--workdir={run}", "--config.seed=3", "--config.data.past=8"
    )
    assert "seed (0 -> 3)" in message and "data.past (10 -> 8)" in message
    assert "40 steps long" in run_failing_cli(
        *TINY_FLAGS, f"--workdir={run}", "--config.train.steps=20"
    )
    assert read_directory_contents(run) == original_files


def test_resume_rejects_locked_directory_and_changed_data(run, run_failing_cli):
    with storage.lock_directory(epath.Path(run)):
        assert "Another process" in run_failing_cli(*TINY_FLAGS, f"--workdir={run}")
    stored_run = json.loads((run / "run.json").read_text())
    stored_run["dataset"]["fingerprint"] = "other"
    (run / "run.json").write_text(json.dumps(stored_run))
    assert "data has changed" in run_failing_cli(*TINY_FLAGS, f"--workdir={run}")
    assert "data has changed" in run_failing_cli("evaluate", f"--workdir={run}")


def test_config_error_in_primary_process_is_raised_in_the_others(tmp_path, monkeypatch):
    config = get_config("joint_attention", {"augment.noise": 5})
    messages = []
    monkeypatch.setattr(devices, "broadcast_from_primary", messages.append)
    with pytest.raises(UserError, match="augment.noise=5"):
        hmp_jax.train_and_evaluate(config, tmp_path)
    monkeypatch.setattr(jax, "process_index", lambda: 1)
    monkeypatch.setattr(devices, "broadcast_from_primary", lambda _: messages.pop())
    with pytest.raises(UserError, match="augment.noise=5"):
        hmp_jax.train_and_evaluate(config, tmp_path)
    assert not messages


@pytest.mark.slow
def test_extending_a_run_preserves_its_files_until_a_new_checkpoint(run, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt

    def read_run_files():
        return {
            path: content
            for path, content in read_directory_contents(run).items()
            if path.name != ".lock"
        }

    original_files = read_run_files()
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(loop, "make_train_steps", raise_interrupt)
        hmp_jax.train_and_evaluate(get_config("joint_attention", TINY | {"train.steps": 50}), run)
    assert read_run_files() == original_files
    results = hmp_jax.train_and_evaluate(
        get_config("joint_attention", TINY | {"train.steps": 50}), run
    )
    assert [row["step"] for row in read_log(run)] == list(range(5, 51, 5))
    assert results["run"]["step"] == 50


def test_nan_loss_stops_training_and_preserves_the_last_checkpoint(run, monkeypatch):
    shutil.rmtree(run / "checkpoints/40")

    def build_nan_table(*arguments):
        table = build_window_table(*arguments)
        return table._replace(frames=table.frames * np.nan)

    monkeypatch.setattr(training, "build_window_table", build_nan_table)
    with pytest.raises(UserError, match="NaN or infinite by step 35"):
        hmp_jax.train_and_evaluate(get_config("joint_attention", TINY), run)
    assert read_latest_checkpoint(run).step == 30


@pytest.mark.slow
def test_training_on_arrays_does_not_import_tfds(tmp_path):
    script = """
import sys, numpy as np, hmp_jax
time = np.arange(200)[:, None, None] / 25
recordings = [
    np.sin(3 * time + np.random.default_rng(seed).normal(size=(4, 3)))
    for seed in range(6)
]
data = hmp_jax.MotionData.from_arrays(
    train=recordings[:5], test=recordings[5:], fps=25, unit_mm=100
)
overrides = {"model.width": 8, "model.blocks": 1, "train.steps": 200, "data.future": 5}
config = hmp_jax.get_config("saggb_td2ip", overrides | {"optimizer.learning_rate": 0.02})
results = hmp_jax.train_and_evaluate(config, sys.argv[1], data)
assert results["mpjpe"]["average"][-1] < 0.5 * results["mpjpe_zero_velocity"]["average"][-1]
forecaster = hmp_jax.load(sys.argv[1])
past, target = np.split(recordings[5][:15], [10])
assert np.abs(forecaster(past) - target).mean() < 0.15  # in the caller's unit
assert (np.diff(forecaster.sigma) > 0).all()
assert "tensorflow_datasets" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True, cwd=ROOT)
    assert len(read_log(tmp_path)[-1]["sigma"]) == 5


@pytest.mark.slow
def test_fine_tuning_copies_start_weights_and_stores_no_local_path(trained, tmp_path):
    start_path = tmp_path / "private/start.npz"
    run = tmp_path / "run"
    trained[0].save(start_path)
    config = get_config("joint_attention", TINY | {"train.init": start_path})
    first_results = hmp_jax.train_and_evaluate(config, run)
    assert first_results["run"]["config"]["train"]["init"].startswith("weights ")
    for name in ("results.json", "weights.npz", "start.npz", "report.html"):
        assert str(tmp_path).encode() not in (run / name).read_bytes()
    hmp_jax.load().save(start_path)
    assert hmp_jax.train_and_evaluate(config, run)["mpjpe"] == first_results["mpjpe"]
    start_path.unlink()
    shutil.rmtree(run / "checkpoints")
    assert hmp_jax.train_and_evaluate(config, run)["mpjpe"] == first_results["mpjpe"]
