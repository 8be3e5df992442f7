"""A dataset: a TFDS builder. One that reads files also sets `FILES`, and reads `self.source`."""

import numpy as np

from hmp_jax import Description, MotionBuilder, MotionData, Recording, Skeleton

ARM = Skeleton(("shoulder", "elbow", "wrist"), (-1, 0, 1))


class Swings(MotionBuilder):
    """A generated arm that swings."""

    OPTIONS = {"takes": 20}  # becomes the key `data.takes`

    def read(self) -> MotionData:
        rng = np.random.default_rng(0)
        seconds = np.arange(100)[:, None] / 25

        def make_recording(name: str) -> Recording:
            angles = np.sin(rng.uniform(3, 5) * seconds + rng.normal(size=3)).cumsum(1)
            bones = [0, 300, 250] * np.stack([np.sin(angles), -np.cos(angles), 0 * angles])
            return Recording(name, bones.cumsum(2).transpose(1, 2, 0).astype(np.float32))

        recording_counts = {"train": self.options["takes"], "validation": 3, "test": 8}
        splits = {
            split: [make_recording(f"{split}_{index}") for index in range(count)]
            for split, count in recording_counts.items()
        }
        return MotionData.checked(Description(self.name, ARM, fps=25), splits)
