"""Scoring and calibration of trained weights, under the run's protocol or with overrides."""

import contextlib
import dataclasses
import functools
import hashlib
import io
import json
import re
from collections.abc import Mapping
from typing import Any

import jax
import numpy as np
from etils import epath
from jaxtyping import Array, Float
from ml_collections import ConfigDict

from hmp_jax._internal.compilation import jit_for_platform, use_compilation_cache
from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.settings import flatten_config
from hmp_jax._internal.storage import (
    RESULTS_FILE,
    PathLike,
    require_safe_output,
    to_absolute_path,
    write_atomically,
    write_output,
)
from hmp_jax.config.datasets import load_data, load_run_data
from hmp_jax.config.loading import apply_overrides
from hmp_jax.config.spec import Spec, parse_config
from hmp_jax.config.unused_keys import find_unused_keys, reject_unused_keys
from hmp_jax.data.dataset import Description, MotionData
from hmp_jax.data.split_directories import parse_directory_splits
from hmp_jax.evaluation.benchmark import Benchmark
from hmp_jax.evaluation.diversity import DiversityMetrics
from hmp_jax.evaluation.protocol import EvaluationSettings
from hmp_jax.forecasting import uncertainty
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.motion.geometry import length
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.migrations import add_format_version
from hmp_jax.runs.run_directory import read_results, read_run
from hmp_jax.runs.weights import Tree, Weights, read_weights
from hmp_jax.workflows.loading import (
    find_weights_file,
    make_forecaster,
    make_inference_spec,
    parse_stored_config,
    restore_run,
)

Errors = Float[np.ndarray, "window frame"]
_MAX_CALIBRATION_WINDOWS = 4096  # more give less noisy radii, and take longer
_MIN_CALIBRATION_SECONDS = 60  # of validation data; radii from a few seconds are far too narrow
_MAX_FILE_LABEL_LENGTH = 200  # characters; file systems limit a name to 255 bytes
_SCORE_NEUTRAL_KEYS = ("name", "data.source", "data.allow_partial", "eval.batch_size")
_CLIP_READER_KEYS = ("data.layout", "data.source_fps", "data.body_model")


@jit_for_platform
def _compute_features_and_errors(
    forecaster: Forecaster, past: Array, target: Array
) -> tuple[Array, Array]:
    predicted, log_errors = forecaster.inference_spec.predict_with_errors(
        forecaster.variables, past
    )
    features = uncertainty.compute_error_features(past, predicted, log_errors)
    return features, length(predicted - target)


@functools.partial(jit_for_platform, static_argnums=4)
def _sample_windows(
    forecaster: Forecaster, past: Array, window_indices: Array, seed: int, sample_count: int
) -> Array:
    """Derives each window's key from its index, so that samples do not depend on batching."""
    keys = jax.vmap(jax.random.fold_in, (None, 0))(jax.random.key(seed), window_indices)
    return jax.vmap(lambda past, key: forecaster.sample(past, key, sample_count))(past, keys)


def make_benchmark(spec: Spec, data: MotionData, split: str | None = None) -> Benchmark:
    """Returns the benchmark of `spec.eval` or, with a `split`, all its windows without noise."""
    settings = EvaluationSettings(split, batch_size=spec.eval.batch_size) if split else spec.eval
    require(
        settings.split != "all" or "all" in data.splits,
        "eval.split=all would score the training data. It is valid only if data.source is another "
        "directory of clips.",
    )
    return Benchmark(
        data,
        settings,
        spec.data.past,
        spec.data.future,
        spec.data.holdout,
        spec.data.padding_frames,
    )


