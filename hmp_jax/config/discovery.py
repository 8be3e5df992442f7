"""Discovery of configs, dataset builders and plug-ins, in a checkout or an installed package."""

import contextlib
import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType
from typing import Any

from hmp_jax._internal.errors import UserError, require, require_choice
from hmp_jax._internal.registry import BUILDERS, format_plugin_hint
from hmp_jax._internal.storage import PathLike, to_absolute_path

_BUILDER_NAME_BY_DATASET = {"3dpw": "pw3d"}  # a TFDS name cannot start with a digit


def list_shipped_files(directory_name: str) -> dict[str, Path]:
    """Returns the Python files of `configs` or `tfds_builders`, by stem.

    These directories are next to the package in a checkout, and inside it once it is installed.
    """
    package_directory = Path(__file__).parent.parent
    directory = package_directory / directory_name
    if not directory.is_dir():
        directory = package_directory.parent / directory_name
    return {path.stem: path for path in sorted(directory.glob("[!_]*.py"))}


def import_file(path: Path, module_name: str) -> ModuleType:
    """Executes the file at `path`, and registers it in `sys.modules` if that succeeds."""
    module_spec = importlib.util.spec_from_file_location(module_name, path)
    assert module_spec and module_spec.loader
    module = importlib.util.module_from_spec(module_spec)
    sys.modules[module_name] = module
    try:
        module_spec.loader.exec_module(module)
    except BaseException:
        del sys.modules[module_name]
        raise
    return module


@contextlib.contextmanager
def prepend_sys_path(path: Path) -> Iterator[None]:
    """Puts the directory of `path` on `sys.path`, so that the file can import sibling modules."""
    directory = str(path.resolve().parent)
    sys.path.insert(0, directory)
    try:
        yield
    finally:
        sys.path.remove(directory)


def import_plugin(plugin_path: PathLike) -> None:
    """Imports a user's file once, which registers the classes that it defines."""
    path = Path(to_absolute_path(plugin_path))
    require(
        path.suffix == ".py" and path.is_file(), f"--plugin={plugin_path} is not a Python file."
    )
    if getattr(sys.modules.get(path.stem), "__file__", None) == str(path.resolve()):
        return
    # Prefer the stem as the module name, so that a sibling's import does not run the file again.
    module_name = path.stem
    if module_name in sys.modules or "." in module_name or importlib.util.find_spec(module_name):
        module_name = f"hmp_jax_plugin_{len(sys.modules)}"
    with prepend_sys_path(path):
        import_file(path.resolve(), module_name)


def list_shipped_datasets() -> list[str]:
    dataset_by_builder = {name: dataset for dataset, name in _BUILDER_NAME_BY_DATASET.items()}
    return [dataset_by_builder.get(name, name) for name in list_shipped_files("tfds_builders")]


def require_dataset(dataset: str) -> None:
    """Rejects a `dataset` that is neither shipped nor registered by a plug-in."""
    registered = [name for name in BUILDERS if name not in _BUILDER_NAME_BY_DATASET.values()]
    try:
        require_choice("dataset", dataset, dict.fromkeys([*list_shipped_datasets(), *registered]))
    except UserError as error:
        raise UserError(f"{error} {format_plugin_hint('dataset')}") from None


def get_builder_class(dataset: str) -> Any:
    """Returns the TFDS builder class of `dataset`. The first call registers it with TFDS."""
    require_dataset(dataset)
    name = _BUILDER_NAME_BY_DATASET.get(dataset, dataset)
    if name not in BUILDERS:
        import_file(list_shipped_files("tfds_builders")[name], f"hmp_jax.tfds_builders.{name}")
    return BUILDERS[name]
