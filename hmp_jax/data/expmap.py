"""The exponential-map text files of Human3.6M and CMU Mocap."""

import dataclasses
import re
from collections.abc import Mapping
from itertools import product
from typing import NamedTuple

from hmp_jax._internal import limits
from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import PathLike
from hmp_jax.data.dataset import ODD_ROWS, Description, MotionData, Recording
from hmp_jax.data.sources import Member, open_source
from hmp_jax.formats.number_table import parse_rows, split_text_lines
from hmp_jax.motion.kinematics import convert_expmap_to_positions
from hmp_jax.motion.skeleton import load_benchmark_offsets


class ExpectedFile(NamedTuple):
    split: str
    action: str
    subject: str = ""


def make_file_pattern(expected: Mapping[str, ExpectedFile]) -> re.Pattern[str]:
    """Returns a pattern for the expected paths under any parent directories, ignoring case."""
    return re.compile(f"(?:^|/)({'|'.join(map(re.escape, expected))})$", re.IGNORECASE)


def reject_missing_files(source: PathLike, missing: tuple[str, ...], allow_partial: bool) -> None:
    require(
        allow_partial or not missing,
        f"{source} lacks {len(missing)} of the benchmark's files: {', '.join(missing)}. "
        "Add them, or pass --config.data.allow_partial=True for results marked as partial.",
    )


def read_benchmark(
    source: PathLike,
    description: Description,
    expected: Mapping[str, ExpectedFile],
    allow_partial: bool,
    odd_rows: bool,
) -> MotionData:
    """Reads the expected files, and keeps their even rows as the benchmarks do.

    With `odd_rows`, the odd rows of each training file become an additional recording.
    """
    pattern = make_file_pattern(expected)
    canonical_names = {name.lower(): name for name in expected}
    parents = description.skeleton.parents
    offsets = load_benchmark_offsets(description.name)
    with open_source(source, pattern) as members:
        require(members, f"{source} has no {description.name} file, such as {min(expected)}.")
        members_by_name: dict[str, Member] = {}
        for member in members:
            name = canonical_names[pattern.findall(member.name)[0].lower()]
            first_member = members_by_name.setdefault(name, member)
            require(
                first_member is member,
                f"{source} has {name} twice: {first_member.name}, {member.name}.",
            )
        missing = tuple(name for name in expected if name not in members_by_name)
        reject_missing_files(source, missing, allow_partial)
        positions = {}
        for name, member in members_by_name.items():
            lines = split_text_lines(member.name, member.read())
            limits.check_clip_size(member.name, len(lines), len(parents))
            rows = parse_rows(member.name, lines, 3 + 3 * len(parents), ",")
            positions[name] = convert_expmap_to_positions(rows[::2], parents, offsets)
            if odd_rows and expected[name].split == "train" and len(rows) > 1:
                positions[name + ODD_ROWS] = convert_expmap_to_positions(
                    rows[1::2], parents, offsets
                )
    splits: dict[str, list[Recording]] = {}
    for suffix, (file, (split, action, subject)) in product(("", ODD_ROWS), expected.items()):
        if (name := file + suffix) in positions:
            splits.setdefault(split, []).append(Recording(name, positions[name], action, subject))
    incomplete_actions = tuple(dict.fromkeys(expected[name].action for name in missing))
    description = dataclasses.replace(
        description, missing=missing, incomplete_actions=incomplete_actions
    )
    return MotionData.checked(description, splits)