def score_forecaster(
    forecaster: Forecaster, benchmark: Benchmark, seed: int
) -> tuple[dict[str, Any], Errors]:
    """Returns the scores on `benchmark`, and each window's errors. `seed` is for sampling."""
    batch_size = benchmark.settings.batch_size
    sample_count = benchmark.settings.samples
    forecast = forecaster.make_batched_forecast(batch_size)
    scores, errors = benchmark.score(forecast)
    if sample_count <= 1:
        return scores, errors
    diversity = DiversityMetrics(benchmark)
    unit_mm = np.float32(benchmark.description.unit_mm)
    for indices in benchmark.split_into_batches(np.arange(len(benchmark))):
        past = benchmark.get_observed_poses(indices) / unit_mm
        if forecaster.inference_spec.method.can_sample:
            padded_past = np.resize(past, (batch_size, *past.shape[1:]))
            padded_indices = np.resize(indices, batch_size)
            futures = _sample_windows(forecaster, padded_past, padded_indices, seed, sample_count)
            futures = futures[: len(indices)]
        else:
            futures = forecast(past)
        diversity.add(indices, benchmark.to_modelled_mm(futures, len(indices)))
    return scores | {"diverse": diversity.compute_scores()}, errors


def make_results(
    spec: Spec,
    forecaster: Forecaster,
    description: Description,
    scores: Mapping[str, Any],
    progress: Mapping[str, Any],
) -> dict[str, Any]:
    """Returns the content of `results.json`. `description` is that of the scored dataset."""
    parameters = jax.tree.leaves(forecaster.variables.get("params"))
    run = {
        "name": spec.name,
        "seed": spec.seed,
        **progress,
        "frames_per_pass": spec.frames_per_pass,
        "parameters": sum(parameter.size for parameter in parameters),
        "config": json.loads(
            json.dumps(forecaster.inference_spec.metadata.without_private_fields().config)
        ),
        "inert_keys": sorted(find_unused_keys(spec, description)),
        **forecaster.summary,
    }
    return add_format_version("results", {"run": run, **scores})


def fit_calibration(
    forecaster: Forecaster,
    data: MotionData,
    validation: Benchmark | None,
    start_weights: Weights | None,
) -> Tree:
    """Fits the prediction radii on the validation split. Without one, the result is empty.

    With under `_MIN_CALIBRATION_SECONDS` of validation data, a fine-tuning run reuses the radii of
    `start_weights`, and has none if those weights are no longer available.
    """
    frame_count = sum(len(recording.positions) for recording in data.splits.get("validation", ()))
    is_too_short = frame_count < _MIN_CALIBRATION_SECONDS * data.description.fps
    if is_too_short and start_weights and start_weights.calibration:
        return start_weights.calibration
    is_start_unavailable = bool(forecaster.inference_spec.metadata.start) and not start_weights
    if not validation or (is_too_short and is_start_unavailable):
        return {}
    joints = data.description.skeleton.modelled
    feature_batches = []
    error_batches = []
    for indices in validation.split_into_batches(
        validation.select_evenly_spaced_windows(_MAX_CALIBRATION_WINDOWS)
    ):
        padded_indices = np.resize(indices, validation.settings.batch_size)
        past = validation.get_observed_poses(padded_indices)[:, :, joints]
        target = validation.get_target_poses(padded_indices, range(validation.future))[:, :, joints]
        features, errors = _compute_features_and_errors(forecaster, past, target)
        feature_batches.append(np.asarray(features)[: len(indices)])
        error_batches.append(np.asarray(errors)[: len(indices)])
    return uncertainty.calibrate_radii(
        np.concatenate(feature_batches), np.concatenate(error_batches)
    )


def write_errors(path: PathLike, benchmark: Benchmark, errors: Errors) -> None:
    """Writes `errors` as NPZ, with each window's first frame, action and recording."""
    buffer = io.BytesIO()
    np.savez(
        buffer,
        errors=errors,
        first_frame=benchmark.start_indices,
        action=benchmark.actions,
        recording=benchmark.recordings,
    )
    write_output(path, buffer.getvalue())


def shorten_file_label(label: str) -> str:
    """Returns `label`, or its hash if it is too long for a file name."""
    if len(label) < _MAX_FILE_LABEL_LENGTH:
        return label
    return hashlib.sha256(label.encode()).hexdigest()[:8]


