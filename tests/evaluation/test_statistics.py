import numpy as np
import pytest
from scipy.signal import lfilter
from scipy.stats import ttest_ind

from hmp_jax.evaluation.statistics import average_by_segment, compute_intervals, estimate_seed_noise

TRIAL_COUNT = 300


@pytest.mark.parametrize(
    ("lengths_by_action", "recording_std"),
    [
        ([[1400, 1200]] * 15, 0.0),
        ([[250], [170], [48], [240], [146]], 0.0),
        ([[60, 90, 130, 200, 400] * 4], 1.0),
    ],
    ids=["Human3.6M sizes", "CMU-5 sizes", "variance between recordings"],
)
def test_intervals_cover_true_mean_of_autocorrelated_errors(lengths_by_action, recording_std):
    random = np.random.default_rng(0)
    correlation = np.exp(-1 / 15)  # the correlation time is about half a window

    def simulate_action(lengths):
        """Returns segments of AR(1) errors with mean 50, with one column per trial."""
        innovations = [random.normal(size=(length + 100, TRIAL_COUNT)) for length in lengths]
        recordings = [
            lfilter([np.sqrt(1 - correlation**2)], [1, -correlation], noise, axis=0)[100:]
            + recording_std * noise[0]
            for noise in innovations
        ]
        errors = 50 + 10 * np.concatenate(recordings)
        recording_indices = np.repeat(range(len(lengths)), lengths)
        start_indices = np.concatenate([np.arange(length) for length in lengths])
        return average_by_segment(errors, recording_indices, start_indices, 35)

    intervals = compute_intervals([simulate_action(lengths) for lengths in lengths_by_action])
    _, low, high = np.transpose(intervals)
    coverage = ((low < 50) & (high > 50)).mean()
    assert 0.9 <= coverage <= 0.985


def test_single_window_has_no_interval():
    segments = average_by_segment(np.ones((1, 6)), np.array(["a"]), np.array([0]), 35)
    assert compute_intervals([segments]) == []


@pytest.mark.parametrize("second", [[0.0], [-0.3, 0.3]])
def test_seed_noise_is_the_t_test_threshold_at_five_percent(second):
    first = [-1.0, 0.2, 0.8]
    shifted = np.add(second, estimate_seed_noise(first, second))
    assert ttest_ind(first, shifted).pvalue == pytest.approx(0.05)
