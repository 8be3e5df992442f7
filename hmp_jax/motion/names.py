"""Parsing the side and the body part from a joint's name."""

import functools
import json
import re
from importlib import resources

CONVENTIONS = json.loads((resources.files("hmp_jax.motion") / "conventions.json").read_bytes())
_WORD = re.compile(r"[A-Z]+(?![a-z])|[A-Z]?[a-z]+|\d+|[^\W_]")
_SIDES = {"left": "left", "l": "left", "right": "right", "r": "right"}
# A side that is concatenated to the part with no change of case: "lefthand", "LKNEE", "rfemur".
_SIDE_PREFIX = re.compile(
    r"(left|right)(.+)|([lr])(hip.*|femur|tibia|thigh|knee|ankle|foot|toes?|clavicle|shoulder"
    r"|humerus|radius|elbow|wrist|hand|fingers|thumb|eye|ear|heel)"
)
_TRANSLATED_WORD = re.compile("|".join(sorted(CONVENTIONS["translations"], key=len, reverse=True)))
_POSE_SUFFIX = re.compile("_4x4$", re.IGNORECASE)  # of a segment's pose matrix, as in Theia3D


def translate_name(name: str) -> str:
    """Returns `name` with English for the Japanese words of MikuMikuDance, and no pose suffix."""
    name = _POSE_SUFFIX.sub("", name)
    return _TRANSLATED_WORD.sub(lambda word: f" {CONVENTIONS['translations'][word[0]]} ", name)


@functools.lru_cache(maxsize=4096)
def split_name(name: str) -> tuple[str, tuple[str, ...]]:
    """Returns the side ("left", "right" or "") and the other words in lower case.

    `rig:L_UpLeg` gives ("left", ("up", "leg")).
    """
    side = ""
    words = []
    for word in map(str.lower, _WORD.findall(name.rpartition(":")[2])):
        prefix_match = _SIDE_PREFIX.fullmatch(word)
        if word in _SIDES and not side:
            side = _SIDES[word]
        elif prefix_match and not side:
            side = _SIDES[prefix_match[1] or prefix_match[3]]
            words.append(prefix_match[2] or prefix_match[4])
        else:
            words.append(word)
    return side, tuple(words)
