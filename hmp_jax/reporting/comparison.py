"""Builds tables that compare runs with each other and with published results."""

from collections import defaultdict
from collections.abc import Callable, Mapping, Sequence

from hmp_jax._internal.errors import require, require_choice
from hmp_jax._internal.settings import flatten_config
from hmp_jax._internal.storage import PathLike
from hmp_jax.evaluation import statistics
from hmp_jax.evaluation.published import (
    get_published_diverse_rows,
    get_published_rows,
    list_caveats,
)
from hmp_jax.reporting.formats import FORMATS, Row, Table
from hmp_jax.reporting.tables import (
    DIVERSITY_HEADERS,
    METRIC_DESCRIPTIONS,
    Results,
    format_action_label,
    format_column_labels,
    format_protocol,
    select_horizons,
)
from hmp_jax.runs.run_directory import INCIDENTAL_KEYS, read_results

Groups = Mapping[str, Sequence[Results]]  # row label -> the results of each seed
# Results are comparable if their protocols have equal values for these keys.
_PROTOCOL_KEYS = (
    "dataset",
    "split",
    "windows",
    "past",
    "future",
    "holdout",
    "noise",
    "gaps",
    "samples",
    "fps",
    "partial",
    "data_fingerprint",
)


def read_comparable_results(sources: Sequence[PathLike]) -> list[Results]:
    """Reads each source's results, and raises UserError if their protocols differ."""
    require(sources, "sources is empty; expected at least one run directory or results file.")
    runs = [read_results(source) for source in sources]
    expected = runs[0]["protocol"]
    for source, run in zip(sources, runs, strict=True):
        actual = run["protocol"]
        differences = [
            f"{key} ({expected[key]} and {actual[key]})"
            for key in _PROTOCOL_KEYS
            if expected[key] != actual[key]
        ]
        if not differences and runs[0]["windows"] != run["windows"]:
            differences.append("the number of windows; run `evaluate` again on the older one")
        require(
            not differences,
            f"{sources[0]} and {source} follow different protocols. "
            f"They differ in {', '.join(differences)}.",
        )
    return list(runs)


def group_seeds(results: Sequence[Results]) -> Groups:
    """Groups runs whose configs differ only in the seed.

    A group's label is its name, followed by the keys that differ from other runs of that name.
    """
    configs = [flatten_config(result["run"]["config"]) for result in results]
    all_unused_keys = [result["run"].get("inert_keys", ()) for result in results]
    groups = defaultdict(list)
    for result, config, unused_keys in zip(results, configs, all_unused_keys, strict=True):
        differing_keys: set[str] = set()
        for other_config, other_unused_keys in zip(configs, all_unused_keys, strict=True):
            if other_config["name"] == config["name"]:
                ignored_keys = {*unused_keys, *other_unused_keys, "seed", *INCIDENTAL_KEYS}
                keys = config.keys() - ignored_keys
                differing_keys |= {key for key in keys if other_config.get(key) != config[key]}
        qualifiers = [f"{key}={value}" for key, value in config.items() if key in differing_keys]
        if not result["run"]["finished"]:
            qualifiers.append(f"unfinished at step {result['run']['step']}")
        label = f"{config['name']} ({', '.join(qualifiers)})" if qualifiers else config["name"]
        groups[label].append(result)
    for label, runs in groups.items():
        seeds = [run["run"]["seed"] for run in runs]
        require(len(set(seeds)) == len(seeds), f"{label} is listed twice with one seed: {seeds}.")
    return groups


def get_first_run(groups: Groups) -> Results:
    return next(iter(groups.values()))[0]


def make_group_rows(groups: Groups, get_values: Callable[[Results], Sequence[float]]) -> list[Row]:
    """Returns one row per group. `get_values` gives one run's value for each column."""
    return [
        Row(
            [label, f"{len(runs)} seeds" if len(runs) > 1 else "1 seed"],
            list(zip(*map(get_values, runs), strict=True)),
        )
        for label, runs in groups.items()
    ]


def _has_segment_errors(runs: Sequence[Results]) -> bool:
    return all("stretches" in run for run in runs)


def _compute_intervals(
    actions: Sequence[str], runs: Sequence[Results], baseline_runs: Sequence[Results] = ()
) -> list[statistics.Interval]:
    """Returns the intervals of the mean of `runs`, minus the mean of any `baseline_runs`."""
    all_runs = [*runs, *baseline_runs]
    if not _has_segment_errors(all_runs):
        return []
    weights = [1 / len(runs) for _ in runs] + [-1 / len(baseline_runs) for _ in baseline_runs]
    return statistics.compute_intervals(
        [
            statistics.combine_runs([run["stretches"][action] for run in all_runs], weights)
            for action in actions
        ]
    )


def _add_intervals(rows: list[Row], groups: Groups, actions: Sequence[str]) -> list[Row]:
    """Adds each row's intervals, and those of its paired difference from the first row."""
    baseline_runs = next(iter(groups.values()))
    return [
        row._replace(
            intervals=_compute_intervals(actions, runs),
            differences=() if row is rows[0] else _compute_intervals(actions, runs, baseline_runs),
            seed_noise=list(map(statistics.estimate_seed_noise, row.samples, rows[0].samples)),
        )
        for row, runs in zip(rows, groups.values(), strict=True)
    ]


