"""The check for miscompilation that runs inside a caller's trace."""

import dataclasses

import jax
import numpy as np
import pytest

from hmp_jax import Forecaster, UserError
from hmp_jax.forecasting import reference_forecast


@pytest.fixture
def forecaster(trained):
    """The trained model, with no verified batch sizes."""
    spec = dataclasses.replace(trained[0].inference_spec, verified_batch_sizes=set())
    return Forecaster(spec, trained[0].variables, {}, {})


@pytest.mark.parametrize(("is_builtin", "expected"), [(False, [1, 3]), (True, [])])
def test_only_plugin_models_are_verified_once_per_batch_size(
    forecaster, trained, monkeypatch, is_builtin, expected
):
    batch_sizes = []
    if not is_builtin:
        monkeypatch.setattr(reference_forecast, "_is_builtin_model", lambda spec: False)
    monkeypatch.setattr(
        reference_forecast, "require_plain_jit_agrees", lambda *args: batch_sizes.append(args[-1])
    )
    for batch_size in (1, 3, 3):
        # A new function each time, since JAX caches traces.
        jax.eval_shape(lambda past: forecaster(past), np.stack([trained[1]] * batch_size))
    assert batch_sizes == expected


@pytest.mark.skipif(jax.default_backend() != "cpu", reason="only the CPU backend is verified")
def test_miscompiled_model_is_rejected_with_traced_weights(forecaster, trained, monkeypatch):
    def jit_with_error(function):
        return lambda *args: jax.jit(function)(*args) * 2

    monkeypatch.setattr(reference_forecast, "_is_builtin_model", lambda spec: False)
    monkeypatch.setattr(reference_forecast, "jit_for_platform", jit_with_error)
    with pytest.raises(UserError, match="plain jax.jit.* miscompiles joint_attention"):
        jax.eval_shape(forecaster.apply, forecaster.variables, trained[1])
    assert not forecaster.inference_spec.verified_batch_sizes
