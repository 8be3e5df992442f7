import hashlib
import re

import numpy as np
from jaxtyping import Float

from hmp_jax._internal.errors import require
from hmp_jax.data.builder import MotionBuilder
from hmp_jax.data.dataset import Description, MotionData, Recording
from hmp_jax.data.sources import Member, open_source
from hmp_jax.formats.clips import parse_clip
from hmp_jax.motion.resampling import change_frame_rate
from hmp_jax.motion.skeleton import CONSTANT, Skeleton

FPS = 25.0
TRAINING_MINUTES = 150  # as in Human3.6M
PATTERN = re.compile(
    r"(?:^|/)(cmu_clips/train|cmu_clips/validation|cmu_12hz/train)/([^/]+)\.(?:bvh|npz)$"
)
# Each joint's parent and bone length in mm: all subjects share one body, as in Human3.6M.
_JOINTS = [("Hips", "", 0), ("Spine1", "Hips", 340), ("Head", "Spine1", 195)] + [
    (side + name, parent.replace("*", side), length)
    for side in ("Left", "Right")
    for name, parent, length in [
        ("UpLeg", "Hips", 135), ("Leg", "*UpLeg", 405), ("Foot", "*Leg", 425),
        ("ToeEnd", "*Foot", 190), ("Arm", "Spine1", 195), ("ForeArm", "*Arm", 290),
        ("Hand", "*ForeArm", 195), ("HandEnd", "*Hand", 125),
    ]
]  # fmt: skip
_NAMES = tuple(name for name, _, _ in _JOINTS)
_HIPS = [_NAMES.index("LeftUpLeg"), _NAMES.index("RightUpLeg")]
_HIP_POSITIONS_MM = [(88, -94, 40), (-88, -94, 40)]
_PELVIS_PITCH = 0.4  # radians
SKELETON = Skeleton(
    _NAMES,
    tuple(_NAMES.index(parent) if parent else -1 for _, parent, _ in _JOINTS),
    tuple(CONSTANT if joint in (0, *_HIPS) else joint for joint in range(len(_NAMES))),
)
DESCRIPTION = Description(
    "cmu_stand_in", SKELETON, FPS, horizons_ms=(80, 160, 320, 400, 560, 1000), actions=("all",)
)


def normalize_poses(
    positions: Float[np.ndarray, "frame joint 3"],
) -> Float[np.ndarray, "frame joint 3"]:
    """Retargets to the common body, in the frame of the rigid triangle of the root and the hips."""
    left, right = (positions[:, hip] - positions[:, 0] for hip in _HIPS)
    across, normal = (
        v / np.linalg.norm(v, axis=-1, keepdims=True) for v in (left - right, np.cross(right, left))
    )
    along = np.cross(normal, across)
    cos = np.cos(_PELVIS_PITCH)
    sin = np.sin(_PELVIS_PITCH)
    axes = np.stack([across, cos * along + sin * normal, cos * normal - sin * along], axis=-1)
    bones = (positions - positions[:, SKELETON.parents, :]) @ axes
    lengths = np.array([length for *_, length in _JOINTS])
    bones *= (lengths / np.median(np.linalg.norm(bones, axis=-1), axis=0))[:, None]
    bones[:, _HIPS] = _HIP_POSITIONS_MM
    for parent, child in SKELETON.bones:
        bones[:, child] += bones[:, parent]
    return bones.astype(np.float32)


def _read_recording(member: Member) -> Recording:
    clip = parse_clip(member.name, member.read(), None, None)
    names = [
        n.replace("ToeBase", "ToeEnd").replace("HandIndex1", "HandEnd") for n in clip.joint_names
    ]
    missing = [name for name in _NAMES if name not in names]
    require(not missing, f"{member.name} lacks joints of the CMU skeleton: {', '.join(missing)}.")
    positions = change_frame_rate(
        clip.positions[:, [names.index(n) for n in _NAMES]], clip.fps, FPS
    )
    return Recording("/".join(PATTERN.findall(member.name)[0]), normalize_poses(positions))


class CmuStandIn(MotionBuilder):
    """CMU recordings in the size and form of Human3.6M, as a proxy for tuning without it.

    From mocap.cs.cmu.edu, created with funding from NSF EIA-0196217.
    """

    FILES = PATTERN
    INSTRUCTIONS = "Put cmu_clips and cmu_12hz, which docs/data.md describes, in one directory."

    def read(self) -> MotionData:
        with open_source(self.source, PATTERN) as members:
            members_by_directory: dict[str, dict[str, Member]] = {}
            for member in members:
                directory, name = PATTERN.findall(member.name)[0]
                members_by_directory.setdefault(directory, {})[name] = member
            require(
                len(members_by_directory) == 3,
                f"{self.source} lacks recordings. {self.INSTRUCTIONS}",
            )
            train, validation = (
                [
                    _read_recording(member)
                    for _, member in sorted(members_by_directory[f"cmu_clips/{split}"].items())
                ]
                for split in ("train", "validation")
            )
            # Recordings at 12 Hz lack fine detail, so they only fill up the training split.
            low_rate_members = members_by_directory["cmu_12hz/train"]
            frame_count = sum(len(recording.positions) for recording in train)
            additional_names = low_rate_members.keys() - members_by_directory["cmu_clips/train"]
            for name in sorted(
                additional_names, key=lambda name: hashlib.sha256(name.encode()).digest()
            ):
                if frame_count < 60 * FPS * TRAINING_MINUTES:
                    train.append(_read_recording(low_rate_members[name]))
                    frame_count += len(train[-1].positions)
        return MotionData.checked(DESCRIPTION, {"train": train, "validation": validation})
