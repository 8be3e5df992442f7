"""The training loop: dispatch compiled steps, log, validate, save, and resume."""

import contextlib
import logging
import math
import signal
import threading
import time
from collections import defaultdict
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import jax
import numpy as np
from etils import epath
from flax import serialization
from jax.experimental import multihost_utils
from jax.sharding import Mesh
from tqdm import tqdm

from hmp_jax._internal import devices
from hmp_jax._internal.errors import require
from hmp_jax.data.windows import WindowTable
from hmp_jax.methods.method import Variables
from hmp_jax.runs.checkpoints import Checkpoint, save_checkpoint
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.run_directory import write_run
from hmp_jax.runs.weights import Tree
from hmp_jax.training.logs import TrainingLog
from hmp_jax.training.step import (
    TrainSpec,
    TrainState,
    compute_state_shapes,
    initialize_state,
    make_train_steps,
)

logger = logging.getLogger(__name__)
_LOG_FLUSH_SECONDS = (
    2.0  # minimum interval between log rewrites; shorter is more current, with more I/O
)
# A longer dispatch amortises its buffer allocation better, and fragments the heap more.
_CPU_DISPATCH_SECONDS = 10.0
_MAX_DEFERRED_SIGNALS = 2
# (variables, whether to validate) -> (validation error or None, reference forecast)
ValidationFunction = Callable[[Variables, bool], tuple[float | None, Tree]]


class Interrupted(KeyboardInterrupt):
    """Training received a signal, saved a checkpoint and stopped."""

    def __init__(self, step: int, signal_number: int) -> None:
        super().__init__(f"Saved at step {step}. Run the same command to resume.")
        self.signal_number = signal_number


@contextlib.contextmanager
def _defer_signals() -> Iterator[list[int]]:
    """Records SIGINT and SIGTERM in the yielded list. The third signal interrupts immediately."""
    received_signals: list[int] = []

    def record_signal(number: int, _: object) -> None:
        received_signals.append(number)
        if len(received_signals) > _MAX_DEFERRED_SIGNALS:
            raise KeyboardInterrupt

    is_main_thread = threading.current_thread() is threading.main_thread()
    signal_numbers = (signal.SIGINT, signal.SIGTERM) if is_main_thread else ()
    previous_handlers = {number: signal.signal(number, record_signal) for number in signal_numbers}
    try:
        yield received_signals
    finally:
        for number, handler in previous_handlers.items():
            signal.signal(number, handler or signal.SIG_DFL)


def _gather_signal(received_signals: list[int]) -> int:
    """Returns the highest signal number that any process has received, or 0."""
    local_signal = np.int32(max(received_signals, default=0))
    return int(
        multihost_utils.process_allgather(local_signal).max()
        if jax.process_count() > 1
        else local_signal
    )


def _make_initial_state(
    spec: TrainSpec, seed: int, checkpoint: Checkpoint | None, initial_variables: Variables | None
) -> TrainState:
    if checkpoint:
        logger.info("Resuming from step %d of %d.", checkpoint.step, spec.steps)
        shapes = initialize_state.eval_shape(spec, np.int32(seed))
        state = serialization.from_state_dict(shapes, checkpoint.state)
    else:
        state = jax.device_get(initialize_state(spec, np.int32(seed)))
        if initial_variables:
            trained = state.trained | {"network": initial_variables["params"]}
            state = state._replace(
                trained=trained, variables=state.variables | dict(initial_variables)
            )
    devices.sync_processes("state")
    return multihost_utils.broadcast_one_to_all(state) if jax.process_count() > 1 else state


def run_steps(
    train_steps: jax.stages.Compiled,
    state: TrainState,
    table: WindowTable,
    steps: range,
    mesh: Mesh,
    dispatch_steps: int | None,
) -> tuple[TrainState, dict[str, float]]:
    """Runs `steps`, and returns the new state and their mean metrics.

    Dispatches of `dispatch_steps` are queued without waiting. If that is None, as on a CPU, each
    lasts about `_CPU_DISPATCH_SECONDS`: while all of XLA's threads are busy, each product leaves a
    task in their queue, and those fragment the heap by tens of MB a second until the call ends.
    """
    step = steps.start
    stride = dispatch_steps or 1
    weighted_metrics = []
    while step_count := min(stride, steps.stop - step):
        step += step_count
        start_time = time.perf_counter()
        end_step = devices.replicate(np.int32(step), mesh)
        with jax.transfer_guard("disallow"):
            state, metrics = train_steps(state, table, end_step)
        weighted_metrics.append((step_count / len(steps), metrics))
        if not dispatch_steps and step < steps.stop:
            jax.block_until_ready(metrics)
            step_seconds = (time.perf_counter() - start_time) / step_count
            stride = devices.broadcast_from_primary(math.ceil(_CPU_DISPATCH_SECONDS / step_seconds))
    means = defaultdict[str, float](float)
    for weight, metrics in jax.device_get(weighted_metrics):
        for name, mean in metrics.items():
            means[name] += weight * float(mean)
    return state, means


