"""Reading and writing the JSON files of a run directory."""

import json
from typing import TYPE_CHECKING, Any

from etils import epath

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import (
    LOG_FILE,
    RESULTS_FILE,
    RUN_ENTRIES,
    RUN_FILE,
    TENSORBOARD_DIRECTORY,
    PathLike,
    require_safe_output,
    to_absolute_path,
    write_atomically,
)
from hmp_jax.runs.migrations import add_format_version, parse_versioned_json

if TYPE_CHECKING:  # `compare` reads results without importing JAX
    from hmp_jax.runs.metadata import RunMetadata

# Config keys that do not change a run's weights or scores.
INCIDENTAL_KEYS = (
    "data.source", "train.log_every", "train.checkpoint_every", "train.tile", "eval.batch_size",
)  # fmt: skip


def read_run(workdir: PathLike) -> dict[str, Any]:
    path = to_absolute_path(workdir) / RUN_FILE
    require(path.exists(), f"{workdir} holds no run: it has no {RUN_FILE}.")
    return parse_versioned_json("run", path.read_bytes(), path)


def write_run(workdir: epath.Path, metadata: "RunMetadata", steps: int) -> None:
    write_atomically(
        workdir / RUN_FILE,
        json.dumps(add_format_version("run", metadata.to_json() | {"steps": steps})),
    )


def read_results(source: PathLike) -> dict[str, Any]:
    """Reads the results of a run directory, or a file that `evaluate --output` wrote."""
    path = to_absolute_path(source)
    path = path / RESULTS_FILE if path.is_dir() else path
    if not path.exists():
        has_started = (path.parent / RUN_FILE).exists()
        hint = (
            "Finish training, or run `evaluate`"
            if has_started
            else "Pass run directories, as in runs/*"
        )
        raise UserError(f"{source} has no {RESULTS_FILE}. {hint}.")
    return parse_versioned_json("results", path.read_bytes(), path)


def read_log(workdir: PathLike) -> list[dict[str, Any]]:
    path = to_absolute_path(workdir) / LOG_FILE
    try:
        return list(map(json.loads, path.read_bytes().splitlines())) if path.exists() else []
    except ValueError as error:
        raise UserError(f"{path} is corrupt. Remove it to continue without its rows.") from error


def validate_run_directory(workdir: epath.Path) -> None:
    """Raises a `UserError` if a new run in `workdir` would overwrite a file of no run."""
    require_safe_output(workdir)
    require(not workdir.exists() or workdir.is_dir(), f"{workdir} is a file, not a directory.")
    # TensorBoard's event files have unique names, so a run overwrites none.
    output_names = [name for name in RUN_ENTRIES if name not in (RUN_FILE, TENSORBOARD_DIRECTORY)]
    existing_names = [name for name in output_names if (workdir / name).exists()]
    require(
        (workdir / RUN_FILE).exists() or not existing_names,
        f"{workdir} contains {', '.join(existing_names)} but no {RUN_FILE}. "
        "Choose another --workdir.",
    )
