"""SPGSN.

    hmp-jax train --config=spgsn:cmu

This is its authors' recipe, with the departures that `docs/models.md` lists. We have not run it at
full length, and the scores that `compare` shows under its name are published ones.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("spgsn", dataset)
    config.model.coefficients = 35 if dataset == "3dpw" else 30
    config.model.unit_mm = config.loss.unit_mm = 1000.0 if dataset == "3dpw" else 1.0
    config.td2ip.shared = True
    config.optimizer.update(learning_rate=1e-3, schedule="staircase", decay=0.96, decay_stages=25)
    config.train.update(steps=0, epochs=50, batch_size=32, precision="float32")
    return config
