"""Assigning a user's files to splits, so that no motion is in two splits."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax.data.duplicate_detection import Segment, find_overlapping_pairs
from hmp_jax.motion.clip import Clip

_TEST_FRACTION = 0.1
_VALIDATION_FRACTION = 0.1


class FileSummary(NamedTuple):
    """The properties of a file that determine its split.

    All people in a file are in one split, since one person's motion can reveal another's.
    """

    name: str
    split: str  # from its directory, or ""
    seconds: float
    digest: bytes
    segments: Sequence[Segment]  # of all people


def summarize_file(
    name: str, split: str, people: Sequence[Clip], segments: Sequence[Segment]
) -> FileSummary:
    # Stored values are hashed, since positions computed from them differ between machines.
    values = people[0].animation.values if people[0].animation else people[0].positions
    seconds = max(len(clip.positions) / clip.fps for clip in people)
    return FileSummary(name, split, seconds, hashlib.sha256(values.tobytes()).digest(), segments)


def assign_splits(files: Sequence[FileSummary]) -> list[str]:
    """Returns each file's split: that of its directory, or else 80 / 10 / 10 by content hash.

    Files that share motion get the split of the longest of them.

    Raises:
        UserError: if directories separate files that share motion, or no test split is possible.
    """
    first_indices: dict[bytes, int] = {}
    pairs = {(first_indices.setdefault(file.digest, i), i) for i, file in enumerate(files)}
    pairs.update(find_overlapping_pairs([file.segments for file in files]))
    if all(file.split for file in files):
        ordered_pairs = sorted({(min(pair), max(pair)) for pair in pairs})
        _reject_leaks([(files[first], files[second]) for first, second in ordered_pairs])
        return [file.split for file in files]

    require(
        len(files) >= 2,
        "Training needs at least two clips, one for training and one for testing, but "
        f"data.source has only {files[0].name}.",
    )
    groups = _label_connected_components(pairs, len(files))
    listed_names = ", ".join(file.name for file in files[:3]) + (", ..." if len(files) > 3 else "")
    require(
        len(set(groups)) >= 2,
        f"All {len(files)} clips ({listed_names}) are copies or overlapping cuts of the same "
        "motion, so the test split would be empty. Add a different recording, or cut this one "
        "without overlap.",
    )
    # Ties are broken by bytes that `_split_by_digest` does not read. Otherwise large groups would
    # be biased towards one split.
    order = sorted(range(len(files)), key=lambda i: (files[i].seconds, files[i].digest[4:]))
    group_splits = _split_by_digest({groups[index]: files[index].digest for index in order})
    return [group_splits[group] for group in groups]


def _reject_leaks(pairs: Sequence[tuple[FileSummary, FileSummary]]) -> None:
    leaks = [
        f"{first.name} and {second.name}" for first, second in pairs if first.split != second.split
    ]
    remainder = f"; and {len(leaks) - 10} more" if len(leaks) > 10 else ""
    require(
        not leaks,
        "These clips share motion but are in different splits, so scores would not be on held-out "
        f"motion: {'; '.join(leaks[:10])}{remainder}. "
        "Move each pair into one split, or remove one of the two.",
    )


def _label_connected_components(edges: set[tuple[int, int]], node_count: int) -> list[int]:
    from scipy.sparse import coo_array, csgraph  # slow to import, and only builds need it

    entries = np.ones(len(edges)), np.transpose(list(edges))
    adjacency = coo_array(entries, shape=(node_count, node_count))
    return csgraph.connected_components(adjacency, directed=False)[1].tolist()


def _split_by_digest(digests: Mapping[int, bytes]) -> dict[int, str]:
    """Returns each group's split. It depends on other groups only if a split would be empty."""
    fractions = {group: int.from_bytes(digest[:4]) / 2**32 for group, digest in digests.items()}
    groups = sorted(fractions, key=fractions.__getitem__)
    splits = {}
    for group in groups:
        if fractions[group] < _TEST_FRACTION:
            splits[group] = "test"
        elif fractions[group] < _TEST_FRACTION + _VALIDATION_FRACTION:
            splits[group] = "validation"
        else:
            splits[group] = "train"
    splits[groups[0]] = "test"
    splits[groups[-1]] = "train"
    if len(groups) > 2 and "validation" not in splits.values():
        training_groups = (group for group in groups[:-1] if splits[group] == "train")
        splits[next(training_groups, groups[-2])] = "validation"
    return splits
