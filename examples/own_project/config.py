"""The MLP under the Huber loss. Each import registers the class that its module defines."""

import huber  # noqa: F401
import mlp  # noqa: F401
import noise_in  # noqa: F401
import swings  # noqa: F401
from ml_collections import ConfigDict

import hmp_jax


def get_config(dataset: str) -> ConfigDict:
    config = hmp_jax.base_config("mlp", dataset, loss="huber")
    config.loss.frame_exponent = -1.0
    config.optimizer.learning_rate = 3e-3
    config.train.steps = 300
    return config
