"""A training run: resolve the config, load the data, train, score and write the outputs."""

import contextlib
import dataclasses
import json
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath
from ml_collections import ConfigDict

from hmp_jax._internal import devices
from hmp_jax._internal.compilation import use_compilation_cache
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.settings import flatten_config
from hmp_jax._internal.storage import (
    RESULTS_FILE,
    RUN_FILE,
    START_WEIGHTS_FILE,
    WEIGHTS_FILE,
    PathLike,
    lock_directory,
    to_absolute_path,
    write_atomically,
)
from hmp_jax.config.datasets import ARRAYS, load_data, load_run_data
from hmp_jax.config.loading import apply_overrides
from hmp_jax.config.spec import DataSettings, Spec, parse_config
from hmp_jax.config.unused_keys import reject_unused_keys
from hmp_jax.data.dataset import MotionData
from hmp_jax.data.windows import WindowTable, build_window_table
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.forecasting.reference_forecast import make_reference_forecast, require_same_code
from hmp_jax.forecasting.rollout import InferenceSpec
from hmp_jax.methods.method import Variables
from hmp_jax.models.task import Normalisation, measure_normalisation
from hmp_jax.runs.checkpoints import Checkpoint, read_checkpoints
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.migrations import make_weights_label
from hmp_jax.runs.run_directory import read_run, write_run
from hmp_jax.runs.weights import Tree, Weights, serialize_weights
from hmp_jax.training.loop import train
from hmp_jax.training.settings import TrainingSettings
from hmp_jax.training.step import TrainSpec, initialize_state
from hmp_jax.workflows import resume
from hmp_jax.workflows.evaluation import (
    fit_calibration,
    make_benchmark,
    make_results,
    score_forecaster,
)
from hmp_jax.workflows.loading import make_inference_spec, select_best_weights


class _PreparedRun(NamedTuple):
    """The inputs of training. Only the primary process has `start_weights` and `stored_run`."""

    spec: Spec
    metadata: RunMetadata
    data: MotionData
    start_weights: Weights | None = None
    stored_run: dict[str, Any] | None = None  # the content of `run.json`, if it existed


@use_compilation_cache()
def train_and_evaluate(
    config: ConfigDict, workdir: PathLike, data: MotionData | None = None
) -> dict[str, Any] | None:
    """Trains a model, or resumes the run in `workdir`, and scores it.

    Args:
        config: as from `get_config` or `base_config`.
        workdir: the run directory.
        data: recordings in memory, instead of the config's TFDS dataset.

    Returns:
        The content of `results.json` in process 0, and None in every other process.

    Raises:
        UserError: for a config that is invalid, or that differs from that of the stored run.
    """
    run_directory = to_absolute_path(workdir)
    is_primary = jax.process_index() == 0
    run = _prepare_run(config, run_directory, data)
    spec = run.spec

    mesh = devices.make_training_mesh(spec.train.batch_size)
    table = _build_training_table(spec.data, spec.frames_per_pass, run.data)
    step_count = _count_steps(spec.train, len(table.spans))
    inference_spec = make_inference_spec(spec, run.metadata)
    train_spec = TrainSpec(
        inference_spec.method, spec.augment, spec.optimizer, spec.train, step_count
    )
    # An invalid model, split or length must be rejected before anything is written.
    initialize_state.eval_shape(train_spec, np.int32(spec.seed))
    benchmark = make_benchmark(spec, run.data)
    has_validation_split = "validation" in run.data.splits
    validation = make_benchmark(spec, run.data, "validation") if has_validation_split else None
    stored_step_count = run.stored_run["steps"] if run.stored_run else 0
    require(
        step_count >= stored_step_count,
        f"The run in {run_directory} is {stored_step_count} steps long, and cannot be shortened "
        f"to {step_count} steps.",
    )

    def validate(variables: Variables, should_score: bool) -> tuple[float | None, Tree]:
        forecast = Forecaster(inference_spec, variables, {}, {}).make_batched_forecast(
            spec.eval.batch_size
        )
        error = None
        if validation and should_score:
            error = validation.compute_validation_error(forecast, spec.train.validation_windows)
        return error, make_reference_forecast(inference_spec, forecast)

    results = None
    with lock_directory(run_directory) if is_primary else contextlib.nullcontext():
        checkpoints = []
        if is_primary:
            checkpoints = _initialize_run(run_directory, run, inference_spec, step_count)
        start_variables = run.start_weights.variables if run.start_weights else None
        checkpoints = train(
            train_spec,
            run.metadata,
            table,
            validate,
            run_directory,
            mesh,
            checkpoints,
            start_variables,
        )
        if is_primary:
            weights, progress = select_best_weights(checkpoints, step_count)
            forecaster = Forecaster(inference_spec, weights.variables, weights.loss, {})
            forecaster.calibration = fit_calibration(
                forecaster, run.data, validation, run.start_weights
            )
            scores, _ = score_forecaster(forecaster, benchmark, spec.seed)
            results = make_results(spec, forecaster, benchmark.description, scores, progress)
            _write_outputs(run_directory, forecaster, results, run.data, spec.eval.batch_size)
    devices.sync_processes("scored")
    return results


