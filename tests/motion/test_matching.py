import pytest

from hmp_jax import Skeleton
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.retargeting.matching import match_humanoid

PARTS = ("hip", "knee", "ankle", "toe", "shoulder", "elbow", "wrist")


EXPORTERS = {
    "mixamo": ("mixamorig:{Side}{part}", "UpLeg Leg Foot ToeBase Shoulder Arm ForeArm Hand"),
    "xsens": ("{Side}{part}", "Hip Knee Ankle Toe Collar Shoulder Elbow Wrist"),
    "rokoko": ("{Side}{part}", "Thigh Shin Foot Toe Shoulder Arm ForeArm Hand"),
    "daz": ("{s}{part}", "Thigh Shin Foot Toe Collar Shldr ForeArm Hand"),
    "unreal": ("{part}_{s}", "thigh calf foot ball clavicle upperarm lowerarm hand"),
    "biped": ("Bip01 {S} {part}", "Thigh Calf Foot Toe0 Clavicle UpperArm Forearm Hand"),
    "rigify": ("DEF-{part}.{S}", "thigh shin foot toe shoulder upper_arm forearm hand"),
    "motive": ("{S}{part}", "Thigh Shin Foot Toe Shoulder UArm FArm Hand"),
    "capitals": ("Actor1_{SIDE}{part}", "UPLEG LEG FOOT TOEBASE SHOULDER ARM FOREARM HAND"),
}


@pytest.mark.parametrize("exporter", EXPORTERS)
def test_joints_are_matched_by_name_and_hierarchy(exporter):
    joints = ["root", "ik_hand_l", "head"]
    parents = [-1, 0, 0]
    pattern, parts = EXPORTERS[exporter]
    for side in ("Left", "Right"):
        spelling = {"Side": side, "s": side[0].lower(), "S": side[0], "SIDE": side.upper()}
        parents += [0 if k % 4 == 0 else len(joints) + k - 1 for k in range(8)]
        joints += [pattern.format(part=part, **spelling) for part in parts.split()]
    match = match_humanoid(Skeleton(tuple(joints), tuple(parents)))
    for side, first in (("left", 3), ("right", 11)):
        assert [match[f"{side}_{part}"][0] - first for part in PARTS] == [0, 1, 2, 3, 5, 6, 7]


@pytest.mark.parametrize(
    ("layout", "left", "head"),
    [
        ("Human3.6M-17", [4, 5, 6, None, 11, 12, 13], (10,)),
        ("coco17", [11, 13, 15, None, 5, 7, 9], (3, 4)),
        ("smpl", [1, 4, 7, 10, 16, 18, 20], (15,)),
        ("mediapipe", [23, 25, 27, 31, 11, 13, 15], (7, 8)),
    ],
)
def test_known_layouts_are_matched(layout, left, head):
    match = match_humanoid(get_layout_skeleton(layout))
    assert [match.get(f"left_{part}", [None])[0] for part in PARTS] == left
    assert match["head"] == head
