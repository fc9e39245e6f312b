"""Importing the packages that only some features need."""

import importlib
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
