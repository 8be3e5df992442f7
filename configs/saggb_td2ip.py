"""SAGGB with the Adaptive-Salient loss and TD2IP.

    hmp-jax train --config=saggb_td2ip:cmu

The papers give no recipe, so this one is ours. `docs/claims.md` says what has been measured.
"""

from ml_collections import ConfigDict

from hmp_jax import get_config as get_shipped_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = get_shipped_config(f"saggb:{dataset}")
    config.name = "saggb_td2ip"
    config.td2ip.update(decoupled=True, inverse=True)
    config.train.update(batch_size=16, tile=2)  # each window is seen in both directions
    return config
