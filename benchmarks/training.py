"""The training throughput and forecast latency of each model."""

import resource
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from ml_collections import ConfigDict

from benchmarks.timing import Job, pin_to_one_core, summarize_latency, time_interleaved, time_job
from hmp_jax import get_config
from hmp_jax._internal import devices
from hmp_jax.data.dataset import Recording
from hmp_jax.data.windows import WindowTable, build_window_table
from hmp_jax.training.loop import run_steps
from hmp_jax.training.step import compute_state_shapes, initialize_state, make_train_steps
from hmp_jax.workflows.costs import make_placeholder_specs, make_untrained_forecaster

EPOCH_WINDOW_COUNT = 180_000  # Human3.6M's training split


def make_matmul_job() -> tuple[Job, float]:
    """Returns a job of large matrix products in the training dtype, and its work in GFLOP."""
    is_cpu = jax.default_backend() == "cpu"
    size = 2048 if is_cpu else 8192
    matrix = jax.numpy.ones((size, size), "float32" if is_cpu else "bfloat16")
    matmul = jax.jit(jax.numpy.matmul)
    return lambda: [matmul(matrix, matrix).block_until_ready() for _ in range(8)], size**3 * 16e-9


def make_random_table(config: ConfigDict) -> WindowTable:
    rng = np.random.default_rng(0)
    task = make_placeholder_specs(config)[0].method.task
    shape = len(task.skeleton), 3
    random_walk = rng.normal(0, 150, shape) + rng.normal(0, 5, (5000, *shape)).cumsum(0)
    return build_window_table(
        [Recording("", random_walk.astype("f"))], np.arange(shape[0]), task.length
    )


def make_training_job(config: ConfigDict) -> tuple[Callable[[int], None], float]:
    """Returns a function that runs `step_count` train steps, and the compile time in seconds."""
    train_spec = make_placeholder_specs(config, 10**6)[1]
    mesh = devices.make_training_mesh(config.train.batch_size)
    packer = compute_state_shapes(train_spec, mesh)[1]
    state = jax.device_get(initialize_state(train_spec, np.int32(0))).convert_weights(packer.pack)
    state, table = devices.replicate((state, make_random_table(config)), mesh)
    start_time = time.perf_counter()
    program = make_train_steps(train_spec, mesh, packer).lower(state, table, np.int32(0)).compile()

    def train(step_count: int) -> None:
        nonlocal state
        step = int(state.step)
        state, _ = run_steps(
            program,
            state,
            table,
            range(step, step + step_count),
            mesh,
            train_spec.get_dispatch_steps(mesh),
        )

    return train, time.perf_counter() - start_time


def measure_model(model: str) -> dict[str, float]:
    """Must run in a separate process, so that compile time and memory are only this model's."""
    config = get_config(f"{model}:h36m")
    devices.configure_cpu_devices(config.train.batch_size)
    train, compile_seconds = make_training_job(config)
    train(1)
    # `train.log_every` steps per job, or fewer if those take more than 4 s.
    step_count = int(np.clip(4 / time_job(lambda: train(1)), 1, config.train.log_every))
    matmul_job, gflop = make_matmul_job()
    times = time_interleaved({"train": lambda: train(step_count), "products": matmul_job}, 5)
    rate = step_count * config.train.batch_size / statistics.median(times["train"])
    matrix_rate = gflop / statistics.median(times["products"])

    forecaster = make_untrained_forecaster(config)
    frames = make_random_table(config).frames
    batch = np.asarray(frames[np.arange(64)[:, None] + np.arange(forecaster.past)])
    latencies = time_interleaved({"": lambda: np.asarray(forecaster(batch[0]))}, 1, 200)[""]
    batch_seconds = min(time_interleaved({"": lambda: np.asarray(forecaster(batch))}, 1, 2)[""])
    forward_cost: Any = (
        jax.jit(forecaster.inference_spec.method.forecast)
        .lower(forecaster.variables, batch[:1])
        .cost_analysis()
    )
    pass_count = 3 * (1 + config.td2ip.inverse)  # a backward pass costs two forward ones
    rss_unit_bytes = 1 if sys.platform == "darwin" else 1024
    peak_rss = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * rss_unit_bytes
    peak_bytes = (jax.local_devices()[0].memory_stats() or {}).get("peak_bytes_in_use", peak_rss)
    window_flops = pass_count * (forward_cost or {}).get("flops", 0)
    return {
        "batch_size": config.train.batch_size,
        "train_windows_per_second": rate,
        "epoch_seconds": EPOCH_WINDOW_COUNT / rate,
        "matrix_gflops": matrix_rate,
        "matrix_rate_share": rate * window_flops / 1e9 / matrix_rate,
        **summarize_latency(latencies),
        "forecast_windows_per_second": len(batch) / batch_seconds,
        "compile_seconds": compile_seconds,
        "peak_memory_mb": peak_bytes / 2**20,
    }


def measure_step_rate(one_core: bool) -> dict[str, float]:
    """Returns a small network's steps/s on one core, or on all with and without a busy process."""
    if one_core:
        pin_to_one_core()
    overrides = {
        "method.name": "supervised",
        "model.width": 64,
        "model.blocks": 4,
        "model.vectors": 16,
    }
    config = get_config("joint_attention:h36m", overrides)
    devices.configure_cpu_devices(config.train.batch_size)
    train, _ = make_training_job(config)

    def train_under_contention() -> None:
        with subprocess.Popen([sys.executable, "-c", "while True: pass"]) as process:
            try:
                train(25)
            finally:
                process.kill()

    jobs: dict[str, Job] = {"one core" if one_core else "all cores": lambda: train(25)}
    if not one_core:
        jobs["beside a busy process"] = train_under_contention
    return {
        name: 25 / statistics.median(times) for name, times in time_interleaved(jobs, 5).items()
    }
