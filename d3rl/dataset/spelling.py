"""Formats a reader's options in error messages, as Python arguments or as command-line flags."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Speller = Callable[[str, Any], str]


def _in_python(name: str, value: Any) -> str:
    return f"{name}={'' if value is ... else repr(value)}"


_SPELLER: ContextVar[Speller] = ContextVar("speller", default=_in_python)


def option(name: str, value: Any = ...) -> str:
    """Return an option as the user would type it, such as ``ending='timeout'``."""
    return _SPELLER.get()(name, value)


@contextmanager
def spelled_by(speller: Speller) -> Iterator[None]:
    """Make ``option`` use ``speller`` within the block. The command line uses it to show flags."""
    token = _SPELLER.set(speller)
    try:
        yield
    finally:
        _SPELLER.reset(token)
