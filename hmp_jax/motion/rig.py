"""An animation rig: joints with rest offsets, posed by channels of positions and Euler angles."""

import dataclasses
import functools

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.kinematics import compute_forward_kinematics
from hmp_jax.motion.skeleton import Skeleton

ChannelValues = Float[np.ndarray, "frame channel"]
Positions = Float[np.ndarray, "frame joint 3"]
Rotations = Float[np.ndarray, "frame joint 3 3"]
_CHUNK_FRAME_COUNT = 2048  # bounds the memory of the rotation matrices; fewer add Python overhead


@dataclasses.dataclass(frozen=True, eq=False)
class Rig:
    """The hierarchy of a BVH file.

    Attributes:
        skeleton: the joints, with each parent before its children.
        offsets: each joint's rest offset from its parent.
        channels: per joint, names such as "xposition" or "zrotation", in the order they apply.
        end_sites: for joints that end a chain, the offset of their bone's tip.
    """

    skeleton: Skeleton
    offsets: Float[np.ndarray, "joint 3"]
    channels: tuple[tuple[str, ...], ...]
    end_sites: dict[int, list[float]] = dataclasses.field(default_factory=dict)

    def with_end_site_joints(self, joints: list[int]) -> "Rig":
        """Appends the End Sites of `joints` as joints. They add no channels."""
        end_site_names = [f"{self.skeleton.names[joint]} (End Site)" for joint in joints]
        return Rig(
            Skeleton((*self.skeleton.names, *end_site_names), (*self.skeleton.parents, *joints)),
            np.array([*self.offsets, *(self.end_sites[joint] for joint in joints)]),
            self.channels + ((),) * len(joints),
        )

    @functools.cached_property
    def _column_specs(self) -> list[tuple[int, int, str]]:
        """Each column's joint, axis and kind."""
        return [
            (joint, "xyz".index(name[0]), name[1:])
            for joint, names in enumerate(self.channels)
            for name in names
        ]

    def get_channel_axes(self, joint: int, kind: str) -> dict[int, int]:
        """Returns the axis by column index, for a joint's "position" or "rotation" channels."""
        first_column = sum(map(len, self.channels[:joint]))
        return {
            column: "xyz".index(name[0])
            for column, name in enumerate(self.channels[joint], first_column)
            if name[1:] == kind
        }

    def compute_local_pose(self, values: ChannelValues) -> tuple[Positions, Rotations]:
        """Returns offsets and rotations relative to the parent.

        A position channel replaces the rest offset. SciPy's `Rotation.from_euler` is four times
        slower on long clips and rounds differently, which can change a dataset's fingerprint.
        """
        offsets = np.repeat(self.offsets[None], len(values), axis=0)
        # As (joint, column, row, frame), so that a rotation about an axis mixes contiguous columns.
        rotations = np.tile(np.eye(3)[..., None], (len(self.offsets), 1, 1, len(values)))
        for channel, (joint, axis, kind) in zip(values.T, self._column_specs, strict=True):
            if kind == "position":
                offsets[:, joint, axis] = channel
            elif channel.any():
                radians = np.radians(channel)
                cos = np.cos(radians)
                sin = np.sin(radians)
                u = rotations[joint, (axis + 1) % 3]
                v = rotations[joint, (axis + 2) % 3]
                u[:], v[:] = cos * u + sin * v, cos * v - sin * u
        return offsets, np.ascontiguousarray(rotations.transpose(3, 0, 2, 1))

    def compute_positions(self, values: ChannelValues) -> Positions:
        """Returns the world positions of the joints for the channel `values`."""
        chunks = []
        for start in range(0, len(values), _CHUNK_FRAME_COUNT):
            local_pose = self.compute_local_pose(values[start : start + _CHUNK_FRAME_COUNT])
            chunks.append(compute_forward_kinematics(self.skeleton.parents, *local_pose)[0])
        return np.concatenate(chunks)

    def without_root_motion(self, values: ChannelValues) -> ChannelValues:
        """Returns a copy of `values` with the root's channels set to zero."""
        values = values.copy()
        values[:, : len(self.channels[0])] = 0
        return values
