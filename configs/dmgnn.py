"""DMGNN, on positions and with 10 frames in.

    hmp-jax train --config=dmgnn:cmu

This is its authors' recipe, with the departures that `docs/models.md` lists. We have not run it at
full length, and the scores that `compare` shows under its name are published ones.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("dmgnn", dataset)
    config.loss.unit_mm = 100.0  # about the spread by which its authors standardise
    config.optimizer.update(learning_rate=5e-5 if dataset == "cmu" else 1e-4, weight_decay=1e-4)
    config.optimizer.update(schedule="staircase", decay=0.98, decay_stages=40, clip=0.5)
    config.train.update(steps=40_000, batch_size=32, precision="float32")
    config.eval.batch_size = 16  # features of all pairs of joints are large
    return config
