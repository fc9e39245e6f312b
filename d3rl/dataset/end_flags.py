"""The names of the flags that end episodes, and the one rule by which flags are combined."""

import re
from collections.abc import Iterable
from enum import Enum
from typing import NamedTuple

import numpy as np

from d3rl.types import NDArray


class Kind(Enum):
    """What a flag says about its row. The value matches the flag's usual names."""

    TERMINATED = "terminateds?|terminations?|absorbing"  # never set for a time limit alone
    TERMINAL = "terminals?"  # meant the same, but often filled from a ``done``
    DONE = "dones?"  # the episode ended by itself or at a time limit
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
    """What the flags say about N rows.

    Attributes:
        last: (N,) booleans, true where an episode ends.
        terminal: (N,), true where it ended by itself.
        timeout: (N,), true where it was cut off.
        otherwise: Whether an end that is marked as neither is a terminal, or ``None`` if the
            flags do not tell. A log that marks only one kind of end implies the other kind.
    """

    last: NDArray
    terminal: NDArray
    timeout: NDArray
    otherwise: bool | None


def kind_of(name: str) -> Kind | None:
    """Return the kind of flag that a column of this name is, if the name is a usual one."""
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
    """Return what any number of flags, each (count,) booleans, say together.

    The most exact flag decides which ends are terminals. Stable-Baselines3 sets ``done`` at each
    time limit too. So if no timeout stands alone, a row with both flags is a timeout. If some do,
    as with gymnasium's flags, such a row is a terminal that fell on the time limit.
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
    """Return (N,) booleans, true where a logged next observation is not that of the next row."""
    same = following == next_rows
    if not same.all():  # the two may have been stored with different precision
        same |= np.isclose(following, next_rows, rtol=1e-6, atol=0, equal_nan=True)
    return np.asarray(~same.all(axis=tuple(range(1, same.ndim))))
