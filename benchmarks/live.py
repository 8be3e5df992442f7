"""The latency of a stream, a crowd and `forecast_along` on one core, relative to the network's."""

import itertools
import statistics
from collections import deque
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jaxtyping import Float

import hmp_jax
from benchmarks.timing import Job, pin_to_one_core, time_interleaved
from hmp_jax.retargeting.humanoid import HUMANOID

_FPS = 30
_PERSON_COUNT = 30
_BATCH_SIZE = 64
_WARMUP_FRAMES = 30  # pushed before timing, so that every timed push returns a forecast
# Work per timed job. More reduces the noise of the timer, and lengthens the benchmark.
_PUSH_COUNT = 60
_CROWD_PUSH_COUNT = 20
_WINDOW_COUNT = 640


def _make_walk(forecaster: hmp_jax.Forecaster, frame_count: int) -> Float[np.ndarray, "frame 17 3"]:
    """Returns the mean pose at 900 mm/s, with sinusoidal joint motion and 2 mm of noise."""
    rng = np.random.default_rng(0)
    times = np.arange(frame_count)[:, None, None] / _FPS
    oscillation = 20 * np.sin(rng.uniform(2, 6, (17, 3)) * times + rng.normal(size=(17, 3)))
    mean_pose = np.array(forecaster.inference_spec.metadata.normalisation.mean_pose)
    return mean_pose + oscillation + times * [0, 0, 900] + rng.normal(0, 2, oscillation.shape)


def _make_iteration_job(iterator: Iterator[Any], item_count: int) -> Job:
    return lambda: deque(itertools.islice(iterator, item_count), 0)


def measure_live() -> dict[str, Any]:
    pin_to_one_core()
    forecaster = hmp_jax.load()
    walk = _make_walk(forecaster, 18_000)
    pasts = np.array(
        [walk[start : start + forecaster.past] for start in range(_BATCH_SIZE)], np.float32
    )
    stream = forecaster.stream(HUMANOID)
    crowd = forecaster.crowd(HUMANOID, _PERSON_COUNT)
    clip = hmp_jax.Clip(walk, HUMANOID.names, _FPS, HUMANOID.parents)

    # A push without a forecast skips the network, so timing it would understate the latency.
    def push_to_stream(frame: int) -> None:
        if not stream.push(frame / _FPS, walk[frame]) and frame >= _WARMUP_FRAMES:
            raise RuntimeError(f"The stream has no forecast at frame {frame}: {stream.lack}")

    def push_to_crowd(frame: int) -> None:
        forecasts = crowd.push(frame / _FPS, dict(enumerate(walk[frame::100][:_PERSON_COUNT])))
        for person, forecast in forecasts.items():
            if not forecast and frame >= _WARMUP_FRAMES:
                reason = crowd.lack(person)
                raise RuntimeError(f"Person {person} has no forecast at frame {frame}: {reason}")

    def make_network_job(past: np.ndarray, call_count: int) -> Job:
        return lambda: [jax.device_get(forecaster.with_radii(past)) for _ in range(call_count)]

    for frame in range(_WARMUP_FRAMES):
        push_to_stream(frame)
        push_to_crowd(frame)
    stream_pushes = map(push_to_stream, itertools.count(_WARMUP_FRAMES))
    crowd_pushes = map(push_to_crowd, itertools.count(_WARMUP_FRAMES))
    clip_forecasts = forecaster.forecast_along(clip)
    # Each job, with the number of pushes or windows by which its duration is divided.
    jobs = {
        "network": (make_network_job(pasts[0], _PUSH_COUNT), _PUSH_COUNT),
        "push": (_make_iteration_job(stream_pushes, _PUSH_COUNT), _PUSH_COUNT),
        f"crowd of {_PERSON_COUNT}": (
            _make_iteration_job(crowd_pushes, _CROWD_PUSH_COUNT),
            _CROWD_PUSH_COUNT,
        ),
        "batched network": (make_network_job(pasts, _WINDOW_COUNT // _BATCH_SIZE), _WINDOW_COUNT),
        "forecast_along": (_make_iteration_job(clip_forecasts, _WINDOW_COUNT), _WINDOW_COUNT),
    }
    durations = time_interleaved({name: job for name, (job, _) in jobs.items()}, 9)
    latencies = {
        name: 1000 * statistics.median(durations[name]) / count for name, (_, count) in jobs.items()
    }
    return {
        "ms": latencies,
        "push_over_network": latencies["push"] / latencies["network"],
        "along_share_of_batched_rate": latencies["batched network"] / latencies["forecast_along"],
    }
