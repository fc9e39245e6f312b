"""Warnings that point at the user's own line of code."""

import inspect
import warnings


def warn(message: str | Warning) -> None:
    """Issue a ``UserWarning``, attributed to the first caller outside d3rl.

    Python shows the same text only once for each line. A ``Warning`` object is shown every time.
    """
    frame, level = inspect.currentframe(), 1
    while frame is not None and frame.f_globals.get("__name__", "").startswith("d3rl."):
        frame, level = frame.f_back, level + 1
    if isinstance(message, str) or frame is None:
        warnings.warn(message, UserWarning, stacklevel=level)
    else:
        place = frame.f_code.co_filename, frame.f_lineno, frame.f_globals.get("__name__", "")
        warnings.warn_explicit(message, type(message), *place)


def first_line(error: BaseException) -> str:
    """Return the first line of the error's message, or else the name of its class."""
    return str(error).strip().partition("\n")[0] or type(error).__name__
