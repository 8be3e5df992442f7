"""Assigning detections to people. MediaPipe has no identities, and reorders its detections."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from hmp_jax.formats.mediapipe.landmarks import Landmarks, Pose

# Exceeds any distance between two detections, so that known people are assigned first.
_NEW_PERSON_COST = 1e9


class Detection(NamedTuple):
    pose: Pose  # of `world`
    world: Landmarks
    image: Landmarks | None


def track_people(frames: Sequence[Sequence[Detection]]) -> list[list[Detection | None]]:
    """Returns each person's detection in each frame, by the distance from their previous one."""
    person_count = max(map(len, frames))
    if person_count == 1:
        return [[detections[0] if detections else None for detections in frames]]
    from scipy.optimize import linear_sum_assignment  # slow to import

    tracks: list[list[Detection | None]] = [[None] * len(frames) for _ in range(person_count)]
    latest: list[Detection | None] = [None] * person_count
    for frame, detections in enumerate(frames):
        costs = [[_compute_distance(new, previous) for previous in latest] for new in detections]
        assignment = linear_sum_assignment(np.reshape(costs, (-1, person_count)))
        for index, person in zip(*assignment, strict=True):
            tracks[person][frame] = detections[index]
            latest[person] = detections[index]
    return tracks


def _compute_distance(new: Detection, previous: Detection | None) -> float:
    """World landmarks are centred on the hips, so they distinguish people only by their poses."""
    if previous is None:
        return _NEW_PERSON_COST
    if new.image is None or previous.image is None:
        differences = new.world[:, :3] - previous.world[:, :3]
    else:
        differences = new.image[:, :2] - previous.image[:, :2]
    distances = np.abs(differences[np.isfinite(differences)])
    return float(distances.mean()) if distances.size else _NEW_PERSON_COST
