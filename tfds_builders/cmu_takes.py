import re

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import require
from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import INTERPOLATED, MotionData, Recording
from hmp_jax.data.sources import open_source
from hmp_jax.data.user_clips import HUMANOID_CLIPS, convert_to_humanoid
from hmp_jax.formats.clips import parse_clip
from hmp_jax.motion.resampling import change_frame_rate

PATTERN = re.compile(r"(?:^|/)(cmu_clips|cmu_12hz)/(train|validation|test)/([^/]+)\.(?:bvh|npz)$")
# Faster than any human joint over 1/12 s, so it indicates a mislabelled marker.
_GLITCH_MM_PER_SECOND = 11_000


def split_at_glitches(
    positions: Float[np.ndarray, "frame joint 3"], fps: float
) -> list[Float[np.ndarray, "frame joint 3"]]:
    speeds = np.linalg.norm(np.diff(positions, axis=0), axis=-1).max(1) * fps
    segments = np.split(positions, np.flatnonzero(speeds > _GLITCH_MM_PER_SECOND) + 1)
    return [segment for segment in segments if len(segment) > fps]


class CmuTakes(MotionBuilder):
    """Eight hours of CMU recordings on the humanoid skeleton: the bundled model's training data.

    From mocap.cs.cmu.edu, created with funding from NSF EIA-0196217.
    """

    FILES = PATTERN
    INSTRUCTIONS = "Put cmu_clips and cmu_12hz, which docs/data.md describes, in one directory."

    def read(self) -> MotionData:
        splits: dict[str, list[Recording]] = {}
        with open_source(self.source, PATTERN) as members:
            members_by_key = {PATTERN.findall(member.name)[0]: member for member in members}
            directories = {directory for directory, _, _ in members_by_key}
            require(len(directories) == 2, f"{self.source} lacks recordings. {self.INSTRUCTIONS}")
            for (directory, split, name), member in sorted(members_by_key.items()):
                # Recordings at 12 Hz lack fine detail, so they are only used for training.
                is_low_rate = directory == "cmu_12hz"
                if is_low_rate and (
                    split != "train" or ("cmu_clips", split, name) in members_by_key
                ):
                    continue
                clip = parse_clip(member.name, member.read(), None, None)
                segments, _ = convert_to_humanoid(clip)
                if is_low_rate:
                    segments = [
                        piece
                        for segment in segments
                        for piece in split_at_glitches(segment, clip.fps)
                    ]
                label = f"{directory}/{split}/{name}"
                splits.setdefault(split, []).extend(
                    Recording(
                        f"{label}#{index}" if len(segments) > 1 else label,
                        change_frame_rate(segment, clip.fps, HUMANOID_CLIPS.fps).astype(np.float32),
                        INTERPOLATED if is_low_rate else "all",
                    )
                    for index, segment in enumerate(segments)
                )
        return MotionData.checked(HUMANOID_CLIPS, splits)
