"""Scoring of forecasts from other frameworks under this package's protocols."""

import functools
import io
import json
import os
from typing import Any

import numpy as np
from ml_collections import ConfigDict

from hmp_jax._internal.compilation import use_compilation_cache
from hmp_jax._internal.errors import require
from hmp_jax._internal.storage import (
    RESULTS_FILE,
    PathLike,
    require_safe_output,
    to_absolute_path,
    write_output,
)
from hmp_jax.config import discovery
from hmp_jax.config.datasets import load_data
from hmp_jax.config.spec import Spec, parse_config
from hmp_jax.config.unused_keys import reject_unused_keys
from hmp_jax.data.dataset import MotionData
from hmp_jax.evaluation.benchmark import Benchmark, Forecast, Indices, Poses
from hmp_jax.evaluation.diversity import DiversityMetrics
from hmp_jax.formats.numpy_files import read_npz_batches
from hmp_jax.models.task import compute_pose_size
from hmp_jax.runs.migrations import add_format_version
from hmp_jax.workflows.evaluation import Errors, make_benchmark, write_errors

# A larger ratio between predicted and observed pose sizes, either way, indicates a wrong unit.
_MAX_SIZE_RATIO = 2


def _load_benchmark(config: ConfigDict, data: MotionData | None) -> tuple[Spec, Benchmark]:
    spec = parse_config(config.to_dict())
    reject_unused_keys(spec)
    return spec, make_benchmark(spec, data or load_data(config, [spec.eval.split]))


def write_windows(config: ConfigDict, output: PathLike) -> tuple[int, ...]:
    """Writes the inputs that the config's protocol scores as NPZ, and returns their shape."""
    require(str(output).lower().endswith(".npz"), f"--output must be an .npz file, got {output}.")
    require_safe_output(output, config.data.source)
    _, benchmark = _load_benchmark(config, None)
    description = benchmark.description
    buffer = io.BytesIO()
    past = benchmark.get_observed_poses(np.arange(len(benchmark))) / np.float32(description.unit_mm)
    np.savez(
        buffer,
        past=past,
        action=benchmark.actions,
        joint_names=description.skeleton.names,
        parents=description.skeleton.parents,
        modelled=description.skeleton.modelled,
        fps=description.fps,
        unit_mm=description.unit_mm,
        future_frames=benchmark.future,
    )
    write_output(output, buffer.getvalue())
    return past.shape


def _require_same_unit(benchmark: Benchmark, indices: Indices, point_forecasts: Poses) -> None:
    """Compares pose sizes one frame ahead, where even a poor model preserves them."""
    last_poses = benchmark.get_observed_poses(indices)[
        :, -1, benchmark.description.skeleton.modelled
    ]
    observed_size = np.median(compute_pose_size(last_poses))
    predicted_size = np.median(compute_pose_size(point_forecasts[:, 0]))
    if observed_size == 0 or not np.isfinite(predicted_size):
        return
    ratio = predicted_size / observed_size
    unit = "millimetres" if benchmark.description.unit_mm == 1 else "the unit of `past`"
    require(
        1 / _MAX_SIZE_RATIO < ratio < _MAX_SIZE_RATIO,
        f"The poses in `future` are {ratio:.3g} times as large as the observed ones. "
        f"Expected positions in {unit}, and not metres, another unit or offsets.",
    )


def _score_forecasts(benchmark: Benchmark, forecast: Any) -> tuple[dict[str, Any], Errors]:
    """Scores `forecast` batch by batch, since 50 samples of each window may not fit in memory."""
    index_batches = benchmark.split_into_batches(np.arange(len(benchmark)))
    unit_mm = np.float32(benchmark.description.unit_mm)
    require_shape = functools.partial(benchmark.require_shape, windows=len(benchmark))
    if isinstance(forecast, str | os.PathLike):
        future_batches = read_npz_batches(
            forecast, "future", benchmark.settings.batch_size, require_shape
        )
    elif callable(forecast):
        future_batches = (
            forecast(benchmark.get_observed_poses(indices) / unit_mm) for indices in index_batches
        )
    else:
        require_shape(np.shape(forecast))
        future_batches = (forecast[indices[0] : indices[-1] + 1] for indices in index_batches)
    diversity = DiversityMetrics(benchmark) if benchmark.settings.samples > 1 else None
    point_forecasts = []
    for futures, indices in zip(future_batches, index_batches, strict=True):
        futures_mm = benchmark.to_modelled_mm(futures, len(indices))
        has_sample_axis = futures_mm.ndim == 5
        point_forecasts.append(futures_mm.mean(1) if has_sample_axis else futures_mm)
        if len(point_forecasts) == 1:
            _require_same_unit(benchmark, indices, point_forecasts[0])
        if diversity:
            diversity.add(indices, futures_mm)
    scores, errors = benchmark.score(np.concatenate(point_forecasts) / unit_mm)
    if diversity:
        scores["diverse"] = diversity.compute_scores()
    return scores, errors


@use_compilation_cache()
def score(
    forecast: Forecast | Poses | PathLike,
    config: ConfigDict,
    workdir: PathLike | None = None,
    data: MotionData | None = None,
    errors: PathLike | None = None,
) -> dict[str, Any]:
    """Scores forecasts from another framework, so that `compare` can show them.

    Args:
        forecast: a function from a NumPy array (batch, past, joints, 3) to (batch, future, joints,
            3), in the dataset's unit; or the future of every window of `hmp-jax windows`, as an
            array or as `future` in an NPZ file. It may contain the modelled joints only, and
            `eval.samples` futures of each window, along a second axis.
        config: defines the dataset and the protocol. Its `name` labels the results, unless that is
            a shipped model's: then the name of `workdir` does.
        workdir: the directory for `results.json`.
        data: recordings in memory, instead of the config's dataset.
        errors: an NPZ file for each window's MPJPE at each frame.

    Returns:
        The results, as in that file.

    Raises:
        UserError: for a wrong shape, unit or number of joints.
    """
    forecast_path = forecast if isinstance(forecast, str | os.PathLike) else None
    results_path = to_absolute_path(workdir) / RESULTS_FILE if workdir else None
    for path in filter(None, (results_path, errors)):
        require_safe_output(path, forecast_path)
    spec, benchmark = _load_benchmark(config, data)
    scores, window_errors = _score_forecasts(benchmark, forecast)
    name = spec.name
    if name in discovery.list_shipped_files("configs"):
        name = to_absolute_path(workdir).name if workdir else "outside forecasts"
    identity = {"name": name, "seed": spec.seed}
    run = {**identity, "finished": True, "config": identity}
    results = add_format_version("results", {"run": run, **scores})
    if results_path:
        write_output(results_path, json.dumps(results))
    if errors:
        write_errors(errors, benchmark, window_errors)
    return results
