"""SAGGB with the Adaptive-Salient loss. `docs/models.md` lists what the paper leaves open.

    hmp-jax train --config=saggb:cmu

It takes 35 minutes on one Xeon core. With seed 0, its errors at 80 to 1000 ms are
7.45 / 14.09 / 28.71 / 36.13 / 49.88 / 78.95 mm.
The paper gives no recipe, so this one is ours.
"""

import math

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("saggb", dataset)
    config.data.balance = 1.0 if dataset == "cmu" else 0.0
    config.loss.name = "adaptive_salient"
    config.augment.update(mirror=0.5, resample=0.5, speed=0.25, tilt=0.08, shift=10.0)
    config.augment.turn = math.pi if dataset == "3dpw" else 0.0
    config.optimizer.update(
        name="muon", learning_rate=3e-3, warmup_steps=100, weight_decay=0.05, average=0.998
    )
    config.train.update(
        steps={"h36m": 30_000, "synthetic": 300}.get(dataset, 3000), batch_size=32, tile=4
    )
    config.eval.update(mirror=True, batch_size=16)
    return config
