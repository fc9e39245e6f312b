"""Telling built-in behaviour from a user's own, which has to take the general path."""

from typing import TypeGuard, TypeVar

T = TypeVar("T")


def is_stock(value: object, base: type[T], *methods: str) -> TypeGuard[T]:
    """Whether ``value`` is a ``base`` that has replaced none of ``methods``."""
    return isinstance(value, base) and all(
        getattr(getattr(value, name), "__func__", None) is getattr(base, name) for name in methods
    )
