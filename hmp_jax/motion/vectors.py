"""Products, norms and rotations of vectors. All but `compute_lengths` also take JAX arrays."""

from typing import Any

import numpy as np
from jaxtyping import Float


def dot[T: Any](a: Float[T, "*batch 3"], b: Float[T, "*batch 3"]) -> Float[T, "*batch 1"]:
    # XLA fuses three slices with adjacent operations, but not a reduction over so short an axis.
    return (a[..., 0] * b[..., 0] + a[..., 1] * b[..., 1] + a[..., 2] * b[..., 2])[..., None]


def compute_lengths(vectors: Float[np.ndarray, "*batch size"]) -> Float[np.ndarray, " *batch"]:
    return np.sqrt(np.vecdot(vectors, vectors))


def normalize_vectors[T: Any](vectors: Float[T, "*batch 3"]) -> Float[T, "*batch 3"]:
    return vectors / (dot(vectors, vectors) ** 0.5 + 1e-12)


def apply_swing[T: Any](
    vectors: Float[T, "*batch 3"], start: Float[T, "*batch 3"], end: Float[T, "*batch 3"]
) -> Float[T, "*batch 3"]:
    """Applies the shortest rotation from the unit vector `start` to `end`, as two reflections."""
    bisector = normalize_vectors(start + end)
    vectors = vectors - 2 * dot(vectors, bisector) * bisector
    return vectors - 2 * dot(vectors, end) * end
