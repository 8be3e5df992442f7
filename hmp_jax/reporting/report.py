"""Writes a finished run's `report.html`: its scores, its worst cases and its learning curves."""

import base64
from collections.abc import Sequence
from html import escape
from importlib import resources

import numpy as np
from etils import epath
from matplotlib.figure import Figure
from tabulate import tabulate

from hmp_jax._internal.storage import REPORT_FILE, write_atomically
from hmp_jax.data.dataset import MotionData
from hmp_jax.evaluation.published import get_published_rows, list_caveats
from hmp_jax.forecasting.forecaster import Forecaster
from hmp_jax.reporting import charts
from hmp_jax.reporting.drawing import picture_bytes
from hmp_jax.reporting.poses import pose_strip
from hmp_jax.reporting.scenes import dataset_scene
from hmp_jax.reporting.tables import (
    Results,
    format_action_label,
    format_column_labels,
    format_protocol,
    format_results,
    select_horizons,
)
from hmp_jax.runs.run_directory import read_log

_MAX_PUBLISHED_ROWS = 5
_CHART_SIZE_INCHES = 4.8, 3.6  # a larger chart's text is illegible when scaled to a phone


def _render_image(figure: Figure, alt_text: str) -> str:
    content = base64.b64encode(picture_bytes(figure, "png")).decode()
    return f'<img alt="{escape(alt_text)}" src="data:image/png;base64,{content}">'


def _render_table(
    rows: Sequence[Sequence[object]], headers: Sequence[str], css_class: str = ""
) -> str:
    table = tabulate(rows, headers, "html", floatfmt=".1f", disable_numparse=[0])
    return f'<div class="scrollable {css_class}">{table}</div>'


def _render_paragraph(sentences: Sequence[str], css_class: str = "") -> str:
    return f'<p class="{css_class}">{escape(" ".join(sentences))}</p>'


def _get_errors(results: Results, action: str = "average", metric: str = "mpjpe") -> list[float]:
    return select_horizons(results[metric][action], results["protocol"])


def _format_relative_error(error: float, reference_error: float) -> str:
    change = error / reference_error - 1 if reference_error else 0
    if abs(change) < 0.005:
        return "level with"
    return f"{abs(change):.0%} {'below' if change < 0 else 'above'}"


def _describe_training(results: Results, data: MotionData) -> str:
    run = results["run"]
    config = run["config"]
    recordings = data.splits.get("train", ())
    frame_count = sum(len(recording.positions) for recording in recordings)
    minutes = frame_count / data.description.fps / 60
    seconds = run["training_seconds"]
    duration = f"{seconds:.0f} s" if seconds < 120 else f"{seconds / 60:,.0f} minutes"
    return (
        f"The model is {config['model']['name']}, with {run['parameters']:,} parameters and the "
        f"method {config['method']['name']}. It was trained on {len(recordings):,} recordings of "
        f"{data.description.name}, or {minutes:,.1f} minutes of motion. The scored weights are "
        f"those after {run['step']:,} steps of {config['train']['batch_size']} windows, which took "
        f"{duration} with seed {run['seed']}."
    )


def _render_summary(results: Results, worst_action: str) -> list[str]:
    """Compares the run with the baseline and the published rows, in a paragraph and a table."""
    protocol = results["protocol"]
    errors = _get_errors(results)
    baseline_errors = _get_errors(results, metric="mpjpe_zero_velocity")
    headers = format_column_labels(protocol)
    column = headers.index("400 ms") if "400 ms" in headers else -1
    published = get_published_rows(protocol, "average")
    published_errors = {key: error for key, row in published.items() if (error := row[column])}
    best_keys = sorted(published_errors, key=published_errors.__getitem__)[:_MAX_PUBLISHED_ROWS]

    relation = _format_relative_error(errors[column], baseline_errors[column])
    comparison = f"That is {relation} the baseline, a frozen last pose"
    if best_keys:
        relation = _format_relative_error(errors[column], published_errors[best_keys[0]])
        comparison += f", and {relation} the best published row, {best_keys[0][0]}."
    else:
        comparison += ". No published row follows this protocol."
    summary = [
        f"At {headers[column]}, the mean error of a joint is {errors[column]:.1f} mm.",
        comparison,
    ]
    if len(results["windows"]) > 1:
        summary.append(f"The error is largest on {worst_action}.")

    rows: list[Sequence[object]] = [
        ["this run", *errors],
        ["baseline: frozen pose", *baseline_errors],
    ]
    for method, source in best_keys:
        rows.append([f"{method} ({source})", *published[method, source]])
    notes = ["Lower is better.", *format_protocol(protocol)]
    if best_keys:
        notes += list_caveats(source for _, source in best_keys)
        notes.append("Some published rows chose their checkpoint on the test split.")
    return [
        _render_paragraph(summary, "summary"),
        _render_table(rows, ["error in mm", *headers], "comparison"),
        _render_paragraph(notes, "note"),
    ]


