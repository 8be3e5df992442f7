import dataclasses

import jax
import numpy as np
import pytest
from builders import MODELS, TD2IP, make_random_motion, make_random_variables, make_small_spec

from hmp_jax import UserError
from hmp_jax.models import Encoder, Model
from hmp_jax.models.zero_velocity import LastPoseDecoder

KEY = jax.random.PRNGKey(0)


def make_batch(spec, windows):
    return spec.method.batch(windows, jax.numpy.zeros((len(windows), 4)), lambda past: past)


def make_gradient_function(spec):
    def compute_gradients(variables, windows):
        def compute_loss(trained):
            return spec.method.loss(variables | trained, make_batch(spec, windows), KEY).loss

        learned = {"log_sigma": np.full(spec.method.task.future, -1.0)}
        return jax.value_and_grad(compute_loss)({"params": variables["params"], "loss": learned})

    return compute_gradients


@pytest.mark.slow
@pytest.mark.parametrize("model", ["saggb", "stbmp_t"])
def test_vmapped_step_equals_two_separate_passes(model):
    overrides = {"td2ip.decoupled": True, "model.dropout": 0, "model.blocks": 1}
    bidirectional = make_small_spec(model, **overrides, **{"td2ip.inverse": True})
    unidirectional = make_small_spec(model, **overrides)
    variables = make_random_variables(bidirectional)
    windows = make_random_motion(3, 35, 22)
    actual = jax.jit(make_gradient_function(bidirectional))(variables, windows)
    compute_gradients = jax.jit(make_gradient_function(unidirectional))
    if model == "saggb":
        expected = jax.tree.map(
            np.add,
            compute_gradients(variables, windows),
            compute_gradients(variables, windows[:, ::-1]),
        )
    else:  # statistics over both directions equal those of the concatenated batch
        expected = jax.tree.map(
            lambda x: 2 * x,
            compute_gradients(variables, np.concatenate([windows, windows[:, ::-1]])),
        )
    for actual_leaf, expected_leaf in zip(*map(jax.tree.leaves, (actual, expected)), strict=True):
        np.testing.assert_allclose(
            actual_leaf, expected_leaf, rtol=1e-3, atol=1e-4 * max(np.abs(expected_leaf).max(), 1)
        )


def test_inputs_contain_no_future_frames_in_either_direction():
    spec = make_small_spec("saggb", **TD2IP)
    windows = make_random_motion(2, 35, 22)
    batch = make_batch(spec, windows)
    np.testing.assert_array_equal(batch.past[:, 0], windows[:, :10])
    np.testing.assert_array_equal(batch.past[:, 1], windows[:, :24:-1])
    np.testing.assert_array_equal(batch.target[:, 1], windows[:, ::-1])
    assert batch.conditioning[0, :, 0].tolist() == [0, 1]


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_gradients_are_finite_and_nonzero_with_static_joint(model):
    spec = make_small_spec(model, "cmu", **TD2IP, **{"loss.name": "adaptive_salient"})
    windows = make_random_motion(3, spec.method.task.length, 25)
    windows[:, :, 4] = 0
    compute_gradients = jax.jit(
        make_gradient_function(spec), compiler_options={"xla_backend_optimization_level": 0}
    )
    loss, gradients = compute_gradients(make_random_variables(spec), windows)
    assert np.isfinite(loss)
    for path, gradient in jax.tree.leaves_with_path(gradients):
        assert np.isfinite(gradient).all(), path
        assert path[-1].key == "bias" or np.asarray(gradient).any(), path


@pytest.mark.parametrize("collection", ["losses", "penalties", "intermediates"])
def test_sown_terms_are_added_to_loss_or_rejected(collection):
    class SowingEncoder(Encoder):
        def __call__(self, past, conditioning, train):
            self.sow(collection, "extra_loss", jax.numpy.array([1.0, 3.0]))

    class SowingModel(Model):
        parts = (SowingEncoder, LastPoseDecoder)

    spec = make_small_spec("zero_velocity", **TD2IP)
    windows = make_random_motion(2, 35, 22)

    def compute_loss(method):
        return method.loss(method.init(KEY), make_batch(spec, windows), KEY).loss

    sowing_method = dataclasses.replace(spec.method, model=SowingModel())
    if collection == "losses":
        assert compute_loss(sowing_method) - compute_loss(spec.method) == pytest.approx(
            4
        )  # 2 in each direction
    else:
        with pytest.raises(UserError, match=f"sows 'extra_loss' into '{collection}'"):
            compute_loss(sowing_method)
