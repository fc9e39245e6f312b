"""Checks that tell built-in behaviour from a user's subclass or patch.

d3rl takes a fast path only where these checks show that it would skip none of the user's code.
"""

from functools import lru_cache
from typing import TypeGuard, TypeVar

T = TypeVar("T")


def is_built_in(part: object) -> bool:
    """Return whether the class of ``part`` is defined in d3rl or in torch."""
    return type(part).__module__.startswith(("torch.", "d3rl."))


def is_built_in_method(method: object) -> bool:
    """Return whether the code of the bound ``method`` is defined in d3rl.

    The check reads the function's globals, because a wrapper may have copied the ``__name__`` and
    ``__module__`` of the function that it wraps.
    """
    return _is_ours(getattr(method, "__func__", None))


def is_stock(value: object, base: type[T], *methods: str) -> TypeGuard[T]:
    """Return whether ``value`` is a ``base`` with none of ``methods`` overridden or patched."""
    if not isinstance(value, base):
        return False
    for name in methods:
        function = getattr(getattr(value, name), "__func__", None)
        if function is not getattr(base, name) or not _is_ours(function):
            return False
    return True


@lru_cache
def _is_ours(function: object) -> bool:
    return str(getattr(function, "__globals__", {}).get("__name__")).startswith("d3rl.")
