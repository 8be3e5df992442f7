"""Parsing of labels, and matching of the marker sets and rigs that labs use."""

import time

import pytest

from hmp_jax import Skeleton, UserError
from hmp_jax.motion.labels import parse_label
from hmp_jax.retargeting.matching import find_parts, list_missing_parts, match_humanoid

PARTS = ("hip", "knee", "ankle", "toe", "shoulder", "elbow", "wrist")
# The expected labels of each of the `PARTS` ("-" for none), then the set's other labels. `*` is the
# side's letter.
CONVENTIONS = {
    "Helen Hayes": "*.ASIS+R.ASIS+V.Sacral *.Knee *.Ankle *.Toe *.Shoulder *.Elbow *.Wrist "
    "*.Thigh *.Shank *.Heel *.Knee.Medial Top.Head Rear.Head R.Offset",
    "short labels": "*ASI+RASI+VSAC *KNE *ANK *.TO *SHO *ELB *WRI THEA *THI *HEE",
    "gait2392 walk": "*.ASIS+R.ASIS+V.Sacral "
    "*.Thigh.Front+*.Thigh.Rear+*.Thigh.Upper+*.Shank.Front+*.Shank.Rear+*.Shank.Upper *.Heel "
    "*.Toe.Tip *.Acromium - - *.Midfoot.Sup *.Midfoot.Lat *.Toe.Lat *.Toe.Med Sternum Top.Head",
    "gait2392 static": "*.ASIS+R.ASIS+V.Sacral *.Knee.Lat+*.Knee.Med *.Ankle.Lat+*.Ankle.Med "
    "*.Toe.Tip *.Acromium *.Elbow *.Wrist.Lat+*.Wrist.Med *.Bicep *.Temple *.Thigh.Upper",
    "Rajagopal": "*ASI+RASI+*PSI+RPSI *LFC+*MFC *LMAL+*MMAL *TOE *ACR *LEL+*MEL "
    "*FAradius+*FAulna *ASH *PSH *UA1 *FAsuperior *TH1 *TB1 *CAL *MT5 C7 CLAV",
    "CAST": "*_IAS+R_IAS+*_IPS+R_IPS *_FLE+*_FME *_FAL+*_TAM *_FM2 *_SAE *_HLE+*_HME "
    "*_RSP+*_UHE *_FTC *_FAX *_TTC *_FCC *_FM1 *_FM5 *_HM2 CV7 SJN SXS TV10",
    "one wrist marker": "*_IAS+R_IAS+*_IPS+R_IPS *_FLE *_FAL *_FM2 *_SAJ *_HLE *_RSP",
    "Qualisys animation": "Waist*Front+WaistRFront+Waist*Back+WaistRBack *KneeOut *AnkleOut "
    "*ToeTip *ShoulderTop *ElbowOut *WristIn+*WristOut *ShoulderBack *Arm *Thigh *Shin *HandOut "
    "*ForefootIn *HeelBack Back* SpineTop",
    "Motive Baseline": "Waist*Front+WaistRFront+Waist*Back+WaistRBack *KneeOut *AnkleOut "
    "*ToeIn+*ToeOut *ShoulderTop *ElbowOut *WristIn+*WristOut *ShoulderBack *UArmHigh *Thigh",
    "words": "*_GreaterTrochanter *_Lateral_Femoral_Epicondyle *_LateralMalleolus "
    "*_5th_Metatarsal_Head *_Acromion *_Olecranon *_RadialStyloid",
    "side last": "ASIS*+ASISR+SACRUM KNEE* ANKLE* TOE* SHLDR* ELBOW* WRST*",
    "stand-ins": "*PSI *THI+*TIB *HEE *TOE C7+*UPA *UPA+*FRM *FIN",
    "Theia3D": "*_thigh_4X4 *_shank_4X4 *_foot_4X4 *_toes_4X4 *_uarm_4X4 *_larm_4X4 *_hand_4X4 "
    "pelvis_4X4 torso_4X4 head_4X4",
    "Rokoko": "*UpperLeg *LowerLeg *Foot *Toe *UpperArm *LowerArm *Hand *Shoulder Hips",
    "Unreal": "thigh_* calf_* foot_* ball_* upperarm_* lowerarm_* hand_* clavicle_* ik_foot_* "
    "thigh_twist_01_*",
}


def make_flat_skeleton(*names):
    return Skeleton(names, (-1,) * len(names))


