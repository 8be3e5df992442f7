from types import SimpleNamespace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from builders import make_random_motion, make_random_variables, make_small_spec
from jax.flatten_util import ravel_pytree

from benchmarks.hlo_cost import list_kernels
from benchmarks.training import make_random_table
from hmp_jax import UserError, get_config
from hmp_jax._internal import devices
from hmp_jax._internal.backend import Backend, select_backend, use_backend
from hmp_jax.training import step
from hmp_jax.workflows.costs import make_placeholder_specs

CPU = Backend()
ACCELERATOR = Backend(is_accelerator=True)
BFLOAT16_ACCELERATOR = Backend(is_accelerator=True, activation_dtype=jnp.bfloat16)


def make_device(platform, compute_capability=""):
    return SimpleNamespace(platform=platform, device_kind="", compute_capability=compute_capability)


@pytest.mark.parametrize(
    ("precision", "device", "expected"),
    [
        ("auto", make_device("cpu"), CPU),
        ("auto", make_device("gpu", "7.5"), ACCELERATOR),
        ("auto", make_device("gpu", "8.0"), BFLOAT16_ACCELERATOR),
        ("auto", make_device("gpu", "10.0"), BFLOAT16_ACCELERATOR),
        ("auto", make_device("tpu"), BFLOAT16_ACCELERATOR),
        ("float32", make_device("tpu"), ACCELERATOR),
        ("bfloat16", make_device("cpu"), BFLOAT16_ACCELERATOR),
    ],
)
def test_backend_follows_precision_and_device(precision, device, expected):
    assert select_backend(precision, device) == expected


def test_bfloat16_is_rejected_before_ampere():
    with pytest.raises(UserError, match="train.precision=bfloat16 is not supported"):
        select_backend("bfloat16", make_device("gpu", "7.5"))


@pytest.mark.slow
@pytest.mark.parametrize(
    ("model", "dataset", "overrides"),
    [
        ("saggb_td2ip", "h36m", {"model.dropout": 0.2}),
        # 8 frames of 25 joints are a multiple of 8 rows, which leaves no spare row for the bias.
        ("saggb", "cmu", {"data.past": 8, "model.attention": False, "model.paper_letter": True}),
        ("joint_attention", "cmu", {"model.blocks": 1}),
    ],
)
def test_backends_give_the_same_poses_and_gradients(model, dataset, overrides):
    spec = make_small_spec(model, dataset, **overrides)
    method = spec.method
    variables = make_random_variables(spec, 0.2) | {"loss": {"log_sigma": np.zeros(25, "f")}}
    windows = make_random_motion(3, method.task.length, method.task.joints)
    past = windows[:, : method.task.past]
    batch = method.batch(windows, jnp.zeros((3, 4)), lambda past: past)

    def compute_outputs(backend):
        def compute(variables):
            gradients = jax.grad(lambda v: method.loss(v, batch, jax.random.key(0)).loss)(variables)
            return method.forecast(variables, past) - past[:, -1:], gradients

        with use_backend(backend):
            return jax.jit(compute)(variables)

    expected = compute_outputs(CPU)
    for actual_leaf, expected_leaf in zip(
        *map(jax.tree.leaves, (compute_outputs(ACCELERATOR), expected)), strict=True
    ):
        np.testing.assert_allclose(actual_leaf, expected_leaf, atol=1e-3 * abs(expected_leaf).max())
    for actual_tree, expected_tree in zip(
        compute_outputs(BFLOAT16_ACCELERATOR), expected, strict=True
    ):
        assert all(leaf.dtype == np.float32 for leaf in jax.tree.leaves(actual_tree))
        actual_vector, expected_vector = (ravel_pytree(t)[0] for t in (actual_tree, expected_tree))
        error = np.linalg.norm(actual_vector - expected_vector) / np.linalg.norm(expected_vector)
        assert 1e-5 < error < 0.05  # bfloat16 has 8 significant bits


@pytest.mark.slow
def test_static_dispatch_stops_at_end_step_and_equals_the_cpu_loop(monkeypatch):
    overrides = {"model.width": 8, "model.blocks": 2, "train.batch_size": 4, "train.log_every": 5}
    config = get_config("saggb:h36m", overrides)
    train_spec = make_placeholder_specs(config, 10)[1]
    mesh = devices.make_data_mesh(jax.devices()[:1])
    state = jax.device_get(step.initialize_state(train_spec, np.int32(0)))
    table = make_random_table(config)

    def train_three_steps(backend):
        monkeypatch.setattr(step, "select_backend", lambda *_: backend)
        packer = train_spec.make_packer(state.trained["network"], mesh)
        arguments = state.convert_weights(packer.pack), table, np.int32(3)
        program = step.make_train_steps(train_spec, mesh, packer).lower(*arguments).compile()
        new_state, metrics = jax.device_get(program(*arguments))
        outputs = new_state.convert_weights(packer.unpack), metrics
        return outputs, list_kernels(program.as_text())[1]

    expected, cpu_sync_count = train_three_steps(CPU)
    actual, accelerator_sync_count = train_three_steps(ACCELERATOR)
    assert actual[0].step == 3
    assert cpu_sync_count > 0
    assert accelerator_sync_count == 0
    jax.tree.map(lambda *x: np.testing.assert_allclose(*x, rtol=1e-2, atol=1e-4), actual, expected)


def test_cost_counts_each_iteration_of_a_loop():
    hlo_text = """
%body (state: f32[10]) -> f32[10] {
  %state = f32[10]{0} parameter(0)
  ROOT %loop_add = f32[10]{0} fusion(%state, %state), kind=kLoop, calls=%fused
}

ENTRY %main (x: bf16[10]) -> f32[10] {
  %x = bf16[10]{0} parameter(0)
  %gemm = (f32[10]{0}, s8[4096]{0}) custom-call(%x), custom_call_target="__cublas$gemm"
  %static = f32[10]{0} while(%gemm), body=%body, backend_config={"known_trip_count":{"n":"5"}}
  ROOT %dynamic = f32[10]{0} while(%static), body=%body
}
"""
    kernels, host_sync_count = list_kernels(hlo_text)
    assert sum(kernel.launch_count for kernel in kernels) == 1 + 5 + 1
    assert sum(kernel.total_bytes for kernel in kernels) == (20 + 40) + 6 * 3 * 40
    assert host_sync_count == 1
