"""Well-known joint orders, for arrays without joint names."""

import functools
import itertools
import re

from hmp_jax._internal.errors import require_choice
from hmp_jax.motion.skeleton import Skeleton, load_benchmark_skeleton

_SIDES = ("left", "right")


def _name_pairs(*parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts for side in _SIDES]


def _name_side(side: str, *parts: str) -> list[str]:
    return [f"{side}_{part}" for part in parts]


_LEG = ("hip", "knee", "ankle")
_ARM = ("shoulder", "elbow", "wrist")
_FOOT = ("bigtoe", "smalltoe", "heel")
_EYE = ("eye_inner", "eye", "eye_outer")
_AZURE_ARM = ("clavicle", *_ARM, "hand", "handtip", "thumb")
# Joint names and parents. Where a tracker has no trunk joints, the left hip is the root.
_TRACKER_LAYOUTS = {
    "h36m17": (
        ["pelvis", *_name_side("right", *_LEG), *_name_side("left", *_LEG), "spine", "thorax",
         "nose", "head", *_name_side("left", *_ARM), *_name_side("right", *_ARM)],
        [-1, 0, 1, 2, 0, 4, 5, 0, 7, 8, 9, 8, 11, 12, 8, 14, 15],
    ),
    "coco17": (
        ["nose", *_name_pairs("eye", "ear", *_ARM, *_LEG)],
        [5, 0, 0, 1, 2, 11, 12, 5, 6, 7, 8, -1, 11, 11, 12, 13, 14],
    ),
    "mediapipe": (
        ["nose", *_name_side("left", *_EYE), *_name_side("right", *_EYE),
         *_name_pairs("ear", "mouth", *_ARM, "pinky", "index", "thumb"),
         *_name_pairs(*_LEG, "heel", "foot_index")],
        [11, 0, 1, 2, 0, 4, 5, 3, 6, 0, 0, 23, 24, 11, 12, 13, 14, 15, 16, 15, 16, 15, 16, -1, 23,
         23, 24, 25, 26, 27, 28, 27, 28],
    ),
    "kinect_v2": (
        ["spine_base", "spine_mid", "neck", "head", *_name_side("left", *_ARM, "hand"),
         *_name_side("right", *_ARM, "hand"), *_name_side("left", *_LEG, "foot"),
         *_name_side("right", *_LEG, "foot"), "spine_shoulder",
         *_name_side("left", "handtip", "thumb"), *_name_side("right", "handtip", "thumb")],
        [-1, 0, 20, 2, 20, 4, 5, 6, 20, 8, 9, 10, 0, 12, 13, 14, 0, 16, 17, 18, 1, 7, 6, 11, 10],
    ),
    "azure_kinect": (
        ["pelvis", "spine_navel", "spine_chest", "neck", *_name_side("left", *_AZURE_ARM),
         *_name_side("right", *_AZURE_ARM), *_name_side("left", *_LEG, "foot"),
         *_name_side("right", *_LEG, "foot"), "head", "nose", *_name_side("left", "eye", "ear"),
         *_name_side("right", "eye", "ear")],
        [-1, 0, 1, 2, 2, 4, 5, 6, 7, 8, 7, 2, 11, 12, 13, 14, 15, 14, 0, 18, 19, 20, 0, 22, 23, 24,
         3, 26, 26, 26, 26, 26],
    ),
    "body25": (
        ["nose", "neck", *_name_side("right", *_ARM), *_name_side("left", *_ARM), "mid_hip",
         *_name_side("right", *_LEG), *_name_side("left", *_LEG), "right_eye", "left_eye",
         "right_ear", "left_ear", *_name_side("left", *_FOOT), *_name_side("right", *_FOOT)],
        [1, 8, 1, 2, 3, 1, 5, 6, -1, 8, 9, 10, 8, 12, 13, 0, 0, 15, 16, 14, 19, 14, 11, 22, 11],
    ),
}  # fmt: skip
_BENCHMARK_LAYOUTS = {"h36m32": "h36m", "cmu38": "cmu"}
_SMPL_JOINT_COUNTS = {
    "smpl": 24, "smpl22": 22, "smpl45": 45, "smplh": 52, "smplh73": 73, "smplx": 55,
    "smplx127": 127, "smplx144": 144,
}  # fmt: skip
_ALIASES = {"openpose": "body25", "openpose25": "body25", "openposebody25": "body25"}
LAYOUTS = (*_TRACKER_LAYOUTS, *_SMPL_JOINT_COUNTS, *_BENCHMARK_LAYOUTS)


def get_layout_skeleton(layout: str, joint_count: int | None = None) -> Skeleton:
    """Returns the skeleton of `layout`, whose case and punctuation are ignored.

    `joint_count` is that of the data. It selects among the variants of "smpl", "smplh" and
    "smplx", which all have different counts.
    """
    name = re.sub("[^a-z0-9]", "", layout.lower()).replace("human36m", "h36m")
    name = _ALIASES.get(name, name)
    name = next((candidate for candidate in LAYOUTS if candidate.replace("_", "") == name), name)
    require_choice("layout", name, LAYOUTS)
    if name in _SMPL_JOINT_COUNTS:
        if name.isalpha() and joint_count in _SMPL_JOINT_COUNTS.values():
            return _make_smpl_skeleton(joint_count)
        return _make_smpl_skeleton(_SMPL_JOINT_COUNTS[name])
    if name in _BENCHMARK_LAYOUTS:
        benchmark = load_benchmark_skeleton(_BENCHMARK_LAYOUTS[name])
        return Skeleton(benchmark.names, benchmark.parents)
    names, parents = _TRACKER_LAYOUTS[name]
    return Skeleton(tuple(names), tuple(parents))


@functools.cache
def _make_smpl_skeleton(joint_count: int) -> Skeleton:
    """Returns a model's joints, and then the surface points that the `smplx` package appends."""
    smpl = load_benchmark_skeleton("3dpw")
    has_fingers = joint_count >= _SMPL_JOINT_COUNTS["smplh"]
    body_count = _SMPL_JOINT_COUNTS["smpl22" if has_fingers else "smpl"]
    names = list(smpl.names[:body_count])
    parents = list(smpl.parents[:body_count])

    def add_joints(parent: str, *children: str) -> None:
        names.extend(children)
        parents.extend([names.index(parent)] * len(children))

    if joint_count in (55, 127, 144):
        add_joints("head", "jaw", *_name_pairs("eyeball"))
    if has_fingers:
        for side, finger in itertools.product(
            _SIDES, ("index", "middle", "pinky", "ring", "thumb")
        ):
            chain = _name_side(side, "wrist", f"{finger}1", f"{finger}2", f"{finger}3")
            for parent, child in itertools.pairwise(chain):
                add_joints(parent, child)
    add_joints("head", "nose", "right_eye", "left_eye", "right_ear", "left_ear")
    for side in _SIDES:
        add_joints(f"{side}_ankle", *_name_side(side, *_FOOT))
    for side, finger in itertools.product(_SIDES, ("thumb", "index", "middle", "ring", "pinky")):
        add_joints(f"{side}_{finger}3" if has_fingers else f"{side}_hand", f"{side}_{finger}_tip")
    add_joints("head", *(f"face{index}" for index in range(joint_count - len(names))))
    return Skeleton(tuple(names[:joint_count]), tuple(parents[:joint_count]))
