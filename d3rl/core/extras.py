"""Importing what only some features need, when they need it."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


class MissingExtraError(ImportError):
    """An optional package is not installed."""


def require(module: str, extra: str) -> Any:
    """Import ``module``, or say which of d3rl's extras brings it."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This needs the package {error.name}. "
            f'In the folder of d3rl, run: pip install ".[{extra}]"'
        ) from error


def on_first_use(
    package: str, homes: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """A package's ``__getattr__`` and ``__dir__``. ``homes`` has the module of each such name."""

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})
