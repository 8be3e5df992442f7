"""Finding recordings that share motion, at any rate, speed, unit, origin, axes or joint order.

Each recording is reduced to its body's shape over time, and cut into one-second descriptors at
times that depend only on the motion. Copies are thus cut identically, and their descriptors are
neighbours in a k-d tree. Nearly equal descriptors prove a copy. Noise or another speed moves them
as far apart as those of two performances, so the nearest recordings are also aligned and compared.
"""

import functools
from collections import Counter
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from jaxtyping import Bool, Float

from hmp_jax.data.time_alignment import Alignment, Trajectory, is_same_performance
from hmp_jax.motion.resampling import change_frame_rate
from hmp_jax.motion.skeleton import Skeleton
from hmp_jax.retargeting.matching import find_parts, list_missing_parts

Frames = Float[np.ndarray, "frame joint 3"]
Shapes = Float[np.ndarray, "frame feature"]
Descriptors = Float[np.ndarray, "descriptor sample feature"]
_FPS = 30.0
_BLUR_SECONDS = 0.07  # more hides jitter and a low frame rate, but also real differences
_DESCRIPTOR_SECONDS = 1.0  # longer descriptors are more specific, but miss short overlaps
_SAMPLE_COUNT = 9  # per descriptor
_FEATURE_COUNT = 12  # per sample
_MIN_STEP = (
    0.004  # a smaller step between samples, relative to the mean feature, counts as no motion
)
# Copies differ by at most this fraction of their median step. In CMU Mocap a copy at 12 Hz differs
# by about 0.02, and the two most similar recordings by 0.12.
_TOLERANCE = 0.07
_ROUNDING_TOLERANCE = 0.0015  # the minimum tolerance, which covers the rounding of slow motion
_TREE_DIMENSION = 12  # principal components; more give fewer false neighbours, but a slower tree
_MAX_JOINT_COUNT = 16  # of a non-human body's trajectory
# Speed ratios at which copies are searched; each covers about 10% to either side. Between them
# they cover a mix-up of 24, 25 and 30 Hz, and of 30 with 50 or 60 Hz.
_SPEEDS = (1.0, 1.22, 1.67, 2.0)
# More queries, neighbours and candidates find a copy among more similar motion, but are slower.
_MIN_QUERY_COUNT = 8  # per segment and speed
_QUERY_SECONDS = 3.0  # between the queries of a long segment
_NEIGHBOUR_COUNT = 16
_CANDIDATE_COUNT = 3  # aligned per segment
_MAX_CANDIDATE_DISTANCE = 0.6  # in the descriptor's median step


class Segment(NamedTuple):
    """The features of a motion segment without gaps, at `_FPS`."""

    shapes: Shapes
    trajectory: Trajectory
    has_limbs: bool  # if so, the trajectory has six left joints, then the six right ones


