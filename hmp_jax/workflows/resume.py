"""Resolution of a training config against the run that it resumes or the weights it fine-tunes."""

import logging
from collections.abc import Collection, Iterable
from typing import Any, NamedTuple

from etils import epath
from ml_collections import ConfigDict

from hmp_jax._internal.errors import require
from hmp_jax._internal.settings import flatten_config
from hmp_jax._internal.storage import (
    CHECKPOINT_DIRECTORY,
    RUN_FILE,
    START_WEIGHTS_FILE,
    WEIGHTS_FILE,
)
from hmp_jax.config.loading import apply_overrides, get_default_values, get_overridden_keys
from hmp_jax.config.spec import Config, Spec, parse_config
from hmp_jax.config.unused_keys import find_unused_keys
from hmp_jax.data.dataset import Description
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.migrations import find_start_weights
from hmp_jax.runs.run_directory import INCIDENTAL_KEYS, read_run, validate_run_directory
from hmp_jax.runs.weights import Weights, read_weights
from hmp_jax.workflows.loading import load_weights, make_forecaster, parse_stored_config

logger = logging.getLogger(__name__)
# Keys whose value may change when a run is resumed.
_MUTABLE_KEYS = (*INCIDENTAL_KEYS, "train.steps", "train.epochs", "data.allow_partial")
# Prefixes of the keys that must be equal in a fine-tuning run and its start weights.
_NETWORK_KEYS = ("model.", "method.", "data.past", "data.future", "data.fps", "data.rig")
# Prefixes of the keys whose value fine-tuning inherits if the shipped config has since changed.
_INHERITED_KEYS = (*_NETWORK_KEYS, "data.least_past", "augment.cue", "augment.partial")
_MAX_LISTED_CHANGES = 6


class ResolvedRun(NamedTuple):
    """The final config of a run, and the stored state that it was resolved against.

    Attributes:
        spec: the config, including the values restored from the stored run or the start weights.
        stored_run: the content of the run directory's `run.json`, if there is one.
        stored_metadata: the metadata in `stored_run`.
        start_weights: the weights that a fine-tuning run starts from.
        start_spec: the config of `start_weights`, if they were just loaded from `train.init`.
        restored_keys: the keys whose values came from the stored run or the start weights.
    """

    spec: Spec
    stored_run: dict[str, Any] | None
    stored_metadata: RunMetadata | None
    start_weights: Weights | None
    start_spec: Spec | None
    restored_keys: Collection[str]


def resolve_run(config: ConfigDict, run_directory: epath.Path) -> ResolvedRun:
    """Merges `config` with the run in `run_directory` and with `train.init`, then parses it.

    Raises:
        UserError: if the config is invalid, or differs from that of the stored run.
    """
    validate_run_directory(run_directory)
    overridden_keys = get_overridden_keys(config)
    values = config.to_dict()
    restored_values: dict[str, Any] = {}

    def restore_values(stored: Spec, keys: Iterable[str]) -> None:
        nonlocal values
        changes = _select_stored_values(values, stored.config, set(keys) - overridden_keys)
        if changes:
            assignments = ", ".join(f"{key}={value}" for key, value in changes.items())
            logger.info("Restoring values from an earlier release's config: %s.", assignments)
            values = apply_overrides(values, changes).to_dict()
            restored_values.update(changes)

    stored_run = read_run(run_directory) if (run_directory / RUN_FILE).exists() else None
    stored_metadata = None
    stored_spec = None
    if stored_run:
        stored_metadata = RunMetadata.from_json(stored_run)
        stored_spec = parse_stored_config(stored_metadata, run_directory)
        restore_values(stored_spec, list_pinned_keys(stored_metadata, stored_spec.config))

    init = values["train"]["init"]
    start_weights = None
    start_spec = None
    if stored_run and (not init or _has_started(run_directory)):
        # The run uses its copy, since the file at `train.init` may have changed or been deleted.
        if start_path := find_start_weights(run_directory, init):
            start_weights = read_weights(start_path)
    elif init:
        require(
            not (run_directory / WEIGHTS_FILE).exists(),
            f"{run_directory} has neither checkpoints nor a copy of its start weights "
            f"({START_WEIGHTS_FILE}). "
            "Train in another --workdir.",
        )
        start_weights = load_weights(init)
        make_forecaster(start_weights, init)  # verifies that the weights match the model's code
        start_spec = parse_stored_config(start_weights.metadata, init)
        pinned_keys = list_pinned_keys(start_weights.metadata, start_spec.config)
        restore_values(start_spec, select_inherited_keys(pinned_keys))

    spec = parse_config(values)
    if stored_spec:
        changes = _describe_changes(stored_spec, spec)
        require(
            not changes,
            f"{run_directory} contains a run with a different config: {', '.join(changes)}. "
            "Choose another --workdir.",
        )
    return ResolvedRun(
        spec, stored_run, stored_metadata, start_weights, start_spec, restored_values.keys()
    )


