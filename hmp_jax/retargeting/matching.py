"""Finding the common humanoid's joints in any rig or marker set, by name and hierarchy."""

import functools
import itertools
from collections.abc import Collection, Mapping
from typing import NamedTuple

from hmp_jax._internal.errors import UserError, require_choice
from hmp_jax.motion.names import CONVENTIONS, split_name, translate_name
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.markers import MarkerIndex

# Humanoid joint -> the rig's joints whose mean it is. Two hips with the same joints are placed
# from those, as pelvis markers. Pelvis and chest appear only without hips or shoulders.
Match = dict[str, tuple[int, ...]]

# Names are in order of preference, since exporters disagree, as on whether "shoulder" is the
# clavicle.
_NAMES: dict[str, str] = CONVENTIONS["joints"]
_KNOWN_NAMES = frozenset(" ".join(_NAMES.values()).split())
# Each limb is found from its middle joint: part -> (neighbour, whether the part is its ancestor).
_NEIGHBOURS = {
    "hip": ("knee", True), "ankle": ("knee", False), "toe": ("ankle", False),
    "shoulder": ("elbow", True), "wrist": ("elbow", False),
}  # fmt: skip
_FILLER = ("joint", "jnt", "bone", "bind")
SIDES = ("left", "right")
LIMBS = {"pelvis": ("hip", "knee", "ankle"), "chest": ("shoulder", "elbow", "wrist")}
LIMB_NAMES = {"pelvis": "leg", "chest": "arm"}
_SIDED = tuple(f"{side}_{part}" for side in SIDES for part in _NAMES)
MATCHED = (*_SIDED, "head", *LIMBS)
OPTIONAL = ("left_toe", "right_toe", "head")
_LIMB_PARTS = [part for part in _SIDED if part not in OPTIONAL]


class NamedParts(NamedTuple):
    """The parts that names identify, whether or not they form a body."""

    match: Match
    stand_ins: frozenset[str]  # the parts that are approximated by markers of adjacent segments


def match_humanoid(skeleton: Skeleton) -> Match:
    """Returns the body that the skeleton's names identify, which must have a complete limb."""
    return select_body(find_parts(skeleton), needs_limb=True)


def select_body(parts: Match, needs_limb: bool = False) -> Match:
    """Returns `parts` without the incomplete limbs.

    Args:
        parts: the matched parts.
        needs_limb: whether a trunk alone is rejected, since an animal has one too.

    Raises:
        UserError: if there is no complete limb, and no trunk or `needs_limb`.
    """
    if not (has_limb(parts) if needs_limb else has_body(parts)):
        # The limb that lacks the fewest parts is the quickest to complete.
        required_parts = min(list_incomplete_limbs(parts).values(), key=len)
        flags = " ".join(f"--match {part}=NAME" for part in required_parts)
        raise UserError(
            "The rig does not look humanoid: no joint matches "
            f"{', '.join(list_missing_parts(parts))}. If it is, name at least one limb, with "
            f"{flags}. If not, train on a directory of its recordings: "
            "hmp-jax train --config=joint_attention:clips --config.data.source=DIRECTORY."
        )
    unused_parts = {
        f"{side}_{part}"
        for side, trunk in list_incomplete_limbs(parts)
        for part in (*LIMBS[trunk][1:], *(["toe"] if trunk == "pelvis" else []))
    }
    return {part: joints for part, joints in parts.items() if part not in unused_parts}


def has_body(parts: Collection[str]) -> bool:
    """Returns whether `parts` include a complete limb, or both ends of the trunk."""
    has_trunk = all(trunk in parts or _has_both_roots(parts, trunk) for trunk in LIMBS)
    return has_trunk or has_limb(parts)


def has_limb(parts: Collection[str]) -> bool:
    return len(list_incomplete_limbs(parts)) < len(SIDES) * len(LIMBS)


def list_missing_parts(match: Collection[str]) -> list[str]:
    return [part for part in _LIMB_PARTS if part not in match]


def list_incomplete_limbs(parts: Collection[str]) -> dict[tuple[str, str], list[str]]:
    """Maps the side and trunk joint of each incomplete limb to the parts that it lacks.

    A leg requires both hips, and an arm both shoulders.
    """
    limbs = {}
    for trunk, (root, *distal_parts) in LIMBS.items():
        for side in SIDES:
            required_parts = [f"{side}_{part}" for part in distal_parts]
            required_parts += [f"{either}_{root}" for either in SIDES]
            if missing_parts := [part for part in required_parts if part not in parts]:
                limbs[side, trunk] = missing_parts
    return limbs


