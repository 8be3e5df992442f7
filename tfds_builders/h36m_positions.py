import dataclasses
import re
from collections.abc import Iterator, Sequence

import numpy as np

from hmp_jax._internal.errors import require
from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import Description, MotionData, Recording
from hmp_jax.data.expmap import reject_missing_files
from hmp_jax.data.sources import Member, open_source
from hmp_jax.formats.h36m_positions import RecordingPositions, read_cdf, read_hdf5, read_videopose3d
from hmp_jax.motion.layouts import get_layout_skeleton
from hmp_jax.motion.skeleton import CONSTANT

ACTIONS = (
    "Directions", "Discussion", "Eating", "Greeting", "Phoning", "Posing", "Purchases", "Sitting",
    "SittingDown", "Smoking", "Photo", "Waiting", "Walking", "WalkDog", "WalkTogether",
)  # fmt: skip
SPLITS = dict.fromkeys(("S1", "S5", "S6", "S7", "S8"), "train") | {"S9": "test", "S11": "test"}
JOINTS = [0, 1, 2, 3, 6, 7, 8, 12, 13, 14, 15, 17, 18, 19, 25, 26, 27]
PATTERN = re.compile(
    r"(?:^|/)(?:(S\d+)/(?:[^/]+/)?(?:D3|3D)_Positions/([^/]+)\.(cdf|h5)|data_3d_h36m\.npz)$",
    re.IGNORECASE,
)
DESCRIPTION = Description(
    "h36m_positions",
    dataclasses.replace(get_layout_skeleton("h36m17"), sources=(CONSTANT, *range(1, 17)), up=2),
    fps=50.0,
    horizons_ms=(80, 400, 1000, 2000),
    actions=ACTIONS,
)
_ACTION_BY_NAME = {a.lower(): a for a in ACTIONS} | {
    "takingphoto": "Photo",
    "walkingdog": "WalkDog",
}
_EXCLUDED_RECORDING = "S11/Directions"


def _read_recordings(members: Sequence[Member]) -> Iterator[tuple[str, str, RecordingPositions]]:
    for member in members:
        subject, stem, extension = PATTERN.findall(member.name)[0]
        if extension:
            read = read_cdf if extension.lower() == "cdf" else read_hdf5
            yield subject.upper(), stem, read(member.name, member.read())
        else:
            yield from read_videopose3d(member.name, member.read())


class H36mPositions(MotionBuilder):
    """Human3.6M (Ionescu et al., 2014), from its position release, for DLow's protocol."""

    FILES = PATTERN
    OPTIONS = {"allow_partial": False}
    INSTRUCTIONS = (
        "Human3.6M is licensed: register at http://vision.imar.ro/human3.6m and get its D3 "
        "Positions, with files such as S1/MyPoseFeatures/D3_Positions/Walking 1.cdf."
    )

    def read(self) -> MotionData:
        recordings: dict[str, Recording] = {}
        with open_source(self.source, PATTERN) as members:
            require(members, f"{self.source} has no positions of Human3.6M. {self.INSTRUCTIONS}")
            for subject, stem, positions in _read_recordings(members):
                match = re.fullmatch(r"([a-z]+)(?:[ _](\d))?", stem.lower())
                if not match or match[1] not in _ACTION_BY_NAME or subject not in SPLITS:
                    continue
                action = _ACTION_BY_NAME[match[1]]
                name = f"{subject}/{action} {match[2] or ''}".strip()
                centered = (positions[:, JOINTS] - positions[:, :1]).astype(np.float32)
                # A source may contain both the download and a conversion of it.
                existing = recordings.setdefault(
                    name, Recording(name, centered, action, subject)
                ).positions
                is_same = existing.shape == centered.shape and np.allclose(
                    existing, centered, 0, 0.1, equal_nan=True
                )
                require(is_same, f"{self.source} has two different recordings named {name}.")
        recordings.pop(_EXCLUDED_RECORDING, None)
        missing_actions = {}
        for group in (f"{subject}/{action}" for subject in SPLITS for action in ACTIONS):
            # The numbers in the names of an action's two recordings vary by subject.
            names = [name for name in recordings if name.partition(" ")[0] == group]
            expected_count = 1 if group == _EXCLUDED_RECORDING else 2
            require(
                len(names) <= expected_count,
                f"{self.source} has too many recordings: {', '.join(names)}.",
            )
            for number in range(len(names), expected_count):
                missing_actions[f"{group} (take {number + 1} of {expected_count})"] = (
                    group.partition("/")[2]
                )
        reject_missing_files(self.source, tuple(missing_actions), **self.options)
        splits: dict[str, list[Recording]] = {}
        for name in sorted(recordings):
            splits.setdefault(SPLITS[recordings[name].subject], []).append(recordings[name])
        incomplete_actions = tuple(dict.fromkeys(missing_actions.values()))
        description = dataclasses.replace(
            DESCRIPTION, missing=tuple(missing_actions), incomplete_actions=incomplete_actions
        )
        return MotionData.checked(description, splits)
