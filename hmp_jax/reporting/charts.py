"""Charts of results and training logs."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
from jaxtyping import Float
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hmp_jax._internal.errors import UserError, require
from hmp_jax.reporting.drawing import escape_label
from hmp_jax.reporting.scenes import RUN_COLOURS, TARGET_COLOUR
from hmp_jax.reporting.tables import (
    Results,
    format_column_labels,
    format_protocol,
    require_scored_action,
    select_horizons,
)


def _create_chart(xlabel: str, ylabel: str, caption: str = "") -> tuple[Figure, Axes]:
    figure = Figure((6.4, 4.2), layout="constrained")
    axes = figure.subplots()
    axes.set(xlabel=xlabel, ylabel=ylabel)
    axes.grid(alpha=0.3)
    axes.set_prop_cycle(color=[dark for dark, _ in RUN_COLOURS])
    figure.suptitle(escape_label(caption), fontsize=7, wrap=True)
    return figure, axes


def _format_error_label(action: str) -> str:
    return "MPJPE, mm" if action == "average" else escape_label(f"MPJPE on {action}, mm")


def error_by_horizon(
    runs: Mapping[str, Results | Sequence[Results]], action: str = "average"
) -> Figure:
    """Plots each run's error, or the mean and standard deviation of each list of seeds."""
    groups = {label: [run] if isinstance(run, Mapping) else run for label, run in runs.items()}
    first_run = next(iter(groups.values()))[0]
    require_scored_action(first_run, action)
    protocol = first_run["protocol"]
    caption = " ".join(format_protocol(protocol, uses_horizon_labels=False))
    figure, axes = _create_chart("real time ahead, ms", _format_error_label(action), caption)
    times = 1000 * np.arange(1, protocol["future"] + 1) / protocol["fps"]
    baseline = first_run["mpjpe_zero_velocity"][action]
    axes.plot(times, baseline, "--", color=TARGET_COLOUR, label="baseline: the last pose, frozen")
    for label, group in groups.items():
        errors = np.array([results["mpjpe"][action] for results in group])
        mean = errors.mean(0)
        (line,) = axes.plot(times, mean, label=escape_label(label))
        if len(group) > 1:
            std = errors.std(0, ddof=1)
            axes.fill_between(times, mean - std, mean + std, color=line.get_color(), alpha=0.2)
    axes.set(xlim=(0, None), ylim=(0, None))
    axes.legend()
    return figure


def learning_curves(logs: Mapping[str, Sequence[Mapping[str, Any]]]) -> Figure:
    """Plots each run's training and validation error against the step."""
    require(any(logs.values()), f"There is no training log to draw in the runs {list(logs)}.")
    figure, axes = _create_chart(
        "step", "MPJPE over all future frames, mm", "The training error is on augmented windows."
    )
    for label, rows in logs.items():
        (line,) = axes.plot(
            [row.get("step", np.nan) for row in rows],
            [row.get("train_mpjpe", np.nan) for row in rows],
            ".-",
            markersize=3,
            label=escape_label(f"{label}, training"),
        )
        if validation_rows := [row for row in rows if "validation_mpjpe" in row]:
            axes.plot(
                [row["step"] for row in validation_rows],
                [row["validation_mpjpe"] for row in validation_rows],
                "o--",
                color=line.get_color(),
                label=escape_label(f"{label}, validation"),
            )
    axes.legend()
    return figure


def error_by_training_time(runs: Mapping[str, Results], action: str = "average") -> Figure:
    """Plots each run's error at every horizon against the time spent on its training steps."""
    for label, results in runs.items():
        require("step" in results["run"], f"The results of {label} have no training time.")
    sorted_runs = sorted(runs.values(), key=lambda results: results["run"]["training_seconds"])
    require_scored_action(sorted_runs[0], action)
    protocol = sorted_runs[0]["protocol"]
    seconds = [results["run"]["training_seconds"] for results in sorted_runs]
    caption = " ".join(format_protocol(protocol))
    figure, axes = _create_chart("training time, s", _format_error_label(action), caption)
    errors = np.array([select_horizons(run["mpjpe"][action], protocol) for run in sorted_runs])
    for label, column in zip(format_column_labels(protocol), errors.T, strict=True):
        axes.plot(seconds, column, "o-", label=label)
    axes.set(xlim=(0, None), ylim=(0, None))
    figure.legend(loc="outside right center")
    return figure


def learned_sigma(runs: Mapping[str, Results]) -> Figure:
    """Plots the per-frame sigma of each run that has an adaptive loss."""
    sigmas = {
        label: results["run"]["sigma"]
        for label, results in runs.items()
        if "sigma" in results["run"]
    }
    require(
        sigmas,
        f"No run learned sigma among {list(runs)}. It needs loss.name=adaptive or "
        "adaptive_salient.",
    )
    figure, axes = _create_chart("future frame", r"$\sigma_t$")
    for label, sigma in sigmas.items():
        frames = np.arange(1, len(sigma) + 1)
        axes.plot(frames, sigma, "o-", markersize=3, label=escape_label(label))
    axes.set_ylim(0)
    axes.legend()
    return figure


def feature_map(features: Mapping[str, Float[np.ndarray, "window feature"]]) -> Figure:
    """Plots a joint t-SNE of equally sized sets of motion features. The first is the target's."""
    try:
        from sklearn.manifold import TSNE
    except ImportError as error:
        raise UserError("The t-SNE needs scikit-learn: pip install scikit-learn.") from error
    all_features = np.concatenate(list(features.values()))
    tsne = TSNE(perplexity=min(30, len(all_features) / 4), random_state=0)
    embeddings = np.split(tsne.fit_transform(all_features), len(features))
    caption = "t-SNE of the low DCT coefficients of each window's displacement"
    figure, axes = _create_chart("", "", caption)
    for index, (label, points) in enumerate(zip(features, embeddings, strict=True)):
        axes.scatter(
            points[:, 0],
            points[:, 1],
            s=8,
            alpha=0.7,
            color=TARGET_COLOUR if index == 0 else None,
            label=escape_label(label),
        )
    axes.set(xticks=[], yticks=[])
    axes.legend()
    return figure
