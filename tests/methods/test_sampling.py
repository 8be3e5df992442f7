"""The samplers on a bimodal problem: a static body that then moves left or right."""

import jax
import numpy as np
import optax
import pytest
from builders import TD2IP, make_random_motion, make_random_variables, make_small_spec

import hmp_jax
from hmp_jax.config.spec import parse_config
from hmp_jax.data.dataset import Description
from hmp_jax.models.task import Normalisation
from hmp_jax.motion.skeleton import Skeleton

POSE = np.float32([[0, 0, 0], [0, 300, 0]])
SMALL_SAMPLER = {"method.width": 16, "method.blocks": 1, "model.vectors": 0, "model.pose_width": 0}


def fit_sampler(name, **overrides):
    """Returns the samples' final x coordinates, and the predicted log error quantile.

    The target moves 100 mm left with probability 0.25, and otherwise 100 mm right.
    """
    sizes = {"model.width": 8, "model.blocks": 0, "data.past": 3, "data.future": 5}
    config = hmp_jax.base_config("joint_attention", method=name)
    config.update_from_flattened_dict(
        SMALL_SAMPLER | sizes | {"method.coefficients": 5} | overrides
    )
    description = Description("bimodal", Skeleton(("a", "b"), (-1, 0)), 25)
    scales = Normalisation(tuple(map(tuple, POSE)), 100, 10, 5, 150)
    method = parse_config(config.to_dict()).make_method(description, scales)
    directions = np.where(np.arange(64) % 4, 1, -1)[:, None, None, None]
    windows = POSE + directions * np.maximum(np.arange(8) - 2, 0)[:, None, None] * np.float32(
        [20, 0, 0]
    )
    batch = method.batch(windows.astype("f"), np.zeros((64, 4), "f"), lambda past: past)
    optimizer = optax.adam(optax.cosine_decay_schedule(1e-2, 500))

    def take_step(carry, key):
        variables, state = carry
        gradient = jax.grad(lambda v: method.loss(v, batch, key).loss)(variables)
        updates, state = optimizer.update(gradient, state)
        return (optax.apply_updates(variables, updates), state), None

    @jax.jit
    def train_and_sample(key):
        variables = method.init(key)
        initial_carry = variables, optimizer.init(variables)
        (variables, _), _ = jax.lax.scan(take_step, initial_carry, jax.random.split(key, 500))
        past = batch.past[:1, 0]
        errors = method.forecast_with_errors(variables, past)[1]
        return method.sample(variables, past, key, 400)[0, :, -1, 0, 0], errors[0, -1, 0]

    return map(np.asarray, train_and_sample(jax.random.key(0)))


@pytest.mark.slow
def test_energy_sampler_recovers_mode_probabilities():
    final_positions, log_error = fit_sampler("energy_sampler")
    assert (final_positions < 0).mean() == pytest.approx(0.25, abs=0.08)
    assert np.median(abs(final_positions)) == pytest.approx(100, abs=10)
    # The point forecast moves right, so its error is 200 mm with probability above 0.1.
    assert np.exp(log_error) == pytest.approx(200, rel=0.15)


@pytest.mark.slow
def test_nearest_sampler_assigns_one_code_to_each_mode():
    final_positions, _ = fit_sampler("nearest_sampler", **{"method.codes": 2, "method.motion": 0.0})
    np.testing.assert_allclose(np.sort(final_positions)[[100, 300]], [-100, 100], atol=10)


@pytest.mark.slow
def test_td2ip_trains_all_sampler_weights_and_preserves_sample_shape():
    spec = make_small_spec("joint_sampler", **SMALL_SAMPLER, **TD2IP, **{"method.codes": 1})
    method = spec.method
    variables = make_random_variables(spec) | {"loss": {"log_sigma": np.zeros(25)}}
    windows = make_random_motion(2, 35, 22)
    key = jax.random.key(0)
    batch = method.batch(windows, jax.numpy.ones((2, 4)), lambda past: past)
    gradients = jax.jit(jax.grad(lambda v: method.loss(v, batch, key).loss))(variables)["params"]
    assert all(
        np.isfinite(gradient).all() and gradient.any() for gradient in jax.tree.leaves(gradients)
    )
    assert "history_decoder" in gradients
    shape = jax.eval_shape(lambda: spec.sample(variables, windows[:, :10], key, 3)).shape
    assert shape == (2, 3, 25, 22, 3)
