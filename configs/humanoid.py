"""The bundled model: `joint_attention` with a sampler, for any human rig, in world coordinates.

    hmp-jax train --config=humanoid:cmu_takes --config.data.source=FOLDER

`docs/model-card.md` has its data, run time and scores. To adapt it to your own clips:

    hmp-jax train --config=humanoid:clips --config.data.source=FOLDER --config.train.init=bundled
"""

from ml_collections import ConfigDict

from hmp_jax import base_config


def get_config(dataset: str = "clips") -> ConfigDict:
    config = base_config("joint_attention", dataset, method="energy_sampler")
    config.name = "humanoid"
    config.data.update(past=30, least_past=10, rig="humanoid")
    config.model.update(blocks=5, vectors=16, pose_width=384, unit_keys=True, warp=0.5)
    config.model.update(denoise=True, heights=True, rigid=True)
    config.method.spread = 1.5  # chosen on validation takes, where samples at 1.0 vary too little
    config.loss.update(frame_decay=0.15, velocity=2.0, slide=1.0)
    config.augment.update(mirror=0.5, reverse=0.1, resample=0.7, speed=0.3, cue="interpolated")
    config.augment.update(arm_tilt=0.08, shift=10.0, build=0.14, drop=0.15, calm=0.08)
    config.augment.update(tracker=0.25, wander=0.2, in_place=0.15, partial=0.12, short=0.15)
    config.optimizer.update(
        name="muon", learning_rate=6e-3, warmup_steps=200, weight_decay=0.05, average=0.999
    )
    config.train.update(steps=6000, batch_size=128, tile=32, checkpoint_every=1000)
    config.eval.update(mirror=True, split="validation")
    if dataset == "cmu_takes":
        config.data.balance = 0.5
        config.train.update(steps=9000, validation_windows=2048)
    return config
