"""Running an experiment: finished runs are skipped, and interrupted runs are resumed."""

import hashlib
import json
import logging
import re
from collections import defaultdict
from collections.abc import Mapping
from typing import Any

import jax
from etils import epath
from ml_collections import ConfigDict

from hmp_jax._internal import devices
from hmp_jax._internal.errors import require, require_choice
from hmp_jax._internal.settings import flatten_config
from hmp_jax._internal.storage import (
    REPORT_FILE,
    RESULTS_FILE,
    RUN_FILE,
    PathLike,
    to_absolute_path,
    write_output,
)
from hmp_jax.config.datasets import load_run_data
from hmp_jax.config.loading import apply_overrides, get_config
from hmp_jax.reporting.comparison import read_comparable_results
from hmp_jax.reporting.experiment_tables import make_experiment_table
from hmp_jax.reporting.formats import FORMATS
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.run_directory import INCIDENTAL_KEYS, read_run
from hmp_jax.workflows.costs import make_cost_table
from hmp_jax.workflows.evaluation import shorten_file_label
from hmp_jax.workflows.experiments import Variant, list_experiments
from hmp_jax.workflows.training import train_and_evaluate

logger = logging.getLogger(__name__)


def make_variant_config(
    variant: Variant,
    dataset: str,
    seed: int,
    window_budget: int | None,
    overrides: Mapping[str, Any],
) -> ConfigDict:
    """Returns the config of one run. A `window_budget` determines `train.steps`."""
    config = get_config(
        f"{variant.config}:{dataset}", {**overrides, **variant.overrides, "seed": seed}
    )
    if window_budget is None:
        return config
    step_count = max(window_budget // config.train.batch_size, 1)
    return apply_overrides(config, {"train.steps": step_count})


def get_plot_path(workdir: PathLike, experiment_name: str, dataset: str) -> epath.Path:
    return to_absolute_path(workdir) / f"{experiment_name}_{dataset}.png"


def _hash_config(config: Mapping[str, Any]) -> str:
    values = flatten_config(config)
    excluded_keys = ("seed", *INCIDENTAL_KEYS)
    hashed_values = {key: values[key] for key in sorted(values) if key not in excluded_keys}
    return hashlib.sha256(json.dumps(hashed_values).encode()).hexdigest()[:8]


def _find_run_name(config: ConfigDict, workdir: epath.Path) -> str:
    """Returns the directory of the run with this `config`, so that experiments reuse common runs.

    A new run is named by its config's hash. An earlier release hashed other keys, so existing runs
    are recognised by their stored configs.
    """
    digest = _hash_config(config.to_dict())
    prefix = f"{config.name}_{config.data.name}_"
    suffix = f"_seed{config.seed}"
    for run_path in sorted(workdir.glob(f"{prefix}*{suffix}/{RUN_FILE}")):
        if _hash_config(read_run(run_path.parent)["config"]) == digest:
            return run_path.parent.name
    return f"{prefix}{digest}{suffix}"


def _make_cache_name(variant: Variant, config: ConfigDict) -> str:
    """Derives a file name from the non-default values, so that new config keys do not alter it."""
    values = flatten_config(config.to_dict())
    shipped_values = flatten_config(get_config(f"{variant.config}:{config.data.name}").to_dict())
    excluded_keys = ("seed", "data.allow_partial", *INCIDENTAL_KEYS)
    changes = [
        f"{key}={value}"
        for key, value in sorted(values.items())
        if value != shipped_values.get(key) and key not in excluded_keys
    ]
    label = shorten_file_label(re.sub(r"[^\w.=,-]", "_", ",".join([config.name, *changes])))
    return f"{config.data.name}/{label},seed={config.seed}.json"


def _ensure_results(
    variant: Variant, config: ConfigDict, workdir: epath.Path, cache_directory: PathLike | None
) -> epath.Path:
    """Returns a run's cached results file, or its directory after training it if necessary."""
    cache_path = None
    if cache_directory:
        cache_path = to_absolute_path(cache_directory) / _make_cache_name(variant, config)
        if devices.broadcast_from_primary(cache_path.exists()):
            return cache_path
    run_name = _find_run_name(config, workdir) if jax.process_index() == 0 else None
    run_directory = workdir / devices.broadcast_from_primary(run_name)
    is_finished = all((run_directory / name).exists() for name in (RESULTS_FILE, REPORT_FILE))
    status = " (finished)" if is_finished else ""
    logger.info("%s, seed %d: %s%s", variant.label, config.seed, run_directory, status)
    # All processes must enter training together, even if their file systems differ.
    if not is_finished or jax.process_count() > 1:
        train_and_evaluate(config, run_directory)
    else:
        description = RunMetadata.from_json(read_run(run_directory)).description
        load_run_data(config, description, run_directory, splits=[])  # verifies the fingerprint
    if cache_path and jax.process_index() == 0:
        write_output(cache_path, (run_directory / RESULTS_FILE).read_bytes())
    return run_directory


def reproduce_experiment(
    name: str,
    *,
    dataset: str,
    workdir: PathLike,
    seed_count: int,
    variant_seed_count: int | None,
    window_budget: int | None,
    backbone: str | None,
    table_format: str,
    overrides: Mapping[str, Any],
    cache_directory: PathLike | None,
) -> str:
    """Trains the missing runs of an experiment.

    Args:
        name: a key of `list_experiments()`.
        dataset: the dataset, unless the experiment fixes one.
        workdir: the parent directory of the runs and the plot.
        seed_count: the number of runs of each group's baseline.
        variant_seed_count: the number of runs of each other variant; None means `seed_count`.
        window_budget: the number of training windows per run; None means the config's length.
        backbone: the model for TD2IP's experiments; None means those of the paper.
        table_format: a key of `FORMATS`.
        overrides: config overrides for every run.
        cache_directory: stores each run's results. A run that has results there is not trained.

    Returns:
        The formatted table in process 0, and "" in every other process.
    """
    experiments = list_experiments(backbone)
    require_choice("experiment", name, experiments)
    require_choice("format", table_format, FORMATS)
    counts = {
        "--seeds": seed_count,
        "--variant-seeds": variant_seed_count,
        "--budget": window_budget,
    }
    for flag, count in counts.items():
        require(count is None or count > 0, f"{flag} must be positive, got {count}.")
    experiment = experiments[name]
    dataset = experiment.dataset or dataset
    runs = [
        (variant, make_variant_config(variant, dataset, seed, window_budget, overrides))
        for group in experiment.groups
        for variant in group
        for seed in range(seed_count if variant is group[0] else variant_seed_count or seed_count)
    ]
    format_table = FORMATS[table_format]
    if experiment.report == "cost":
        return format_table(make_cost_table({variant.label: config for variant, config in runs}))

    runs.sort(key=lambda run: run[1].seed)
    result_paths = [
        _ensure_results(variant, config, to_absolute_path(workdir), cache_directory)
        for variant, config in runs
    ]
    if jax.process_index() != 0:
        return ""
    results_by_label = defaultdict(list)
    for (variant, _), results in zip(runs, read_comparable_results(result_paths), strict=True):
        results_by_label[variant.label].append(results)
    groups = [
        {variant.label: results_by_label[variant.label] for variant in group}
        for group in experiment.groups
    ]
    plot_path = get_plot_path(workdir, name, dataset)
    table = make_experiment_table(experiment.report, experiment.published, groups, plot_path)
    length_note = "Runs have their config's length."
    if window_budget:
        length_note = f"Each run trained on {window_budget:,} windows."
    return format_table(table._replace(caption=[*table.caption, length_note]))
