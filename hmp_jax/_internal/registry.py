"""Class registries. A run stores only registered names, so loading it executes no stored code."""

import importlib
import pkgutil
from collections.abc import Callable
from typing import Any

from hmp_jax._internal.errors import UserError, require_choice


class Registry(dict[str, Any]):
    """The classes of one `kind`: those in the modules of `package`, and those of plug-ins."""

    def __init__(self, kind: str, package: str = "") -> None:
        self.kind = kind
        self._package = package

    def register[T](self, name: str) -> Callable[[type[T]], type[T]]:
        """Returns a decorator that makes a class available to configs under `name`."""

        def add_class(registered_class: type[T]) -> type[T]:
            self[name] = registered_class
            return registered_class

        return add_class

    def import_all(self) -> None:
        if self._package:
            for module in pkgutil.iter_modules(importlib.import_module(self._package).__path__):
                importlib.import_module(f"{self._package}.{module.name}")

    def find(self, name: str) -> Any:
        if name not in self:
            self.import_all()
        try:
            require_choice(self.kind, name, self)
        except UserError as error:
            raise UserError(f"{error} {format_plugin_hint(self.kind)}") from None
        return self[name]


def format_plugin_hint(kind: str) -> str:
    return f"A {kind} of your own needs its file: pass --plugin=FILE.py, or import it in Python."


# Defined here so that configs can name a dataset without importing TFDS.
BUILDERS = Registry("dataset")
