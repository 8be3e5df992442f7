import jax
import numpy as np
import pytest
from builders import (
    MODELS,
    TD2IP,
    get_variable_shapes,
    make_placeholder_spec,
    make_random_motion,
    make_random_variables,
    make_small_spec,
)
from scipy.spatial.transform import Rotation
from scipy.special import softmax

from hmp_jax import Forecaster, get_config
from hmp_jax._internal.compilation import jit_for_platform
from hmp_jax.models.eqmotion import EquivariantLayer
from hmp_jax.models.joint_attention import Block
from hmp_jax.models.spgsn import compute_lazy_walk

KEY = jax.random.PRNGKey(0)
MODEL_CASES = [
    pytest.param(model, marks=pytest.mark.slow) if model == "dmgnn" else model for model in MODELS
]


@pytest.mark.parametrize(
    ("config_name", "overrides", "expected_count"),
    [
        ("traj_gcn:h36m", {}, 2_552_710),
        ("traj_gcn:3dpw", {}, 2_604_205),
        ("pgbig:h36m", {}, 1_449_116),
        ("pgbig:cmu", {}, 1_629_476),
        ("spgsn:h36m", {"model.coefficients": 15}, 5_572_270),
        ("eqmotion:h36m", {}, 569_700),
        ("stbmp_t:cmu", {}, 3_567_543),
        ("stbmp_s:cmu", {}, 3_947_983),
        ("simlpe:h36m", {}, 137_580),
        ("stsgcn:h36m", {}, 57_531),
        ("dmgnn:h36m", {}, 46_902_931),
        ("dmgnn:3dpw", {}, 46_905_811),
        ("gagcn:h36m", {}, 30_170_263),
        ("gagcn:cmu", {}, 34_187_743),
        ("saggb:h36m", {}, pytest.approx(550_000, abs=5000)),
    ],
)
def test_parameter_counts_match_reference_implementations(config_name, overrides, expected_count):
    weights = get_variable_shapes(make_placeholder_spec(config_name, overrides))["params"]
    assert sum(weight.size for weight in jax.tree.leaves(weights)) == expected_count


@pytest.mark.parametrize("config", ["joint_attention:cmu", "joint_attention_50:h36m"])
def test_default_model_has_under_a_million_parameters(config):
    weights = get_variable_shapes(make_placeholder_spec(config))["params"]
    assert sum(weight.size for weight in jax.tree.leaves(weights)) < 1_000_000


def compute_numpy_saggb(params, past, mean_pose):
    """Evaluates the paper's equations on one window, with the placeholder normalisation."""

    def normalise(x):
        return x / np.sqrt((x**2).mean(-1, keepdims=True) + 1e-6)

    def apply_block(x, weights):
        per_frame = [
            softmax(frame @ weights["query"] @ (frame @ weights["key"]).T / 8**0.5, axis=1)
            for frame in x
        ]
        graphs.append(np.mean(per_frame, 0))
        y = np.maximum((graphs[-1] + np.eye(22)) @ x @ weights["graph_weights"]["kernel"], 0)
        y = np.pad(y, ((1, 1), (0, 0), (0, 0)))
        taps = weights["temporal"]["kernel"].reshape(3, 8, 8)
        return sum(y[k : k + 10] @ taps[k] for k in range(3))

    encoder = params["encoder"]
    decoder = params["decoder"]
    graphs = []
    x = np.concatenate([(past - mean_pose) / 100, np.diff(past, axis=0, prepend=past[:1]) / 10], -1)
    skip = x @ encoder["skip"]["kernel"] + encoder["skip"]["bias"]
    x = skip + apply_block(x, encoder["first"]) + encoder["embedding"]
    x = normalise(x + apply_block(normalise(x), encoder["block_1"]))
    for layer in range(4):
        kernel = decoder[f"kernel_{layer}"]
        padded = np.pad(x, ((0, 0), (1, 1), (0, 0)))
        taps = kernel[:, :-1].reshape(25, 3, -1)
        y = sum(np.einsum("ts,sjc->tjc", taps[:, k], padded[:, k : k + 22]) for k in range(3))
        y = np.maximum(y + kernel[:, -1, None, None], 0)
        x = x + y if layer else y
    return past[-1] + 5 * (x @ decoder["head"]["kernel"]).cumsum(0), graphs


