"""How a message writes an option of a reader, so that the user can paste it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

Speller = Callable[[str, Any], str]


def _in_python(name: str, value: Any) -> str:
    return f"{name}={'' if value is ... else repr(value)}"


_SPELLER: ContextVar[Speller] = ContextVar("speller", default=_in_python)


def option(name: str, value: Any = ...) -> str:
    """Return the option as its user would type it, such as ``ending='timeout'``."""
    return _SPELLER.get()(name, value)


@contextmanager
def spelled_by(speller: Speller) -> Iterator[None]:
    """Let ``speller`` write the options within the block, as the command line does."""
    token = _SPELLER.set(speller)
    try:
        yield
    finally:
        _SPELLER.reset(token)
