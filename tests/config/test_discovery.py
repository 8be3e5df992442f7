"""Plug-ins, tested on a copy of the example project outside the checkout."""

import shutil
import sys

import jax
import numpy as np
import pytest
from conftest import ROOT

import hmp_jax
from hmp_jax import UserError
from hmp_jax._internal.registry import BUILDERS
from hmp_jax.forecasting import reference_forecast
from hmp_jax.methods.losses import LOSSES
from hmp_jax.methods.method import METHODS
from hmp_jax.models import MODELS
from hmp_jax.runs.run_directory import read_log, read_results

REGISTRY_BY_PLUGIN = {
    "mlp": MODELS,
    "huber": LOSSES,
    "noise_in": METHODS,
    "swings": {},
    "config": {},
}


def unload_plugins():
    for name, registry in REGISTRY_BY_PLUGIN.items():
        registry.pop(name, None)
        sys.modules.pop(name, None)


def miscompile(function):
    return lambda *arguments: function(*arguments) + 1


@pytest.fixture
def project(tmp_path, monkeypatch):
    monkeypatch.setattr(sys, "dont_write_bytecode", True)
    yield shutil.copytree(ROOT / "examples/own_project", tmp_path / "project")
    unload_plugins()


def beats_zero_velocity(run_directory):
    results = read_results(run_directory)
    return results["mpjpe"]["average"][9] < 0.6 * results["mpjpe_zero_velocity"]["average"][9]


def test_plugin_model_loss_and_dataset_train_and_reload(project, cli, run_failing_cli, monkeypatch):
    workdir_flag = f"--workdir={project}/run"
    plugin_flag = f"--plugin={project}/config.py"
    cli(f"--config={project}/config.py:swings", "--config.data.takes=30", workdir_flag)
    assert beats_zero_velocity(project / "run") and str(project) not in sys.path
    assert read_results(project / "run")["run"]["config"]["loss"]["frame_exponent"] == -1
    assert "train: 9 recordings" in cli("prepare", "--config=mlp:swings", "--config.data.takes=9")
    assert "loss.delta_mm is -1.0" in run_failing_cli(
        "--config=mlp", "--config.loss.name=huber", "--config.loss.delta_mm=-1"
    )
    with monkeypatch.context() as patch:
        patch.delitem(BUILDERS, "swings")
        assert "A dataset of your own needs its file" in run_failing_cli("evaluate", workdir_flag)

    unload_plugins()
    message = run_failing_cli("evaluate", workdir_flag)
    assert "Unknown model 'mlp'" in message and "--plugin" in message
    assert "mlp" in cli("compare", project / "run")
    assert "average" in cli("evaluate", workdir_flag, plugin_flag)
    cli("render", workdir_flag, plugin_flag, f"--output={project}/strip.png")

    forecaster = hmp_jax.load(project / "run")
    past = np.full((10, 3, 3), 200 * np.eye(3), "f")
    with monkeypatch.context() as patch, pytest.raises(UserError, match="plain jax.jit"):
        patch.setattr(reference_forecast, "jit_for_platform", miscompile)
        jax.jit(forecaster)(past)
    np.testing.assert_allclose(jax.jit(forecaster)(past), forecaster(past), atol=1e-2)

    code = (project / "mlp.py").read_text()
    for old, new in (("nn.gelu", "nn.relu"), ("(self.model.width)", "(5)")):
        unload_plugins()
        (project / "mlp.py").write_text(code.replace(old, new))
        for command in (["evaluate"], ["export", f"--output={project}/a.jax"], ["train"]):
            assert "The code of mlp has changed" in run_failing_cli(
                *command, workdir_flag, plugin_flag
            )
    unload_plugins()
    (project / "mlp.py").write_text(f"{code}\n# A comment does not change the forecast.\n")
    cli("evaluate", workdir_flag, plugin_flag)


@pytest.mark.slow
def test_plugin_generative_method_trains_and_samples(project, cli, run_failing_cli):
    flags = f"--plugin={project}/config.py", "--config=noise_in:swings", f"--workdir={project}/run"
    assert "does not use it" in run_failing_cli(*flags, "--config.td2ip.inverse=True")
    cli(*flags, "--config.train.steps=400", "--config.optimizer.learning_rate=3e-3")
    assert beats_zero_velocity(project / "run") and read_log(project / "run")[-1]["apart"] > 1
    forecaster = hmp_jax.load(project / "run")
    past = hmp_jax.load_data(forecaster.config).splits["test"][0].positions[:10]
    samples = forecaster.sample(past, jax.random.key(0), 7)
    assert samples.shape == (7, 25, 3, 3) and samples.std(0).mean() > 1
    jitted_samples = jax.jit(lambda model, key: model.sample(past, key, 7))(
        forecaster, jax.random.key(0)
    )
    np.testing.assert_allclose(jitted_samples, samples, atol=1e-2)

    def score_diversity(batch_size):
        overrides = {"eval.samples": 9, "eval.batch_size": batch_size}
        return hmp_jax.evaluate(project / "run", overrides=overrides)["diverse"]

    scores = score_diversity(50)
    assert scores == pytest.approx(score_diversity(64), 1e-4)
    assert scores["apd"] > 0.01
