"""The console log, to which d3rl writes its messages through structlog."""

import sys
from typing import Any


class _Log:
    """A logger that uses the program's structlog configuration, or else writes to stderr."""

    def __getattr__(self, method: str) -> Any:
        import structlog

        if not structlog.is_configured():
            return getattr(structlog.wrap_logger(structlog.PrintLogger(sys.stderr)), method)
        return getattr(structlog.get_logger("d3rl"), method)


LOG = _Log()
