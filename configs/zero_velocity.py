"""The baseline that repeats the last observed pose. Nothing is trained.

hmp-jax train --config=zero_velocity:cmu
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("zero_velocity", dataset)
    config.train.steps = 0
    return config
