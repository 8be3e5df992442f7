"""Process-wide state: logging, standard streams, `sys.modules` and the compilation cache."""

import subprocess
import sys
import threading

import pytest
from conftest import ROOT

from hmp_jax._internal import compilation
from hmp_jax._internal.log_suppression import suppress_output

TRAIN_SCRIPT = """
import logging, sys, hmp_jax, jax
streams = sys.stdout, sys.stderr
hmp_jax.train_and_evaluate(hmp_jax.get_config("zero_velocity"), sys.argv[1])
hmp_jax.evaluate(sys.argv[1])
assert not logging.root.handlers and logging.root.level == logging.WARNING
assert (sys.stdout, sys.stderr) == streams and not jax.config.jax_compilation_cache_dir
"""
COMPILE_SCRIPT = """
import jax
from hmp_jax._internal.compilation import use_compilation_cache
with use_compilation_cache():
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0)
    jax.jit(lambda x: x + 1)(1)
"""
IMPORT_SCRIPT = """
import sys
sys.path.insert(0, sys.argv[1])
import hmp_jax.training.logs
print("imported logs")
import torch
"""


def run_python(*arguments):
    process = subprocess.run([sys.executable, *arguments], capture_output=True, text=True, cwd=ROOT)
    assert process.returncode == 0, process.stderr
    return process.stdout + process.stderr


@pytest.mark.slow
def test_training_restores_logging_streams_and_jax_config(tmp_path, monkeypatch):
    monkeypatch.setenv("TFDS_DATA_DIR", str(tmp_path / "tfds"))
    monkeypatch.delenv("JAX_COMPILATION_CACHE_DIR", raising=False)
    assert run_python("-c", TRAIN_SCRIPT, tmp_path / "run") == ""


def test_output_suppression_is_thread_local(capsys):
    with suppress_output():
        print("suppressed")
        thread = threading.Thread(target=print, args=["visible"])
        thread.start()
        thread.join()
    assert capsys.readouterr().out == "visible\n"


def test_tensorboardx_import_skips_torch_and_leaves_it_importable(tmp_path):
    (tmp_path / "torch.py").write_text("print('imported torch')")
    assert run_python("-c", IMPORT_SCRIPT, tmp_path) == "imported logs\nimported torch\n"


def test_truncated_cache_entry_is_replaced(tmp_path, monkeypatch):
    monkeypatch.setenv("JAX_COMPILATION_CACHE_DIR", str(tmp_path))
    run_python("-c", COMPILE_SCRIPT)
    (entry,) = tmp_path.glob("*-cache")
    compilation._delete_corrupt_entries(tmp_path)
    assert entry.exists()  # fails if JAX's compression format changes
    entry.write_bytes(entry.read_bytes()[:100])
    assert "Error reading" not in run_python("-c", COMPILE_SCRIPT)
    assert entry.stat().st_size > 100
