"""d3rl's messages, through structlog."""

import sys
from typing import Any


class _Log:
    """Follows the program's structlog configuration; without one it writes to standard error."""

    def __getattr__(self, method: str) -> Any:
        import structlog

        if not structlog.is_configured():
            return getattr(structlog.wrap_logger(structlog.PrintLogger(sys.stderr)), method)
        return getattr(structlog.get_logger("d3rl"), method)


LOG = _Log()
