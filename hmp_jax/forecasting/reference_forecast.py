"""Forecasts of a synthetic input, which detect changes to a model's code and miscompilation."""

import functools
import hashlib
from collections.abc import Callable
from pathlib import Path

import jax
import numpy as np
from jax.core import Tracer
from jaxtyping import Float, UInt8

from hmp_jax import methods, models
from hmp_jax._internal.compilation import jit_for_platform
from hmp_jax._internal.errors import UserError, require
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.methods.method import Variables
from hmp_jax.runs.weights import Tree


def make_synthetic_past(
    spec: InferenceSpec, window_count: int = 1
) -> Float[np.ndarray, "window past joint 3"]:
    """Returns random walks from the mean pose, in mm."""
    task = spec.method.task
    normalisation = spec.metadata.normalisation
    shape = (window_count, task.past, task.joints, 3)
    steps = np.random.default_rng(0).normal(0, normalisation.speed, shape)
    return (normalisation.mean_pose + steps.cumsum(1)).astype(np.float32)


def make_reference_forecast(
    spec: InferenceSpec, forecast: Callable[[np.ndarray], np.ndarray]
) -> Tree:
    """Returns the arrays that `require_same_code` checks. `forecast` uses the dataset's unit."""
    past = make_synthetic_past(spec)
    unit_mm = spec.metadata.description.unit_mm
    return {"past": past, "future": unit_mm * forecast(past / unit_mm), "code": _hash_source()}


def require_same_code(
    spec: InferenceSpec, variables: Variables, reference: Tree, origin: object
) -> None:
    """Rejects weights that no longer reproduce their `reference` forecast, if they have one."""
    if not reference:
        return
    if _is_builtin_model(spec) and np.array_equal(reference["code"], _hash_source()):
        return
    message = (
        f"The code of {spec.metadata.config['name']} has changed since {origin} was trained: its "
        "weights no longer give the same forecast. Restore that code, or train in a new directory."
    )
    past = np.asarray(reference["past"], np.float32)
    expected = np.asarray(reference["future"], np.float32)
    try:
        actual = np.asarray(jit_for_platform(spec.predict)(variables, past)).reshape(expected.shape)
    except Exception as error:  # mismatched weights raise wherever the code first uses them
        raise UserError(f"{message} ({str(error).splitlines()[0]})") from error
    require(_is_close(actual, expected, past), message)


def verify_traced_model(spec: InferenceSpec, variables: Variables, batch_size: int) -> None:
    """Runs `require_plain_jit_agrees` for a plug-in model, once for each `batch_size`.

    This is the only code that compiles inside a caller's trace. XLA's CPU backend has miscompiled
    some fusions without an error. `jit_for_platform` disables them, but JAX accepts compiler
    options only on the outermost `jit`, which here is the caller's. The test suite checks the
    built-in models under a plain `jit`, so they skip these two compilations.
    """
    if not _is_builtin_model(spec) and batch_size not in spec.verified_batch_sizes:
        require_plain_jit_agrees(spec, variables, batch_size)
        spec.verified_batch_sizes.add(batch_size)


def require_plain_jit_agrees(spec: InferenceSpec, variables: Variables, batch_size: int) -> None:
    """Rejects a model whose forecast differs between `jax.jit` and `jit_for_platform` on a CPU."""
    if jax.default_backend() != "cpu":
        return
    random = np.random.default_rng(0)
    past = make_synthetic_past(spec, batch_size)

    def make_concrete(leaf: jax.Array) -> jax.Array | np.ndarray:
        if isinstance(leaf, Tracer):
            return random.uniform(0, 0.05, leaf.shape).astype(leaf.dtype)
        return leaf

    variables = jax.tree.map(make_concrete, variables)
    with jax.core.eval_context():
        expected = np.asarray(jit_for_platform(spec.predict)(variables, past))
        actual = np.asarray(jax.jit(spec.predict)(variables, past))
    require(
        _is_close(actual, expected, past) or not np.isfinite(expected).all(),
        f"Under a plain jax.jit, jax {jax.__version__} miscompiles {spec.metadata.config['name']} "
        "on this CPU. Call the forecaster outside jit, or start Python with XLA_FLAGS="
        "--xla_cpu_experimental_ynn_fusion_type=LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT.",
    )


@functools.cache
def _hash_source() -> UInt8[np.ndarray, " 8"]:
    """Returns a hash of the source files of the built-in models and methods."""
    directories = [Path(package.__path__[0]) for package in (models, methods)]
    paths = sorted(path for directory in directories for path in directory.glob("*.py"))
    content = b"".join(path.read_bytes() for path in paths)
    return np.frombuffer(hashlib.sha256(content).digest()[:8], np.uint8)


def _is_builtin_model(spec: InferenceSpec) -> bool:
    classes = (type(spec.method), type(spec.method.model))
    return all(cls.__module__.startswith("hmp_jax.") for cls in classes)


def _is_close(actual: np.ndarray, expected: np.ndarray, past: np.ndarray) -> bool:
    """Returns whether the mean absolute error is at most 0.01 mm + 0.1% of the mean displacement.

    That is far more than the rounding differences between devices.
    """
    return np.abs(actual - expected).mean() <= 0.01 + 1e-3 * np.abs(expected - past[:, -1:]).mean()
