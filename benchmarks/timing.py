"""Timing jobs against each other on a machine whose speed may drift."""

import multiprocessing
import os
import platform
import time
from collections.abc import Callable, Mapping
from concurrent.futures import ProcessPoolExecutor
from typing import Any

import jax
import numpy as np

from hmp_jax._internal.devices import count_cpu_cores

Job = Callable[[], object]


def time_job(job: Job) -> float:
    start_time = time.perf_counter()
    job()
    return time.perf_counter() - start_time


def time_interleaved(
    jobs: Mapping[str, Job], round_count: int, repeat_count: int = 1
) -> dict[str, list[float]]:
    """Returns each job's durations in seconds, from round-robin runs that spread drift evenly."""
    times: dict[str, list[float]] = {name: [] for name in jobs}
    for job in jobs.values():  # warm-up
        job()
    for _ in range(round_count):
        for name, job in jobs.items():
            time.sleep(0.1)  # lets the other library's threads stop spinning
            times[name] += [time_job(job) for _ in range(repeat_count)]
    return times


def summarize_latency(times: list[float]) -> dict[str, float]:
    median, p99 = (1000 * np.quantile(times, [0.5, 0.99])).tolist()
    return {"latency_median_ms": median, "latency_p99_ms": p99}


def describe_machine() -> dict[str, Any]:
    device = jax.devices()[0].device_kind
    names = {"platform": platform.platform(), "device": device, "jax": jax.__version__}
    return names | {"cores": count_cpu_cores()}


def run_in_subprocess(function: Callable[..., dict[str, Any]], *arguments: Any) -> dict[str, Any]:
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        return pool.submit(function, *arguments).result()


def pin_to_one_core() -> None:
    """Sets the CPU affinity. Call it before JAX starts, since existing threads keep theirs."""
    if hasattr(os, "sched_setaffinity"):
        os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
