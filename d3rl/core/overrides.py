"""Telling built-in behaviour from a user's own, which has to take the general path."""

from functools import lru_cache
from typing import TypeGuard, TypeVar

T = TypeVar("T")


def is_built_in(part: object) -> bool:
    return type(part).__module__.startswith(("torch.", "d3rl."))


def is_built_in_method(method: object) -> bool:
    """A wrapper may have taken over the name and the module of what it wraps, but not its code."""
    return _is_ours(getattr(method, "__func__", None))


def is_stock(value: object, base: type[T], *methods: str) -> TypeGuard[T]:
    """Whether ``value`` is a ``base`` that has replaced none of ``methods``, nor has a patch."""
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
