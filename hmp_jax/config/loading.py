"""Loading of a config from `MODEL:DATASET`, and overrides of its keys."""

import ast
import contextlib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from ml_collections import ConfigDict

from hmp_jax._internal.errors import UserError, require, require_choice
from hmp_jax._internal.registry import BUILDERS
from hmp_jax._internal.settings import flatten_config
from hmp_jax.config import discovery
from hmp_jax.config.spec import REGISTRIES, Config, fill_defaults
from hmp_jax.methods.method import METHODS

DEFAULT_MODEL = "joint_attention"
DEFAULT_DATASET = "synthetic"
_DLOW_PROTOCOL = {"data": {"past": 25, "future": 100}, "eval": {"windows": "dlow", "samples": 50}}
# The values in which a dataset's standard protocol differs from the keys' defaults.
_PROTOCOL_BY_DATASET: dict[str, Config] = {
    "3dpw": {"data": {"future": 30}},
    "clips": {"data": {"future": 30}},
    "cmu_takes": {"data": {"future": 30}},
    "h36m_positions": _DLOW_PROTOCOL,
    "cmu_dlow": _DLOW_PROTOCOL,
}
_BOOLEAN_BY_TEXT = {"true": True, "1": True, "false": False, "0": False}
_TYPE_DESCRIPTIONS = {bool: "True or False", int: "an integer", float: "a number", list: "a list"}


def base_config(
    model: str, dataset: str = DEFAULT_DATASET, *, loss: str = "mpjpe", method: str = "supervised"
) -> ConfigDict:
    """Returns a config with every key at its default, as the base of a config file.

    Args:
        model: a registered model, or a method that defines its network itself.
        dataset: the dataset, whose standard protocol sets the frame counts.
        loss: a registered loss.
        method: a registered method.

    Returns:
        An unlocked config.

    Raises:
        UserError: for a name that is not registered.
    """
    run_name = model
    if model in METHODS:
        method = model
        model = "zero_velocity"
    builder_options = BUILDERS[dataset].OPTIONS if dataset in BUILDERS else {}
    protocol = _PROTOCOL_BY_DATASET.get(dataset, {})
    config = {
        "name": run_name,
        **protocol,
        "data": {"name": dataset, **protocol.get("data", {}), **builder_options},
        "model": {"name": model},
        "loss": {"name": loss},
        "method": {"name": method},
    }
    return ConfigDict(fill_defaults(config))


def get_config(spec: str = DEFAULT_MODEL, overrides: Mapping[str, Any] | None = None) -> ConfigDict:
    """Loads a shipped config, or one from a file.

    Args:
        spec: `MODEL[:DATASET]` or `path/to/file.py[:DATASET]`. Such a file is executed.
        overrides: new values by dotted key, such as `{"train.steps": 500}`.

    Returns:
        A locked config: its values can be changed, but no key can be added.

    Raises:
        UserError: for an unknown model, dataset or key, or a value of the wrong type.
    """
    model, separator, dataset = spec.rpartition(":")
    if not separator or dataset.endswith(".py"):
        model = spec
        dataset = DEFAULT_DATASET
    path = Path(model).expanduser()
    is_user_file = path.suffix == ".py" and path.is_file()
    if not is_user_file:
        require(path.parent.as_posix() in (".", "configs"), f"Config file {model} does not exist.")
        shipped_paths = discovery.list_shipped_files("configs")
        is_registered = model in REGISTRIES["model"] or model in REGISTRIES["method"]
        if is_registered and path.stem not in shipped_paths:
            discovery.require_dataset(dataset)
            return apply_overrides(base_config(model, dataset), overrides or {})
        require_choice("model", path.stem, shipped_paths)
        path = shipped_paths[path.stem]
    with discovery.prepend_sys_path(path) if is_user_file else contextlib.nullcontext():
        module = discovery.import_file(path, "hmp_jax_config")
        require(hasattr(module, "get_config"), f"{path} has no function get_config(dataset).")
        discovery.require_dataset(dataset)
        return apply_overrides(module.get_config(dataset), overrides or {})


def get_default_values(config: Config) -> list[dict[str, Any]]:
    """Returns the flattened shipped configs that `config` may derive from, then the base configs.

    For a dataset that is not shipped, the shipped configs of every dataset are included.
    """
    model = config["model"]["name"]
    dataset = config["data"]["name"]
    shipped_paths = discovery.list_shipped_files("configs")
    shipped_datasets = discovery.list_shipped_datasets()
    candidate_datasets = [dataset] if dataset in shipped_datasets else shipped_datasets
    shipped_configs = [
        get_config(f"{name}:{candidate_dataset}")
        for name in dict.fromkeys((config["name"], model))
        if name in shipped_paths
        for candidate_dataset in candidate_datasets
    ]
    base_configs = [
        base_config(model, dataset, loss=config["loss"]["name"], method=config["method"]["name"]),
        base_config(model, dataset),
    ]
    return [flatten_config(default.to_dict()) for default in shipped_configs + base_configs]


def apply_overrides(config: ConfigDict | Config, overrides: Mapping[str, Any]) -> ConfigDict:
    """Returns a locked copy of `config` with `overrides`, each parsed as the old value's type."""
    values = fill_defaults(ConfigDict(config).to_dict())
    for section, registry in REGISTRIES.items():
        old_name = values[section]["name"]
        new_name = overrides.get(f"{section}.name")
        if new_name and registry.find(new_name) is not registry.find(old_name):
            # Another class has other keys, so the section is reset to its defaults.
            values = fill_defaults(values | {section: {"name": new_name}})
            if values["name"] == old_name:
                values["name"] = new_name
    flat_values = flatten_config(values)
    updated = ConfigDict(values, type_safe=False)
    for key, value in overrides.items():
        require_choice("config key", key, flat_values)
        updated.update_from_flattened_dict({key: _parse_value(key, str(value), flat_values[key])})
    get_overridden_keys(updated).update(get_overridden_keys(config), overrides)
    return updated.lock()


def get_overridden_keys(config: ConfigDict | Config) -> set[str]:
    """Returns the mutable set of keys that `apply_overrides` has set in `config`.

    A resumed run restores its stored value of a key that is at its shipped value, unless the user
    set that key explicitly. Values alone cannot show this, and the public API passes only a
    `ConfigDict` from `get_config` to `train_and_evaluate`. So the set is stored in the instance's
    `__dict__`, where it is not a key. No other function accesses it. Only `apply_overrides`
    propagates it: a deep copy or a serialised config has an empty set.
    """
    if not isinstance(config, ConfigDict):
        return set()
    return vars(config).setdefault("_overridden_keys", set())


def _parse_value(key: str, text: str, old_value: Any) -> Any:
    """Parses `text` as the type of `old_value`."""
    try:
        if old_value is None:
            return ast.literal_eval(text)
        if isinstance(old_value, bool):
            return _BOOLEAN_BY_TEXT[text.lower()]
        if isinstance(old_value, list):
            items = ast.literal_eval(text)
            return tuple(items) if isinstance(items, list | tuple) else (items,)
        if isinstance(old_value, int) and float(text).is_integer():
            return int(float(text))
        return type(old_value)(text)
    except (KeyError, ValueError, SyntaxError) as error:
        expected = _TYPE_DESCRIPTIONS.get(type(old_value), "a Python literal")
        raise UserError(f"{key} must be {expected}, got '{text}'.") from error
