"""The result tables and plots of the experiments."""

from collections.abc import Sequence

import numpy as np
from etils import epath
from matplotlib.figure import Figure

from hmp_jax.reporting.charts import error_by_horizon
from hmp_jax.reporting.comparison import Groups, get_first_run, make_error_table, make_group_rows
from hmp_jax.reporting.drawing import save_figure
from hmp_jax.reporting.formats import Row, Table
from hmp_jax.reporting.tables import JITTER_QUANTITIES, Results, format_protocol, select_horizons

_LABEL_HEADERS = ("method", "source")


def make_experiment_table(
    report: str, published: bool, blocks: Sequence[Groups], plot_path: epath.Path
) -> Table:
    """Returns the table of the kind `report`, and writes its plot, if any, to `plot_path`.

    The rows of each block are compared with that block's first row.
    """
    groups = {label: runs for block in blocks for label, runs in block.items()}
    if report == "frechet":
        return _make_frechet_table(groups)
    if report == "jitter":
        return _make_jitter_table(groups)
    if report == "running mean":
        return make_error_table(groups, "mpjpe_running_mean")
    table = make_error_table(groups, published=published, intervals=False)
    run_rows = [
        row._replace(group=next(iter(block)))
        for block in blocks
        for row in make_error_table(block, published=False).rows
    ]
    published_rows = table.rows[len(run_rows) :]
    table = table._replace(rows=[*run_rows, *published_rows])
    if report == "errors":
        return table
    save_figure(_plot_sweep(groups) if report == "sweep" else error_by_horizon(groups), plot_path)
    return table._replace(caption=[*table.caption, f"Plot: {plot_path}."])


def _make_frechet_table(groups: Groups) -> Table:
    rows = make_group_rows(groups, lambda run: [run["frechet_distance"]])
    caption = [
        *format_protocol(get_first_run(groups)["protocol"], None),
        "Frechet distance, in m^2, between Gaussians fitted to the three lowest DCT "
        "coefficients of predicted and of true displacements.",
    ]
    return Table(_LABEL_HEADERS, ["distance"], rows, caption, digits=3)


def _make_jitter_table(groups: Groups) -> Table:
    def get_jitter(run: Results, source: str = "forecast") -> list[float]:
        return [
            value for quantity in JITTER_QUANTITIES for value in run["jitter"][quantity][source]
        ]

    first_run = get_first_run(groups)
    protocol = first_run["protocol"]
    rows = make_group_rows(groups, get_jitter)
    for source in ("truth", "zero_velocity"):
        cells = [[value] for value in get_jitter(first_run, source)]
        rows.append(Row([source, "reference"], cells, group=source))
    headers = [
        f"{quantity}, frames {start}-{protocol['future']}"
        for quantity in JITTER_QUANTITIES
        for start in first_run["jitter"]["from_frame"]
    ]
    caption = [
        *format_protocol(protocol, None),
        "Jitter: the norm of the third derivative of positions, or of errors, in m/s^3.",
    ]
    return Table(_LABEL_HEADERS, headers, rows, caption)


def _plot_sweep(groups: Groups) -> Figure:
    """Plots the mean error against each swept parameter. Labels have the form NAME=VALUE."""
    figure = Figure((8, 3.4), layout="constrained")
    for axes, symbol in zip(figure.subplots(1, 2, sharey=True), ("lambda", "omega"), strict=True):
        errors = {
            float(label.partition("=")[2]): [
                np.mean(select_horizons(run["mpjpe"]["average"], run["protocol"])) for run in runs
            ]
            for label, runs in groups.items()
            if symbol in label
        }
        values = sorted(errors)
        means = [np.mean(errors[value]) for value in values]
        stds = [np.std(errors[value], ddof=min(len(errors[value]) - 1, 1)) for value in values]
        axes.errorbar(values, means, stds, marker="o")
        axes.set(xlabel=f"$\\{symbol}$", ylabel="mean over horizons, mm")
    return figure
