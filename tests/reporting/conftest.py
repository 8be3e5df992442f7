import numpy as np
import pytest
from builders import INJECTION_TEXT, make_humanoid_bvh

import hmp_jax
from hmp_jax.formats.bvh import read_bvh
from hmp_jax.reporting.scenes import clip_scene


@pytest.fixture(scope="session")
def scene(bundled):
    clip = read_bvh("a.bvh", make_humanoid_bvh().encode())
    names = [name.replace("Neck", INJECTION_TEXT) for name in clip.joint_names]
    z_up = clip.positions @ np.array([[1, 0, 0], [0, 0, 1], [0, -1, 0]])
    return clip_scene(
        {INJECTION_TEXT: bundled}, hmp_jax.Clip(z_up, names, 60, clip.parents), INJECTION_TEXT
    )
