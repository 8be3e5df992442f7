"""Small models, specs and files for the tests."""

import pickle
import sys

import jax
import numpy as np

from hmp_jax import get_config
from hmp_jax.config.discovery import get_builder_class
from hmp_jax.retargeting.humanoid import HUMANOID
from hmp_jax.workflows.costs import make_placeholder_specs

TD2IP_BACKBONES = ["traj_gcn", "spgsn", "eqmotion", "stbmp_t", "stbmp_s"]
MODELS = ["saggb", "joint_attention", *TD2IP_BACKBONES, "pgbig", "stsgcn", "simlpe"]
MODELS += ["dmgnn", "gagcn", "lstm", "transformer"]
INJECTION_TEXT = "</script><img src=x onerror=window.hacked=1><b>$\\x$"
TD2IP = {"td2ip.decoupled": True, "td2ip.inverse": True}


def make_placeholder_spec(spec, overrides=None):
    return make_placeholder_specs(get_config(spec, overrides))[0]


def get_variable_shapes(inference_spec):
    shapes = jax.eval_shape(inference_spec.method.init, jax.random.PRNGKey(0))
    return {name: tree for name, tree in shapes.items() if name != "loss"}


def make_random_variables(inference_spec, scale=0.1):
    """Weights that are nowhere zero, so that every path through the model counts."""
    random = np.random.default_rng(0)
    samplers = {
        "params": lambda x: random.normal(0, scale, x.shape).astype("f"),
        "batch_stats": lambda x: random.uniform(0.5, 2, x.shape).astype("f"),
    }
    return {
        name: jax.tree.map(samplers[name], tree)
        for name, tree in get_variable_shapes(inference_spec).items()
    }


def make_small_spec(model, dataset="h36m", **overrides):
    keys = get_config(f"{model}:{dataset}").model
    sizes = {"width": 8, "blocks": 2, "stages": 2}
    return make_placeholder_spec(
        f"{model}:{dataset}", {f"model.{k}": v for k, v in sizes.items() if k in keys} | overrides
    )


def make_random_motion(*shape, seed=0):
    """Random walks of shape (..., frames, joints, 3)."""
    random = np.random.default_rng(seed)
    start = random.normal(0, 100, (*shape[:-2], 1, shape[-1], 3))
    return (start + random.normal(0, 5, (*shape, 3)).cumsum(-3)).astype("f")


def write_expmap(root, names, columns, rows=80, seed=0):
    random = np.random.default_rng(seed)
    for name in names:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        np.savetxt(root / name, random.normal(0, 0.02, (rows, columns)).cumsum(0), "%.5f", ",")


def write_3dpw(root, counts, frames=50):
    """Writes the first `counts[split]` files of each split. Every second file has two people."""
    random = np.random.default_rng(0)
    names = sys.modules[get_builder_class("3dpw").__module__].EXPECTED
    for split, count in counts.items():
        (root / split).mkdir(parents=True)
        for index, name in enumerate([name for name in names if name.startswith(split)][:count]):
            people = [random.normal(0, 0.01, (frames, 72)).cumsum(0) for _ in range(1 + index % 2)]
            record = {"jointPositions": people, "sequence": "x", "genders": ["m"]}
            (root / name).write_bytes(pickle.dumps(record, 2))


_RIG = [
    ("Hips", "", 0, 0, 0), ("Spine", "Hips", 0, 15, 0), ("Chest", "Spine", 0, 25, 0),
    ("Neck", "Chest", 0, 12, 0), ("Head", "Neck", 0, 12, 1),
] + [
    (side + name, parent.replace("*", side), sign * x, y, z)
    for side, sign in (("Left", 1), ("Right", -1))
    for name, parent, x, y, z in [
        ("UpLeg", "Hips", 9, -5, 0), ("Leg", "*UpLeg", 0, -42, 3), ("Foot", "*Leg", 0, -41, -3),
        ("ToeBase", "*Foot", 0, -5, 14), ("Shoulder", "Chest", 0, 0, 0),
        ("Arm", "*Shoulder", 18, 8, 0), ("ForeArm", "*Arm", 3, -28, 0),
        ("Hand", "*ForeArm", 0, -24, 5), ("HandIndex1", "*Hand", 0, -9, 2),
    ]
]  # fmt: skip


def make_humanoid_bvh(frames=120, seed=0, swing=12, fps=60):
    """A translating, oscillating body in cm, with random rotation orders and position channels."""
    random = np.random.default_rng(seed)
    columns = []
    time = np.arange(frames) / fps

    def format_joint(name, parent, *offset):
        channels = [f"{axis}rotation" for axis in random.permutation(list("XYZ"))]
        if not parent or name == "LeftForeArm":
            channels = [f"{axis}position" for axis in "XYZ"] + channels
            travel = np.outer([0, 0, 0 if parent else 90], time)
            columns.extend(np.array(offset if parent else (5, 92, 0))[:, None] + travel)
        columns.extend(
            swing * np.sin(random.uniform(1, 3, (3, 1)) * time + random.normal(size=(3, 1)))
        )
        children = [format_joint(*child) for child in _RIG if child[1] == name]
        return "\n".join(
            [
                f"{'JOINT' if parent else 'ROOT'} {name}\n{{",
                "OFFSET {} {} {}".format(*offset),
                f"CHANNELS {len(channels)} {' '.join(channels)}",
                *(children or ["End Site\n{\nOFFSET 0 5 0\n}"]),
                "}",
            ]
        )

    hierarchy = format_joint(*_RIG[0])
    header = f"HIERARCHY\n{hierarchy}\nMOTION\nFrames: {frames}\nFrame Time: {1 / fps:.7f}\n"
    return header + "".join(" ".join(f"{v:.5f}" for v in row) + "\n" for row in np.array(columns).T)


def make_rest_pose():
    """One frame of a standing humanoid, with legs of length 1."""
    limbs = np.array(
        [[95, 0, 0], [0, -410, 30], [0, -415, -50], [0, -45, 120], [180, 0, 0], [25, -285, -15],
         [10, -200, 70]]
    )  # fmt: skip
    bones = np.concatenate([[[0, -480, 0], [0, 480, 0], [0, 0, 0]], limbs, limbs * [-1, 1, 1]])
    return (HUMANOID.ancestry @ bones)[None] / 830
