import dataclasses

import jax
import numpy as np
import pytest
from builders import make_random_motion, make_random_variables, make_small_spec

from hmp_jax.methods import Supervised


@pytest.mark.slow
def test_ensemble_averages_forecasts_and_trains_members_independently():
    spec = make_small_spec("joint_attention", **{"method.name": "ensemble", "model.blocks": 0})
    ensemble = spec.method
    variables = make_random_variables(spec) | {"loss": {"log_sigma": np.zeros(25)}}
    fields = {field.name: getattr(ensemble, field.name) for field in dataclasses.fields(Supervised)}
    windows = make_random_motion(2, 35, 22)
    key = jax.random.key(0)
    batch = ensemble.batch(windows, np.zeros((2, 4), "f"), lambda past: past)

    def jit_forecast_and_gradients(method):
        gradient = jax.grad(lambda variables: method.loss(variables, batch, key).loss)
        return jax.jit(lambda v: (method.forecast(v, windows[:, :10]), gradient(v)["params"]))

    forecast, gradients = jit_forecast_and_gradients(ensemble)(variables)
    run_member = jit_forecast_and_gradients(Supervised(**fields))
    first, second = (
        run_member(variables | {"params": params}) for params in variables["params"].values()
    )
    np.testing.assert_allclose(forecast, (first[0] + second[0]) / 2, atol=1e-3)
    expected_gradients = jax.tree.map(lambda x: x / 2, second[1])
    jax.tree.map(
        lambda *x: np.testing.assert_allclose(*x, atol=1e-6),
        gradients["member_1"],
        expected_gradients,
    )