def _uses_mirroring(results: Results) -> bool:
    run = results["run"]
    if "eval.mirror" in run.get("inert_keys", ()):
        return False
    return bool(flatten_config(run["config"]).get("eval.mirror"))


def _format_error_caption(
    groups: Groups, metric: str, published_sources: Sequence[str], has_intervals: bool
) -> list[str]:
    protocol = get_first_run(groups)["protocol"]
    caption = format_protocol(protocol, metric)
    if any(len(runs) > 1 for runs in groups.values()):
        caption.append("Mean and standard deviation over seeds.")
    if mirrored_labels := [label for label, runs in groups.items() if _uses_mirroring(runs[0])]:
        caption.append(f"Averaged with the mirrored forecast: {'; '.join(mirrored_labels)}.")
    if published_sources:
        averaging = ", and averaged afresh over the same actions" if protocol["partial"] else ""
        caption.append(
            f"Rows whose source is not a number of seeds are published{averaging}; "
            "a blank was not reported. Some chose their checkpoint on the test split."
        )
        caption += list_caveats(published_sources)
    outdated_labels = [label for label, runs in groups.items() if not _has_segment_errors(runs)]
    if has_intervals and outdated_labels:
        caption.append(f"For an interval, run `evaluate` again on: {'; '.join(outdated_labels)}.")
    return caption


def make_error_table(
    groups: Groups,
    metric: str = "mpjpe",
    per_action: bool = False,
    published: bool = True,
    intervals: bool = True,
) -> Table:
    """Tabulates `metric` by horizon. Only MPJPE has published rows and intervals."""
    require_choice("metric", metric, METRIC_DESCRIPTIONS)
    has_intervals = intervals and metric == "mpjpe"
    first_run = get_first_run(groups)
    protocol = first_run["protocol"]
    rows = []
    published_sources = []
    for action in first_run[metric] if per_action else ["average"]:
        action_rows = make_group_rows(
            groups,
            lambda run: select_horizons(run[metric][action], protocol),  # noqa: B023
        )
        if has_intervals:
            actions = protocol["averaged_actions"] if action == "average" else [action]
            action_rows = _add_intervals(action_rows, groups, actions)
        if published and metric == "mpjpe":
            for (method, source), errors in get_published_rows(protocol, action).items():
                cells = [[error] if error else [] for error in errors]
                action_rows.append(Row([method, source], cells))
                published_sources.append(source)
        prefix = [format_action_label(action, protocol)] if per_action else []
        rows += [row._replace(labels=[*prefix, *row.labels], group=action) for row in action_rows]
    return Table(
        ["action", "method", "source"] if per_action else ["method", "source"],
        format_column_labels(protocol),
        rows,
        _format_error_caption(groups, metric, published_sources, has_intervals),
    )


def make_diversity_table(groups: Groups, published: bool = True) -> Table:
    protocol = get_first_run(groups)["protocol"]
    require(
        protocol["samples"] > 1,
        f"metric=diverse needs several samples per window, but the runs have "
        f"eval.samples={protocol['samples']}. Evaluate them with eval.samples=50.",
    )
    rows = make_group_rows(groups, lambda run: [run["diverse"][key] for key in DIVERSITY_HEADERS])
    published_rows = get_published_diverse_rows(protocol) if published else []
    for row in published_rows:
        cells = [[float(row[key])] if row.get(key) else [] for key in DIVERSITY_HEADERS]
        rows.append(Row([row["method"], row["source"]], cells))
    caption = [
        *format_protocol(protocol, None, uses_horizon_labels=False),
        f"DLow's metrics of {protocol['samples']} samples, in metres, as means over all scored "
        "windows. ADE to MMFDE take the best sample, and so reward scattering; the energy score "
        "does not.",
    ]
    if published_rows:
        caption.append("Second-hand values were not checked against the method's own paper.")
    return Table(
        ["method", "source"],
        list(DIVERSITY_HEADERS.values()),
        rows,
        caption,
        digits=3,
        unranked_columns=[0],  # a lower APD is not better
    )


def compare(
    sources: Sequence[PathLike],
    format: str = "markdown",
    metric: str | None = None,
    per_action: bool = False,
    published: bool = True,
    intervals: bool = True,
) -> str:
    """Tabulates the results of several runs, pooling those that differ only in the seed.

    Args:
        sources: run directories, directories that `score` wrote, or results files.
        format: "markdown", "latex" or "csv".
        metric: "mpjpe", "mpjpe_modelled", "mpjpe_running_mean", "bone_drift" or "diverse". The
            default is "diverse" for runs with several samples per window, and otherwise "mpjpe".
        per_action: adds a block of rows for each action.
        published: adds the published rows of the same protocol.
        intervals: adds 95% intervals of MPJPE, and of each row's difference from the first.

    Returns:
        The table and its caption, as text.

    Raises:
        UserError: if two sources follow different protocols.
    """
    require_choice("format", format, FORMATS)
    groups = group_seeds(read_comparable_results(sources))
    if not metric:
        has_samples = get_first_run(groups)["protocol"]["samples"] > 1
        metric = "diverse" if has_samples and not per_action else "mpjpe"
    if metric == "diverse":
        require(not per_action, "metric=diverse is not stored by action, so omit per_action.")
        return FORMATS[format](make_diversity_table(groups, published))
    return FORMATS[format](make_error_table(groups, metric, per_action, published, intervals))