def list_pinned_keys(metadata: RunMetadata, config: Config) -> list[str]:
    """Returns the keys that were added, or changed in the shipped config, after a run began."""
    added_keys = flatten_config(config).keys() - flatten_config(metadata.config)
    return sorted({*metadata.kept_keys, *added_keys})


def select_inherited_keys(pinned_keys: Iterable[str]) -> list[str]:
    """Returns the `pinned_keys` of start weights that a fine-tuning run inherits."""
    return [key for key in pinned_keys if key.startswith(_INHERITED_KEYS)]


def require_same_network(
    spec: Spec, description: Description, start_spec: Spec, start_metadata: RunMetadata
) -> None:
    """Rejects start weights whose network, skeleton or decoders differ from those of `spec`."""
    changes = [
        change for change in _describe_changes(start_spec, spec) if change.startswith(_NETWORK_KEYS)
    ]
    normalisation = start_metadata.normalisation
    start_task = start_spec.make_task(start_metadata.description, normalisation)
    has_same_task = start_task == spec.make_task(description, normalisation)
    has_same_decoders = (
        start_spec.td2ip.shared == spec.td2ip.shared
        and start_spec.td2ip.decoupled == spec.td2ip.decoupled
    )
    differences = ", ".join(changes[:_MAX_LISTED_CHANGES]) or "its skeleton or decoders"
    require(
        has_same_task and has_same_decoders and not changes,
        f"train.init={spec.train.init} contains weights of "
        f"{start_spec.name}:{start_metadata.description.name}, which differs from this run in "
        f"{differences}.",
    )


def _has_started(run_directory: epath.Path) -> bool:
    return any(
        any(run_directory.glob(pattern))
        for pattern in (START_WEIGHTS_FILE, f"{CHECKPOINT_DIRECTORY}/*[0-9]")
    )


def _select_stored_values(
    config: Config, stored_config: Config, keys: Collection[str]
) -> dict[str, Any]:
    """Returns the stored value of each of `keys` that `config` has at another, default value."""
    values = flatten_config(config)
    stored_values = flatten_config(stored_config)
    changed_keys = [
        key
        for key in sorted(keys)
        if key in stored_values and key in values and stored_values[key] != values[key]
    ]
    if not changed_keys:
        return {}
    default_configs = get_default_values(config)
    return {
        key: stored_values[key]
        for key in changed_keys
        if any(values[key] == default.get(key) for default in default_configs)
    }


def _describe_changes(old_spec: Spec, new_spec: Spec) -> list[str]:
    """Returns `key (old -> new)` for each changed key that is immutable and has an effect."""
    old_values = flatten_config(old_spec.config)
    new_values = flatten_config(new_spec.config)
    changed_keys = [
        key
        for key in old_values | new_values
        if old_values.get(key) != new_values.get(key) and key not in _MUTABLE_KEYS
    ]
    unused_keys = find_unused_keys(new_spec) if changed_keys else {}
    return [
        f"{key} ({old_values.get(key)!r} -> {new_values.get(key)!r})"
        for key in changed_keys
        if key not in unused_keys
    ]