def test_saggb_and_its_graphs_equal_plain_numpy():
    spec = make_small_spec("saggb", **{"eval.mirror": False})
    variables = make_random_variables(spec, 0.3)
    past = make_random_motion(10, 22)
    forecaster = Forecaster(spec, variables, {}, {})
    mean_pose = spec.metadata.normalisation.mean_pose
    expected, graphs = compute_numpy_saggb(variables["params"], past.astype(float), mean_pose)
    np.testing.assert_allclose(forecaster(past), expected, atol=0.01, rtol=1e-4)
    np.testing.assert_allclose(jax.jit(forecaster.graphs)(past), graphs, atol=1e-5)


@pytest.mark.parametrize("model", MODEL_CASES)
def test_forecast_is_deterministic_and_independent_of_batch(model):
    spec = make_small_spec(model, **TD2IP, **{"method.name": "supervised"})
    variables = make_random_variables(spec, 0.5 if model in ("stsgcn", "gagcn") else 0.1)
    task = spec.method.task
    del variables["params"]["history_decoder"]  # forecasting must not need it
    past = make_random_motion(3, task.past, 22)
    other_batch = np.concatenate([past[:1], make_random_motion(2, task.past, 22, seed=1)])
    predict = jax.jit(spec.predict)
    first, repeated, in_other_batch = (
        np.asarray(predict(variables, x)) for x in (past, past, other_batch)
    )
    assert first.shape == (3, 25, 22, 3)
    np.testing.assert_array_equal(first, repeated)
    np.testing.assert_array_equal(first[0], in_other_batch[0])
    assert not np.allclose(first[1], in_other_batch[1])


@pytest.mark.parametrize("model", MODEL_CASES)
def test_output_shape_on_3dpw(model):
    spec = make_small_spec(model, "3dpw")
    past = make_random_motion(2, spec.method.task.past, 23)
    assert jax.eval_shape(spec.predict, get_variable_shapes(spec), past).shape == (2, 30, 23, 3)


def test_stbmp_works_in_metres_on_3dpw():
    metre_spec = make_small_spec("stbmp_t", "3dpw")
    mm_spec = make_small_spec("stbmp_t", "3dpw", **{"model.unit_mm": 1})
    variables = make_random_variables(metre_spec)
    past = make_random_motion(2, 10, 23)
    expected = 1000 * jax.jit(mm_spec.predict)(variables, past / 1000)
    np.testing.assert_allclose(jax.jit(metre_spec.predict)(variables, past), expected, atol=0.01)
    assert metre_spec.method.objective.unit_mm == 1000


def test_spgsn_evaluates_with_the_mean_of_its_masked_walks():
    graph = np.random.default_rng(0).uniform(-0.06, 0.06, (30, 30)).astype("f")
    masked = graph * (np.random.default_rng(1).random((4000, 30, 30)) < 0.4)
    walks = (np.eye(30) + masked / np.linalg.norm(masked, axis=(1, 2), keepdims=True)) / 2
    np.testing.assert_allclose(
        compute_lazy_walk(0.4 * graph, train=False), walks.mean(0), atol=2e-3
    )
    np.testing.assert_allclose(compute_lazy_walk(masked[0], train=True), walks[0], atol=1e-3)


def test_vectors_are_equivariant_and_tokens_invariant_to_rotation_and_scale():
    rng = np.random.default_rng(0)
    rotation = Rotation.random(random_state=0).as_matrix()
    x = rng.normal(size=(2, 5, 8))
    vectors = rng.normal(size=(2, 5, 3, 4))
    shapes = jax.eval_shape(Block(2).init, KEY, x, vectors)["params"]
    weights = {"params": jax.tree.map(lambda w: rng.normal(0, 0.3, w.shape), shapes)}
    run = jax.jit(lambda vectors: Block(2).apply(weights, x, vectors))
    tokens, before = run(vectors)
    rotated_tokens, after = run(100 * rotation @ vectors)
    assert np.abs(before - vectors).mean() > 0.05
    np.testing.assert_allclose(rotated_tokens, tokens, atol=1e-4)
    np.testing.assert_allclose(
        after - 100 * rotation @ vectors, rotation @ (before - vectors), atol=1e-3
    )