def train(
    spec: TrainSpec,
    metadata: RunMetadata,
    table: WindowTable,
    validate: ValidationFunction,
    workdir: epath.Path,
    mesh: Mesh,
    checkpoints: list[Checkpoint],
    initial_variables: Variables | None = None,
) -> list[Checkpoint]:
    """Trains from the latest of `checkpoints` to `spec.steps`, and returns the retained ones.

    Only the primary process has `checkpoints`, and only it writes to `workdir`.
    """
    settings = spec.settings
    is_primary = jax.process_index() == 0
    seed = metadata.config["seed"]
    latest = checkpoints[-1] if checkpoints else None
    step = devices.broadcast_from_primary(latest.step if latest else 0)
    total_seconds = latest.seconds if latest else 0.0

    def save_state(
        state: TrainState, validation_error: float | None, reference_forecast: Tree
    ) -> list[Checkpoint]:
        # An extended run keeps its previous step count until it has a new checkpoint.
        write_run(workdir, metadata, spec.steps)
        tree = serialization.to_state_dict(state)
        checkpoint = Checkpoint(
            step, metadata, tree, total_seconds, validation_error, reference_forecast
        )
        return save_checkpoint(workdir, checkpoint, checkpoints)

    if step >= spec.steps:
        state = _make_initial_state(spec, seed, latest, initial_variables)
        if is_primary and not checkpoints:
            return save_state(state, *validate(state.variables, False))
        return checkpoints

    logger.info("Compiling for %d %s device(s).", mesh.size, jax.default_backend())
    table = devices.replicate(table, mesh)
    example_step = devices.replicate(np.int32(0), mesh)
    shapes, packer = compute_state_shapes(spec, mesh)
    with ThreadPoolExecutor(1) as executor:
        if not latest:  # the initializer also takes seconds to compile, so do that concurrently
            executor.submit(initialize_state, spec, np.int32(seed))
        lowered = make_train_steps(spec, mesh, packer).lower(shapes, table, example_step)
        train_steps = lowered.compile()
    state = _make_initial_state(spec, seed, latest, initial_variables)
    state = devices.replicate(state.convert_weights(packer.pack), mesh)
    dispatch_steps = spec.get_dispatch_steps(mesh)
    devices.sync_processes("compiled")
    with (
        contextlib.closing(TrainingLog(workdir, step))
        if is_primary
        else contextlib.nullcontext() as log,
        tqdm(
            desc=metadata.config["name"],
            total=spec.steps,
            initial=step,
            unit="step",
            mininterval=1,
            disable=not is_primary,
        ) as progress_bar,
        _defer_signals() as received_signals,
    ):
        last_flush_time = 0.0
        while step < spec.steps:
            intervals = (settings.log_every, settings.checkpoint_every)
            end_step = min(spec.steps, *((step // size + 1) * size for size in intervals))
            steps = range(step, end_step)
            start_time = time.perf_counter()
            state, metrics = run_steps(train_steps, state, table, steps, mesh, dispatch_steps)
            elapsed_seconds = time.perf_counter() - start_time
            total_seconds += elapsed_seconds
            windows_per_second = len(steps) * settings.batch_size / elapsed_seconds
            progress_bar.set_postfix_str(
                _format_progress(windows_per_second, metrics), refresh=False
            )
            progress_bar.update(len(steps))
            step = end_step

            row: dict[str, Any] = {"step": step, **metrics}
            row |= spec.method.summary(state.trained["loss"])
            row |= {"seconds": total_seconds, "windows_per_second": windows_per_second}
            is_checkpoint_step = step == spec.steps or step % settings.checkpoint_every == 0
            signal_number = _gather_signal(received_signals)
            state_to_save = None
            validation_error = None
            reference_forecast: Tree = {}
            if is_checkpoint_step or signal_number:
                state_to_save = jax.device_get(state).convert_weights(packer.unpack)
                if is_primary:
                    validation_error, reference_forecast = validate(
                        state_to_save.variables, is_checkpoint_step
                    )
            if validation_error is not None:
                row["validation_mpjpe"] = validation_error
            require(
                all(np.isfinite(leaf).all() for leaf in jax.tree.leaves((row, state_to_save))),
                f"The loss or the weights became NaN or infinite by step {step}. Earlier "
                "checkpoints are intact. Try a value below optimizer.learning_rate="
                f"{spec.optimizer.learning_rate:g} in a new workdir.",
            )
            if log:
                log.add_row(row)
                if state_to_save or time.monotonic() - last_flush_time > _LOG_FLUSH_SECONDS:
                    log.flush()
                    last_flush_time = time.monotonic()
                if state_to_save:
                    checkpoints = save_state(state_to_save, validation_error, reference_forecast)
            if state_to_save:
                devices.sync_processes(f"saved_{step}")
            if signal_number:
                raise Interrupted(step, signal_number)
    return checkpoints


def _format_progress(windows_per_second: float, metrics: dict[str, float]) -> str:
    throughput = f"{windows_per_second:,.0f} windows/s"
    if "train_mpjpe" in metrics:
        return f"{throughput}, {metrics['train_mpjpe']:.1f} mm"
    return f"{throughput}, {metrics['loss']:.3g}"
