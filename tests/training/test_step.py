import dataclasses
import re

import jax
import numpy as np
import pytest
from builders import make_random_motion, make_random_variables

from benchmarks.training import make_random_table
from hmp_jax import get_config
from hmp_jax._internal import devices
from hmp_jax._internal.batch_shards import DEVICE_AXIS
from hmp_jax.methods import Method, Outcome
from hmp_jax.training.gradients import compute_gradients
from hmp_jax.training.packing import WeightPacker, map_networks
from hmp_jax.training.step import compute_state_shapes, make_train_steps
from hmp_jax.workflows.costs import make_placeholder_specs

KEY = jax.random.PRNGKey(0)


def compute_device_gradients(device_count, method, tile_size, trained, batch):
    """Returns the metrics and gradients of each device."""
    shards = jax.tree.map(lambda x: x.reshape(device_count, -1, *x.shape[1:]), batch)
    packer = WeightPacker(trained["network"], lambda *_: False)
    packed = map_networks(packer.pack, trained)
    run = jax.vmap(
        lambda x: compute_gradients(method, packer, tile_size, packed, {}, x, KEY),
        axis_name=DEVICE_AXIS,
    )
    with jax.default_matmul_precision("highest"):  # a GPU's default rounds the inputs of products
        metrics, _, gradients = jax.jit(run)(shards)
    return metrics, jax.vmap(lambda tree: map_networks(packer.unpack, tree))(gradients)


@pytest.mark.slow
def test_gradients_and_dropout_are_independent_of_sharding():
    sizes = {"model.width": 8, "model.blocks": 1, "model.dropout": 0.3}
    spec, _ = make_placeholder_specs(get_config("saggb_td2ip:h36m", sizes))
    trained = {
        "network": make_random_variables(spec)["params"],
        "loss": {"log_sigma": np.zeros(25)},
    }
    batch = spec.method.batch(make_random_motion(8, 35, 22), jax.numpy.zeros((8, 4)), lambda x: x)
    unsharded = compute_device_gradients(1, spec.method, 0, trained, batch)
    sharded = compute_device_gradients(2, spec.method, 2, trained, batch)
    for actual_leaf, expected_leaf in zip(*map(jax.tree.leaves, (sharded, unsharded)), strict=True):
        np.testing.assert_allclose(
            actual_leaf.mean(0), expected_leaf[0], atol=1e-4 * np.abs(expected_leaf).max()
        )


def test_each_shard_has_a_distinct_key():
    @dataclasses.dataclass(frozen=True)
    class NoiseMethod(Method):
        init = forecast = None

        def loss(self, variables, batch, key):
            return Outcome(variables["params"][batch[0]] * jax.random.normal(key))

    method = NoiseMethod(task=None, model=None, objective=None, td2ip=None)
    _, gradients = compute_device_gradients(
        2, method, 1, {"network": np.ones(6, "f"), "loss": {}}, np.arange(6)
    )
    assert len(set(gradients["network"].sum(0).tolist())) == 6


@pytest.mark.slow
@pytest.mark.parametrize("model", ["saggb_td2ip", "joint_attention", "humanoid"])
def test_train_step_lowers_for_tpu_and_cuda_in_bfloat16(model):
    overrides = {"model.blocks": 2, "train.precision": "bfloat16", "train.tile": 0}
    config = get_config(f"{model}:h36m", overrides)
    train_spec = make_placeholder_specs(config, 10)[1]
    table = make_random_table(config)
    mesh = devices.make_data_mesh(jax.devices())
    state, packer = compute_state_shapes(train_spec, mesh)
    traced = make_train_steps(train_spec, mesh, packer).trace(state, table, np.int32(1))
    for platform in ("tpu", "cuda"):
        program = traced.lower(lowering_platforms=(platform,)).as_text()
        assert re.search("dot_general.*xbf16>", program) and "callback" not in program
