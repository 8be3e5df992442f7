import jax.numpy as jnp
import numpy as np
import pytest
from conftest import TINY_FLAGS, start_main, wait_for_process

from hmp_jax import get_config
from hmp_jax.cli import commands
from hmp_jax.cli.arguments import parse_arguments


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("trian", "Did you mean 'train'?"),
        ("--config=sagbb:cmu", "Did you mean 'saggb'?"),
        ("--config=configs/saggb.py:h36", "Did you mean 'h36m'?"),
        ("--config=nowhere/model.py:cmu", "Config file nowhere/model.py does not exist"),
        ("--config.train.step=3", "Did you mean 'train.steps'?"),
        ("--config.train.steps=many", "train.steps must be an integer, got 'many'"),
        ("--config.train.steps", "needs a value"),
        ("--config.train.batch_size=0", "train.batch_size is 0"),
        ("--config.optimizer.learning_rate=nan", "optimizer.learning_rate is nan"),
        ("--config.loss.name=adaptve", "Did you mean 'adaptive'?"),
        ("--config.model.width=30", "model.width"),
        ("--config.data.past=200", "A window takes 225 frames"),
        ("--config.data.past=1", "data.past"),
        ("--config=simlpe --config.data.past=5", "train.future"),
        ("--config.eval.windows=8", "h36m and cmu only"),
        ("--config.data.source=somewhere", "synthetic dataset takes no data.source"),
        ("--config=saggb:cmu --config.data.source=nowhere", "nowhere does not exist"),
        ("--config=saggb:cmu --config.data.fps=50", "data.fps=50.0 would have no effect"),
        ("--config=saggb:h36m --config.data.root=remove", "the dataset h36m does not take it"),
        ("--config.augment.noise=5", "it needs augment.tracker"),
        ("--config.train.epochs=3", "it needs train.steps=0"),
        ("--config.loss.salience=3", "it needs loss.name=salient or adaptive_salient"),
        ("--config.optimizer.decay=0.5", "it needs optimizer.schedule=staircase"),
        ("--config.optimizer.sigma_rate=0.5", "it needs a loss that learns"),
        ("--config.eval.split=all", "would score the training data"),
        ("--plugin=absent.py", "--plugin=absent.py is not a Python file"),
        ("--workdri=x", "Did you mean --workdir?"),
        ("evaluate --workdir=.", "holds no run"),
        ("evaluate", "--workdir"),
        ("compare nowhere", "nowhere has no results.json"),
        ("export --workdir=nowhere --output=x", "nowhere holds no run"),
        ("render --output=x.png", "needs a CLIP or a --workdir"),
        ("predict a.bvh --at=soon", "expected seconds or `end`, got 'soon'"),
        ("reproduce td2ip-ablaton", "Did you mean 'td2ip-ablation'?"),
    ],
)
def test_invalid_arguments_print_one_line_and_write_nothing(
    run_failing_cli, tmp_path, monkeypatch, arguments, message
):
    monkeypatch.chdir(tmp_path)
    stderr = run_failing_cli(*arguments.split())
    assert message in stderr and stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


def test_overrides_are_parsed_in_any_order_and_syntax():
    options = parse_arguments(
        [
            "--config.train.steps",
            "1e3",
            "--config=stsgcn:cmu",
            "--config.optimizer.decay_at=[0.5]",
            "--config.td2ip.inverse=true",
        ]
    )
    config = get_config(options.config, options.overrides)
    assert options.subcommand == "train" and config.data.name == "cmu"
    assert config.train.steps == 1000
    assert config.optimizer.decay_at == (0.5,)
    assert config.td2ip.inverse is True


def test_subcommand_may_follow_a_flag():
    options = parse_arguments(["--workdir=train", "evaluate"])
    assert options.subcommand == "evaluate" and options.workdir == "train"


def test_prepare_prints_split_sizes(cli):
    assert "train: 64 recordings, 9,600 frames" in cli("prepare", *TINY_FLAGS)


@pytest.mark.parametrize("arguments", [["--help"], ["predict", "--help"]])
def test_help_does_not_import_numpy(arguments):
    output = wait_for_process(start_main(*arguments, environment={"PYTHONPROFILEIMPORTTIME": "1"}))
    assert "usage: hmp-jax" in output and "numpy" not in output


@pytest.mark.parametrize("allocate", [np.empty, jnp.zeros])
def test_out_of_memory_prints_an_error_message(run_failing_cli, monkeypatch, allocate):
    monkeypatch.setitem(
        commands.HANDLERS, "prepare", lambda _: np.asarray(allocate((2**30, 2**20)))
    )
    assert run_failing_cli("prepare").startswith("error: Out of memory.")
