"""Runs every `sh` and `python` block of the README, the docs and the example project."""

import re
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np

import hmp_jax

ROOT = Path(__file__).parent.parent
sys.path.append(str(ROOT / "tests"))
H36M17 = (
    "Hips RightUpLeg RightLeg RightFoot LeftUpLeg LeftLeg LeftFoot Spine Chest Neck Head "
    "LeftArm LeftForeArm LeftHand RightArm RightForeArm RightHand"
)

MEDIAPIPE_SIDED = "Arm ForeArm Hand HandIndex1 HandIndex1 HandIndex1 UpLeg Leg Foot Foot ToeBase"


def write_sample_files() -> None:
    """The files that the docs suppose a reader to have."""
    from builders import make_humanoid_bvh

    Path("walk.bvh").write_text(make_humanoid_bvh())
    Path("my_clips").mkdir()
    for seed in range(6):
        Path(f"my_clips/{seed}.bvh").write_text(make_humanoid_bvh(seed=seed))
    clip = hmp_jax.read_clip("walk.bvh")
    np.save("tracked.npy", clip.positions[::2, [clip.joint_names.index(n) for n in H36M17.split()]])
    names = [side + part for part in MEDIAPIPE_SIDED.split() for side in ("Left", "Right")]
    positions = clip.positions[::2, list(map(clip.joint_names.index, ["Head"] * 11 + names))]
    landmarks = (positions - positions[:, 23:25].mean(1, keepdims=True)) * [0.01, -0.01, -0.01]
    hmp_jax.write_clip("landmarks.json", hmp_jax.Clip.from_layout(landmarks, "mediapipe", 30))


write_sample_files()
project = shutil.copytree(ROOT / "examples/own_project", "own_project")
for page in [ROOT / "README.md", *sorted(ROOT.glob("docs/*.md")), Path(project, "README.md")]:
    for language, code in re.findall(r"```(sh|python)\n(.*?)```", page.read_text("utf-8"), re.S):
        print(f"--- {page.name}: {code.splitlines()[0]}", flush=True)
        shell = ["bash", "-e"] if language == "sh" else [sys.executable]
        subprocess.run(
            [*shell, "-c", code], check=True, cwd=None if page.is_absolute() else project
        )
