"""Packing a network's weights into a few arrays, so that the optimiser runs few kernels.

Checkpoints store one array for each weight. The conversions take NumPy or JAX arrays, so the
training loop packs and unpacks its state without compiling anything.
"""

import itertools
import math
from collections import defaultdict
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import numpy as np
import optax
from jaxtyping import Array

from hmp_jax.runs.weights import Tree


class WeightGroup(NamedTuple):
    """Weights that the optimiser treats alike.

    Attributes:
        is_muon: whether they are Muon's matrices, which are stacked. Adam's weights are
            concatenated into a vector.
        is_decayed: whether decoupled weight decay applies, as it does to matrices.
        shapes: the shape of each weight.
        leaf_indices: the index of each weight among the leaves of the network's tree.
    """

    is_muon: bool
    is_decayed: bool
    shapes: tuple[tuple[int, ...], ...]
    leaf_indices: tuple[int, ...]

    def pack(self, weights: list[Array]) -> Array:
        xp = weights[0].__array_namespace__()
        if not self.is_muon:
            return xp.concatenate([weight.ravel() for weight in weights])
        # Orthogonalisation commutes with transposing, and with padding by zeros.
        matrices = [weight.T if len(weight) > weight.shape[1] else weight for weight in weights]
        rows, columns = np.max([matrix.shape for matrix in matrices], axis=0)
        return xp.stack(
            [
                matrix
                if matrix.shape == (rows, columns)
                else xp.pad(matrix, ((0, rows - len(matrix)), (0, columns - matrix.shape[1])))
                for matrix in matrices
            ]
        )

    def unpack(self, packed: Array) -> list[Array]:
        xp = packed.__array_namespace__()
        if not self.is_muon:
            ends = np.cumsum([math.prod(shape) for shape in self.shapes])
            vectors = xp.split(packed, ends[:-1])
            return list(map(xp.reshape, vectors, self.shapes))
        return [
            matrix[:columns, :rows].T if rows > columns else matrix[:rows, :columns]
            for matrix, (rows, columns) in zip(xp.unstack(packed), self.shapes, strict=True)
        ]


PackedWeights = dict[WeightGroup, Any]


def _is_masked(node: Any) -> bool:
    return isinstance(node, optax.MaskedNode)


def _split_stacks(
    indices: list[int], shapes: list[tuple[int, ...]], max_padding: int
) -> list[list[int]]:
    """Splits the matrices at `indices` into stacks with at most `max_padding` zeros each."""

    def get_sides(index: int) -> list[int]:
        return sorted(shapes[index])

    stacks: list[list[int]] = []
    for _, same_shape in itertools.groupby(sorted(indices, key=get_sides), get_sides):
        members = list(same_shape)
        if stacks:
            sides = np.array([get_sides(index) for index in stacks[-1] + members])
            if len(sides) * sides.max(0).prod() - sides.prod(1).sum() <= max_padding:
                members = stacks.pop() + members
        stacks.append(members)
    return stacks


class WeightPacker:
    """Converts between trees with the structure of `weights` and one array for each group.

    Args:
        weights: a network's `params`, or their shapes.
        uses_muon: whether Muon updates the weight at a path.
        max_padding: the zeros that a stack of Muon's matrices may hold. Matrices of different
            shapes in one stack take more arithmetic and fewer kernels.
    """

    def __init__(
        self,
        weights: Tree,
        uses_muon: Callable[[tuple[str, ...], Array], bool],
        max_padding: int = 0,
    ) -> None:
        leaves = jax.tree.leaves_with_path(weights)
        self._structure: Any = jax.tree.structure(weights)
        shapes = [weight.shape for _, weight in leaves]
        indices_by_kind = defaultdict(list)
        for index, (path, weight) in enumerate(leaves):
            is_muon = uses_muon(tuple(entry.key for entry in path), weight)
            indices_by_kind[is_muon, weight.ndim == 2, weight.dtype].append(index)
        self._groups = [
            WeightGroup(is_muon, is_decayed, tuple(shapes[i] for i in members), tuple(members))
            for (is_muon, is_decayed, _), indices in indices_by_kind.items()
            for members in (_split_stacks(indices, shapes, max_padding) if is_muon else [indices])
        ]

    def pack(self, tree: Tree) -> PackedWeights:
        """Packs weights, gradients or moments. A group that Optax has masked stays masked."""
        leaves = self._structure.flatten_up_to(tree)
        packed = {}
        for group in self._groups:
            members = [leaves[index] for index in group.leaf_indices]
            packed[group] = members[0] if _is_masked(members[0]) else group.pack(members)
        return packed

    def unpack(self, packed: PackedWeights) -> Tree:
        """The inverse of `pack`."""
        leaves: list[Any] = [optax.MaskedNode()] * self._structure.num_leaves
        for group, array in packed.items():
            if not _is_masked(array):
                for index, weight in zip(group.leaf_indices, group.unpack(array), strict=True):
                    leaves[index] = weight
        return self._structure.unflatten(leaves)


def map_networks(convert: Callable[[Any], Any], tree: Any) -> Any:
    """Converts the "network" entry of each {"network": ..., "loss": ...} of arrays in `tree`.

    An optimiser's state has one such pair for each moment.
    """

    def is_pair(node: Any) -> bool:
        has_keys = isinstance(node, dict) and node.keys() == {"network", "loss"}
        return has_keys and not isinstance(node["loss"], optax.MaskedState)

    def convert_node(node: Any) -> Any:
        if not is_pair(node) or _is_masked(node["network"]):
            return node
        return node | {"network": convert(node["network"])}

    return jax.tree.map(convert_node, tree, is_leaf=is_pair)
