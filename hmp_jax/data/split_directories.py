"""Parsing each file's split from the names of its directories."""

import os
import re
from collections.abc import Sequence

from hmp_jax._internal.errors import require

_SPLIT_WORDS = {
    "train": "train training",
    "validation": "val valid validate validation dev",
    "test": "test tests testing",
    "eval": "eval evaluation",  # the held-out split that has no other directory
}
_SPLIT_BY_WORD = {word: split for split, words in _SPLIT_WORDS.items() for word in words.split()}
_SPLIT_NAME = re.compile(
    rf"[\W_]*({'|'.join(_SPLIT_BY_WORD)})[\W_]*(?:(?:data|dataset|set|split|clip|take|file)s?)?"
)
_WORD = re.compile("[A-Z]?[a-z]+|[A-Z]+(?![a-z])")


def parse_directory_splits(names: Sequence[str]) -> dict[str, str]:
    """Returns each file's split, or {} if the directories do not define splits."""
    # Directories that contain all files are ignored, whatever their names.
    paths = [name.split("/")[:-1] for name in names]
    common_depth = len(os.path.commonprefix(paths))
    directories = {name: path[common_depth:] for name, path in zip(names, paths, strict=True)}
    file_splits = {name: _parse_split_names(path) for name, path in directories.items()}
    # `cmu_test` or `test2` may be an activity. It is a split if there is training data beside it,
    # and no directory has that split's exact name.
    exact_splits = set().union(*file_splits.values())
    inferred_splits = {
        name: file_splits[name] or _parse_split_names(_WORD.findall("/".join(path))) - exact_splits
        for name, path in directories.items()
    }
    if set().union(*inferred_splits.values()) > {"train"}:
        file_splits = inferred_splits
    all_splits = set().union(*file_splits.values())
    if not all_splits or (len(all_splits) == 1 and all(file_splits.values())):
        return {}

    unassigned_names = [name for name in names if not file_splits[name]]
    require(
        not unassigned_names,
        f"Move into train/, validation/ or test/: {', '.join(unassigned_names[:5])}. "
        f"Or, if the directory of {next(name for name in names if file_splits[name])} "
        "is not meant as a split, rename it.",
    )
    eval_split = "validation" if "test" in all_splits and "validation" not in all_splits else "test"
    splits = {}
    for name in names:
        split, *other_splits = sorted({eval_split if s == "eval" else s for s in file_splits[name]})
        require(
            not other_splits,
            f"The directories of {name} name several splits: {', '.join([split, *other_splits])}. "
            "Move or rename one.",
        )
        splits[name] = split
    return splits


def _parse_split_names(directories: Sequence[str]) -> set[str]:
    matches = (_SPLIT_NAME.fullmatch(folder.casefold()) for folder in directories)
    return {_SPLIT_BY_WORD[match[1]] for match in matches if match}
