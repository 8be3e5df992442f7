"""3D human motion forecasting in JAX and Flax. Public names are imported lazily."""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from hmp_jax._internal.errors import UserError as UserError
    from hmp_jax.config.datasets import dataset_builder as dataset_builder
    from hmp_jax.config.datasets import load_data as load_data
    from hmp_jax.config.loading import base_config as base_config
    from hmp_jax.config.loading import get_config as get_config
    from hmp_jax.data.builder import MotionBuilder as MotionBuilder
    from hmp_jax.data.dataset import Description as Description
    from hmp_jax.data.dataset import MotionData as MotionData
    from hmp_jax.data.dataset import Recording as Recording
    from hmp_jax.forecasting.exporting import export as export
    from hmp_jax.forecasting.forecaster import Forecaster as Forecaster
    from hmp_jax.formats.clips import read_clip as read_clip
    from hmp_jax.formats.clips import read_people as read_people
    from hmp_jax.formats.clips import write_clip as write_clip
    from hmp_jax.formats.clips import write_people as write_people
    from hmp_jax.motion.clip import Clip as Clip
    from hmp_jax.motion.skeleton import Skeleton as Skeleton
    from hmp_jax.reporting.comparison import compare as compare
    from hmp_jax.workflows.evaluation import evaluate as evaluate
    from hmp_jax.workflows.loading import load as load
    from hmp_jax.workflows.scoring import score as score
    from hmp_jax.workflows.training import train_and_evaluate as train_and_evaluate

__version__ = "0.1.0"

_MODULE_BY_NAME = {
    "Clip": "motion.clip",
    "Description": "data.dataset",
    "Forecaster": "forecasting.forecaster",
    "MotionBuilder": "data.builder",
    "MotionData": "data.dataset",
    "Recording": "data.dataset",
    "Skeleton": "motion.skeleton",
    "UserError": "_internal.errors",
    "base_config": "config.loading",
    "compare": "reporting.comparison",
    "dataset_builder": "config.datasets",
    "evaluate": "workflows.evaluation",
    "export": "forecasting.exporting",
    "get_config": "config.loading",
    "load": "workflows.loading",
    "load_data": "config.datasets",
    "read_clip": "formats.clips",
    "read_people": "formats.clips",
    "score": "workflows.scoring",
    "train_and_evaluate": "workflows.training",
    "write_clip": "formats.clips",
    "write_people": "formats.clips",
}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_BY_NAME:
        raise AttributeError(f"module 'hmp_jax' has no attribute '{name}'")
    return getattr(importlib.import_module(f"hmp_jax.{_MODULE_BY_NAME[name]}"), name)


def __dir__() -> list[str]:
    return list(_MODULE_BY_NAME)
