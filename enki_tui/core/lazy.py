"""Names that a package offers without importing them until they are used."""

import importlib
from collections.abc import Callable, Mapping
from typing import Any


def lazy_names(package: str, modules: Mapping[str, str]) -> Callable[[str], Any]:
    """A module's `__getattr__`. `modules` gives the names in each module of enki_tui, with spaces between."""

    def find(name: str) -> Any:
        for module, names in modules.items():
            if name in names.split():
                return getattr(importlib.import_module(f"enki_tui.{module}"), name)
        raise AttributeError(f"module {package!r} has no attribute {name!r}")

    return find
