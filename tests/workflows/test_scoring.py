import numpy as np
import pytest
from conftest import read_directory_contents

import hmp_jax
from hmp_jax import UserError, get_config
from hmp_jax.runs.run_directory import read_results

CONFIG_FLAG = "--config=saggb:synthetic"


@pytest.mark.slow
def test_pytorch_port_scores_like_the_flax_model(cli, tmp_path):
    torch = pytest.importorskip("torch")
    from benchmarks.torch_saggb import SAGGB

    overrides = {"model.width": 8, "model.blocks": 2, "train.steps": 60, "eval.mirror": False}
    flax_results = hmp_jax.train_and_evaluate(get_config("saggb", overrides), tmp_path / "flax")
    forecaster = hmp_jax.load(tmp_path / "flax")
    torch_model = SAGGB(forecaster.inference_spec.method.task, 8, 2).copy_from(
        forecaster.variables["params"]
    )
    cli("windows", CONFIG_FLAG, f"--output={tmp_path}/windows.npz")
    windows = np.load(tmp_path / "windows.npz")
    assert "future" not in windows

    def forecast(past):
        return torch_model(torch.tensor(past[:, :, windows["modelled"]])).detach()

    np.savez(tmp_path / "future.npz", future=forecast(windows["past"]))
    cli("score", tmp_path / "future.npz", CONFIG_FLAG, f"--workdir={tmp_path}/pytorch")
    assert (
        flax_results["mpjpe"]["average"][3] < flax_results["mpjpe_zero_velocity"]["average"][3] - 1
    )
    for torch_results in (
        read_results(tmp_path / "pytorch"),
        hmp_jax.score(forecast, get_config("saggb")),
    ):
        for action, errors in flax_results["mpjpe"].items():
            np.testing.assert_allclose(torch_results["mpjpe"][action], errors, rtol=0, atol=0.01)
    table = cli("compare", tmp_path / "flax", tmp_path / "pytorch")
    assert "| pytorch" in table and table.count("unclear") == 6


@pytest.mark.parametrize(
    ("corrupt", "message"),
    [
        (lambda poses: poses[1:], "they have 927 windows"),
        (lambda poses: poses[:, :10], "they have 10 frames"),
        (lambda poses: poses[:, :, :9], r"not \(928, 25, 15 or 16, 3\): they have 9 joints"),
        (lambda poses: poses.reshape(928, 25, -1), "windows, frames, joints, coordinates"),
        (lambda poses: poses / 1000, "0.001 times as large.*millimetres"),
        (lambda poses: poses - poses[:, :1], "offsets"),
        (
            lambda poses: np.where(np.arange(928)[:, None, None, None] == 7, np.nan, poses),
            r"windows \[7\]",
        ),
    ],
)
def test_invalid_forecasts_are_rejected_with_the_cause(cli, tmp_path, corrupt, message):
    cli("windows", CONFIG_FLAG, f"--output={tmp_path}/windows.npz")
    zero_velocity = np.load(tmp_path / "windows.npz")["past"][:, -1:].repeat(25, 1)
    np.savez(tmp_path / "future.npz", future=corrupt(zero_velocity))
    with pytest.raises(UserError, match=message):
        hmp_jax.score(tmp_path / "future.npz", get_config("saggb"), tmp_path / "scored")
    assert not (tmp_path / "scored").exists()


def test_evaluation_overrides_write_separate_results_and_window_errors(run, cli, tmp_path):
    original_files = read_directory_contents(run)
    stdout = cli("evaluate", f"--workdir={run}", "--config.eval.mirror=False")
    cli("evaluate", f"--workdir={run}", "--config.eval.noise=10", f"--errors={tmp_path}/errors.npz")
    assert original_files.items() <= read_directory_contents(run).items()
    assert "results_eval.mirror=False.json" in stdout
    assert "eval.mirror=False" in cli("compare", run, run / "results_eval.mirror=False.json")
    clean_errors = read_results(run)["mpjpe"]["boxing"]
    noisy_errors = read_results(run / "results_eval.noise=10.0.json")["mpjpe"]["boxing"]
    assert noisy_errors[0] > clean_errors[0] + 5
    arrays = np.load(tmp_path / "errors.npz")
    np.testing.assert_allclose(
        arrays["errors"][arrays["action"] == "boxing"].mean(0), noisy_errors, 1e-4
    )
