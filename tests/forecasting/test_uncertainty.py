import numpy as np
import pytest
from builders import make_random_motion

from hmp_jax.forecasting import uncertainty


def test_radii_cover_their_fraction_of_held_out_errors_and_grow_with_speed():
    def sample_errors(seed):
        speed = np.exp(np.random.default_rng(seed).normal(size=(2000, 1, 1, 1)))
        walks = (speed * make_random_motion(2000, 13, 2, seed=seed)).astype("f")
        past = walks[:, :10]
        predicted = walks[:, 9:10].repeat(3, 1)
        return speed.ravel(), past, predicted, np.linalg.norm(predicted - walks[:, 10:], axis=-1)

    _, past, predicted, errors = sample_errors(0)
    calibration = uncertainty.calibrate_radii(
        np.asarray(uncertainty.compute_error_features(past, predicted)), errors
    )
    speed, past, predicted, errors = sample_errors(1)
    for probability in (0.5, 0.9):
        radii = np.asarray(uncertainty.compute_radii(calibration, past, predicted, probability))
        assert (errors <= radii).mean() == pytest.approx(probability, abs=0.02)
    assert radii[speed > 2].mean() > 5 * radii[speed < 0.5].mean()
