"""The page of all config keys: `python -m hmp_jax.config.reference > docs/keys.md`."""

from collections import defaultdict
from collections.abc import Iterator, Mapping

from hmp_jax._internal.settings import get_key_fields
from hmp_jax.config.spec import REGISTRIES, SECTIONS, Spec

_INTRODUCTION = """# Config keys

Change any of these with `--config.KEY=VALUE`. The defaults are those of `hmp_jax.base_config`, and
each file in `configs/` changes what its recipe needs. `model.name`, `loss.name` and `method.name`
each choose a class, and the other keys of that section depend on the choice.

This page is made from the code, by `python -m hmp_jax.config.reference`."""


def _table(heading: str, sections: Mapping[str, type]) -> Iterator[str]:
    rows = []
    for prefix, section in sections.items():
        for name, field in get_key_fields(section).items():
            rules, key = field.metadata, f"{prefix}.{name}".lstrip(".")
            choices = ", ".join(f"`{choice}`" for choice in rules["choices"])
            meaning = rules["meaning"] + f". One of {choices}" * bool(choices)
            rows.append(f"| `{key}` | {field.default} | {meaning} |")
    if rows:
        yield "\n".join([f"## {heading}\n", "| key | default | meaning |", "|---|---|---|", *rows])


def keys_page() -> str:
    tables = [*_table("Every run", {"": Spec, **SECTIONS})]
    for section, registry in REGISTRIES.items():
        registry.import_all()
        names = defaultdict(list)
        for name in sorted(registry):
            if (found := registry.find(name)).__module__.startswith("hmp_jax."):
                names[found].append(f"`{name}`")
        for found, own in names.items():
            tables += _table(f"The {section} {', '.join(own)}", {section: found})
    return "\n\n".join([_INTRODUCTION, *tables])


if __name__ == "__main__":
    print(keys_page())
