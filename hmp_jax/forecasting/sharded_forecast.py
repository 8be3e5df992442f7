"""Forecasts of fixed-size batches, sharded over all local devices."""

from collections.abc import Callable
from typing import Any

import jax
import numpy as np

from hmp_jax._internal import devices
from hmp_jax._internal.compilation import jit_for_platform
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.methods.method import Variables
from hmp_jax.models.task import Frames, Past


def make_sharded_forecast(
    spec: InferenceSpec, variables: Variables, batch_size: int
) -> Callable[[np.ndarray], np.ndarray]:
    """Returns a function from up to `batch_size` windows to forecasts of the modelled joints.

    Both are in the dataset's unit. Every batch is padded to one size, so it compiles once.
    """
    mesh = devices.make_data_mesh(jax.local_devices())
    variables = devices.replicate(variables, mesh)
    padded_size = -(-batch_size // mesh.size) * mesh.size
    description = spec.metadata.description
    unit_mm = np.float32(description.unit_mm)

    def forecast_batch(past: np.ndarray) -> np.ndarray:
        if past.shape[2] != spec.method.task.joints:
            past = past[:, :, description.skeleton.modelled]
        padded = np.resize(past * unit_mm, (padded_size, *past.shape[1:]))
        future = _predict_shards_jitted(spec, mesh, variables, padded)
        return np.asarray(future)[: len(past)] / unit_mm

    return forecast_batch


def _predict_shards(spec: InferenceSpec, mesh: Any, variables: Variables, past: Past) -> Frames:
    replicated = devices.make_replicated_sharding(mesh).spec
    sharded = devices.make_batch_sharding(mesh).spec
    partitions: Any = {"in_specs": (replicated, sharded), "out_specs": sharded}
    return jax.shard_map(spec.predict, mesh=mesh, check_vma=False, **partitions)(variables, past)


_predict_shards_jitted = jit_for_platform(_predict_shards, static_argnums=(0, 1))
