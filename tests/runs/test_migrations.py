import json
import shutil

import numpy as np
import pytest
from builders import make_humanoid_bvh
from conftest import ROOT

import hmp_jax
from hmp_jax import get_config
from hmp_jax._internal.settings import flatten_config
from hmp_jax.config import discovery
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.runs import run_directory
from hmp_jax.runs.migrations import FORMAT_VERSION

FIXTURES = ROOT / "tests/fixtures"


@pytest.mark.parametrize("file", ["run.json", "results.json"])
def test_newer_format_is_rejected_with_its_version(run, run_failing_cli, file):
    newer_version = FORMAT_VERSION + 1
    record = json.loads((run / file).read_text())
    (run / file).write_text(json.dumps(record | {"format_version": newer_version}))
    message = run_failing_cli(
        *(["compare", run] if file == "results.json" else ["evaluate", "--workdir", run])
    )
    assert file in message and f"version {newer_version}" in message


@pytest.mark.slow
def test_format_1_run_opens_scores_and_resumes(tmp_path):
    run = shutil.copytree(FIXTURES / "run_v1", tmp_path / "run")
    stored = run_directory.read_results(run)["mpjpe"]["average"]
    assert "joint_attention" in hmp_jax.compare([run])
    np.testing.assert_allclose(hmp_jax.evaluate(run)["mpjpe"]["average"], stored, 1e-3)
    forecaster = hmp_jax.load(run)
    poses = hmp_jax.load_data(forecaster.config).splits["test"][0].positions
    np.testing.assert_allclose(forecaster(poses[:10]), np.load(FIXTURES / "run_v1.npy"), atol=0.05)
    # The command that created the run, although the shipped config has changed since.
    sizes = {"width": 8, "blocks": 1, "coefficients": 4, "pose_width": 4}
    keys = {f"model.{key}": size for key, size in sizes.items()}
    keys |= {"train.batch_size": 16, "train.log_every": 10, "train.validation_windows": 64}
    for steps in (21, 22):
        hmp_jax.train_and_evaluate(
            get_config("joint_attention", keys | {"train.steps": steps}), run
        )
        assert run_directory.read_log(run)[-1]["step"] == steps
    # An explicit override is never reset to the stored value, even if it equals the default.
    with pytest.raises(hmp_jax.UserError, match=r"model.vectors \(0 -> 16\)"):
        hmp_jax.train_and_evaluate(get_config("joint_attention", keys | {"model.vectors": 16}), run)


def test_format_1_weights_and_results_open_without_their_run(tmp_path):
    stored = FIXTURES / "run_v1"
    results = json.loads((stored / "results.json").read_text())
    results["run"]["config"]["train"]["init"] = "/home/someone/run"
    (tmp_path / "tuned.json").write_text(json.dumps(results))
    table = hmp_jax.compare([stored / "results.json", tmp_path / "tuned.json"])
    assert "train.init=weights " in table and "someone" not in table
    actual = hmp_jax.evaluate(stored / "weights.npz")
    np.testing.assert_allclose(actual["mpjpe"]["average"], results["mpjpe"]["average"], 1e-3)
    assert flatten_config(run_directory.read_results(stored)["run"]["config"]) == flatten_config(
        actual["run"]["config"]
    )


def test_unfinished_format_1_run_resumes_from_its_built_dataset(tmp_path, monkeypatch, cli):
    """The run has dropout, batch statistics, learned sigma and TD2IP, on clips split by name."""
    stored = shutil.copytree(FIXTURES / "clips_v1", tmp_path / "stored")
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(stored / "tfds"))
    monkeypatch.delattr(discovery.get_builder_class("clips"), "read")  # prevents a rebuild
    cli("train", f"--workdir={stored}/run", f"--config.data.source={stored}/takes")
    expected = json.loads((stored / "unbroken.json").read_text())
    results = run_directory.read_results(stored / "run")
    np.testing.assert_allclose(
        [row["loss"] for row in run_directory.read_log(stored / "run")], expected["loss"], 1e-5
    )
    np.testing.assert_allclose(results["run"]["sigma"], expected["sigma"], 1e-5)
    np.testing.assert_allclose(results["mpjpe"]["average"], expected["mpjpe"], 1e-4)
    monkeypatch.undo()
    # A rebuild splits these clips differently, so it must not be scored as the run's dataset.
    with pytest.raises(hmp_jax.UserError, match=r"data\.source=.*takes now reads differently"):
        hmp_jax.evaluate(stored / "run")


