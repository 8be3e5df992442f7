"""Format versions, and the upgrades that are applied when a file of an older version is loaded.

No other module depends on a format version.

- Format 2 added config keys, `start.npz`, and checkpoints that are Orbax pytrees.
- Format 3 removed `data.splitting`, and added each clip's split and joint match to the dataset.
"""

import hashlib
import json
import re
from collections.abc import Mapping
from typing import Any

from etils import epath

from hmp_jax._internal.errors import UserError, require
from hmp_jax._internal.storage import START_WEIGHTS_FILE, WEIGHTS_FILE, PathLike
from hmp_jax.data.sources import compute_build_key, compute_source_digest

FORMAT_VERSION = 3
# Keys that format 1 lacks, with the values that reproduce its behaviour. Most equal the defaults,
# but `compare` reads configs without filling in defaults.
_ADDED_IN_2: dict[str, dict[str, Any]] = {
    "method": {"name": "supervised"},
    "data": {"odd_rows": False, "least_past": 0, "face": False},
    "loss": {"slide": 0.0},
    "augment": {
        "arm": 0.0, "arm_tilt": 0.0, "amplitude": 0.0, "cue": "resampled", "build": 0.0,
        "wander": 0.0, "in_place": 0.0, "partial": 0.0, "short": 0.0,
    },
    "eval": {"noise": 0.0, "gaps": 0.0, "samples": 1},
}  # fmt: skip
_ADDED_TO_JOINT_ATTENTION = {
    "vectors": 0, "unit_keys": False, "warp": 0.0, "dropout": 0.0, "heights": False, "rigid": False,
}  # fmt: skip
# Keys whose value changed in a shipped config. A resumed run keeps its stored value.
_REVISED_IN_2 = {
    "joint_attention": [
        *(f"model.{key}" for key in _ADDED_TO_JOINT_ATTENTION), "augment.resample",
        "augment.splice", "augment.shift", "augment.proportions", "train.steps",
        "model.pose_width",
    ],
    "humanoid": [
        "data.past", "model.blocks", "loss.velocity", "loss.frame_decay", "augment.reverse",
        "augment.speed", "augment.tilt", "augment.drop", "augment.calm", "augment.tracker",
        "optimizer.learning_rate", "optimizer.average",
    ],
    "pgbig": ["optimizer.clip"],
}  # fmt: skip
_FORMAT_1_CLIP_FILES = re.compile(r"\.(bvh|npy|npz)$", re.IGNORECASE)
_FORMAT_1_CLIP_OPTIONS = ("fps", "rig", "root", "unit_mm", "layout", "source_fps")


def add_format_version(kind: str, record: Mapping[str, Any]) -> dict[str, Any]:
    return {**record, "format": kind, "format_version": FORMAT_VERSION}


def parse_versioned_json(kind: str, text: str | bytes, origin: object) -> dict[str, Any]:
    """Parses a record from `add_format_version`, and upgrades it to the current format.

    Args:
        kind: the expected format name: "run", "weights" or "results".
        text: the JSON document.
        origin: the file, for error messages.

    Raises:
        UserError: if the record is corrupt, of another kind, or of a newer version.
    """
    corrupt_error = UserError(f"{origin} is corrupt, or is not a {kind} file of hmp-jax.")
    try:
        record = json.loads(text)
        actual_kind = record["format"]
        version = int(record["format_version"])
    except (ValueError, KeyError, TypeError, RecursionError) as error:
        raise corrupt_error from error
    require(actual_kind == kind, f"{origin} has the format {actual_kind!r}; expected {kind!r}.")
    require(
        version <= FORMAT_VERSION,
        f"{origin} has {kind} format version {version}, and this hmp-jax reads up to version "
        f"{FORMAT_VERSION}. Upgrade hmp-jax.",
    )
    try:
        if version < 2:
            _upgrade_to_format_2(kind, record)
        if version < 3:
            _upgrade_to_format_3(kind, record)
    except (KeyError, TypeError, AttributeError) as error:
        raise corrupt_error from error
    return record


def _get_config(kind: str, record: Mapping[str, Any]) -> dict[str, Any]:
    return record["run"]["config"] if kind == "results" else record["config"]


