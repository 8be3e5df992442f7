"""PGBIG.

    hmp-jax train --config=pgbig:cmu

This is its authors' recipe, with the departures that `docs/models.md` lists. We have not run it at
full length, and the scores that `compare` shows under its name are published ones.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("pgbig", dataset)
    config.td2ip.shared = True
    config.loss.unit_mm = 1.0
    config.optimizer.update(
        learning_rate=5e-3 * 0.1**0.02,
        schedule="staircase",
        decay=0.1**0.02,
        decay_stages=50,
        clip=10_000.0,
    )
    config.train.update(
        steps=0, epochs=50, batch_size=32 if dataset == "3dpw" else 16, precision="float32"
    )
    return config