def normalize_match(match: Match) -> Match:
    """Returns `match` in the order of `MATCHED`, without the parts that others make redundant."""
    redundant_parts = {trunk for trunk in LIMBS if _has_both_roots(match, trunk)}
    return {part: match[part] for part in MATCHED if part in match and part not in redundant_parts}


def find_parts(skeleton: Skeleton, overrides: Mapping[str, str] | None = None) -> Match:
    """Returns the parts that can be matched by name, without validating that they form a body."""
    return find_named_parts(skeleton, overrides, frozenset()).match


def find_named_parts(
    skeleton: Skeleton, overrides: Mapping[str, str] | None, missing_joints: frozenset[int]
) -> NamedParts:
    """Matches parts by name.

    Args:
        skeleton: the rig or marker set.
        overrides: maps humanoid joints to the rig's joint names, joined by "+", or to "" for none.
        missing_joints: untracked joints, which are not matched.
    """
    match, stand_ins = _match_parts(skeleton, tuple((overrides or {}).items()), missing_joints)
    return NamedParts(dict(match), stand_ins)


def _has_both_roots(parts: Collection[str], trunk: str) -> bool:
    return all(f"{side}_{LIMBS[trunk][0]}" in parts for side in SIDES)


def shorten_joint_name(name: str) -> str:
    """Returns `name` without its prefix and spaces, which is how `check` prints it."""
    return name.rpartition(":")[2].replace(" ", "")


def find_joints(skeleton: Skeleton, text: str) -> tuple[int, ...]:
    """Returns the joints that `text` joins with "+", each in full or as `shorten_joint_name` does.

    Raises:
        UserError: for an unknown name.
    """
    short_names = [shorten_joint_name(name) for name in skeleton.names]
    is_one_name = text in (*skeleton.names, *short_names)
    joints = []
    for name in [text] if is_one_name else map(str.strip, text.split("+")):
        if name not in skeleton.names and short_names.count(name) == 1:
            joints.append(short_names.index(name))
        else:
            require_choice("joint", name, skeleton.names)
            joints.append(skeleton.names.index(name))
    return tuple(joints)


def _resolve_overrides(skeleton: Skeleton, overrides: Mapping[str, str]) -> Match:
    for part in overrides:
        require_choice("humanoid joint", part, MATCHED)
    match = {part: find_joints(skeleton, text) for part, text in overrides.items() if text}
    for hip, other_hip in itertools.permutations(("left_hip", "right_hip")):
        if len(match.get(hip, ())) > 2 and other_hip not in overrides:  # pelvis markers
            match[other_hip] = match[hip]
    return match


@functools.lru_cache(32)
def _match_parts(
    skeleton: Skeleton, override_items: tuple[tuple[str, str], ...], missing_joints: frozenset[int]
) -> NamedParts:
    overrides = dict(override_items)
    markers = MarkerIndex(skeleton, missing_joints)
    match = _resolve_overrides(skeleton, overrides)

    def add_part(part: str, joints: tuple[int, ...]) -> None:
        if joints and part not in overrides:
            match.setdefault(part, joints)

    def add_markers(table: str) -> None:
        for side in SIDES:
            for part, alternatives in CONVENTIONS[table].items():
                joints = markers.find(alternatives, side)
                if joints not in match.values():
                    add_part(f"{side}_{part}", joints)

    def add_hips(left: tuple[int, ...], right: tuple[int, ...]) -> None:
        """Matches both hips in the same way, unless both are matched or one is overridden."""
        is_overridden = "left_hip" in overrides or "right_hip" in overrides
        if left and not is_overridden and not _has_both_roots(match, "pelvis"):
            match.update(left_hip=left, right_hip=right)

    stand_ins = set[str]()
    if len(skeleton.bones):
        _add_joints(match, skeleton, overrides, missing_joints)
    else:
        # Markers come first: in a marker set, "thigh" or "hand" is a point along the bone.
        add_markers("markers")
        add_part("head", markers.find(CONVENTIONS["head_markers"]))
        add_hips(markers.find_pelvis_markers(), markers.find_pelvis_markers())
        if not markers.is_marker_set:
            _add_joints(match, skeleton, overrides, missing_joints)
        add_markers("other_markers")
        exact_match = dict(match)
        add_hips(*markers.find_on_both_sides(CONVENTIONS["hip_stand_ins"]))
        add_markers("stand_ins")
        _add_joints(match, skeleton, overrides, missing_joints)
        add_part("head", markers.find(CONVENTIONS["other_head_markers"]))
        stand_ins = {part for part in _LIMB_PARTS if match.get(part) != exact_match.get(part)}
    for trunk, alternatives in CONVENTIONS["trunk"].items():
        add_part(trunk, markers.find(alternatives))
    # A pelvis that is fixed at the origin counts as missing.
    add_part("pelvis", MarkerIndex(skeleton).find("pelvis hip.centre spine.base hip"))
    return NamedParts(normalize_match(match), frozenset(stand_ins))


