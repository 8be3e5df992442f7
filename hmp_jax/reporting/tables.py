"""Formats one run's results as text."""

import textwrap
from collections.abc import Mapping
from typing import Any

from tabulate import tabulate

from hmp_jax._internal.errors import require, require_choice

Results = Mapping[str, Any]
_WINDOW_DESCRIPTIONS = {
    "all": "all windows",
    "256": "256 seeded windows per action",
    "dlow": "every 25th window",
    "8": "8 seeded windows per action",
}
METRIC_DESCRIPTIONS = {
    "mpjpe": "MPJPE at the frame over {joints} joints",
    "mpjpe_modelled": "MPJPE at the frame over the {modelled_joints} modelled joints only",
    "mpjpe_running_mean": "STSGCN's running mean up to the frame, over {joints} joints",
    "bone_drift": "bone-length drift",
}
DIVERSITY_HEADERS = {
    "apd": "APD", "ade": "ADE", "fde": "FDE", "mmade": "MMADE", "mmfde": "MMFDE", "cmd": "CMD",
    "energy": "energy score", "bone_drift": "bone drift, mm",
}  # fmt: skip
JITTER_QUANTITIES = ("positions", "errors")


def format_column_labels(protocol: Results) -> list[str]:
    return [f"{horizon['label_ms']} ms" for horizon in protocol["horizons"]]


def select_horizons(curve: list[float], protocol: Results) -> list[float]:
    return [curve[horizon["frame"] - 1] for horizon in protocol["horizons"]]


def format_protocol(
    protocol: Results, metric: str | None = "mpjpe", *, uses_horizon_labels: bool = True
) -> list[str]:
    """Returns the sentences that describe `protocol` in the caption of a table or chart.

    With `uses_horizon_labels`, they give the real times of horizons whose labels differ from them.
    """
    split = "every split" if protocol["split"] == "all" else f"{protocol['split']} split"
    ending = f": {METRIC_DESCRIPTIONS[metric].format(**protocol)}, in mm." if metric else "."
    lines = [
        f"{protocol['dataset']}, {split}, {_WINDOW_DESCRIPTIONS[protocol['windows']]}, "
        f"{protocol['past']} frames in and {protocol['future']} out{ending}"
    ]
    horizons = protocol["horizons"]
    labels_differ = any(horizon["label_ms"] != horizon["real_ms"] for horizon in horizons)
    if uses_horizon_labels and labels_differ:
        real_times = " / ".join(str(horizon["real_ms"]) for horizon in horizons)
        lines.append(
            f"Horizons keep the literature's labels; "
            f"at the true {protocol['fps']:g} Hz they are {real_times} ms."
        )
    if protocol["noise"] or protocol["gaps"]:
        lines.append(
            f"The input has {protocol['noise']:g} mm of noise per axis, and "
            f"{100 * protocol['gaps']:g}% of its joint positions are hidden."
        )
    if protocol["holdout"]:
        lines.append(f"Training file {protocol['holdout']} of each action is held out.")
    if protocol["partial"]:
        lines.append(
            f"Partial dataset: {len(protocol['missing'])} missing file(s). Complete actions: "
            f"{', '.join(protocol['complete_actions']) or 'none'}. The average is over "
            + ("these only." if protocol["complete_actions"] else "incomplete ones.")
        )
    if protocol["unscored_actions"]:
        lines.append(f"No window to score in {', '.join(protocol['unscored_actions'])}.")
    if protocol["note"]:
        lines.append(protocol["note"])
    return lines


def require_scored_action(results: Results, action: str) -> None:
    protocol = results["protocol"]
    require(
        action not in protocol["unscored_actions"],
        f"action={action} has no window in the {protocol['split']} split of the run's data.",
    )
    require_choice("action", action, results["mpjpe"])


def format_action_label(action: str, protocol: Results) -> str:
    is_complete = action == "average" or action in protocol["complete_actions"]
    return action if is_complete else f"{action} (incomplete)"


def _format_heading(results: Results) -> str:
    protocol = results["protocol"]
    run = results["run"]
    details = [run["name"], f"seed {run['seed']}"]
    if "step" in run:
        suffix = "" if run["finished"] else " (unfinished)"
        details.append(f"step {run['step']}{suffix}")
    details.append(
        f"{run['parameters']:,} parameters" if "parameters" in run else "forecast elsewhere"
    )
    if run.get("frames_per_pass", protocol["future"]) < protocol["future"]:
        details.append(f"rolled out {run['frames_per_pass']} frames at a time")
    lines = [", ".join(details) + ".", *format_protocol(protocol)]
    return "\n".join(textwrap.fill(line, 100) for line in lines)


def format_results(results: Results, table_format: str = "simple") -> list[str]:
    """Returns a heading, then tables of errors per action, other metrics, jitter and diversity."""
    protocol = results["protocol"]
    horizon_headers = format_column_labels(protocol)
    sections = [_format_heading(results)]

    def add_table(rows: list[list[Any]], headers: list[str], float_format: str = ".2f") -> None:
        sections.append(tabulate(rows, headers, table_format, floatfmt=float_format))

    action_rows = [
        [format_action_label(action, protocol), *select_horizons(curve, protocol)]
        for action, curve in results["mpjpe"].items()
    ]
    add_table(action_rows, ["action", *horizon_headers])

    metric_labels = {
        "mpjpe_zero_velocity": "baseline: zero velocity",
        "mpjpe_modelled": f"this run, on the {protocol['modelled_joints']} modelled joints",
        "mpjpe_running_mean": "this run, averaged up to the frame",
        "bone_drift": "this run's bone-length drift",
    }
    metric_rows = [
        [label, *select_horizons(results[metric]["average"], protocol)]
        for metric, label in metric_labels.items()
    ]
    add_table(metric_rows, ["other averages", *horizon_headers])

    jitter = results["jitter"]
    if jitter["from_frame"]:  # empty if the future is too short for a third difference
        jitter_rows = [
            [f"of {quantity}: {source.replace('_', ' ')}", *values]
            for quantity in JITTER_QUANTITIES
            for source, values in jitter[quantity].items()
        ]
        range_headers = [f"frames {start}-{protocol['future']}" for start in jitter["from_frame"]]
        add_table(jitter_rows, ["jitter, m/s^3", *range_headers])

    if "diverse" in results:
        row = [protocol["samples"], *(results["diverse"][key] for key in DIVERSITY_HEADERS)]
        add_table([row], ["samples", *DIVERSITY_HEADERS.values()], ".3f")
    return sections
