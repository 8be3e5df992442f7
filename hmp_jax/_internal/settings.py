"""Config keys as dataclass fields, each with its default, range and description."""

import dataclasses
from collections.abc import Mapping
from typing import Any

from hmp_jax._internal.errors import require, require_choice


def injected(default: Any = None) -> Any:
    """Declares a field that the constructor receives, and that is not a config key."""
    return dataclasses.field(default=default, kw_only=True, repr=False, metadata={"injected": True})


def setting[T](
    default: T,
    meaning: str,
    *,
    low: float = 0,
    high: float = 2**31 - 1,
    choices: tuple[str, ...] = (),
    needs: str = "",
) -> T:
    """Declares a config key.

    A stored run without the key uses `default`, so a new key must default to the old behaviour.

    Args:
        default: the default value, which also determines the type.
        meaning: a one-line description for the reference table.
        low: the minimum of a number.
        high: the maximum of a number.
        choices: the allowed values of a string.
        needs: the conditions under which the key has an effect, joined by " and ". Each is another
            key that must be nonzero, or `KEY=VALUE`, with `|` between alternative values.
    """
    metadata = {"meaning": meaning, "range": (low, high), "choices": choices, "needs": needs}
    return dataclasses.field(default=default, metadata=metadata)


def get_key_fields(section: Any) -> dict[str, dataclasses.Field[Any]]:
    fields = dataclasses.fields(section) if dataclasses.is_dataclass(section) else ()
    return {field.name: field for field in fields if not field.metadata.get("injected")}


def parse_section[T](
    section: type[T], values: Mapping[str, Any], prefix: str, **injected_fields: Any
) -> T:
    """Builds `section` from its keys in `values`. Only fields from `setting` are validated."""
    arguments = {}
    for name, field in get_key_fields(section).items():
        if name not in values:
            continue
        key = prefix + name
        value = values[name]
        metadata = field.metadata
        arguments[name] = tuple(value) if isinstance(value, list) else value
        if metadata.get("choices"):
            require_choice(key, value, metadata["choices"])
        elif metadata and isinstance(field.default, int | float):
            low, high = metadata["range"]
            require(
                isinstance(value, int | float) and low <= value <= high,
                f"{key} is {value!r}; it must be from {low} to {high}.",
            )
    return section(**arguments, **injected_fields)


def find_unmet_condition(field: dataclasses.Field[Any], context: Mapping[str, Any]) -> str:
    """Returns the first of `field`'s `needs` that `context` violates, or "" if there is none.

    A condition on a key that is missing from `context` counts as met.
    """
    for condition in field.metadata.get("needs", "").split(" and "):
        key, _, allowed_values = condition.partition("=")
        if key not in context:
            continue
        is_met = str(context[key]) in allowed_values.split("|") if allowed_values else context[key]
        if not is_met:
            return condition.replace("|", " or ")
    return ""


def flatten_config(config: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    """Returns the values of a nested config by dotted key. Tuples become lists, as in JSON."""
    flat: dict[str, Any] = {}
    for key, value in config.items():
        if isinstance(value, dict):
            flat |= flatten_config(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = list(value) if isinstance(value, tuple) else value
    return flat
