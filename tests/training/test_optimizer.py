import jax
import numpy as np
import optax
import pytest

from hmp_jax import get_config
from hmp_jax.methods import losses
from hmp_jax.training.optimizer import make_optimizer, make_schedule
from hmp_jax.training.packing import WeightPacker, map_networks
from hmp_jax.training.settings import OptimizerSettings


def test_sigma_squared_converges_to_mean_error():
    optimizer = make_optimizer(get_config("saggb").optimizer, 600)
    errors = np.linspace(0.004, 0.1, 25)

    def take_step(carry, _):
        trained, state = carry
        gradients = jax.grad(lambda t: losses.compute_adaptive_loss(errors, t["loss"]))(trained)
        updates, state = optimizer.update(gradients, state, trained)
        return (optax.apply_updates(trained, updates), state), None

    initial_weights = {"network": {}, "loss": np.zeros(25, "f")}
    (trained, _), _ = jax.lax.scan(
        take_step, (initial_weights, optimizer.init(initial_weights)), length=600
    )
    np.testing.assert_allclose(np.exp(2 * trained["loss"]), errors, rtol=0.01)


@pytest.mark.parametrize(
    ("model", "step", "expected_rate"),
    [
        ("pgbig", 950, 0.005 * 0.1 ** (10 / 50)),
        ("traj_gcn", 450, 5e-4 * 0.96**2),
        ("stsgcn", 2550, 1e-4),
        ("simlpe", 3800, 1e-5),
    ],
)
def test_schedules_match_reference_at_100_steps_per_epoch(model, step, expected_rate):
    settings = get_config(model).optimizer
    assert settings.learning_rate * make_schedule(settings, 5000)(step) == pytest.approx(
        expected_rate, 1e-4
    )


def test_schedule_combines_warmup_with_repeated_boundaries():
    settings = OptimizerSettings(
        schedule="staircase", warmup_steps=4, decay=0.5, decay_at=(0.3, 0.525, 0.525)
    )
    expected = [0.25, 0.5, 0.75] + [1] * 3 + [0.5] * 5 + [0.125] * 9
    np.testing.assert_array_equal(make_schedule(settings, 20)(np.arange(20)), expected)


@pytest.mark.parametrize(("max_padding", "stack_count"), [(0, 3), (12, 2), (1000, 1)])
def test_packed_optimizer_equals_optax_on_separate_weights(max_padding, stack_count):
    rng = np.random.default_rng(0)
    matrix_shapes = [(6, 4), (4, 6), (6, 4), (5, 5), (4, 7)]
    shapes = {f"muon_{index}": shape for index, shape in enumerate(matrix_shapes)}
    shapes |= {"head": (3, 2), "bias": (3,), "graph": (2, 2, 2)}
    weights, *gradients = (
        {name: rng.normal(size=shape).astype("f") for name, shape in shapes.items()}
        for _ in range(3)
    )

    def run_optimizer(optimizer, convert):
        state = optimizer.init(convert(weights))
        for gradient in gradients:
            updates, state = optimizer.update(convert(gradient), state, convert(weights))
        return updates, state

    overrides = {"optimizer.warmup_steps": 0, "optimizer.clip": 0, "optimizer.learning_rate": 1.0}
    settings = get_config("saggb", overrides).optimizer
    packer = WeightPacker(weights, lambda path, _: "muon" in path[0], max_padding)
    assert sum(group.is_muon for group in packer.pack(weights)) == stack_count
    with jax.default_matmul_precision("highest"):
        packed_outputs = run_optimizer(
            make_optimizer(settings, 10**6), lambda tree: {"network": packer.pack(tree), "loss": {}}
        )
        directions, expected_state = run_optimizer(optax.scale_by_adam(), dict)
        matrices = {name: optax.contrib.MuonDimensionNumbers() for name in shapes if "muon" in name}
        muon_directions, muon_state = run_optimizer(
            optax.contrib.scale_by_muon(weight_dimension_numbers=matrices),
            lambda tree: {name: tree[name] for name in matrices},
        )
    updates, state = map_networks(packer.unpack, packed_outputs)
    stored_states = state.inner_states["network"].inner_state[1].inner_states
    for name, shape in shapes.items():
        if name in matrices:
            direction = 0.2 * max(shape) ** 0.5 * muon_directions[name]
            moments = stored_states["muon"].inner_state[0].mu, muon_state.mu
        else:
            direction = directions[name]
            moments = stored_states["adam"].inner_state.nu, expected_state.nu
        decay = settings.weight_decay * weights[name] * (len(shape) == 2)
        np.testing.assert_allclose(updates["network"][name], -direction - decay, atol=1e-4)
        np.testing.assert_allclose(moments[0]["network"][name], moments[1][name], rtol=1e-5)
