"""Loading the dataset that a config's `data.*` keys, or a stored run, refer to."""

import contextlib
from collections.abc import Mapping, Sequence
from typing import Any

from hmp_jax._internal.errors import UserError, require
from hmp_jax.config import discovery
from hmp_jax.data.dataset import Description, MotionData, make_changed_data_error
from hmp_jax.runs.migrations import compute_legacy_clips_key

ARRAYS = "arrays"  # the `data.name` of any dataset that is passed in memory


def dataset_builder(name: str, **options: Any) -> Any:
    """Returns the TFDS builder of a dataset, for use with plain TFDS calls.

    Args:
        name: the dataset, such as "cmu".
        **options: its `source`, its other `data.*` keys, and TFDS's arguments.

    Returns:
        A `MotionBuilder`.
    """
    return discovery.get_builder_class(name)(**options)


def get_builder_options(name: str) -> dict[str, Any]:
    """Returns the `data.*` keys that the builder of dataset `name` takes, with their defaults."""
    return {} if name == ARRAYS else discovery.get_builder_class(name).OPTIONS


def load_data(config: Mapping[str, Any], splits: Sequence[str] | None = None) -> MotionData:
    """Reads a config's dataset, after building it if its source has no build yet.

    Args:
        config: as from `get_config`. Only its `data.*` keys are read.
        splits: the splits to read; by default all.

    Returns:
        The recordings, in memory.

    Raises:
        UserError: if the source is missing, incomplete or corrupt.
    """
    builder = _make_builder(config["data"])
    holdout = config["data"]["holdout"]
    return builder.load().with_holdout(holdout) if holdout else builder.load(splits)


def load_run_data(
    config: Mapping[str, Any],
    description: Description,
    origin: object,
    splits: Sequence[str] | None = None,
) -> MotionData:
    """Loads the dataset that a stored run was trained on, and verifies its fingerprint.

    Args:
        config: the run's config. Only its `data.*` keys are read.
        description: the dataset description that the run stores.
        origin: the run directory or weights file, for error messages.
        splits: the splits that are needed; by default all.

    Raises:
        UserError: if the source no longer yields the run's dataset.
    """
    settings = config["data"]
    if settings["name"] == "clips" and settings["source"]:
        data = _load_run_clips(settings, description, origin, splits)
    else:
        data = load_data(config, splits)
    data.require_fingerprint(description.fingerprint, origin, settings["source"])
    return data


def _load_run_clips(
    settings: Mapping[str, Any],
    description: Description,
    origin: object,
    splits: Sequence[str] | None,
) -> MotionData:
    """Loads a run's `clips` dataset, also if the splitter or the joint matcher has changed."""
    builder = _make_builder(settings)
    has_stored_splits = bool(description.file_splits)
    builders = [builder]
    if not has_stored_splits:
        legacy_key = compute_legacy_clips_key(builder.source, builder.options)
        builders.append(_make_builder(settings, build_key=legacy_key))
    for candidate in builders:
        if candidate.is_prepared():
            data = candidate.load(splits)
            if data.description.fingerprint == description.fingerprint:
                return data
    try:
        if not has_stored_splits:
            return builder.load(splits)
        # A new build is tried first: it is cached, and it also accepts renamed files.
        with contextlib.suppress(UserError):
            data = builder.load(splits)
            if data.description.fingerprint == description.fingerprint:
                return data
        return builder.read(description)  # not cached: the build key does not cover `description`
    except UserError as error:
        raise make_changed_data_error(origin, settings["source"], str(error)) from error


def _make_builder(settings: Mapping[str, Any], **arguments: Any) -> Any:
    name = settings["name"]
    require(name != ARRAYS, "This run was trained on arrays: pass them as `data=`.")
    options = {key: settings[key] for key in get_builder_options(name) if key in settings}
    return dataset_builder(name, source=settings["source"], **options, **arguments)