def _render_action_table(results: Results, actions: Sequence[str]) -> str:
    protocol = results["protocol"]
    rows = []
    for action in actions:
        errors = _get_errors(results, action)
        baseline_errors = _get_errors(results, action, "mpjpe_zero_velocity")
        ratio = f"{sum(errors) / sum(baseline_errors):.0%}" if any(baseline_errors) else ""
        # A zero-width space lets a long label wrap after an underscore.
        label = format_action_label(action, protocol).replace("_", "_\u200b")
        rows.append([label, *errors, ratio])
    return _render_table(rows, ["worst first", *format_column_labels(protocol), "of the baseline"])


def write_report(
    workdir: epath.Path, forecaster: Forecaster, results: Results, data: MotionData
) -> None:
    name = results["run"]["name"]
    title = escape(f"{name} on {data.description.name}")
    actions = sorted(results["windows"], key=lambda action: -np.mean(results["mpjpe"][action]))
    worst_action = actions[0]
    median_action = actions[len(actions) // 2]
    best_action = actions[-1]

    def render_strip(caption: str, action: str, window: str) -> str:
        scene = dataset_scene({name: forecaster}, results, data, action, window)
        image = f'<div class="scrollable">{_render_image(pose_strip(scene), scene.title)}</div>'
        return f"<figure><figcaption>{escape(caption)}</figcaption>{image}</figure>"

    figures = {"error by horizon": charts.error_by_horizon({name: results})}
    chart_notes = []
    if log := read_log(workdir):
        figures["learning curves"] = charts.learning_curves({name: log})
        chart_notes.append("The training error is on augmented windows.")
    if "sigma" in results["run"]:
        figures["learned sigma"] = charts.learned_sigma({name: results})
    for figure in figures.values():
        figure.set_size_inches(_CHART_SIZE_INCHES)
        figure.suptitle("")
    _heading, _action_table, *other_tables = format_results(results, "html")
    page = [
        '<!doctype html><html lang="en"><meta charset="utf-8">',
        '<meta name="viewport" content="width=device-width, initial-scale=1">',
        f"<title>{title}</title><style>",
        (resources.files("hmp_jax.reporting") / "report.css").read_text("utf-8"),
        f"</style><h1>{title}</h1>",
        *_render_summary(results, worst_action),
        "<h2>What was trained</h2>",
        _render_paragraph([_describe_training(results, data)]),
        "<h2>Where it fails</h2>",
        _render_action_table(results, actions),
        render_strip(
            f"The worst window of the worst action, {worst_action}", worst_action, "worst"
        ),
        render_strip(f"A typical window of {median_action}", median_action, "median"),
        render_strip(f"The best window of the best action, {best_action}", best_action, "best"),
        '<h2>Curves</h2><div class="charts">',
        *(_render_image(figure, alt_text) for alt_text, figure in figures.items()),
        "</div>",
        _render_paragraph(chart_notes, "note"),
        "<details><summary>Other metrics</summary>",
        *(f'<div class="scrollable">{table}</div>' for table in other_tables),
        "</details></html>",
    ]
    write_atomically(workdir / REPORT_FILE, "\n".join(page))