def get_names(skeleton, match, part):
    return {skeleton.names[joint] for joint in match.get(part, ())}


@pytest.mark.parametrize(
    ("names", "expected"),
    [
        ("LWRI L.Wrist wrist_l LeftWrist Anna:LWRST Mal_LWRI", ("left", "wrist", "")),
        ("L.Wrist.Lat L_RSP LWRA LWristOut lateral_wrist_left", ("left", "wrist", "lateral")),
        ("RMKN R_FME RMFC r_mknee_study RKneeIn RKNM", ("right", "knee", "medial")),
        ("Rear.Head HeadBack", ("", "head", "back")),
        ("THEA Top.Head", ("", "head", "top")),
        ("VSAC SACR V.Sacral", ("", "sacrum", "")),
        ("左ひざ ひざ.L", ("left", "knee", "")),
        ("Main_L Talon_L Rodilla_L Mano_L Bein_L", ("left", "", "")),
        ("Table1 Root Floor", ("", "", "")),
    ],
)
def test_spellings_have_the_same_side_landmark_and_qualifier(names, expected):
    assert {name: parse_label(name)[:3] for name in names.split()} == dict.fromkeys(
        names.split(), expected
    )


def test_long_label_is_parsed_quickly():
    start = time.process_time()
    assert not parse_label("lm" * 50_000).landmark
    assert parse_label("l_m_" * 10_000 + "knee").landmark == "knee"
    assert time.process_time() - start < 2


@pytest.mark.parametrize("prefix", ["", "Subject01:"])
@pytest.mark.parametrize("convention", CONVENTIONS)
def test_convention_is_matched(convention, prefix):
    labels = CONVENTIONS[convention].replace("+", " ").replace(" - ", " ").replace(" - ", " ")
    names = {prefix + name for side in "LR" for name in labels.replace("*", side).split()}
    skeleton = make_flat_skeleton(*sorted(names))
    match = match_humanoid(skeleton)
    expected = [
        {prefix + name for name in group.split("+") if name != "-"}
        for group in CONVENTIONS[convention].replace("*", "L").split()[: len(PARTS)]
    ]
    assert [get_names(skeleton, match, f"left_{part}") for part in PARTS] == expected
    assert all((f"left_{part}" in match) == (f"right_{part}" in match) for part in PARTS)


def test_mmd_bones_are_matched():
    names = ["センター", "頭", "左足ＩＫ", "左つま先ＩＫ"]
    parents = [-1, 0, -1, 2]
    for side in "左右":
        parents += [0 if index % 4 == 0 else len(names) + index - 1 for index in range(8)]
        names += [
            side + name for name in ("足", "ひざ", "足首", "つま先", "肩", "腕", "ひじ", "手首")
        ]
    match = match_humanoid(Skeleton(tuple(names), tuple(parents)))
    assert [match[f"right_{part}"][0] - 12 for part in PARTS] == [0, 1, 2, 3, 5, 6, 7]
    assert (match["left_hip"], match["left_toe"], match["head"]) == ((4,), (7,), (1,))


def test_incomplete_limb_is_omitted_and_only_its_missing_part_is_listed():
    labels = ("HJC", "KNE", "ANK", "SHO", "ELB")
    skeleton = make_flat_skeleton(*(side + label for side in "LR" for label in labels), "RWRI")
    assert list_missing_parts(find_parts(skeleton)) == ["left_wrist"]
    assert list_missing_parts(match_humanoid(skeleton)) == ["left_elbow", "left_wrist"]


def test_rejection_suggests_the_part_that_completes_a_limb():
    with pytest.raises(UserError, match=r"with --match left_ankle=NAME\. "):
        match_humanoid(make_flat_skeleton("LHJC", "RHJC", "LKNE"))


def test_override_accepts_sums_and_applies_pelvis_markers_to_both_hips():
    skeleton = make_flat_skeleton("p:a 1", "b", "c", "d+e", "f")
    match = find_parts(skeleton, {"left_hip": "a1+b+c", "head": "d+e", "left_knee": "f + b"})
    assert match == {
        "left_hip": (0, 1, 2),
        "right_hip": (0, 1, 2),
        "head": (3,),
        "left_knee": (4, 1),
    }
    with pytest.raises(UserError, match="Unknown joint 'g'"):
        find_parts(skeleton, {"head": "b+g"})
