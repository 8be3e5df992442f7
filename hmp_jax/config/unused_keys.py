"""Detection of keys that have no effect. They are rejected, and omitted from table labels."""

from collections.abc import Collection
from typing import Any

from hmp_jax._internal.errors import UserError
from hmp_jax._internal.settings import find_unmet_condition, flatten_config, get_key_fields
from hmp_jax.config.datasets import get_builder_options
from hmp_jax.config.loading import get_default_values
from hmp_jax.config.spec import REGISTRIES, Spec, get_section_classes
from hmp_jax.data.dataset import Description
from hmp_jax.data.user_clips import CLIP_OPTIONS

# The `data.*` keys that have an effect only if the dataset's builder lists them in `OPTIONS`.
_BUILDER_OPTION_KEYS = (*CLIP_OPTIONS, "allow_partial", "odd_rows")
_LOSSES_WITHOUT_WEIGHTS = ("mpjpe", "salient")


def _evaluate_dataset_conditions(dataset: str, description: Description) -> dict[str, Any]:
    """Returns the value of each dataset property that a setting's `needs` can refer to."""
    skeleton = description.skeleton.reduced
    return {
        "mirrored joints": skeleton.is_symmetric,
        "arms": skeleton.arms,
        "legs": skeleton.legs.any(),
        "feet": len(skeleton.feet),
        "a moving root": description.travels,
        "the humanoid": description.humanoid,
        "several actions": len(description.actions) != 1 and dataset != "clips",
    }


def find_unused_keys(spec: Spec, description: Description | None = None) -> dict[str, str]:
    """Maps each key that has no effect to the reason.

    Without a `description`, conditions on the dataset are assumed to be met.
    """
    values = flatten_config(spec.config)
    section_classes = get_section_classes(spec.config)
    used_sections = section_classes["method"].uses
    options = get_builder_options(spec.data.name)
    is_loss_fixed = "loss" in used_sections and values["loss.name"] in _LOSSES_WITHOUT_WEIGHTS
    conditions = values | {"a loss that learns": not is_loss_fixed}
    if description:
        conditions |= _evaluate_dataset_conditions(spec.data.name, description)

    def explain_unused_key(key: str) -> str:
        """Returns why `key` has no effect, or "" if it has one."""
        section, _, name = key.rpartition(".")
        field = get_key_fields(section_classes.get(section) if section else Spec).get(name)
        if section in ("model", "loss", "td2ip") and section not in used_sections:
            return f"the method {values['method.name']} does not use it"
        is_builder_option = section == "data" and (name in _BUILDER_OPTION_KEYS or not field)
        if is_builder_option and name not in options:
            return f"the dataset {spec.data.name} does not take it"
        if not field:
            selects_class = section in REGISTRIES and name == "name"
            return "" if is_builder_option or selects_class else "nothing reads it"
        condition = find_unmet_condition(field, conditions)
        return f"it needs {condition}" if condition else ""

    return {key: reason for key in values if (reason := explain_unused_key(key))}


def reject_unused_keys(
    spec: Spec, description: Description | None = None, keys: Collection[str] | None = None
) -> None:
    """Rejects an unused key, unless it has its default value or that of the shipped config.

    Args:
        spec: the parsed config.
        description: the dataset's description, as for `find_unused_keys`.
        keys: the keys to check; by default all.
    """
    values = flatten_config(spec.config)
    default_configs = get_default_values(spec.config)
    for key, reason in find_unused_keys(spec, description).items():
        if keys is not None and key not in keys:
            continue
        if not any(key in default and default[key] == values[key] for default in default_configs):
            raise UserError(f"{key}={values[key]} would have no effect: {reason}. Remove it.")
