"""Crowds and `forecast_along`, comparison_count with the single forecasts that they batch."""

import numpy as np
import pytest
from builders import make_humanoid_bvh

from hmp_jax import Clip, UserError
from hmp_jax.forecasting.adapters import HumanoidAdapter
from hmp_jax.formats.bvh import read_bvh

RIG = read_bvh("a.bvh", make_humanoid_bvh(frames=300).encode())  # in cm, at 60 Hz
WALK = RIG.positions[::2]


def make_clip(positions):
    return Clip(positions, RIG.joint_names, 30, RIG.parents)


def test_crowd_matches_separate_streams(bundled):
    people = {"a": WALK, 7: WALK[20:] * 10 + 500, "late": WALK[40:, :, [2, 1, 0]].copy()}
    people["late"][14:16, 5] = np.nan
    crowd = bundled.crowd(RIG.skeleton, 2)  # a batch smaller than the crowd
    comparison_count = 0
    streams = {key: bundled.stream(RIG.skeleton) for key in people}
    for frame in range(24):
        poses = {key: track[frame] for key, track in people.items() if key != "late" or frame > 3}
        for key, actual in crowd.push(frame / 30, poses).items():
            expected = streams[key].push(frame / 30, poses[key])
            assert (actual is None) == (expected is None) == bool(crowd.lack(key))
            if expected:
                np.testing.assert_allclose(actual.positions, expected.positions, atol=0.05)
                np.testing.assert_allclose(actual.radii, expected.radii, rtol=1e-3)
                comparison_count += 1
    assert comparison_count == 15 + 15 + 11


def test_crowd_evicts_absent_people(bundled):
    crowd = bundled.crowd(RIG.skeleton, 2)
    for frame in range(10):
        crowd.push(frame / 30, {1: WALK[frame]})
    crowd.push(10, {2: WALK[0]})
    assert not crowd.lack(1)
    crowd.push(11, {2: WALK[0]})
    assert crowd.lack(1) == crowd.lack("never pushed") != ""


def test_forecast_along_matches_forecasts_of_prefixes(bundled):
    futures = dict(bundled.forecast_along(RIG, every=3))
    assert list(futures) == list(range(18, 300, 3))  # from 0.3 s on, in more than one batch
    for frame in (150, 297):
        expected = bundled.forecast(RIG.until(frame + 1))
        np.testing.assert_allclose(futures[frame].positions, expected.positions, atol=0.2)
        np.testing.assert_allclose(futures[frame].radii, expected.radii, rtol=0.03)
        assert (futures[frame].fps, futures[frame].joint_names) == (RIG.fps, RIG.joint_names)


def test_forecast_along_skips_the_same_frames_as_a_stream(bundled):
    corrupted = WALK.copy()
    corrupted[50:60] = np.nan
    corrupted[110] += 1e4
    corrupted[130:132, 4] = np.nan
    futures = dict(bundled.forecast_along(make_clip(corrupted), up="y"))
    stream = bundled.stream(RIG.skeleton, up="y")
    stream_futures = {frame: stream.push(frame / 30, pose) for frame, pose in enumerate(corrupted)}
    assert (
        list(futures) == [frame for frame, future in stream_futures.items() if future]
        and 110 not in futures
    )
    for frame in (49, 51, 105, 112, 131):
        assert np.abs(futures[frame].positions - stream_futures[frame].positions).mean() < 0.3


@pytest.mark.parametrize("fault", ["none", "gap", "shift"])
def test_forecast_along_does_not_read_later_frames(bundled, fault):
    """Size and up are measured on all frames, so the later frames vary only in position."""
    positions = WALK[:90].copy()
    if fault == "gap":
        positions[59:61, 4] = np.nan
    if fault == "shift":
        positions[60:] += [10, 0, 0]
    varied = positions.copy()
    varied[61:] += np.arange(1, 30)[:, None, None] * [2, 0, 0]
    expected = dict(bundled.forecast_along(make_clip(positions), 2, up="y"))
    actual = dict(bundled.forecast_along(make_clip(varied), 2, up="y"))
    for frame in range(10, 61, 2):
        np.testing.assert_allclose(actual[frame].positions, expected[frame].positions, atol=0.01)
    assert np.abs(actual[62].positions - expected[62].positions).mean() > 1


def test_forecast_along_validates_before_iteration(bundled):
    with pytest.raises(UserError, match="every"):
        bundled.forecast_along(RIG, every=0)
    with pytest.raises(UserError, match="too short"):
        bundled.forecast_along(RIG.until(5))


def test_size_estimate_ignores_padding():
    past = WALK[:10].copy()
    past[0] *= 1.15
    scales = []
    for padding in (0, 20):
        adapter = HumanoidAdapter(RIG.skeleton, None, None)
        adapter.observe_clip(past, np.concatenate([past[[0] * padding], past]))
        scales.append(adapter.fit_rig(past).scale)
    assert scales[0] == pytest.approx(scales[1])
