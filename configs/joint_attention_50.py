"""The default model with 50 frames in, under the protocol of HisRep, siMLPe and LuKAN.

    hmp-jax train --config=joint_attention_50:h36m --config.data.source=h3.6m.zip

It has not been scored on real data.
"""

from ml_collections import ConfigDict

from hmp_jax import get_config as get_shipped_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = get_shipped_config(f"joint_attention:{dataset}")
    config.name = "joint_attention_50"
    config.data.past = 50
    if dataset in ("h36m", "cmu"):
        config.eval.windows = "256"
    return config