def test_unit_keys_prevent_attention_collapse_with_large_weights():
    x = np.random.default_rng(0).normal(size=(2, 5, 8))
    weights = {"params": jax.tree.map(lambda w: 100 * w, Block(1).init(KEY, x, None)["params"])}

    def compute_graph(unit_keys):
        _, collections = Block(1, unit_keys).apply(weights, x, None, mutable="intermediates")
        return collections["intermediates"]["graph"][0]

    assert compute_graph(unit_keys=False).min() == 0
    assert compute_graph(unit_keys=True).min() > np.exp(-2 * 1.5**2 * 8**0.5) / 5


def test_eqmotion_layers_are_equivariant():
    rng = np.random.default_rng(0)
    geometry, velocity = rng.normal(size=(2, 3, 2, 6, 8)).astype("f")
    initial_pattern = rng.normal(size=(2, 6, 64))
    edge_types = rng.random((2, 6, 6, 4))
    rotation = Rotation.random(random_state=0).as_matrix()
    shift = rng.normal(size=(3, 1, 1, 1))

    def rotate(x):
        return np.einsum("dc,c...->d...", rotation, x)

    run = jax.jit(
        lambda geometry, v: EquivariantLayer(False).init_with_output(
            KEY, geometry, v, initial_pattern, edge_types
        )[0]
    )
    before, pattern = run(geometry, velocity)
    after, transformed_pattern = run(rotate(geometry) + shift, rotate(velocity))
    np.testing.assert_allclose(after, rotate(before) + shift, atol=1e-4)
    np.testing.assert_allclose(transformed_pattern, pattern, atol=1e-4)


def test_eqmotion_is_equivariant():
    spec = make_small_spec("eqmotion")
    past = make_random_motion(2, 10, 22)
    rotation = Rotation.random(random_state=1).as_matrix()
    variables = make_random_variables(spec)
    predict = jax.jit(spec.predict)
    np.testing.assert_allclose(
        predict(variables, past @ rotation + 300),
        predict(variables, past) @ rotation + 300,
        atol=0.05,
    )


def test_saggb_matches_pytorch_implementation():
    torch = pytest.importorskip("torch")
    from benchmarks.torch_saggb import SAGGB

    spec = make_placeholder_spec("saggb:h36m", {"eval.mirror": False})
    past = make_random_motion(2, 10, 22)
    variables = make_random_variables(spec, 0.05)
    torch_model = SAGGB(spec.method.task, 128, 6).copy_from(variables["params"])
    actual = jax.jit(spec.predict)(variables, past)
    assert np.abs(actual - past[:, -1:]).max() > 5
    np.testing.assert_allclose(actual, torch_model(torch.tensor(past)).detach(), atol=1e-4, rtol=0)


def test_default_model_matches_pytorch_implementation():
    torch = pytest.importorskip("torch")
    from benchmarks.torch_joint_attention import MirroredEnsemble

    spec = make_placeholder_spec("joint_attention:h36m", {"model.blocks": 2})
    past = make_random_motion(2, 10, 22)
    variables = make_random_variables(spec, 0.05)
    torch_model = MirroredEnsemble(spec.method.task, spec.method.model, variables["params"])
    actual = jax.jit(spec.predict)(variables, past)
    assert np.abs(actual - past[:, -1:]).max() > 5
    np.testing.assert_allclose(actual, torch_model(torch.tensor(past)), atol=2e-3, rtol=0)


@pytest.mark.slow
@pytest.mark.parametrize("model", MODELS)
def test_jax_jit_matches_jit_for_platform_at_full_width(model, compiler_optimizations):
    """The CPU compiler fuses differently at real sizes, and has miscompiled some fusions."""
    keys = get_config(f"{model}:cmu").model
    spec = make_placeholder_spec(
        f"{model}:cmu", {f"model.{k}": 2 for k in ("blocks", "stages") if k in keys}
    )
    variables = make_random_variables(spec, 0.05)
    past = make_random_motion(8, spec.method.task.past, 25)
    actual = jax.jit(spec.predict)(variables, past)
    expected = jit_for_platform(spec.predict)(variables, past)
    np.testing.assert_allclose(actual, expected, atol=1e-4 * np.abs(expected).max())
