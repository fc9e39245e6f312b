"""Warnings that point at the user's own line of code."""

import inspect
import warnings


def warn(message: str) -> None:
    """Issue a ``UserWarning``, attributed to the first caller outside d3rl."""
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("d3rl."):
        frame, level = frame.f_back, level + 1
    warnings.warn(message, UserWarning, stacklevel=level)