def _make_variant_path(run_directory: epath.Path, changes: Mapping[str, Any]) -> epath.Path:
    assignments = ",".join(f"{key}={value}" for key, value in sorted(changes.items()))
    label = shorten_file_label(re.sub(r"[^\w.=,-]+", "_", assignments))
    return run_directory / f"results_{label}.json"


def _apply_evaluation_overrides(
    stored_spec: Spec, overrides: Mapping[str, Any], is_humanoid: bool, is_weights_file: bool
) -> tuple[ConfigDict, dict[str, Any]]:
    """Returns the stored config with `overrides`, and those of them that change the scores."""
    config = apply_overrides(stored_spec.config, overrides)
    mutable_keys = [*_SCORE_NEUTRAL_KEYS, "data.future"]
    if is_humanoid:
        mutable_keys += _CLIP_READER_KEYS
    for key in overrides:
        require(
            key.startswith("eval.") or key in mutable_keys,
            f"{key} is fixed once a model is trained. `evaluate` can override eval.*, "
            f"{', '.join(mutable_keys)}.",
        )
    old_values = flatten_config(stored_spec.config)
    new_values = flatten_config(config.to_dict())
    changes = {
        key: new_values[key]
        for key in overrides
        if new_values[key] != old_values[key] and key not in _SCORE_NEUTRAL_KEYS
    }
    if "data.future" in changes:
        config.train.future = stored_spec.frames_per_pass  # later frames are rolled out
    if is_weights_file and is_humanoid:  # such weights are scored on clips, whatever their dataset
        config.data.name = "clips"
    return config, changes


def _load_evaluation_data(
    spec: Spec, stored_spec: Spec, description: Description, origin: PathLike
) -> MotionData:
    """Loads the run's dataset or, for a humanoid model, the clips at a changed `data.source`."""
    source = spec.data.source
    is_source_changed = bool(source) and str(to_absolute_path(source)) != stored_spec.data.source
    if not (description.humanoid and is_source_changed):
        return load_run_data(spec.config, description, origin, [spec.eval.split])
    with contextlib.suppress(UserError):  # the source may be a moved copy of the run's dataset
        return load_run_data(spec.config, description, origin)
    return load_data(spec.config)


def _select_held_out_clips(
    data: MotionData, metadata: RunMetadata, split: str | None, is_bundled: bool
) -> tuple[MotionData, str]:
    """Returns the recordings of `split` that the model was not trained on, and the split's name.

    Args:
        data: a directory of clips other than the run's dataset.
        metadata: the run's metadata, with the digests of its training recordings if it has them.
        split: the split to score, or None to select it automatically.
        is_bundled: whether the weights are the bundled ones.
    """
    recordings = [recording for members in data.splits.values() for recording in members]
    training_digests = set(metadata.training_digests)
    if not split:
        # Without digests these may be the training clips, so only the test split is safe.
        is_training_data_known = bool(training_digests) or is_bundled
        directory_splits = parse_directory_splits([recording.name for recording in recordings])
        split = "all" if is_training_data_known and not directory_splits else "test"
    candidates = recordings if split == "all" else data.split(split)
    held_out = [
        recording for recording in candidates if recording.short_digest not in training_digests
    ]
    require(
        held_out,
        f"The model was trained or validated on all {len(candidates)} recordings of data.source "
        f"with eval.split={split}.",
    )
    note = f"Scored on {len(held_out)} of the {len(recordings)} recordings of another directory."
    if split != "all":
        note += " eval.split=all scores them all."
    description = dataclasses.replace(data.description, note=f"{data.description.note} {note}")
    return MotionData(description, {split: held_out}), split


def _has_results_of_shorter_run(results_path: epath.Path, metadata: RunMetadata) -> bool:
    """Returns whether `results_path` is from a finished run that is now being extended."""
    if not results_path.exists():
        return False
    stored_run = read_results(results_path)["run"]
    train_config = metadata.without_private_fields().config["train"]
    return stored_run["finished"] and stored_run["config"]["train"] != train_config


