"""siMLPe: 50 frames in, trained on 10 out, and rolled out.

    hmp-jax train --config=simlpe:cmu

This is its authors' recipe, with the departures that `docs/models.md` lists. We have not run it at
full length, and the scores that `compare` shows under its name are published ones.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("simlpe", dataset)
    config.data.past = 50
    config.loss.velocity = 1.0
    config.augment.reverse = 0.5
    config.optimizer.update(
        learning_rate=3e-4,
        schedule="staircase",
        decay=1 / 30,
        decay_at=(0.75,),
        weight_decay=1e-4,
        clip=0.0,
    )
    config.train.update(steps=40_000, batch_size=256, future=10, tile=16, precision="float32")
    return config