def _split_joint_name(name: str) -> tuple[str, tuple[str, ...]]:
    """Returns the side and the words of a joint's name."""
    side, words = split_name(translate_name(name))
    # In Motive's `LUArm` and `LFArm`, the side and the next letter are parsed as one word.
    if not side and words[-1:] == ("arm",) and words[-2:-1] in (("lu",), ("lf",), ("ru",), ("rf",)):
        side_letter, part_letter = list(words[-2])
        return "left" if side_letter == "l" else "right", (part_letter, "arm")
    return side, words


def _add_joints(
    match: Match, skeleton: Skeleton, overrides: Mapping[str, str], missing_joints: frozenset[int]
) -> None:
    """Adds the parts that `match` and `overrides` lack to `match`, by joint names."""
    parsed_names = [_split_joint_name(name) for name in skeleton.names]

    def find_by_name(side: str, names: str) -> list[int]:
        """Returns the joints whose name ends in one of `names`, by preference and then length."""
        preferences = names.split()
        candidates = []
        for joint, (joint_side, words) in enumerate(parsed_names):
            if joint_side != side or joint in missing_joints:
                continue
            words_without_filler = [w for w in words if not w.isdigit() and w not in _FILLER]
            # The longest known suffix decides, so that "up leg" does not match "leg".
            for start in range(len(words_without_filler)):
                suffix = "".join(words_without_filler[start:])
                if suffix in preferences:
                    candidates.append((preferences.index(suffix), len(words), joint))
                if suffix in preferences or suffix in _KNOWN_NAMES:
                    break
        return [joint for *_, joint in sorted(candidates)]

    for side in SIDES:
        for part, names in _NAMES.items():
            if f"{side}_{part}" not in (*match, *overrides):
                joints = _select_joint(skeleton, side, part, find_by_name(side, names), match)
                if joints and joints[0] not in missing_joints:
                    match[f"{side}_{part}"] = joints
    if "head" not in (*match, *overrides):
        ears = [joint for side in SIDES for joint in find_by_name(side, "ear")[:1]]
        head = find_by_name("", "head")[:1]
        if not head:
            head = ears if len(ears) == 2 else find_by_name("", "nose")[:1]
        if head:
            match["head"] = tuple(head)


def _select_joint(
    skeleton: Skeleton, side: str, part: str, candidates: list[int], match: Match
) -> tuple[int, ...]:
    """Returns the first of `candidates` that is consistent with the hierarchy, or ()."""
    matched_joints = {joint for joints in match.values() for joint in joints}
    candidates = [joint for joint in candidates if joint not in matched_joints]
    neighbour, is_ancestor = _NEIGHBOURS.get(part, ("", False))
    if f"{side}_{neighbour}" not in match or not len(skeleton.bones):
        return tuple(candidates[:1])
    anchor = match[f"{side}_{neighbour}"][0]
    if is_ancestor:
        chain = list(skeleton.iter_ancestors(anchor))
    else:
        chain = [joint for joint in skeleton.list_subtree(anchor) if joint != anchor]
    # Without a known name, the adjacent joint along the limb is used.
    adjacent = [
        j
        for j in chain[:1]
        if j not in matched_joints
        and _split_joint_name(skeleton.names[j])[0] == side
        and part != "toe"
    ]
    return tuple(([joint for joint in candidates if joint in chain] or adjacent)[:1])
