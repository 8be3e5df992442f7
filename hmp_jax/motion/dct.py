"""The discrete cosine transform as a matrix."""

import numpy as np
from jaxtyping import Float


def make_dct_matrix(
    frame_count: int, coefficient_count: int | None = None, warp: float = 0.0
) -> Float[np.ndarray, "coefficient frame"]:
    """Returns the first `coefficient_count` rows of the orthonormal DCT-II.

    D[k, i] = w_k cos(pi (i + 1/2) k / T), with w_0 = sqrt(1/T) and otherwise sqrt(2/T). The
    transpose is the inverse. With `warp`, the time t = (i + 1/2) / T becomes
    1 - (1 - t)^(1 + warp), which raises the resolution of early frames and lowers that of late
    ones. The rows are then no longer orthonormal.
    """
    k, i = np.ogrid[:frame_count, :frame_count]
    time = 1 - (1 - (i + 0.5) / frame_count) ** (1 + warp)
    matrix = np.sqrt(np.where(k == 0, 1, 2) / frame_count) * np.cos(np.pi * time * k)
    return matrix[:coefficient_count].astype(np.float32)
