"""Marker sets: looking up markers by label, and estimating hip joints from pelvis markers."""

from collections.abc import Collection

import numpy as np
from jaxtyping import Float

from hmp_jax.motion.labels import parse_label
from hmp_jax.motion.names import CONVENTIONS
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.motion.vectors import compute_lengths, dot, normalize_vectors

# A hip's offsets from the midpoint of the two front markers, as fractions of the distance between
# them (Bell's regression, as gait labs use it).
_HIP_LATERAL_OFFSET = 0.36
_HIP_POSTERIOR_OFFSET = 0.19
_HIP_INFERIOR_OFFSET = 0.30
_MAX_CLUSTER_SIZE = 3  # markers of a segment in a mean; each further one can be occluded too


class MarkerIndex:
    """An index of a skeleton's markers by the meaning of their labels.

    A pattern is `landmark` for a label without a qualifier, `landmark.lateral` for one with that
    qualifier or number, and `landmark.*` for any. The prefix `left:` or `right:` fixes the side,
    and `:` selects the midline. `a+b` is the mean of two patterns, and `a|b` the mean of equally
    many markers from two segments.
    """

    def __init__(self, skeleton: Skeleton, missing_joints: Collection[int] = ()) -> None:
        self._labels = [parse_label(name) for name in skeleton.names]
        self._joints: dict[tuple[str, str], list[int]] = {}
        texts = {(label.side, label.text) for label in self._labels}
        # Of two labels with the same meaning, the shorter has priority.
        for joint in sorted(range(len(skeleton)), key=lambda joint: len(skeleton.names[joint])):
            label = self._labels[joint]
            if joint in missing_joints or not label.landmark:
                continue
            suffixes = ["*", label.qualifier, label.number or "*"]
            if label.is_marker and not label.qualifier:
                suffixes.append("marker")
            if label.text.startswith(label.landmark) and (label.side, "m" + label.text) in texts:
                suffixes.append("lateral")  # `knee` beside `mknee`
            for suffix in set(suffixes):
                pattern = f"{label.landmark}.{suffix}".rstrip(".")
                self._joints.setdefault((label.side, pattern), []).append(joint)

    @property
    def is_marker_set(self) -> bool:
        """Whether names of segments, such as "thigh", denote skin markers and not a rig's bones."""
        has_pelvis_markers = any(label.side and label.landmark == "waist" for label in self._labels)
        return has_pelvis_markers and not self.find("left:foot right:foot")

    def find(self, alternatives: str, side: str = "") -> tuple[int, ...]:
        """Returns the joints of the first of the space-separated `alternatives` that exists."""
        for alternative in alternatives.split():
            if "|" in alternative:
                segments = [self._list_joints(f"{name}.*", side) for name in alternative.split("|")]
                count = min(_MAX_CLUSTER_SIZE, *map(len, segments))
                groups = [self._sort_by_text(segment)[:count] for segment in segments]
            else:
                groups = [self._list_joints(item, side)[:1] for item in alternative.split("+")]
            if all(groups):
                joints = [joint for group in groups for joint in group]
                is_pair = len(joints) == 2 and side and ":" not in alternative
                return tuple(self._sort_by_text(joints) if is_pair else joints)
        return ()

    def find_on_both_sides(self, alternatives: str) -> tuple[tuple[int, ...], tuple[int, ...]]:
        """Returns the left and the right joints of the first alternative that both sides have."""
        for alternative in alternatives.split():
            left, right = (self.find(alternative, side) for side in ("left", "right"))
            if left and right:
                return left, right
        return (), ()

    def find_pelvis_markers(self) -> tuple[int, ...]:
        """Returns the pelvis's left front, right front and back markers; () unless all exist."""
        front, back = CONVENTIONS["pelvis_markers"].values()
        groups = [*self.find_on_both_sides(front), self.find(back)]
        return sum(groups, ()) if all(groups) else ()

    def _list_joints(self, pattern: str, side: str) -> list[int]:
        fixed_side, separator, pattern = pattern.rpartition(":")
        return self._joints.get((fixed_side if separator else side, pattern), [])

    def _sort_by_text(self, joints: list[int]) -> list[int]:
        return sorted(joints, key=lambda joint: self._labels[joint].text)


def estimate_hip_joints(
    markers: Float[np.ndarray, "frame marker 3"], superior: Float[np.ndarray, "frame 3"]
) -> Float[np.ndarray, "frame 2 3"]:
    """Returns the left and the right hip joint.

    Args:
        markers: the positions of the pelvis markers: left front, right front, then the back ones.
        superior: a vector roughly towards the head. The markers alone do not determine that
            direction while the handedness of the axes is unknown.
    """
    front = markers[:, :2].mean(1)
    leftward = markers[:, 0] - markers[:, 1]
    normal = normalize_vectors(np.cross(front - markers[:, 2:].mean(1), leftward))
    upward = normal * np.sign(dot(normal, superior)) * compute_lengths(leftward)[:, None]
    forward = np.cross(leftward, normal)
    centre = front - _HIP_POSTERIOR_OFFSET * forward - _HIP_INFERIOR_OFFSET * upward
    lateral_offset = _HIP_LATERAL_OFFSET * leftward
    return np.stack([centre + lateral_offset, centre - lateral_offset], axis=1)
