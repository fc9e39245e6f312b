"""Deciding how episodes end, from the user's options, the data's flags and the rewards."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Literal

import numpy as np

from d3rl.core.rules import Rule, check, one_of, optional
from d3rl.dataset.end_flags import Ends, Kind, combine, kind_of, resembles
from d3rl.dataset.final_rewards import Rewards
from d3rl.dataset.spelling import option
from d3rl.dataset.validation import as_flags
from d3rl.datasets.formats.guards import UnknownEndingError
from d3rl.datasets.formats.interface import Request
from d3rl.types import NDArray

# The name of a column, ``False`` for none, or ``None`` to go by the usual names.
FlagOption = str | Literal[False] | None

_FLAG_OPTION = Rule("one name, or False", lambda value: value is False or isinstance(value, str))
_EITHER_END = (Kind.DONE, Kind.NOT_DONE)


@dataclass(frozen=True)
class EndOptions:
    """The options ``terminal``, ``timeout`` and ``ending``, which several readers share.

    Attributes:
        terminal: The name of the flag that marks terminals.
        timeout: The name of the flag that marks timeouts.
        ending: ``"terminal"`` or ``"timeout"``, for episodes whose flags do not say how they end.
    """

    terminal: FlagOption = None
    timeout: FlagOption = None
    ending: str | None = None

    def __post_init__(self) -> None:
        check(optional(_FLAG_OPTION), terminal=self.terminal, timeout=self.timeout)
        check(optional(one_of("terminal", "timeout")), ending=self.ending)

    def flags(self, names: Iterable[str]) -> dict[str, Kind]:
        """Return the kind of each end flag to use, by its name.

        These are the flags that the user named, and those of ``names`` that have a usual name.
        """
        found = {name: kind for name in names if (kind := kind_of(name)) and self._is_open(kind)}
        if self.terminal:
            kind = kind_of(self.terminal)
            found[self.terminal] = (
                kind if kind in (Kind.TERMINATED, Kind.NOT_DONE) else Kind.TERMINAL
            )
        if self.timeout:
            found[self.timeout] = Kind.TIMEOUT
        return found

    def ask_about_others(
        self, request: Request, names: Iterable[str], could_end_episodes: Callable[[str], bool]
    ) -> None:
        """Ask the user about each unused column whose name and values suggest an end flag."""
        for name in names:
            kind = (
                None if kind_of(name) or name in (self.terminal, self.timeout) else resembles(name)
            )
            if kind and self._is_open(kind) and could_end_episodes(name):
                role = "timeout" if kind is Kind.TIMEOUT else "terminal"
                request.ask(
                    f"{name!r} looks like a flag that ends episodes. If it is one, pass "
                    f"{option(role, name)}. If it is not, name the right one, or pass "
                    f"{option(role, False)}."
                )

    def terminals(self, ends: Ends, last: NDArray, infer: Callable[[], bool]) -> NDArray:
        """Return (N,) booleans that mark the rows at which an episode terminated.

        Args:
            last: (N,) booleans that mark the last row of each episode.
            infer: Returns whether an end without a flag is a terminal. It is called only if neither
                the user nor the other flags settle that.
        """
        unflagged = last & ~ends.terminal & ~ends.timeout
        is_terminal = ends.otherwise if self.ending is None else self.ending == "terminal"
        if is_terminal is None and unflagged.any():
            is_terminal = infer()
        return np.asarray(ends.terminal | (unflagged & bool(is_terminal)))

    def terminated(
        self,
        request: Request,
        last_rows: Mapping[str, NDArray],
        rewards: Rewards | None,
        count: int,
        success: NDArray | None = None,
        has_finals: bool = False,
    ) -> NDArray:
        """Return (count,) booleans that say which episodes terminated.

        This is for formats that store each episode separately. There, ``ending`` overrides all
        flags. If no flag tells a terminal from a timeout, the successful episodes count as
        terminated.

        Args:
            last_rows: For each array that may be a flag, its value at each episode's last step.
            rewards: The dataset's rewards, or ``None`` if it has none.
            success: (count,) booleans, if the source says which episodes succeeded.
            has_finals: Whether the observation after the last action is stored.
        """
        if self.ending is not None:
            return np.full(count, self.ending == "terminal")
        kinds = self.flags(last_rows)
        if missing := kinds.keys() - last_rows.keys():
            raise ValueError(f"it has no flag {min(missing)!r} with one number for each step.")
        if rewards is not None:
            self.ask_about_others(request, last_rows, lambda name: is_raised(last_rows[name]))
        ends = combine([(kinds[name], as_flags(last_rows[name], name)) for name in kinds], count)
        is_exact = {Kind.TERMINATED, Kind.TERMINAL, Kind.TIMEOUT} & {*kinds.values()}
        if success is not None and not is_exact:
            return success if ends.otherwise is None else success & ends.terminal
        everywhere = np.ones(count, bool)
        return self.terminals(ends, everywhere, lambda: infer_ending(request, rewards, has_finals))

    def _is_open(self, kind: Kind) -> bool:
        """Return whether a flag of this kind may still be found by name, given the options."""
        if kind in _EITHER_END:
            return self.terminal is None or (self.terminal is not False and self.timeout is None)
        is_terminal = kind in (Kind.TERMINATED, Kind.TERMINAL)
        return (self.terminal if is_terminal else self.timeout) is None


def infer_ending(request: Request, rewards: Rewards | None, has_finals: bool) -> bool:
    """Return true if episodes without any flag can be taken as terminated, or else ask the user.

    That is safe in two cases. Without rewards, the choice affects no value function. And rewards
    that come only on the last row mark a real end, unless a next observation is logged there.
    """
    if rewards is not None and (has_finals or not rewards.come_only_at_the_end()):
        request.ask(
            "nothing says how its episodes end, and the learned values depend on that. If nothing "
            f"follows an episode's last step, pass {option('ending', 'terminal')}. If the episodes "
            f"were cut off, as by a time limit, pass {option('ending', 'timeout')}.",
            UnknownEndingError,
        )
    return True


def may_be_a_flag(name: str, options: EndOptions) -> bool:
    """Return whether a reader should look at this array to decide how episodes end."""
    return bool(kind_of(name) or resembles(name)) or name in (options.terminal, options.timeout)


def is_raised(values: NDArray) -> bool:
    """Return whether the values look like a flag in use: all are 0 or 1, and some are 1."""
    return bool(values.any() and np.isin(values, (0, 1)).all())