def _prepare_run(
    config: ConfigDict, run_directory: epath.Path, data: MotionData | None
) -> _PreparedRun:
    """Resolves the config and loads the data, first in the primary process and then in the others.

    The others may not see the run directory, and must not build the dataset a second time.
    """
    source = str(to_absolute_path(config.data.source)) if config.data.source else ""
    if jax.process_index() != 0:
        message = devices.broadcast_from_primary(None)
        if "error" in message:
            raise UserError(message["error"])
        metadata = RunMetadata.from_json(message)
        if data is None:
            local_config = {"data": metadata.config["data"] | {"source": source}}
            data = load_run_data(local_config, metadata.description, run_directory)
        return _PreparedRun(parse_config(metadata.config), metadata, data)
    dataset = config.data.name if data is None else ARRAYS
    try:
        config = apply_overrides(config, {"data.source": source, "data.name": dataset})
        resolved = resume.resolve_run(config, run_directory)
        data = _load_training_data(resolved, run_directory, data)
        metadata = _make_metadata(resolved, data)
    except UserError as error:
        devices.broadcast_from_primary({"error": str(error)})
        raise
    devices.broadcast_from_primary(metadata.to_json())
    return _PreparedRun(resolved.spec, metadata, data, resolved.start_weights, resolved.stored_run)


def _load_training_data(
    run: resume.ResolvedRun, run_directory: epath.Path, data: MotionData | None
) -> MotionData:
    """Returns `data` or the configured dataset, checked against the stored run or the config."""
    data_config = {"data": run.spec.config["data"]}
    if run.stored_metadata:
        description = run.stored_metadata.description
        if data is None:
            return load_run_data(data_config, description, run_directory)
        data.require_fingerprint(description.fingerprint, run_directory)
        return data
    requested_keys = flatten_config(run.spec.config).keys() - run.restored_keys
    reject_unused_keys(run.spec, keys=requested_keys)  # before a dataset build, which can be slow
    if data is None:
        data = load_data(data_config)
    reject_unused_keys(run.spec, data.description, requested_keys)
    return data


def _make_metadata(run: resume.ResolvedRun, data: MotionData) -> RunMetadata:
    """Returns the metadata of a fine-tuning run, a resumed run or a new run."""
    spec = run.spec
    if run.start_weights and run.start_spec:
        start_metadata = run.start_weights.metadata
        resume.require_same_network(spec, data.description, run.start_spec, start_metadata)
        return RunMetadata(
            spec.config,
            data.description,
            start_metadata.normalisation,
            start=_label_start_weights(spec.train.init, run.start_weights),
            kept_keys=resume.select_inherited_keys(start_metadata.kept_keys),
            training_digests=[*_list_training_digests(data), *start_metadata.training_digests],
        )
    if run.stored_metadata:
        pinned_keys = resume.list_pinned_keys(run.stored_metadata, spec.config)
        return dataclasses.replace(run.stored_metadata, config=spec.config, kept_keys=pinned_keys)
    task = spec.make_task(data.description, Normalisation((), 1, 1, 1, 1))
    table = _build_training_table(spec.data, spec.frames_per_pass, data)
    normalisation = measure_normalisation(task, table)
    return RunMetadata(
        spec.config, data.description, normalisation, training_digests=_list_training_digests(data)
    )


def _list_training_digests(data: MotionData) -> list[str]:
    return [
        recording.short_digest
        for split in ("train", "validation")
        for recording in data.splits.get(split, ())
    ]


def _label_start_weights(init: str, weights: Weights) -> str:
    """Returns a label for `train.init` that contains no local path."""
    if init == "bundled":
        return init
    content = b"".join(weight.tobytes() for weight in jax.tree.leaves(weights.variables))
    return make_weights_label(content)


def _build_training_table(
    settings: DataSettings, frames_per_pass: int, data: MotionData
) -> WindowTable:
    return build_window_table(
        data.split("train"),
        data.description.skeleton.modelled,
        settings.past + frames_per_pass,
        settings.balance,
        settings.padding_frames,
    )


def _count_steps(settings: TrainingSettings, window_count: int) -> int:
    if settings.steps:
        return settings.steps
    steps_per_epoch = max(window_count // settings.batch_size, 1)
    return settings.epochs * steps_per_epoch


def _initialize_run(
    run_directory: epath.Path, run: _PreparedRun, inference_spec: InferenceSpec, step_count: int
) -> list[Checkpoint]:
    """Returns the checkpoints in the locked `run_directory`. Without any, writes a new run."""
    current_run = read_run(run_directory) if (run_directory / RUN_FILE).exists() else None
    require(
        current_run == run.stored_run,
        f"Another process has just changed {run_directory}. Run the command again.",
    )
    checkpoints = read_checkpoints(run_directory, quarantine_corrupt=True)
    if checkpoints:
        latest = checkpoints[-1].weights
        require_same_code(
            inference_spec, latest.variables, latest.reference_forecast, run_directory
        )
        return checkpoints
    if run.start_weights:
        write_atomically(run_directory / START_WEIGHTS_FILE, serialize_weights(run.start_weights))
    write_run(run_directory, run.metadata, step_count)
    return []


def _write_outputs(
    run_directory: epath.Path,
    forecaster: Forecaster,
    results: dict[str, Any],
    data: MotionData,
    batch_size: int,
) -> None:
    """Writes the weights file, the results and the report."""
    from hmp_jax.reporting.report import write_report

    reference = make_reference_forecast(
        forecaster.inference_spec, forecaster.make_batched_forecast(batch_size)
    )
    write_atomically(
        run_directory / WEIGHTS_FILE, serialize_weights(forecaster.to_weights(reference))
    )
    write_atomically(run_directory / RESULTS_FILE, json.dumps(results))
    write_report(run_directory, forecaster, results, data)
