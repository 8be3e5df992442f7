"""Orbax checkpoints. The latest two, and the best on validation, are retained.

They contain host arrays and are written by one process, so any device layout can resume them.
"""

import datetime
import hashlib
import json
import logging
import time
from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import numpy as np
from etils import epath

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.log_suppression import suppress_output
from hmp_jax._internal.storage import CHECKPOINT_DIRECTORY, is_bucket_path
from hmp_jax.runs.metadata import RunMetadata
from hmp_jax.runs.migrations import add_format_version, parse_versioned_json, upgrade_train_state
from hmp_jax.runs.weights import Tree, Weights

with suppress_output():
    import orbax.checkpoint as ocp
    from orbax.checkpoint import checkpoint_managers
    from orbax.checkpoint.checkpoint_manager import CheckpointInfo

logger = logging.getLogger(__name__)

# Two of the latest, so that a corrupt checkpoint has a fallback. The policy is applied without a
# `CheckpointManager`, which would count corrupt checkpoints too, and so could delete the fallback.
_PRESERVATION_POLICY = checkpoint_managers.AnyPreservationPolicy(
    [
        checkpoint_managers.LatestN(2),
        checkpoint_managers.BestN(
            get_metric_fn=lambda rank: rank,
            reverse=True,
            n=1,
            keep_checkpoints_without_metrics=False,
        ),
    ]
)


class Checkpoint(NamedTuple):
    step: int
    metadata: RunMetadata
    state: Tree  # the train state, as nested dictionaries
    seconds: float  # the cumulative training time
    validation_mpjpe: float | None
    reference_forecast: Tree = {}  # the reference forecast

    @property
    def weights(self) -> Weights:
        loss_parameters = self.state["trained"]["loss"]
        return Weights(
            self.metadata,
            self.state["variables"],
            loss_parameters,
            reference_forecast=self.reference_forecast,
        )


def _make_checkpointer() -> ocp.Checkpointer:
    primary_only = {
        "multiprocessing_options": ocp.options.MultiprocessingOptions(active_processes={0})
    }
    handlers = ocp.handlers.create_default_handler_registry(
        state=ocp.PyTreeCheckpointHandler(**primary_only),
        run=ocp.JsonCheckpointHandler(**primary_only),
    )
    options = ocp.CompositeOptions(**primary_only)
    handler = ocp.CompositeCheckpointHandler(handler_registry=handlers, composite_options=options)
    return ocp.Checkpointer(handler, **primary_only)


def _compute_checksum(state: Tree, metadata: Mapping[str, Any]) -> str:
    content = b"".join(np.asarray(leaf).tobytes() for leaf in jax.tree.leaves(state))
    return hashlib.sha256(content + json.dumps(metadata, sort_keys=True).encode()).hexdigest()


def _get_rank(checkpoint: Checkpoint) -> tuple[float, int] | None:
    """Returns a sort key: the validation error, then the step. None if it was not validated."""
    if checkpoint.validation_mpjpe is None:
        return None
    return checkpoint.validation_mpjpe, checkpoint.step


def select_best_checkpoint(checkpoints: list[Checkpoint]) -> Checkpoint:
    """Returns the checkpoint with the lowest validation error or, if none has one, the last."""
    by_rank = {rank: checkpoint for checkpoint in checkpoints if (rank := _get_rank(checkpoint))}
    return by_rank[min(by_rank)] if by_rank else checkpoints[-1]


@suppress_output()
def save_checkpoint(
    workdir: epath.Path, checkpoint: Checkpoint, existing: list[Checkpoint]
) -> list[Checkpoint]:
    """Saves `checkpoint`, and only then deletes those of `existing` that are no longer needed.

    Args:
        workdir: the run directory.
        checkpoint: the new checkpoint.
        existing: the valid checkpoints in `workdir`, oldest first.

    Returns:
        The retained checkpoints, oldest first.
    """
    root = workdir / CHECKPOINT_DIRECTORY
    _write_checkpoint(root, checkpoint)
    checkpoints = [*(other for other in existing if other.step != checkpoint.step), checkpoint]
    now = datetime.datetime.now(datetime.UTC)  # required, but not read by these policies
    infos = [CheckpointInfo(other.step, now, _get_rank(other)) for other in checkpoints]
    decisions = _PRESERVATION_POLICY.should_preserve(
        infos, context=checkpoint_managers.PreservationContext()
    )
    retained = []
    for other, should_preserve in zip(checkpoints, decisions, strict=True):
        if should_preserve:
            retained.append(other)
        else:
            (root / str(other.step)).rmtree()
    return retained