@pytest.mark.slow
def test_format_1_humanoid_weights_forecast_and_can_be_fine_tuned(tmp_path):
    stored = FIXTURES / "humanoid_v1.npz"
    clip = read_bvh("a", make_humanoid_bvh().encode())
    future = hmp_jax.load(stored).forecast(clip)
    hand = clip.joint_names.index("LeftHand")
    assert future.radii[-1, hand] == pytest.approx(144.887, rel=1e-3)
    for seed in range(5):
        (tmp_path / f"{seed}.bvh").write_text(make_humanoid_bvh(seed=seed))
    sizes = {"model.width": 8, "model.coefficients": 4, "train.steps": 2, "train.batch_size": 16}
    config = get_config("humanoid:clips", sizes | {"data.source": tmp_path, "train.init": stored})
    tuned = hmp_jax.train_and_evaluate(config, tmp_path / "run")["run"]["config"]
    assert (tuned["method"]["name"], tuned["data"]["past"]) == ("supervised", 10)


@pytest.mark.slow
def test_format_2_run_opens_scores_and_resumes(tmp_path, cli):
    run = shutil.copytree(FIXTURES / "run_v2", tmp_path / "run")
    stored = run_directory.read_results(run)
    assert "traj_gcn" in hmp_jax.compare([run])
    for source in (run / "weights.npz", run):
        results = hmp_jax.evaluate(source)
        np.testing.assert_allclose(results["mpjpe"]["average"], stored["mpjpe"]["average"], 1e-3)
        assert results["run"]["config"] == stored["run"]["config"]
    forecaster = hmp_jax.load(run)
    poses = hmp_jax.load_data(forecaster.config).splits["test"][0].positions
    np.testing.assert_allclose(forecaster(poses[:10]), np.load(FIXTURES / "run_v2.npy"), atol=0.05)
    cli("train", f"--workdir={run}", "--config.train.steps=6")
    assert [row["step"] for row in run_directory.read_log(run)] == [2, 4, 6]


def test_unfinished_format_2_run_resumes_from_its_built_dataset(tmp_path, monkeypatch, cli):
    stored = shutil.copytree(FIXTURES / "clips_v2", tmp_path / "stored")
    monkeypatch.setattr("tensorflow_datasets.core.constants.DATA_DIR", str(stored / "tfds"))
    monkeypatch.delattr(discovery.get_builder_class("clips"), "read")  # prevents a rebuild
    cli("train", f"--workdir={stored}/run", f"--config.data.source={stored}/recordings")
    expected = json.loads((stored / "uninterrupted.json").read_text())
    losses = [row["loss"] for row in run_directory.read_log(stored / "run")]
    np.testing.assert_allclose(losses, expected["loss"], 1e-5)
    results = run_directory.read_results(stored / "run")
    np.testing.assert_allclose(results["mpjpe"]["average"], expected["mpjpe"], 1e-4)
    monkeypatch.undo()
    rebuilt = hmp_jax.evaluate(
        stored / "run", overrides={"data.source": str(stored / "recordings")}
    )
    assert rebuilt["protocol"]["data_fingerprint"] == results["protocol"]["data_fingerprint"]


def test_format_2_humanoid_weights_forecast_as_before():
    clip = read_bvh("a", make_humanoid_bvh().encode())
    future = hmp_jax.load(FIXTURES / "humanoid_v2.npz").forecast(clip)
    hand = clip.joint_names.index("LeftHand")
    np.testing.assert_allclose(future.positions[-1, hand], [6.4243, 112.3437, 232.7956], atol=0.01)
    assert future.radii[-1, hand] == pytest.approx(129.790, rel=1e-3)
