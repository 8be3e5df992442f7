"""GAGCN, as one model for all horizons.

    hmp-jax train --config=gagcn:cmu

This is its authors' recipe, with the departures that `docs/models.md` lists. We have not run it at
full length, and the scores that `compare` shows under its name are published ones.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("gagcn", dataset)
    # As for STSGCN, an output in mm would take too many steps to grow to a body's size.
    config.model.unit_mm = 1.0 if dataset == "h36m" else 100.0
    config.loss.unit_mm = 1.0
    config.optimizer.update(learning_rate=1e-2, weight_decay=1e-5, clip=0.0)
    config.optimizer.update(schedule="staircase", decay=0.1, decay_at=(0.1, 0.2, 0.3, 0.4))
    config.train.update(steps=0, epochs=200, batch_size=128, precision="float32")
    return config
