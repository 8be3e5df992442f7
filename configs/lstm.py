"""A plain LSTM, one of the networks in TD2IP's Figures 1 and 2.

    hmp-jax train --config=lstm:cmu

The paper gives neither sizes nor a recipe, so these are ours. `docs/results.md` has a short run.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("lstm", dataset)
    config.optimizer.update(name="adamw", learning_rate=1e-3, warmup_steps=100, weight_decay=0.01)
    config.train.update(steps={"h36m": 30_000, "synthetic": 300}.get(dataset, 3000), batch_size=32)
    return config
