"""Reading BVH files.

The parser is custom: of the libraries tested, none was both fast and correct on exporters' files.
"""

import re
from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Float

from hmp_jax._internal import limits
from hmp_jax._internal.errors import UserError, require
from hmp_jax.formats.captures import warn_on_count_mismatch
from hmp_jax.formats.number_table import MAX_MAGNITUDE, parse_rows, split_text_lines
from hmp_jax.motion.clip import Animation, Clip, SourceFile
from hmp_jax.motion.rig import Rig
from hmp_jax.motion.skeleton import Skeleton

_NUMBER = r"[-+]?(?:\d{1,12}(?:\.\d*)?|\.\d+)(?:e[-+]?\d{1,3})?(?![\w.])"
_STATEMENT = re.compile(
    rf"""\s*+(?:
        (?P<kind>ROOT|JOINT)[ \t]++(?P<name>[^\n{{}}]++)\s*+\{{
      | (?P<end>End[ \t]*Site)[^\n{{}}]*+\s*+\{{
      | OFFSET(?P<offset>(?:\s+{_NUMBER}){{3}})
      | CHANNELS\s+(?P<count>\d{{1,3}})(?P<channels>(?:\s+[XYZ](?:position|rotation))*)
      | (?P<close>\}})
      | HIERARCHY
    )""",
    re.IGNORECASE | re.VERBOSE,
)
_HEADER_END = re.compile(rb"Frame\s*+Time\s*+:[^\r\n]*", re.IGNORECASE)
_FRAMES = re.compile(r"\s*Frames\s*:\s*(\d{1,30})\s*", re.IGNORECASE)
_FRAME_TIME = re.compile(rf"\s*Frame\s*Time\s*:\s*({_NUMBER})\s*", re.IGNORECASE)


class BvhFile(NamedTuple):
    animation: Animation
    declared_count: int  # of frames
    header_lines: list[str]
    frame_lines: list[str]


def _parse_hierarchy(name: str, text: str) -> Rig:
    names: list[str] = []
    name_counts: Counter[str] = Counter()
    parents: list[int] = []
    offsets: dict[int, list[float]] = {}
    end_sites: dict[int, list[float]] = {}
    channels: dict[int, tuple[str, ...]] = {}
    open_joints: list[int | None] = []  # None for an End Site
    text = text.rstrip()
    cursor = 0

    def make_error(problem: str) -> UserError:
        line = text.count("\n", 0, len(text) - len(text[cursor:].lstrip())) + 1
        return UserError(f"{name}, line {line}: {problem}.")

    while cursor < len(text):
        statement = _STATEMENT.match(text, cursor)
        if not statement:
            raise make_error(f"cannot read '{text[cursor:].lstrip().splitlines()[0][:60]}'")
        joint = open_joints[-1] if open_joints else None
        if statement["kind"]:
            is_root = statement["kind"].upper() == "ROOT"
            if (is_root and open_joints) or (not is_root and joint is None):
                raise make_error(f"unexpected {statement['kind']} at this nesting level")
            parents.append(-1 if joint is None else joint)
            open_joints.append(len(names))
            label = statement["name"].strip()
            name_counts[label] += 1  # exporters write duplicate names
            count = name_counts[label]
            names.append(label if count == 1 else f"{label} ({count})")
            limits.check_clip_size(name, 0, len(names))
        elif statement["end"]:
            open_joints.append(None)
        elif statement["close"]:
            if not open_joints:
                raise make_error("unmatched closing brace")
            open_joints.pop()
        elif statement["offset"] and joint is not None:
            offsets[joint] = list(map(float, statement["offset"].split()))
            if max(map(abs, offsets[joint])) > MAX_MAGNITUDE:
                raise make_error(f"OFFSET {offsets[joint]} exceeds the limit of {MAX_MAGNITUDE:g}")
        elif statement["offset"] and open_joints[1:] and (parent := open_joints[-2]) is not None:
            end_offset = list(map(float, statement["offset"].split()))
            if 0 < max(map(abs, end_offset)) <= MAX_MAGNITUDE:
                end_sites[parent] = end_offset
        elif statement["count"]:
            channel_names = tuple(statement["channels"].lower().split())
            if (
                len(channel_names) != int(statement["count"])
                or joint != len(names) - 1
                or joint in channels
            ):
                raise make_error(
                    f"expected one CHANNELS statement per joint, before its children, with "
                    f"{statement['count']} known channels; got {len(channel_names)} channels"
                )
            channels[joint] = channel_names
        if len(open_joints) > limits.MAX_JOINT_DEPTH:
            raise make_error(f"joints nest deeper than the limit of {limits.MAX_JOINT_DEPTH}")
        cursor = statement.end()
    require(not open_joints, f"{name}: a brace in the hierarchy is never closed.")
    require(any(channels.values()), f"{name} has no joint with CHANNELS.")
    joints = range(len(names))
    missing = [names[joint] for joint in joints if joint not in offsets]
    require(not missing, f"{name}: no OFFSET for {', '.join(missing)}.")
    return Rig(
        Skeleton(tuple(names), tuple(parents)),
        np.array([offsets[joint] for joint in joints]),
        tuple(channels.get(joint, ()) for joint in joints),
        end_sites,
    )


