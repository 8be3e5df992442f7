"""The default model with a head that gives many futures, for DLow's protocol.

    hmp-jax train --config=joint_sampler:h36m_positions --config.data.source=FOLDER

It has not been trained on Human3.6M. `docs/results.md` has its scores on CMU takes.
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "synthetic") -> ConfigDict:
    config = base_config("joint_attention", dataset, method="nearest_sampler")
    config.name = "joint_sampler"
    config.model.update(width=64, blocks=4, vectors=16, unit_keys=True, warp=0.5)
    config.method.update(blocks=1, coefficients=16)
    config.loss.update(frame_decay=0.1, velocity=2.0)
    config.augment.update(mirror=0.5, reverse=0.1, resample=0.7, speed=0.25, cue="arm")
    config.augment.update(proportions=0.06, arm_tilt=0.08, amplitude=0.1)
    config.optimizer.update(
        name="muon", learning_rate=1e-2, warmup_steps=200, weight_decay=0.05, average=0.998
    )
    config.train.update(steps=4000, batch_size=64, tile=16)
    config.eval.update(samples=50, mirror=True)
    if dataset in ("h36m_positions", "cmu_dlow"):
        config.eval.split = "validation" if dataset == "cmu_dlow" else "auto"
        config.data.face = True
        config.train.steps = 12_000
    elif dataset == "synthetic":
        config.train.steps = 300
    return config
