"""`render`: figures of runs or of a clip, in the format of the output's extension."""

from collections.abc import Mapping, Sequence
from pathlib import PurePath
from typing import Any

import numpy as np
from matplotlib.figure import Figure

from hmp_jax._internal.errors import require, require_choice
from hmp_jax._internal.storage import RUN_FILE, PathLike, to_absolute_path
from hmp_jax.config.datasets import load_run_data
from hmp_jax.data.dataset import MotionData
from hmp_jax.evaluation.metrics import compute_motion_features
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.reporting import charts, poses
from hmp_jax.reporting.comparison import group_seeds, read_comparable_results
from hmp_jax.reporting.drawing import IMAGE_FORMATS, save_figure
from hmp_jax.reporting.scenes import Scene, dataset_scene, select_scored_windows
from hmp_jax.reporting.tables import Results
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.run_directory import read_log, read_run
from hmp_jax.workflows.loading import load

FIGURES = ("strip", "horizon", "curves", "time", "sigma", "graphs", "trajectory", "features")
_MAX_FEATURE_WINDOWS = 500  # more make the scatter plot denser and slower


def label_runs(workdirs: Sequence[PathLike]) -> dict[str, PathLike]:
    """Labels each run with its directory name, or with its path if that name is not unique."""
    names = [to_absolute_path(workdir).name for workdir in workdirs]
    return {
        name if names.count(name) == 1 else str(workdir): workdir
        for name, workdir in zip(names, workdirs, strict=True)
    }


def resolve_output_format(output: PathLike, figure: str) -> str:
    """Returns the extension of `output`, and rejects one that `figure` does not support."""
    output_format = PurePath(output).suffix.lower()[1:]
    require_choice("figure", figure, FIGURES)
    require_choice("output format", output_format, (*IMAGE_FORMATS, "gif", "mp4", "html"))
    require(
        output_format in IMAGE_FORMATS or figure == "strip",
        f"--figure={figure} needs a PNG, PDF or SVG output, got {output}.",
    )
    return output_format


def save_scene(
    scene: Scene, output: PathLike, figure: str = "strip", joint: str | None = None
) -> None:
    output_format = resolve_output_format(output, figure)
    require(figure in ("strip", "trajectory"), f"--figure={figure} needs a run, not a clip.")
    if output_format == "html":
        from hmp_jax.reporting.viewer import viewer

        viewer(scene).save(output)
    elif output_format not in IMAGE_FORMATS:
        from hmp_jax.reporting.animation import save_animation

        save_animation(scene, output)
    elif figure == "strip":
        save_figure(poses.pose_strip(scene), output)
    else:
        save_figure(poses.joint_trajectory(scene, joint), output)


def render_runs(
    workdirs: Sequence[PathLike],
    output: PathLike,
    figure: str = "strip",
    action: str | None = None,
    window: str | int = "median",
    joint: str | None = None,
    source: str | None = None,
) -> None:
    """Draws `figure` for the runs. The best, median and worst `window` refer to the first run."""
    resolve_output_format(output, figure)
    runs = label_runs(workdirs)
    if figure == "curves":
        logs = {label: read_log(workdir) for label, workdir in runs.items()}
        return save_figure(charts.learning_curves(logs), output)
    results = dict(zip(runs, read_comparable_results(list(runs.values())), strict=True))
    chart_action = action or "average"
    if figure == "horizon":
        return save_figure(charts.error_by_horizon(_pool_seeds(results), chart_action), output)
    if figure == "time":
        return save_figure(charts.error_by_training_time(results, chart_action), output)
    if figure == "sigma":
        return save_figure(charts.learned_sigma(results), output)
    forecasters = {label: load(workdir) for label, workdir in runs.items()}
    first_forecaster = next(iter(forecasters.values()))
    first_results = next(iter(results.values()))
    data = _load_scored_data(workdirs[0], first_forecaster, first_results["protocol"], source)
    if figure == "features":
        return save_figure(_draw_feature_map(forecasters, first_results, data, action), output)
    scene = dataset_scene(forecasters, first_results, data, action, window)
    if figure == "graphs":
        graphs = np.asarray(first_forecaster.graphs(scene.observed))
        return save_figure(poses.attention_graphs(scene, graphs), output)
    return save_scene(scene, output, figure, joint)


def _load_scored_data(
    workdir: PathLike, forecaster: Forecaster, protocol: Mapping[str, Any], source: str | None
) -> MotionData:
    """Loads the split that `protocol` scored, from `source` or else the run's `data.source`."""
    if source and not (to_absolute_path(workdir) / RUN_FILE).exists():
        metadata = forecaster.inference_spec.metadata
    else:  # a weights file contains no local paths, so `run.json` is preferred
        metadata = RunMetadata.from_json(read_run(workdir))
    data_config = forecaster.config.data.to_dict()
    data_config["source"] = source or metadata.config["data"]["source"]
    data = load_run_data({"data": data_config}, metadata.description, workdir, [protocol["split"]])
    data.require_fingerprint(protocol["data_fingerprint"], workdir)
    return data


def _pool_seeds(results: Mapping[str, Results]) -> Mapping[str, Results | Sequence[Results]]:
    """Groups the runs as `compare` does, if they have more than one seed."""
    seeds = {run_results["run"]["seed"] for run_results in results.values()}
    return group_seeds(list(results.values())) if len(seeds) > 1 else results


def _draw_feature_map(
    forecasters: Mapping[str, Forecaster], results: Results, data: MotionData, action: str | None
) -> Figure:
    if action:
        require_choice("action", action, results["windows"])
    scored_windows = select_scored_windows(data, results["protocol"], action)
    stride = len(scored_windows) // _MAX_FEATURE_WINDOWS + 1
    windows = np.stack([frames for *_, frames in scored_windows[::stride]])
    windows = windows[:, :, data.description.skeleton.modelled] / data.description.unit_mm
    past, target = np.split(windows, [results["protocol"]["past"]], 1)
    futures: dict[str, Any] = {"truth": target}
    for label, forecaster in forecasters.items():
        futures[label] = forecaster(past, target.shape[1])
    features = {
        label: np.asarray(compute_motion_features(future, past[:, -1]))
        for label, future in futures.items()
    }
    return charts.feature_map(features)