@use_compilation_cache()
def evaluate_to_file(
    workdir: PathLike,
    output: PathLike | None,
    overrides: Mapping[str, Any],
    data: MotionData | None,
    errors: PathLike | None,
) -> tuple[dict[str, Any], PathLike | None]:
    """Implements `evaluate`, and also returns the path of the results file, if one is written."""
    run_directory = to_absolute_path(workdir)
    run_results_path = run_directory / RESULTS_FILE
    output_path = to_absolute_path(output) if output else None
    weights_path = find_weights_file(workdir)
    file_weights = read_weights(weights_path) if weights_path else None
    metadata = file_weights.metadata if file_weights else RunMetadata.from_json(read_run(workdir))
    description = metadata.description
    stored_spec = parse_stored_config(metadata, workdir)
    config, changes = _apply_evaluation_overrides(
        stored_spec, overrides, description.humanoid, bool(weights_path)
    )
    spec = parse_config(config.to_dict())
    reject_unused_keys(spec, description, keys=changes)
    if errors:
        require_safe_output(errors, weights_path)
    if output_path and output_path != run_results_path:
        require_safe_output(output_path, weights_path)
    require(
        not output_path or output_path.suffix.lower() == ".json" or not output_path.exists(),
        f"`evaluate` writes JSON, so it will not replace output={output_path}.",
    )
    weights, progress = (file_weights, {"finished": True}) if file_weights else restore_run(workdir)
    make_forecaster(weights, workdir)  # verifies that the weights match the model's code

    if data is None:
        data = _load_evaluation_data(spec, stored_spec, description, workdir)
    else:
        data.require_fingerprint(description.fingerprint, workdir)
    if data.description.fingerprint != description.fingerprint:
        requested_split = spec.eval.split if "eval.split" in overrides else None
        data, split = _select_held_out_clips(data, metadata, requested_split, workdir == "bundled")
        spec = parse_config(apply_overrides(config, {"eval.split": split}).to_dict())
        changes["clips"] = data.description.fingerprint[:8]
    if not progress["finished"] and _has_results_of_shorter_run(run_results_path, metadata):
        changes["step"] = progress["step"]  # preserves results.json until the longer run finishes
    require(
        not changes or output_path != run_results_path,
        f"output={output_path} would overwrite the run's results with those of overrides "
        f"{changes}.",
    )

    scored_metadata = dataclasses.replace(weights.metadata, start=metadata.start)
    inference_spec = make_inference_spec(spec, scored_metadata)
    forecaster = Forecaster(inference_spec, weights.variables, weights.loss, {})
    benchmark = make_benchmark(spec, data)
    scores, window_errors = score_forecaster(forecaster, benchmark, spec.seed)
    results = make_results(spec, forecaster, benchmark.description, scores, progress)

    default_path = None
    if not weights_path and not (output_path and overrides):
        default_path = _make_variant_path(run_directory, changes) if changes else run_results_path
    for path in filter(None, {output_path, default_path}):
        write_atomically(path, json.dumps(results))
    if errors:
        write_errors(errors, benchmark, window_errors)
    return results, output_path or default_path


def evaluate(
    workdir: PathLike,
    output: PathLike | None = None,
    overrides: Mapping[str, Any] | None = None,
    data: MotionData | None = None,
    errors: PathLike | None = None,
) -> dict[str, Any]:
    """Scores a run's checkpoint, or a weights file.

    Args:
        workdir: a run directory, a weights file or "bundled".
        output: the JSON file to write. By default it is the run's `results.json` or, if `overrides`
            change the scores, a file in the run directory that is named after them.
        overrides: of `name`, `eval.*`, `data.future`, `data.source` and `data.allow_partial`. For
            a humanoid model, the source may be another directory of clips.
        data: the recordings of a run that was trained on arrays.
        errors: an NPZ file for each window's MPJPE at each frame.

    Returns:
        The results, as in that file.

    Raises:
        UserError: if the data has changed, or an override is of a key that training fixed.
    """
    return evaluate_to_file(workdir, output, overrides or {}, data, errors)[0]
