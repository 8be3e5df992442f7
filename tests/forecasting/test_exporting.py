import os
import re
import subprocess
import sys

import numpy as np
import pytest

LOADERS = {
    "model.jax": "from jax import export\n"
    "run = export.deserialize(bytearray(open(path, 'rb').read())).call",
    "model.onnx": "import onnxruntime; session = onnxruntime.InferenceSession(path)\n"
    "run = lambda x: session.run(None, {session.get_inputs()[0].name: x})[0]",
}


@pytest.mark.parametrize("name", LOADERS)
@pytest.mark.slow
def test_an_export_runs_without_this_package_at_any_batch_size(bundled, cli, tmp_path, name):
    if name.endswith("onnx"):
        pytest.importorskip("jax2onnx")
    cli("export", f"--output={tmp_path / name}")
    assert not re.search(rb"hmp_jax/|site-packages", (tmp_path / name).read_bytes())
    pose = np.array(bundled.inference_spec.metadata.normalisation.mean_pose)
    past = (pose + np.random.default_rng(0).normal(0, 5, (5, 30, 17, 3)).cumsum(1)).astype("f")
    np.savez(tmp_path / "case.npz", past=past, future=bundled(past), short=bundled(past[:, -10:]))
    script = f"""
import sys, numpy as np
sys.modules["hmp_jax"] = None
path = {name!r}
case = np.load("case.npz")
{LOADERS[name]}
for size in (1, 5):
    np.testing.assert_allclose(run(case["past"][:size]), case["future"][:size], atol=0.2)
np.testing.assert_allclose(run(case["past"][:, -10:]), case["short"], atol=0.2)
"""
    environment = os.environ | {"ORT_DISABLE_TELEMETRY": "1"}
    subprocess.run([sys.executable, "-c", script], cwd=tmp_path, env=environment, check=True)