def _write_checkpoint(root: epath.Path, checkpoint: Checkpoint) -> None:
    state = jax.tree.map(np.asarray, checkpoint.state)
    metadata = checkpoint.metadata.to_json() | {
        "seconds": checkpoint.seconds,
        "validation_mpjpe": checkpoint.validation_mpjpe,
        "witness": {name: array.tolist() for name, array in checkpoint.reference_forecast.items()},
    }
    # After a round trip, the checksum is that of the values that a reader gets.
    metadata = json.loads(json.dumps(add_format_version("run", metadata)))
    items = ocp.args.Composite(
        state=ocp.args.PyTreeSave(state),
        run=ocp.args.JsonSave(metadata | {"sha256": _compute_checksum(state, metadata)}),
    )
    try:
        root.mkdir(parents=True, exist_ok=True)
        for temporary_directory in root.glob("*.orbax-checkpoint-tmp*"):
            temporary_directory.rmtree()
        with _make_checkpointer() as checkpointer:
            checkpointer.save(root / str(checkpoint.step), args=items, force=True)
    except (OSError, ValueError) as error:  # TensorStore reports a full disk as a ValueError
        cause = getattr(error, "strerror", None) or str(error).split(" [")[0].split(": ")[-1]
        raise UserError(
            f"Cannot save step {checkpoint.step} in {root}: {cause}. "
            "Earlier checkpoints are intact."
        ) from error


def read_checkpoints(workdir: epath.Path, *, quarantine_corrupt: bool = False) -> list[Checkpoint]:
    """Returns the valid checkpoints, oldest first, and logs a warning for each corrupt one.

    With `quarantine_corrupt`, corrupt checkpoints are moved out of the checkpoint directory.
    """
    root = workdir / CHECKPOINT_DIRECTORY
    checkpoints = []
    corrupt_directories = []
    for directory in _list_step_directories(root):
        checkpoint = _read_checkpoint(directory) or _retry_read(directory)
        if checkpoint:
            checkpoints.append(checkpoint)
        else:
            corrupt_directories.append(directory)
    require(checkpoints or not corrupt_directories, f"Every checkpoint in {root} is corrupt.")
    for directory in corrupt_directories:
        logger.warning(
            "The checkpoint of step %s is corrupt; the last valid one is step %d.",
            directory.name,
            checkpoints[-1].step,
        )
        if quarantine_corrupt:
            directory.rename(workdir / f"damaged_checkpoint_{directory.name}_{time.time_ns()}")
    return checkpoints


def _list_step_directories(root: epath.Path) -> list[epath.Path]:
    if not root.exists():
        return []
    directories = [path for path in root.iterdir() if path.name.isdecimal()]
    if is_bucket_path(root):  # a bucket has no atomic rename, so Orbax writes a commit file
        directories = [path for path in directories if (path / "commit_success.txt").exists()]
    return sorted(directories, key=lambda path: int(path.name))


def _retry_read(directory: epath.Path) -> Checkpoint | None:
    """Reads a checkpoint again, and raises for an I/O error, which may be transient.

    Returns None only if the checkpoint is invalid although all its files can be read.
    """
    try:
        for parent, _, file_names in directory.walk():
            for file_name in file_names:
                (parent / file_name).read_bytes()
        return _read_checkpoint(directory, fatal_errors=(MemoryError, OSError))
    except FileNotFoundError:
        return None
    except OSError as error:
        raise UserError(f"Cannot read {directory}: {error}. It is unchanged; try again.") from error


@suppress_output()
def _read_checkpoint(
    directory: epath.Path, fatal_errors: tuple[type[Exception], ...] = (MemoryError,)
) -> Checkpoint | None:
    """Returns None if the checksum is wrong, or on any error that is not in `fatal_errors`."""
    items = ocp.args.Composite(state=ocp.args.PyTreeRestore(), run=ocp.args.JsonRestore())
    try:
        with _make_checkpointer() as checkpointer:
            restored = checkpointer.restore(directory, args=items)
        state = restored["state"]
        stored_metadata = dict(restored["run"])
        is_valid = stored_metadata.pop("sha256") == _compute_checksum(state, stored_metadata)
    except fatal_errors:
        raise
    except Exception:  # corruption raises many different exception types
        return None
    if not is_valid:
        return None
    metadata = parse_versioned_json("run", json.dumps(stored_metadata), directory)
    return Checkpoint(
        int(directory.name),
        RunMetadata.from_json(metadata),
        upgrade_train_state(state, stored_metadata),
        metadata["seconds"],
        metadata["validation_mpjpe"],
        {name: np.array(values) for name, values in metadata.get("witness", {}).items()},
    )
