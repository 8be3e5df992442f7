"""Untrained models on a benchmark's skeleton, for measuring size and latency."""

import statistics
import timeit
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from hmp_jax._internal.errors import require_choice
from hmp_jax.config.spec import parse_config
from hmp_jax.data.dataset import Description
from hmp_jax.data.user_clips import HUMANOID_CLIPS
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.models.task import Normalisation
from hmp_jax.motion.skeleton import load_benchmark_skeleton
from hmp_jax.reporting.formats import Row, Table
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.training.step import TrainSpec, initialize_state
from hmp_jax.workflows.loading import make_inference_spec


def make_placeholder_specs(config: ConfigDict, steps: int = 1) -> tuple[InferenceSpec, TrainSpec]:
    """Builds the specs of `config` from its benchmark's skeleton, without loading data."""
    spec = parse_config(config.to_dict())
    require_choice("benchmark", spec.data.name, ("h36m", "cmu", "3dpw"))
    description = Description(spec.data.name, load_benchmark_skeleton(spec.data.name), 25.0)
    if config.data.get("rig") == "humanoid":
        description = HUMANOID_CLIPS
    mean_pose = np.random.default_rng(0).normal(0, 100, (len(description.skeleton.modelled), 3))
    normalisation = Normalisation(tuple(map(tuple, mean_pose.tolist())), 100.0, 5.0, 2.0, 500.0)
    inference_spec = make_inference_spec(spec, RunMetadata(spec.config, description, normalisation))
    return inference_spec, TrainSpec(
        inference_spec.method, spec.augment, spec.optimizer, spec.train, steps
    )


def make_untrained_forecaster(config: ConfigDict) -> Forecaster:
    inference_spec, train_spec = make_placeholder_specs(config)
    state = jax.device_get(initialize_state(train_spec, np.int32(0)))
    # The compiler would eliminate the computation that feeds a constant zero weight.
    variables = jax.tree.map(lambda weight: weight + np.float32(1e-3), state.variables)
    return Forecaster(inference_spec, variables, state.trained["loss"], {}).with_constant_weights()


def _measure_costs(config: ConfigDict) -> list[float]:
    """Returns parameters (millions), multiply-accumulates (millions) and latency (ms)."""
    config.eval.mirror = False
    forecaster = make_untrained_forecaster(config)
    variables = forecaster.variables
    past = np.zeros((1, forecaster.past, len(forecaster.joint_names), 3), np.float32)
    analysis: Any = (
        jax.jit(forecaster.inference_spec.predict).lower(variables, past).cost_analysis()
    )
    durations = timeit.repeat(lambda: np.asarray(forecaster(past)), repeat=30, number=1)
    parameter_count = sum(weight.size for weight in jax.tree.leaves(variables["params"]))
    return [parameter_count / 1e6, analysis["flops"] / 2e6, 1000 * statistics.median(durations)]


def make_cost_table(configs: Mapping[str, ConfigDict]) -> Table:
    rows = [
        Row([label], [[cost] for cost in _measure_costs(config)])
        for label, config in configs.items()
    ]
    caption = "One window, one pass. Multiply-accumulates are half of XLA's count of operations."
    return Table(
        ["method"], ["parameters, M", "multiply-accumulates, M", "latency, ms"], rows, [caption]
    )