def _upgrade_to_format_2(kind: str, record: dict[str, Any]) -> None:
    config = _get_config(kind, record)
    for section, added_values in _ADDED_IN_2.items():
        config[section] = added_values | config.get(section, {})
    if config["model"]["name"] == "joint_attention":
        config["model"] = _ADDED_TO_JOINT_ATTENTION | config["model"]
    if kind == "results":
        record["protocol"] |= _ADDED_IN_2["eval"]
        config["train"]["init"] = _make_init_label(config["train"]["init"])
        return
    added_keys = [f"{section}.{key}" for section, keys in _ADDED_IN_2.items() for key in keys]
    config_names = {config["model"]["name"], config["name"]}
    if config["data"].get("rig") == "humanoid":  # the run's `name` may have been overridden
        config_names.add("humanoid")
    revised_keys = [key for name in sorted(config_names) for key in _REVISED_IN_2.get(name, ())]
    record["kept_keys"] = added_keys + revised_keys


def _upgrade_to_format_3(kind: str, record: dict[str, Any]) -> None:
    config = _get_config(kind, record)
    config["data"].pop("splitting", None)
    config["data"].setdefault("body_model", "")
    if kind != "results":
        record.setdefault("start", _make_init_label(config["train"]["init"]))
        record.setdefault("seen", [])


def _make_init_label(init: str) -> str:
    """Returns a label for a `train.init` of which only the path is known."""
    return init if init in ("", "bundled") else make_weights_label(init.encode(errors="replace"))


def make_weights_label(content: bytes) -> str:
    """Returns the label that replaces the path of a run's initial weights in shareable files."""
    return f"weights {hashlib.sha256(content).hexdigest()[:8]}"


def upgrade_weight_trees(trees: dict[str, Any]) -> dict[str, Any]:
    """Upgrades the array trees of a weights file. Format 1 had `log_sigma` at the top level."""
    if "log_sigma" not in trees:
        return trees
    return trees | {"loss": {"log_sigma": trees["log_sigma"]}}


def upgrade_train_state(state: dict[str, Any], record: Mapping[str, Any]) -> dict[str, Any]:
    """Upgrades the train state of a checkpoint whose stored metadata is `record`.

    Format 1 stored one MessagePack string, in which the parameters and the optimizer state had
    `log_sigma` in place of `loss`.
    """
    if record["format_version"] >= 2:
        return state
    from flax import serialization  # imports JAX, which `compare` does not need

    state = serialization.msgpack_restore(state["msgpack"].tobytes())
    variables = {
        name: tree for name, tree in state["variables"].items() if tree or name == "params"
    }
    return _move_log_sigma(state) | {"variables": variables}


def _move_log_sigma(tree: Any) -> Any:
    if not isinstance(tree, dict):
        return tree
    tree = {key: _move_log_sigma(value) for key, value in tree.items()}
    if "log_sigma" in tree and "network" in tree:
        log_sigma = tree.pop("log_sigma")
        tree["loss"] = log_sigma if isinstance(log_sigma, dict) else {"log_sigma": log_sigma}
    return tree


def find_start_weights(run_directory: epath.Path, init: str) -> epath.Path | None:
    """Returns the file that holds the initial weights of a fine-tuning run, if there is one.

    Format 1 stored no `start.npz`. Resuming such a run needs only the calibration of the initial
    weights, which its `weights.npz` holds too.

    Args:
        run_directory: the directory of a run that has started.
        init: the run's `train.init`.
    """
    if (run_directory / START_WEIGHTS_FILE).exists():
        return run_directory / START_WEIGHTS_FILE
    if init and (run_directory / WEIGHTS_FILE).exists():
        return run_directory / WEIGHTS_FILE
    return None


def compute_legacy_clips_key(source: PathLike, options: Mapping[str, Any]) -> str:
    """Returns the build key of a `clips` dataset of format 1, or with `data.splitting=name`.

    Those datasets were split by file name. An existing build can be read, but not rebuilt.
    """
    hashed_options = {name: options[name] for name in _FORMAT_1_CLIP_OPTIONS}
    return compute_build_key(compute_source_digest(source, _FORMAT_1_CLIP_FILES), hashed_options)
