"""Overwrite protection of output files, and the permissions of a replaced file."""

import os
import pwd
import re
import stat

import pytest
from builders import make_humanoid_bvh

from hmp_jax import read_clip
from hmp_jax._internal.storage import write_atomically
from hmp_jax.data.sources import open_source


@pytest.fixture
def recording(tmp_path):
    (tmp_path / "walk.bvh").write_text(make_humanoid_bvh())
    return tmp_path / "walk.bvh"


@pytest.mark.parametrize(
    ("output", "flags", "existing"),
    [
        ("walk.bvh", ["--samples=2"], "walk_2.bvh"),
        ("out", [], "out/walk.bvh"),
        ("out/", ["--samples=2"], "out/walk_2.bvh"),
    ],
)
def test_derived_name_is_rejected_before_any_write(
    run_failing_cli, recording, output, flags, existing
):
    directory = recording.parent
    write_atomically(directory / existing, "original")
    message = run_failing_cli("predict", recording, f"--output={directory}/{output}", *flags)
    assert existing in message and "--overwrite" in message
    assert (directory / existing).read_text() == "original"
    assert len(list(directory.rglob("*.bvh"))) == 2


@pytest.mark.parametrize(("output", "flags"), [("out", ["--overwrite"]), ("out/walk.bvh", [])])
def test_explicit_name_or_overwrite_replaces_the_file(cli, recording, output, flags):
    existing = recording.parent / "out/walk.bvh"
    write_atomically(existing, "original")
    cli("predict", recording, f"--output={recording.parent}/{output}", *flags)
    assert len(read_clip(existing).positions) == 60


def test_overwrite_does_not_replace_an_input(run_failing_cli, recording):
    flags = f"--output={recording.parent}", "--overwrite"
    assert "is the input" in run_failing_cli("predict", recording, *flags)


def test_score_does_not_replace_existing_results(run_failing_cli, tmp_path):
    (tmp_path / "results.json").write_text("original")
    command = "score", tmp_path / "future.npz", "--config=zero_velocity", f"--workdir={tmp_path}"
    assert "--overwrite" in run_failing_cli(*command)
    assert (tmp_path / "results.json").read_text() == "original"


def test_reproduce_does_not_replace_an_existing_plot(run_failing_cli, tmp_path):
    (tmp_path / "saggb-loss_synthetic.png").write_text("original")
    flags = "--dataset=synthetic", f"--workdir={tmp_path}"
    assert "--overwrite" in run_failing_cli("reproduce", "saggb-loss", *flags)


@pytest.mark.parametrize("mode", [0o600, 0o444, 0o664])
def test_replaced_file_retains_its_mode(tmp_path, mode):
    write_atomically(tmp_path / "file", "old")
    os.chmod(tmp_path / "file", mode)
    write_atomically(tmp_path / "file", "new")
    assert (tmp_path / "file").read_text() == "new"
    assert stat.S_IMODE(os.stat(tmp_path / "file").st_mode) == mode


def test_file_whose_owner_has_no_account_is_read(recording, monkeypatch):
    monkeypatch.setattr(pwd, "getpwuid", {}.__getitem__)
    assert len(read_clip(recording).positions) == 120
    for source in recording, recording.parent:
        with open_source(source, re.compile("bvh$")) as members:
            assert [member.size for member in members] == [len(make_humanoid_bvh())]


@pytest.mark.parametrize("name", ["m.tflite", "m.PT", "m.mlpackage", "m.npz"])
def test_export_rejects_the_extension_of_another_format(run_failing_cli, tmp_path, name):
    assert ".jax" in run_failing_cli("export", f"--output={tmp_path / name}")
    assert not list(tmp_path.iterdir())
