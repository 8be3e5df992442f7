import numpy as np
import pytest

from hmp_jax.models.winograd import make_winograd_matrices

rng = np.random.default_rng(0)


@pytest.mark.parametrize("frame_count", [1, 7, 10, 50])
@pytest.mark.parametrize("tile_size", [2, 5])
def test_winograd_equals_direct_correlation(frame_count, tile_size):
    x = rng.normal(size=frame_count)
    kernel = rng.normal(size=3)
    input_transform, kernel_transform, output_transform = make_winograd_matrices(
        frame_count, tile_size
    )
    products = (input_transform @ x).reshape(len(kernel_transform), -1) * (
        kernel_transform @ kernel
    )[:, None]
    np.testing.assert_allclose(
        output_transform @ products.ravel(), np.correlate(np.pad(x, 1), kernel), atol=1e-5
    )
