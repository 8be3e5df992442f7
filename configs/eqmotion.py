"""EqMotion, with the settings of its long-term model.

    hmp-jax train --config=eqmotion:cmu

This is its authors' recipe, with the departures that `docs/models.md` lists. We have not run it at
full length, and the scores that `compare` shows under its name are published ones.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("eqmotion", dataset)
    config.loss.update(frame_decay=0.16, unit_mm=100.0)
    config.optimizer.update(
        learning_rate=5e-4,
        schedule="staircase",
        decay=0.8,
        decay_stages=40,
        weight_decay=1e-12,
        clip=0.0,
    )
    config.train.update(steps=0, epochs=80, batch_size=100, tile=4, precision="float32")
    config.eval.batch_size = 8  # features of all pairs of joints are large
    return config