def describe_segment(positions: Frames, fps: float, skeleton: Skeleton) -> Segment:
    """Returns the body's shape over time, and the positions of some of its joints."""
    if limbs := _find_limb_joints(skeleton):
        points = change_frame_rate(positions[:, limbs], fps, _FPS)
        shapes = _compute_limb_angles(points)
    else:
        # A static root only marks the origin, and distances to it would dominate the others.
        is_body_joint = np.ptp(positions, axis=0).any(1) | (np.array(skeleton.parents) >= 0)
        points = change_frame_rate(
            positions[:, is_body_joint if is_body_joint.any() else ~is_body_joint], fps, _FPS
        )
        shapes = _compute_centroid_distances(points)
        points = points[:, :: (points.shape[1] - 1) // _MAX_JOINT_COUNT + 1]
    trajectory = points - points.mean((0, 1))  # for float32's precision
    return Segment(shapes, trajectory.astype(np.float32), bool(limbs))


def find_overlapping_pairs(recordings: Sequence[Sequence[Segment]]) -> set[tuple[int, int]]:
    """Returns pairs of indices of recordings that share motion: enough to connect all copies."""
    segments = [segment for recording in recordings for segment in recording]
    descriptor_sets = [_extract_descriptors(segment.shapes) for segment in segments]
    if sum(len(centres) for _, centres in descriptor_sets) < 2:
        return set()
    recording_indices = np.repeat(
        np.arange(len(recordings)), [len(recording) for recording in recordings]
    )
    index = _DescriptorIndex(descriptor_sets)
    pairs = {(recording_indices[a], recording_indices[b]) for a, b in index.find_equal_pairs()}
    for first, segment in enumerate(segments):
        for second, alignment in index.find_candidates(
            segment, recording_indices == recording_indices[first]
        ):
            pair = recording_indices[first], recording_indices[second]
            is_known = pair in pairs or pair[::-1] in pairs
            if not is_known and _is_copy(segment, segments[second], alignment):
                pairs.add(pair)
    return {(int(first), int(second)) for first, second in pairs if first != second}


class _DescriptorIndex:
    """The descriptors of all segments, in a k-d tree of their principal components."""

    def __init__(
        self, descriptor_sets: Sequence[tuple[Descriptors, Float[np.ndarray, " descriptor"]]]
    ) -> None:
        from scipy.spatial import KDTree  # slow to import, and only builds need it

        descriptors = np.concatenate([descriptors for descriptors, _ in descriptor_sets])
        self._centres = np.concatenate([centres for _, centres in descriptor_sets])
        self._segment_indices = np.repeat(
            np.arange(len(descriptor_sets)), [len(c) for _, c in descriptor_sets]
        )
        self._median_steps = np.median(_compute_steps(descriptors), axis=1)
        self._vectors = descriptors.reshape(len(descriptors), -1)
        # A projection only shortens distances, so the tree loses no match.
        axes = np.linalg.eigh(np.cov(self._vectors[:: len(descriptors) // 10000 + 1].T))[1]
        self._axes = axes[:, -_TREE_DIMENSION:].astype(np.float32)
        self._tree = KDTree(self._vectors @ self._axes)

    def find_equal_pairs(self) -> Iterator[tuple[int, int]]:
        """Yields pairs of indices of segments that have nearly equal descriptors."""
        vectors = self._vectors
        radii = (
            np.maximum(_TOLERANCE * self._median_steps, _ROUNDING_TOLERANCE)
            * vectors.shape[1] ** 0.5
        )
        is_matched = np.zeros(len(vectors), bool)  # skipped, or many copies cost quadratic time
        for batch in np.array_split(np.arange(len(vectors)), len(vectors) // 100 + 1):
            batch = batch[~is_matched[batch]]
            neighbourhoods = self._tree.query_ball_point(self._tree.data[batch], radii[batch])
            for index, neighbours in zip(batch, neighbourhoods, strict=True):
                if len(neighbours) > 1 and not is_matched[index]:
                    distances = np.linalg.norm(vectors[neighbours] - vectors[index], axis=1)
                    matches = np.compress(distances < radii[index], neighbours)
                    is_matched[matches] = True
                    for other in set(self._segment_indices[matches]):
                        yield self._segment_indices[index], other

    def find_candidates(
        self, segment: Segment, is_excluded: Bool[np.ndarray, " segment"]
    ) -> list[tuple[int, Alignment]]:
        """Returns the segments that are most often nearest to `segment`, with an alignment each."""
        query_count = max(round(len(segment.shapes) / _FPS / _QUERY_SECONDS), _MIN_QUERY_COUNT)
        votes = Counter[tuple[int, float]]()
        best_matches: dict[tuple[int, float], tuple[float, Alignment]] = {}
        for speed in _SPEEDS:
            queries, centres = _extract_descriptors(segment.shapes, speed, query_count)
            vectors = queries.reshape(len(queries), self._vectors.shape[1])
            count = min(_NEIGHBOUR_COUNT, len(self._vectors))
            # With eps, the search is approximate and several times faster.
            neighbours = self._tree.query(vectors @ self._axes, count, eps=2)[1]
            distances = np.sqrt(((self._vectors[neighbours] - vectors[:, None]) ** 2).mean(-1))
            distances /= self._median_steps[neighbours]
            distances[is_excluded[self._segment_indices[neighbours]]] = np.inf
            for query, column in enumerate(distances.argmin(1)):
                distance = float(distances[query, column])
                if distance < _MAX_CANDIDATE_DISTANCE:
                    neighbour = neighbours[query, column]
                    key = int(self._segment_indices[neighbour]), speed
                    votes[key] += 1
                    match = distance, Alignment(centres[query], self._centres[neighbour], 1 / speed)
                    best_matches[key] = min(best_matches.get(key, match), match)
        ranking = sorted(votes, key=lambda key: best_matches[key][0] / votes[key])
        return [(key[0], best_matches[key][1]) for key in ranking[:_CANDIDATE_COUNT]]


def _is_copy(first: Segment, second: Segment, alignment: Alignment) -> bool:
    if first.trajectory.shape[1] != second.trajectory.shape[1]:
        return False
    joint_orders = [np.arange(second.trajectory.shape[1])]
    if second.has_limbs:
        joint_orders.append(np.roll(joint_orders[0], 6))  # the mirror image
    return any(
        is_same_performance(first.trajectory, second.trajectory[:, order], alignment)
        for order in joint_orders
    )


def _extract_descriptors(
    shapes: Shapes, speed: float = 1.0, max_count: int | None = None
) -> tuple[Descriptors, Float[np.ndarray, " descriptor"]]:
    """Returns the seconds at `speed` in which the shape keeps changing, and their centres."""
    from scipy.ndimage import gaussian_filter1d  # slow to import, and only builds need it

    shapes = gaussian_filter1d(shapes, _BLUR_SECONDS * _FPS * speed, axis=0, mode="nearest")
    last_frame = len(shapes) - 1
    span = min(_DESCRIPTOR_SECONDS * _FPS * speed, last_frame)
    starts = np.append(_find_landmarks(shapes.mean(1)) - span / 2, 0)
    starts = starts[(starts >= 0) & (starts <= last_frame - span)]
    if max_count:
        starts = np.sort(starts)[:: max(len(starts) // max_count, 1)]
    frames = starts[:, None] + np.linspace(0, span, _SAMPLE_COUNT)
    descriptors = np.stack([np.interp(frames, np.arange(last_frame + 1), f) for f in shapes.T], -1)
    descriptors /= descriptors.mean((1, 2), keepdims=True) + 1e-30
    # Nearly every step must move, so that a jump from a T-pose to a still pose does not count.
    is_moving = np.sort(_compute_steps(descriptors))[:, 1] > _MIN_STEP
    return descriptors[is_moving].astype(np.float32), starts[is_moving] + span / 2


@functools.lru_cache(16)
def _find_limb_joints(skeleton: Skeleton) -> list[int]:
    """Returns three joints for each of a person's four limbs, or [] for another body."""
    match = find_parts(skeleton)
    if list_missing_parts(match):
        return []
    parts = ("hip", "knee", "ankle", "shoulder", "elbow", "wrist")
    return [match[f"{side}_{part}"][0] for side in ("left", "right") for part in parts]


def _compute_limb_angles(limbs: Float[np.ndarray, "frame 12 3"]) -> Shapes:
    """Returns angles between bones, as chord lengths. They do not depend on proportions."""
    bones = np.diff(limbs.reshape(-1, 4, 3, 3), axis=2).reshape(-1, 2, 4, 3)
    bones /= np.linalg.norm(bones, axis=-1, keepdims=True) + 1e-30
    thigh, shin, arm, forearm = range(4)
    same_side = bones[:, :, [thigh, arm, thigh]] - bones[:, :, [shin, forearm, arm]]
    across = bones[:, :, [thigh, arm, shin]] - bones[:, ::-1, [shin, forearm, forearm]]
    chords = np.linalg.norm(np.concatenate([same_side, across], axis=2), axis=-1)
    return np.sort(chords, axis=1).reshape(-1, _FEATURE_COUNT)  # sorted for mirror invariance


def _compute_centroid_distances(points: Frames) -> Shapes:
    """Returns the distances from the centroid, sorted for invariance to the joint order."""
    radii = np.sort(np.linalg.norm(points - points.mean(1, keepdims=True), axis=-1))
    return radii[:, np.linspace(0, points.shape[1] - 1, _FEATURE_COUNT).round().astype(int)]


def _find_landmarks(curve: Float[np.ndarray, " frame"]) -> Float[np.ndarray, " landmark"]:
    """Returns the fractional frame indices of the curve's extrema and inflection points."""
    times = []
    for order in (1, 2):
        difference = np.diff(curve, order)
        indices = np.flatnonzero(difference[:-1] * difference[1:] < 0)
        times.append(
            indices
            + order / 2
            + difference[indices] / (difference[indices] - difference[indices + 1])
        )
    return np.concatenate(times)


def _compute_steps(descriptors: Descriptors) -> Float[np.ndarray, "descriptor step"]:
    return np.sqrt((np.diff(descriptors, axis=1) ** 2).mean(-1))
