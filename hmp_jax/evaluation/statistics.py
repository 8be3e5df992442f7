"""Confidence intervals of mean errors, by a block bootstrap.

Neighbouring windows are strongly correlated, so the resampling unit is a segment of a recording.
"""

from collections.abc import Sequence
from typing import NamedTuple, TypedDict

import numpy as np
from jaxtyping import Float, Int, Shaped

# An action with at least this many recordings has one segment per recording. That captures the
# variance between recordings, but with fewer of them it leaves too few degrees of freedom.
_MIN_UNSPLIT_RECORDINGS = 8
# Segment length, in window lengths. Longer segments are less correlated, but fewer.
_SEGMENT_WINDOW_LENGTHS = 3
# Bootstrap resamples. More gives a less noisy standard error, and takes more time.
_RESAMPLE_COUNT = 1000


class SegmentErrors(TypedDict):
    """For each segment of one action, its window count and its mean error at each horizon."""

    windows: list[int]
    errors: list[list[float]]


class Interval(NamedTuple):
    mean: float
    low: float
    high: float


def average_by_segment(
    errors: Float[np.ndarray, "window horizon"],
    recordings: Shaped[np.ndarray, " window"],
    start_indices: Int[np.ndarray, " window"],
    window_length: int,
) -> SegmentErrors:
    """Groups one action's windows into contiguous segments, and averages `errors` in each."""
    names, recording_indices = np.unique(recordings, return_inverse=True)
    if len(names) >= _MIN_UNSPLIT_RECORDINGS:
        segment_ids = recording_indices
    else:
        spans = np.zeros(len(names), int)
        np.maximum.at(spans, recording_indices, start_indices + 1)
        min_segment_count = 2 if len(names) == 1 else 1  # a variance needs two segments in total
        segment_counts = np.maximum(
            spans // (_SEGMENT_WINDOW_LENGTHS * window_length), min_segment_count
        )
        local_ids = start_indices * segment_counts[recording_indices] // spans[recording_indices]
        segment_ids = recording_indices * segment_counts.max() + local_ids
    _, segment_indices, window_counts = np.unique(
        segment_ids, return_inverse=True, return_counts=True
    )
    means = [np.bincount(segment_indices, column) / window_counts for column in errors.T]
    return {"windows": window_counts.tolist(), "errors": np.stack(means, 1).round(4).tolist()}


def compute_intervals(actions: Sequence[SegmentErrors]) -> list[Interval]:
    """Returns the 95% interval of the mean over actions, at each horizon.

    The bootstrap gives the standard error. Student's t, with Satterthwaite's degrees of freedom,
    corrects for a small number of segments. The list is empty if an action has only one segment.
    """
    from scipy.special import stdtrit

    degrees_of_freedom = np.array([[len(action["windows"]) - 1] for action in actions])
    if not degrees_of_freedom.all():
        return []
    random = np.random.default_rng(0)
    means = []
    variances = []
    for action in actions:
        window_counts = np.array(action["windows"])
        errors = np.array(action["errors"])
        segment_count = len(window_counts)
        probabilities = np.full(segment_count, 1 / segment_count)
        weights = random.multinomial(segment_count, probabilities, _RESAMPLE_COUNT) * window_counts
        resampled_means = weights @ errors / weights.sum(1, keepdims=True)
        means.append(np.average(errors, 0, window_counts))
        variances.append(resampled_means.var(0) * segment_count / (segment_count - 1) + 1e-18)
    total_variance = np.sum(variances, 0)
    effective_degrees = total_variance**2 / (np.square(variances) / degrees_of_freedom).sum(0)
    half_widths = stdtrit(effective_degrees, 0.975) * np.sqrt(total_variance) / len(actions)
    return [
        Interval(mean, mean - half_width, mean + half_width)
        for mean, half_width in zip(np.mean(means, 0), half_widths, strict=True)
    ]


def estimate_seed_noise(first: Sequence[float], second: Sequence[float]) -> float:
    """Returns the smallest difference of means that a two-sample t-test finds significant at 95%.

    `first` and `second` have one value per seed. Their variance is pooled, so one of them may have
    a single seed. If both do, the variance is unknown and the result is 0.
    """
    from scipy.special import stdtrit

    degrees_of_freedom = len(first) + len(second) - 2
    if not degrees_of_freedom:
        return 0.0
    variance = sum(len(values) * np.var(values) for values in (first, second)) / degrees_of_freedom
    standard_error = np.sqrt(variance * (1 / len(first) + 1 / len(second)))
    return float(stdtrit(degrees_of_freedom, 0.975) * standard_error)


def combine_runs(runs: Sequence[SegmentErrors], weights: Sequence[float]) -> SegmentErrors:
    """Returns a weighted sum of runs on the same segments: a seed mean or a paired difference."""
    errors = np.tensordot(weights, [run["errors"] for run in runs], 1)
    return {"windows": runs[0]["windows"], "errors": errors.tolist()}
