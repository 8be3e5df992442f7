"""Winograd's minimal filtering for 3-tap convolutions (Lavin and Gray, 2016)."""

import math

import numpy as np
from jaxtyping import Float

_POINTS = (0, 1, -1, 2, -2, 0.5)


def make_winograd_matrices(
    frame_count: int, tile_size: int
) -> tuple[
    Float[np.ndarray, "point*tiles frame"],
    Float[np.ndarray, "point 3"],
    Float[np.ndarray, "frame point*tiles"],
]:
    """Returns B, G and A such that a zero-padded 3-tap correlation is A ((G w) * (B x)).

    A tile of `tile_size` outputs (at most 5) takes `tile_size + 2` products, not `3 * tile_size`.
    """
    point_count = tile_size + 2
    tile_count = math.ceil(frame_count / tile_size)

    def make_evaluation_matrix(term_count: int) -> Float[np.ndarray, "point term"]:
        finite_rows = np.vander(_POINTS[: point_count - 1], term_count, increasing=True)
        return np.vstack([finite_rows, np.eye(term_count)[-1]])  # the last point is infinity

    input_transform = np.zeros((point_count, tile_count, tile_count * tile_size + 2))
    output_transform = np.zeros((tile_count * tile_size, point_count, tile_count))
    for index, start in enumerate(range(0, frame_count, tile_size)):
        input_transform[:, index, start : start + point_count] = np.linalg.inv(
            make_evaluation_matrix(point_count)
        ).T
        output_transform[start : start + tile_size, :, index] = make_evaluation_matrix(tile_size).T
    return (
        input_transform[..., 1 : frame_count + 1].reshape(-1, frame_count).astype(np.float32),
        make_evaluation_matrix(3).astype(np.float32),
        output_transform[:frame_count].reshape(frame_count, -1).astype(np.float32),
    )