def _parse_header_field(
    name: str, lines: Sequence[str], previous_index: int, pattern: re.Pattern[str], keyword: str
) -> tuple[int, str]:
    """Returns the index and value of the first non-blank line after `previous_index`."""
    indices = range(previous_index + 1, len(lines))
    index = next((index for index in indices if lines[index].strip()), previous_index)
    match = pattern.fullmatch(lines[index])
    if not match:
        raise UserError(f"{name}, line {index + 1}: expected '{keyword}' and a number.")
    return index, match[1]


def parse_bvh(name: str, content: bytes) -> BvhFile:
    # Parse the header first, so that an oversized recording is rejected before it is decoded.
    header = _HEADER_END.search(content)
    lines = split_text_lines(name, content[: header.end()] if header else content)
    motion_index = next((i for i, line in enumerate(lines) if line.strip().upper() == "MOTION"), 0)
    require(
        motion_index, f"{name} is not a BVH file: it has no hierarchy followed by a MOTION line."
    )
    hierarchy = "\n".join(lines[:motion_index])
    rig = _parse_hierarchy(name, hierarchy)
    line_index, declared_count = _parse_header_field(name, lines, motion_index, _FRAMES, "Frames:")
    line_index, frame_time = _parse_header_field(
        name, lines, line_index, _FRAME_TIME, "Frame Time:"
    )
    limits.check_clip_size(name, int(declared_count), len(rig.skeleton))
    limits.check_fps(name, parse_fps(frame_time))
    rows = split_text_lines(name, content)[line_index + 1 :]
    frame_lines = [row for row in rows if row.strip()]
    limits.check_clip_size(name, len(frame_lines), len(rig.skeleton))
    values = parse_rows(name, rows, sum(map(len, rig.channels)), None, line_index + 2)
    animation = Animation(rig, values, hierarchy, frame_time)
    return BvhFile(animation, int(declared_count), lines[: line_index + 1], frame_lines)


def read_bvh(name: str, content: bytes) -> Clip:
    """Returns the world positions of the named joints. End Sites are not joints."""
    file = parse_bvh(name, content)
    animation = file.animation
    warn_on_count_mismatch(name, file.declared_count, len(animation.values))
    return Clip(
        animation.rig.compute_positions(animation.values),
        animation.rig.skeleton.names,
        parse_fps(animation.frame_time),
        animation.rig.skeleton.parents,
        animation=animation,
        source=SourceFile(".bvh", content),
    )


def parse_fps(frame_time: str) -> float:
    """Returns the rate for a rounded `frame_time`: 120 Hz for 0.008333, 29.97 Hz for 0.033367."""
    fps = 1 / float(frame_time) if float(frame_time) else 0.0
    is_integer = 1 / 2 < fps < 1e6 and abs(round(fps) / fps - 1) < 5e-4
    return float(round(fps)) if is_integer else fps


def format_rows(values: Float[np.ndarray, "frame channel"]) -> list[str]:
    """Formats each value as the shortest text that reads back as the same float."""
    return [" ".join(map(repr, row.tolist())) for row in values]


def format_bvh(animation: Animation, values: Float[np.ndarray, "frame channel"]) -> str:
    header = f"MOTION\nFrames: {len(values)}\nFrame Time: {animation.frame_time}"
    return "\n".join([animation.hierarchy, header, *format_rows(values), ""])
