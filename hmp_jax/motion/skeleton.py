"""A skeleton: its joints, which of them a model forecasts, and its symmetries."""

import dataclasses
import functools
import json
import re
from collections.abc import Iterator
from importlib import resources
from typing import Any

import numpy as np
from jaxtyping import Bool, Float, Int

from hmp_jax._internal.errors import UserError, require
from hmp_jax.motion.names import split_name

CONSTANT = -1
_ARM_PATTERN = re.compile("arm|elbow|wrist|hand|humerus")
_FOOT_PATTERN = re.compile("ankle|foot|toe")
_LEG_PATTERN = re.compile("leg|hip|thigh|knee|femur|buttock|shin|calf|ankle|foot")


@dataclasses.dataclass(frozen=True)
class Skeleton:
    """Joints in a forest.

    Attributes:
        names: one per joint. Left and right are parsed from them.
        parents: each joint's parent, or -1.
        sources: for each joint, the index of the joint whose forecast it copies: itself, a joint
            at the same position, or `CONSTANT`. By default every joint is modelled.
        up: the vertical axis.
        lateral: the axis that a mirror image negates.
        lower_body: joints of the lower body, if a benchmark defines them.
    """

    names: tuple[str, ...]
    parents: tuple[int, ...]
    sources: tuple[int, ...] = ()
    up: int = 1
    lateral: int = 0
    lower_body: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        object.__setattr__(self, "sources", self.sources or range(len(self.names)))
        for field in ("names", "parents", "sources", "lower_body"):
            object.__setattr__(self, field, tuple(getattr(self, field)))
        require(
            len(self.parents) == len(self),
            f"parents must have one index for each of {len(self)} joints, got {len(self.parents)}.",
        )
        if invalid_parents := [parent for parent in self.parents if not -1 <= parent < len(self)]:
            raise UserError(
                f"parents must be joint indices in [0, {len(self) - 1}], or -1 for a root, "
                f"got {invalid_parents[0]}."
            )
        for joint in range(len(self)):
            for depth, _ in enumerate(self.iter_ancestors(joint)):
                require(
                    depth < len(self), f"parents has a cycle above joint '{self.names[joint]}'."
                )

    @classmethod
    def make_numbered(cls, joint_count: int) -> "Skeleton":
        """Returns a skeleton of numbered joints with no hierarchy."""
        return cls(tuple(f"joint{joint}" for joint in range(joint_count)), (-1,) * joint_count)

    def __len__(self) -> int:
        return len(self.names)

    def iter_ancestors(self, joint: int) -> Iterator[int]:
        """Yields the ancestors of `joint`, from its parent to its root."""
        while (joint := self.parents[joint]) >= 0:
            yield joint

    def list_subtree(self, root: int) -> list[int]:
        """Returns `root` and its descendants, in index order."""
        return [joint for joint in range(len(self)) if root in (joint, *self.iter_ancestors(joint))]

    @functools.cached_property
    def ancestry(self) -> Float[np.ndarray, "joint joint"]:
        """1 where the column's joint is the row's joint or one of its ancestors; otherwise 0."""
        matrix = np.eye(len(self), dtype=np.float32)
        for joint in range(len(self)):
            matrix[joint, list(self.iter_ancestors(joint))] = 1
        return matrix

    @functools.cached_property
    def modelled(self) -> Int[np.ndarray, " modelled"]:
        """The indices of the joints that a model forecasts."""
        return np.flatnonzero(np.array(self.sources) == np.arange(len(self)))

    @functools.cached_property
    def source_indices(self) -> Int[np.ndarray, " joint"]:
        """The index of each joint's source in `modelled`; -1 for a constant joint."""
        sources = np.array(self.sources)
        return np.where(sources == CONSTANT, -1, np.searchsorted(self.modelled, sources))

    @functools.cached_property
    def metric_weights(self) -> Float[np.ndarray, " modelled"]:
        """How often the benchmark metric counts each modelled joint."""
        return np.bincount(self.source_indices[self.source_indices >= 0]).astype(np.float32)

    @functools.cached_property
    def reduced(self) -> "Skeleton":
        """The modelled joints alone, each under its nearest modelled ancestor."""
        parents = []
        for index, joint in enumerate(self.modelled):
            candidates = (
                int(self.source_indices[ancestor]) for ancestor in self.iter_ancestors(joint)
            )
            parents.append(next((parent for parent in candidates if parent != index), -1))
        names = tuple(self.names[joint] for joint in self.modelled)
        return dataclasses.replace(self, names=names, parents=tuple(parents), sources=())

    @functools.cached_property
    def bones(self) -> Int[np.ndarray, "bone 2"]:
        """(parent, child) pairs."""
        pairs = [(parent, child) for child, parent in enumerate(self.parents) if parent >= 0]
        return np.array(pairs, int).reshape(-1, 2)

    @functools.cached_property
    def sides(self) -> tuple[str, ...]:
        return tuple(split_name(name)[0] for name in self.names)

    @functools.cached_property
    def mirror(self) -> Int[np.ndarray, " joint"]:
        """Each joint's counterpart on the other side, or itself."""
        parts = [split_name(name) for name in self.names]
        indices = {part: joint for joint, part in enumerate(parts) if parts.count(part) == 1}
        opposite = {"left": "right", "right": "left", "": ""}
        return np.array(
            [
                indices.get((opposite[side], words), joint) if (side, words) in indices else joint
                for joint, (side, words) in enumerate(parts)
            ]
        )

    @property
    def is_symmetric(self) -> bool:
        """Whether there are sided joints and each has a counterpart."""
        is_paired = self.mirror != np.arange(len(self))
        return bool(is_paired.any() and (is_paired == np.array(self.sides, bool)).all())

    @functools.cached_property
    def limb_roots(self) -> Int[np.ndarray, " limb"]:
        """The first joint of each left limb that has a right counterpart."""
        roots = [
            joint
            for joint, side in enumerate(self.sides)
            if side == "left"
            and self.mirror[joint] != joint
            and not any(self.sides[ancestor] for ancestor in self.iter_ancestors(joint))
        ]
        return np.array(roots, int)

    @functools.cached_property
    def arms(self) -> tuple[int, ...]:
        """The first joint of the left arm and of the right, if their parent is a trunk joint."""
        for root in self.limb_roots.tolist():
            part_names = "".join(
                _parse_part(self.names[joint]) for joint in self.list_subtree(root)
            )
            if self.parents[root] >= 0 and not self.legs[root] and _ARM_PATTERN.search(part_names):
                return root, int(self.mirror[root])
        return ()

    @functools.cached_property
    def legs(self) -> Bool[np.ndarray, " joint"]:
        """Whether each joint has a side and a leg's name, or descends from such a joint."""
        has_leg_name = [
            bool(side and _LEG_PATTERN.search(_parse_part(name)))
            for name, side in zip(self.names, self.sides, strict=True)
        ]
        return np.array(
            [
                any(has_leg_name[ancestor] for ancestor in (joint, *self.iter_ancestors(joint)))
                for joint in range(len(self))
            ]
        )

    @functools.cached_property
    def feet(self) -> Int[np.ndarray, " foot"]:
        """The indices of the ankles and their descendants."""
        has_foot_name = np.array(
            [bool(_FOOT_PATTERN.search(_parse_part(name))) for name in self.names]
        )
        return np.flatnonzero(self.legs & (self.ancestry @ has_foot_name > 0))


def _parse_part(name: str) -> str:
    """Returns a joint's `name` without side, case or punctuation."""
    return "".join(split_name(name)[1])


@functools.cache
def _read_benchmark_joints(dataset: str) -> list[dict[str, Any]]:
    table = resources.files("hmp_jax.motion") / "benchmark_skeletons.json"
    return json.loads(table.read_bytes())[dataset]


def load_benchmark_skeleton(dataset: str) -> Skeleton:
    """Returns the skeleton of `h36m`, `cmu` or `3dpw`."""
    joints = _read_benchmark_joints(dataset)
    return Skeleton(
        names=tuple(joint["name"] for joint in joints),
        parents=tuple(joint["parent"] for joint in joints),
        sources=tuple(joint["source"] for joint in joints),
        lower_body=tuple(joint["name"] for joint in joints if joint["lower_body"]),
    )


def load_benchmark_offsets(dataset: str) -> Float[np.ndarray, "joint 3"]:
    """Returns each joint's rest offset from its parent in `h36m` or `cmu`, in mm."""
    return np.array([joint["offset"] for joint in _read_benchmark_joints(dataset)])
