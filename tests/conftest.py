import os
import shutil
import subprocess
import sys
import tempfile
from pathlib import Path

import pytest

import hmp_jax

ROOT = Path(__file__).parent.parent
TINY = {
    "model.width": 16, "model.blocks": 1, "train.steps": 40, "train.batch_size": 16,
    "train.log_every": 5, "train.checkpoint_every": 10, "train.validation_windows": 128,
}  # fmt: skip
TINY_FLAGS = [f"--config.{key}={value}" for key, value in TINY.items()]


def pytest_configure(config):
    """Redirects the dataset and compilation caches. TFDS reads its variable on import."""
    if not hasattr(config, "workerinput"):
        cache_directory = tempfile.TemporaryDirectory()
        config.add_cleanup(cache_directory.cleanup)
        os.environ |= {
            "XDG_CACHE_HOME": cache_directory.name,
            "TFDS_DATA_DIR": f"{cache_directory.name}/tfds",
        }
    # Tiny models spend their time compiling. Tests of the compiler ask for its optimisations.
    os.environ.setdefault("JAX_DISABLE_MOST_OPTIMIZATIONS", "1")


@pytest.fixture(scope="session", autouse=True)
def shared_compilation_cache():
    from hmp_jax._internal.compilation import use_compilation_cache

    with use_compilation_cache():
        yield


@pytest.fixture(scope="session")
def real_data():
    """The directory with `data/` and `reference/` that HMP_JAX_TEST_DATA names."""
    if not os.environ.get("HMP_JAX_TEST_DATA"):
        pytest.skip("HMP_JAX_TEST_DATA is not set")
    return Path(os.environ["HMP_JAX_TEST_DATA"])


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    workdir = tmp_path_factory.mktemp("tiny") / "run"
    hmp_jax.train_and_evaluate(hmp_jax.get_config("joint_attention", TINY), workdir)
    return workdir


@pytest.fixture
def compiler_optimizations():
    import jax

    was_disabled = jax.config.read("jax_disable_most_optimizations")
    jax.config.update("jax_disable_most_optimizations", False)
    yield
    jax.config.update("jax_disable_most_optimizations", was_disabled)


@pytest.fixture
def run(tiny_run, tmp_path):
    """A mutable copy of the tiny run."""
    return shutil.copytree(tiny_run, tmp_path / "moved run")


@pytest.fixture(scope="session")
def trained(tiny_run):
    """The tiny run's forecaster, and a window for it."""
    forecaster = hmp_jax.load(tiny_run)
    return forecaster, hmp_jax.load_data(forecaster.config).splits["test"][0].positions[:10]


@pytest.fixture(scope="session")
def bundled():
    return hmp_jax.load()


@pytest.fixture
def cli(capsys):
    """Runs the command line in this process, and returns its standard output."""
    from hmp_jax.cli import main

    def run_cli(*arguments):
        status = main([str(argument) for argument in arguments])
        captured = capsys.readouterr()
        assert status == 0, captured.err
        return captured.out

    return run_cli


@pytest.fixture
def run_failing_cli(capsys):
    """Runs a command that must fail, and returns its message."""
    from hmp_jax.cli import main

    def run_cli(*arguments):
        assert main([str(argument) for argument in arguments]) != 0
        return capsys.readouterr().err

    return run_cli


def start_main(*arguments, environment=None, prefix=()):
    return subprocess.Popen(
        [*prefix, sys.executable, ROOT / "main.py", *map(str, arguments)],
        env=os.environ | (environment or {}),
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
    )


def read_latest_checkpoint(workdir):
    from etils import epath

    from hmp_jax.runs.checkpoints import read_checkpoints

    return read_checkpoints(epath.Path(workdir))[-1]


def read_directory_contents(directory):
    return {path: path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def wait_for_process(process):
    output = process.communicate(timeout=400)[0]
    assert process.returncode == 0, output
    return output
