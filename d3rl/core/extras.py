"""Lazy imports of optional packages and of modules that are slow to load."""

import importlib
import sys
from collections.abc import Callable
from typing import Any


class MissingExtraError(ImportError):
    """An optional package is not installed."""


def require(module: str, extra: str) -> Any:
    """Import and return ``module``. If it is missing, the error says to install ``extra``."""
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        raise MissingExtraError(
            f"This feature needs the package {error.name}. "
            f'In the folder of d3rl, run: pip install ".[{extra}]"'
        ) from error


def on_first_use(
    package: str, homes: dict[str, str]
) -> tuple[Callable[[str], Any], Callable[[], list[str]]]:
    """Return a ``__getattr__`` and a ``__dir__`` that let ``package`` import names lazily.

    ``homes`` maps each lazy name to the submodule that defines it.
    """

    def get(name: str) -> Any:
        if name not in homes:
            raise AttributeError(f"module {package!r} has no attribute {name!r}")
        return getattr(importlib.import_module(f"{package}.{homes[name]}"), name)

    return get, lambda: sorted({*vars(sys.modules[package]), *homes})
