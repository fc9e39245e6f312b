"""Recognises the columns that mark the ends of episodes, and combines them by one rule."""

import re
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

import numpy as np

from d3rl.types import NDArray


class Kind(Enum):
    """The meaning of an end flag. Each value is a regular expression for its usual column names."""

    TERMINATED = "terminateds?|terminations?|absorbing"  # never set for a time limit alone
    TERMINAL = "terminals?"  # means the same, but is often copied from a ``done`` flag
    DONE = "dones?"  # the episode terminated or reached a time limit
    NOT_DONE = "notdones?"
    TIMEOUT = "timeouts?|timedout|(timelimit)?truncateds?|truncations?"
    LAST = "islast|episode(terminals?|end)|endofepisode"  # it does not say how the episode ended
    FIRST = "isfirst|episodestarts?"


_PREFIXES = "(next|infos?)?(is)?"
_LIKE_A_TIMEOUT = re.compile(r"\b(timed? ?(outs?|limit)|trunc\w*|cut ?off|censored)\b")
_LIKE_A_TERMINAL = re.compile(
    r"\b(dones?|terminals?|terminat\w+|(game|ep|episode) (over|end\w*|finished))\b"
    r"|^(is )?(end|ended|finished|last|final|reset)( (of )?(step|row|ep|episode|trajectory))?$"
)


class Ends(NamedTuple):
    """The combined meaning of the end flags of N rows.

    Attributes:
        last: (N,) booleans, true where an episode ends.
        terminal: (N,), true where an episode terminated.
        timeout: (N,), true where an episode was truncated.
        otherwise: Whether an end that is marked as neither counts as a terminal, or ``None`` if the
            flags do not say. If a log marks only one kind of end, its other ends are of the other
            kind.
    """

    last: NDArray
    terminal: NDArray
    timeout: NDArray
    otherwise: bool | None


def kind_of(name: str) -> Kind | None:
    """Return the kind of flag that a column called ``name`` holds, or ``None`` for other names."""
    letters = re.sub(r"[\W_]", "", name.casefold())
    return next((k for k in Kind if re.fullmatch(f"{_PREFIXES}({k.value})", letters)), None)


def resembles(name: str) -> Kind | None:
    """Return ``TIMEOUT`` or ``TERMINAL`` for a name that sounds like one, such as ``game_over``."""
    words = words_of(name)
    if _LIKE_A_TIMEOUT.search(words):
        return Kind.TIMEOUT
    return Kind.TERMINAL if _LIKE_A_TERMINAL.search(words) else None


def words_of(name: str) -> str:
    """Return a name as words in lower case: ``gameOver`` and ``GAME_OVER`` give ``game over``."""
    return " ".join(re.findall(r"[^\W_]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name))).casefold()


def combine(flags: Iterable[tuple[Kind, NDArray]], count: int) -> Ends:
    """Return the ends of episodes that any number of flags, each (count,) booleans, describe.

    The most specific flag decides which ends are terminals: ``TERMINATED``, then ``TERMINAL``, then
    ``DONE``. With the last two, a row that also has a timeout is ambiguous. If every timeout has
    both flags, such rows are timeouts, because Stable-Baselines3 sets ``done`` at each time limit
    too. Otherwise they are terminals that fell on the time limit, as with gymnasium's flags.
    """
    never = np.zeros(count, bool)
    raised: dict[Kind, NDArray] = {}
    for kind, values in flags:
        if kind is Kind.NOT_DONE:
            kind, values = Kind.DONE, ~values
        elif kind is Kind.FIRST:
            kind, values = Kind.LAST, np.append(values[1:], True)
        raised[kind] = raised.get(kind, never) | values

    exact = next((k for k in (Kind.TERMINATED, Kind.TERMINAL, Kind.DONE) if k in raised), None)
    terminal, timeout = raised[exact] if exact else never, raised.get(Kind.TIMEOUT, never)
    if exact is not Kind.TERMINATED and terminal[timeout].all():
        terminal = terminal & ~timeout
    last = np.logical_or.reduce([never, *raised.values()])
    otherwise = False if exact else True if Kind.TIMEOUT in raised else None
    return Ends(last, terminal, timeout & ~terminal, otherwise)


def jumps(following: NDArray, next_rows: NDArray) -> NDArray:
    """Return (N,) booleans, true where a logged next observation differs from the next row's."""
    same = following == next_rows
    if not same.all():  # the two may have been stored with different precision
        same |= np.isclose(following, next_rows, rtol=1e-6, atol=0, equal_nan=True)
    return np.asarray(~same.all(axis=tuple(range(1, same.ndim))))
