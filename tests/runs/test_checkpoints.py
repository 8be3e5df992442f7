import contextlib
import errno
import shutil

import jax
import numpy as np
import orbax.checkpoint as ocp
import pytest
from conftest import TINY_FLAGS, read_latest_checkpoint
from etils import epath

from hmp_jax import UserError
from hmp_jax.runs.checkpoints import (
    Checkpoint,
    read_checkpoints,
    save_checkpoint,
    select_best_checkpoint,
)


@pytest.mark.parametrize("corruption", ["flip", "truncate", "delete", "empty"])
@pytest.mark.slow
def test_training_resumes_before_a_corrupt_checkpoint_and_reaches_the_same_state(
    tiny_run, run, capsys, corruption
):
    from hmp_jax.cli import main

    largest = max(
        (p for p in (run / "checkpoints/40").rglob("*") if p.is_file()),
        key=lambda p: p.stat().st_size,
    )
    content = bytearray(largest.read_bytes())
    content[len(content) // 2] ^= 1
    largest.write_bytes(content if corruption == "flip" else content[:100])
    for path in (run / "checkpoints/40").rglob("*") if corruption == "empty" else ():
        if path.is_file():
            path.write_bytes(b"")
    if corruption == "delete":
        shutil.rmtree(run / "checkpoints/40/run")
    assert main([*TINY_FLAGS, f"--workdir={run}"]) == 0
    assert "step 40 is corrupt; the last valid one is step 30" in capsys.readouterr().err
    jax.tree.map(
        np.testing.assert_array_equal,
        read_latest_checkpoint(run).state,
        read_latest_checkpoint(tiny_run).state,
    )


@pytest.mark.parametrize(
    ("errors", "expected_steps", "best_step"),
    [
        ([5.0, 1.0, 4.0, None, 3.0, 6.0], [2, 5, 6], 2),
        ([0.0, 0.0, 0.0, 0.0], [1, 3, 4], 1),
        ([None, None, None], [2, 3], 3),
    ],
)
def test_best_and_latest_two_checkpoints_are_retained_across_resumes(
    tiny_run, tmp_path, errors, expected_steps, best_step
):
    metadata = read_latest_checkpoint(tiny_run).metadata
    workdir = epath.Path(tmp_path)
    for step, error in enumerate(errors, 1):
        checkpoint = Checkpoint(step, metadata, {"x": np.ones(1)}, 0.0, error)
        save_checkpoint(workdir, checkpoint, read_checkpoints(workdir))
    assert sorted(int(path.name) for path in (tmp_path / "checkpoints").iterdir()) == expected_steps
    assert select_best_checkpoint(read_checkpoints(workdir)).step == best_step


def test_interrupted_save_deletes_no_checkpoint(run, monkeypatch):
    def interrupt(*arguments, **options):
        raise KeyboardInterrupt

    workdir = epath.Path(run)
    existing = read_checkpoints(workdir)
    monkeypatch.setattr(ocp.Checkpointer, "save", interrupt)
    with pytest.raises(KeyboardInterrupt):
        save_checkpoint(workdir, existing[-1]._replace(step=50), existing)
    assert [checkpoint.step for checkpoint in read_checkpoints(workdir)] == [30, 40]


def test_orbax_checkpoint_manager_restores_a_checkpoint(run, trained):
    with ocp.CheckpointManager(run / "checkpoints") as manager:
        state = manager.restore(40, args=ocp.args.Composite(state=ocp.args.PyTreeRestore())).state
    jax.tree.map(np.testing.assert_array_equal, state["variables"], trained[0].variables)
    assert state["step"] == 40


@pytest.mark.parametrize("failure_count", [1, 99])
def test_transient_read_error_is_not_treated_as_corruption(run, monkeypatch, failure_count):
    restore = ocp.Checkpointer.restore
    pending_errors = [OSError(errno.EIO, "Input/output error")] * failure_count

    def restore_or_fail(*arguments, **options):
        if pending_errors:
            raise pending_errors.pop()
        return restore(*arguments, **options)

    monkeypatch.setattr(ocp.Checkpointer, "restore", restore_or_fail)
    with (
        pytest.raises(UserError, match="Input/output")
        if failure_count > 1
        else contextlib.nullcontext()
    ):
        assert [c.step for c in read_checkpoints(epath.Path(run), quarantine_corrupt=True)] == [
            30,
            40,
        ]
    assert not list(run.glob("damaged*"))
