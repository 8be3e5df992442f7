"""Our default model.

    hmp-jax train --config=joint_attention:cmu

It takes 35 minutes on one Xeon core. With seed 0, its errors at 80 to 1000 ms are
6.82 / 12.64 / 25.71 / 32.54 / 45.19 / 71.86 mm.

On CMU, a short budget is one small network:

    hmp-jax train --config=joint_attention:cmu --config.method.name=supervised
        --config.model.width=64 --config.model.blocks=4 --config.model.vectors=0
        --config.model.dropout=0 --config.train.steps=2000 --config.optimizer.learning_rate=0.012
"""

import math

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    # On these small datasets, a second network gains more than a larger or longer-trained one.
    use_ensemble = dataset in ("cmu", "h36m", "cmu_stand_in")
    config = base_config(
        "joint_attention", dataset, method="ensemble" if use_ensemble else "supervised"
    )
    config.model.update(vectors=24, pose_width=160, unit_keys=True, warp=0.7)
    config.loss.update(frame_decay=1.0, metric_joints=True)
    config.augment.update(mirror=0.5, reverse=0.35, resample=0.8, tilt=0.08, shift=10.0)
    if dataset != "cmu":  # on CMU, dropout regularises better than these
        config.augment.update(resample=0.9, amplitude=0.1, arm_tilt=0.1, cue="arm")
        config.augment.update(shift=15.0, proportions=0.04)
    config.optimizer.update(
        name="muon", learning_rate=8e-3, warmup_steps=200, weight_decay=0.05, average=0.998
    )
    config.train.update(steps=4000, batch_size=128, tile=32)
    config.eval.mirror = True
    if dataset == "cmu":
        config.model.dropout = 0.15
        config.data.balance = 1.0
        config.augment.splice = 0.3
        config.train.steps = 2600
    elif dataset in ("h36m", "cmu_stand_in"):
        config.augment.update(splice=0.3, arm=0.3)  # all face one way, so limbs can be exchanged
        config.data.odd_rows = dataset == "h36m"
        config.optimizer.average = 0.999
        config.train.update(steps=10_000, checkpoint_every=1000, validation_windows=8192)
        config.eval.split = "auto" if dataset == "h36m" else "validation"
    elif dataset in ("3dpw", "h36m_positions"):
        config.augment.turn = math.pi  # their poses keep their heading
        config.train.steps = 8000
    elif dataset == "synthetic":
        config.model.update(width=64, blocks=4, vectors=16)
        config.train.steps = 600
    return config
