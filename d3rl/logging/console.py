"""The console log, to which d3rl writes its messages through structlog."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

_is_hushed = ContextVar("is_hushed", default=False)


@contextmanager
def hushed() -> Iterator[None]:
    """Within the block, drop the messages that are less than warnings."""
    token = _is_hushed.set(True)
    try:
        yield
    finally:
        _is_hushed.reset(token)


class _Log:
    """A logger that uses the program's structlog configuration, or else writes to stderr."""

    def __getattr__(self, method: str) -> Any:
        import structlog

        if method in ("debug", "info") and _is_hushed.get():
            return lambda *_, **__: None
        if not structlog.is_configured():
            return getattr(structlog.wrap_logger(structlog.PrintLogger(sys.stderr)), method)
        return getattr(structlog.get_logger("d3rl"), method)


LOG = _Log()
