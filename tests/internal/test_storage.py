import shutil

import numpy as np
import pytest
from builders import make_humanoid_bvh
from conftest import read_directory_contents

import hmp_jax
from hmp_jax import UserError


def test_output_cannot_overwrite_input_through_path_aliases(run_failing_cli, tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    monkeypatch.chdir(tmp_path)
    (tmp_path / "take.bvh").write_text(make_humanoid_bvh())
    (tmp_path / "link").symlink_to(tmp_path)
    for output in ("~/take.bvh", "absent/../take.bvh", "link/take.bvh"):
        assert "is the input" in run_failing_cli(
            "predict", tmp_path / "take.bvh", f"--output={output}"
        )
    assert "is the input" in run_failing_cli("predict", "~/take.bvh", "--output=take.bvh")
    assert (tmp_path / "take.bvh").read_text() == make_humanoid_bvh()


def test_output_cannot_overwrite_run_files(run, bundled, run_failing_cli, tmp_path):
    clip_path = tmp_path / "take.bvh"
    other_run = shutil.copytree(run, tmp_path / "other")
    clip_path.write_text(make_humanoid_bvh())
    (tmp_path / "link").symlink_to(run / "checkpoints")
    original_contents = read_directory_contents(run)
    for command in (
        ("predict", clip_path, f"--output={run}/weights.npz"),
        ("render", clip_path, f"--output={run}/report.html"),
        ("export", f"--output={tmp_path}/link/40/run/metadata"),
        ("evaluate", f"--workdir={other_run}", f"--output={run}/results.json"),
        ("evaluate", f"--workdir={run}", f"--output={run}/run.json"),
        ("evaluate", f"--workdir={run}", f"--errors={run}/weights.npz"),
        ("windows", "--config=saggb", f"--output={run}/weights.npz"),
        ("score", clip_path, "--config=saggb", f"--workdir={run}"),
        ("train", f"--workdir={run}/checkpoints/50"),
    ):
        assert "is a part of the run" in run_failing_cli(*command)
    variant_flags = f"--workdir={run}", "--config.eval.noise=1", f"--output={run}/results.json"
    assert "would overwrite the run's results" in run_failing_cli("evaluate", *variant_flags)
    clip = hmp_jax.Clip(np.ones((1, 1, 3)), ("a",), 30)
    for write in (bundled.save, lambda path: hmp_jax.write_clip(path, clip)):
        with pytest.raises(UserError, match="is a part of the run"):
            write(run / "weights.npz")
    assert read_directory_contents(run) == original_contents
