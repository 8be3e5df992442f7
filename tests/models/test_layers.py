import jax
import numpy as np
import pytest

from hmp_jax.models.layers import BatchNorm, Dropout

KEY = jax.random.PRNGKey(0)


def test_batch_normalisation_follows_pytorchs_definition():
    x = np.random.default_rng(0).normal(3, 2, (4, 5)).astype("f")
    variables = BatchNorm().init(KEY, x, True)
    y, updated = BatchNorm().apply(variables, x, True, mutable=["batch_stats"])
    np.testing.assert_allclose(y, (x - x.mean(0)) / np.sqrt(x.var(0) + 1e-5), atol=1e-5)
    np.testing.assert_allclose(
        updated["batch_stats"]["variance"][0], 0.9 + 0.1 * x.var(0, ddof=1), 1e-5
    )


def test_dropout_masks_have_expected_rate_and_are_uncorrelated():
    def sample_mask(seed):
        layer = Dropout(0.3, 0)
        rngs = {"dropout": jax.random.PRNGKey(seed)}
        return np.asarray(layer.apply({}, np.ones((40, 5000)), True, rngs=rngs))

    first = sample_mask(0)
    second = sample_mask(1)
    assert (first == 0).mean() == pytest.approx(0.3, abs=0.005)
    assert first.mean() == pytest.approx(1, abs=0.01)
    for a, b in ((first, second), (first[1:], first[:-1]), (first[:, 1:], first[:, :-1])):
        assert abs(np.corrcoef(a.ravel(), b.ravel())[0, 1]) < 0.01
