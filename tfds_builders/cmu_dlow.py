import dataclasses
import hashlib
from typing import Any

import numpy as np

from hmp_jax.config.discovery import get_builder_class
from hmp_jax.data.dataset import INTERPOLATED, Description, MotionData, Recording
from hmp_jax.motion.resampling import change_frame_rate
from hmp_jax.motion.skeleton import CONSTANT
from hmp_jax.retargeting.humanoid import HUMANOID

CmuTakes: Any = get_builder_class("cmu_takes")
TRAINING_MINUTES = 150
DESCRIPTION = Description(
    "cmu_dlow",
    dataclasses.replace(HUMANOID, sources=(CONSTANT, *range(1, len(HUMANOID)))),
    fps=50.0,
    horizons_ms=(80, 400, 1000, 2000),
    actions=("all",),
)


class CmuDlow(CmuTakes):
    """CMU recordings in the size and form of `h36m_positions`, for choosing a sampler's recipe.

    From mocap.cs.cmu.edu, created with funding from NSF EIA-0196217.
    """

    def read(self) -> MotionData:
        data = super().read()

        def center_recording(recording: Recording) -> Recording:
            positions = change_frame_rate(
                recording.positions, data.description.fps, DESCRIPTION.fps
            )
            return Recording(recording.name, (positions - positions[:, :1]).astype(np.float32))

        # Full-rate recordings first, then interpolated ones in an order that mixes subjects.
        train = sorted(
            data.split("train"),
            key=lambda r: (r.action == INTERPOLATED, hashlib.sha256(r.name.encode()).digest()),
        )
        minutes = np.cumsum([len(r.positions) for r in train]) / data.description.fps / 60
        splits = {**data.splits, "train": train[: minutes.searchsorted(TRAINING_MINUTES) + 1]}
        return MotionData.checked(
            DESCRIPTION,
            {
                split: list(map(center_recording, recordings))
                for split, recordings in splits.items()
            },
        )
