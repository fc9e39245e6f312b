"""Assigning a role to each column, from the user's options or else from the usual names."""

import re
from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from functools import cached_property
from typing import Any

from d3rl.core.notices import warn
from d3rl.dataset.end_flags import Kind, kind_of, resembles
from d3rl.dataset.spelling import option
from d3rl.datasets.formats.endings import EndOptions
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table import features, inheritance
from d3rl.datasets.formats.table.column import Column
from d3rl.datasets.formats.table.frame import Frame
from d3rl.datasets.formats.usual_names import USUAL, is_observation, next_names
from d3rl.logging import LOG

ROLES = [*USUAL, "cost", "outcomes", "terminal", "timeout", "observations", "next_observations"]
_SINGLE = ("step", "reward", "cost", "terminal", "timeout", "propensity")
_NUMBERS = (
    "step",
    "observations",
    "action",
    "reward",
    "cost",
    "outcomes",
    "next_observations",
    "propensity",
)
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|index")
_MOST_PASTED = 100  # how many column names a message offers for pasting


def _stated(options: Mapping[str, Any]) -> dict[str, list[str]]:
    """Return the columns of each role that the options of ``from_table`` decide."""
    names = {role: _as_names(role, options[role]) for role in ROLES if options[role] is not None}
    if (like := options["like"]) is not None:
        for role, parts in (("observations", like.features), ("action", like.actions)):
            names[role] = names.get(role) or [part.name for part in parts]
    return names


def expected(options: Mapping[str, Any]) -> list[str]:
    """Return the column names to look for when finding a text file's header."""
    roles = USUAL | inheritance.earlier_roles(options) | _stated(options)
    return [name for names in roles.values() for name in names or ()]


class Roles:
    """A table whose columns have been given their roles. ``options`` are those of ``from_table``.

    Attributes:
        frame: The table, with the decimal mark that its columns of numbers show.
        names: The names of the columns that have each role. An empty list means that none has it.
            ``terminal`` and ``timeout`` are only present if the user passed them.
        options: The user's options, and those that ``like`` adds.
        flags: The kind of each column that ends episodes, whether the user named it or not.
    """

    def __init__(self, frame: Frame, options: Mapping[str, Any], request: Request) -> None:
        categorical = _as_names("categorical", options["categorical"])
        options = inheritance.completed({**options, "categorical": categorical}, frame)
        self.frame, self.options, self.request = frame, options, request
        self.names = names = _stated(options)
        names |= {role: names.get(role, []) for role in ("cost", "outcomes")}
        ends = {r: names[r][0] if names.get(r) else options[r] for r in ("terminal", "timeout")}
        self.end_options = EndOptions(**ends, ending=options["ending"])
        self.flags: dict[str, Kind] = {}

        for role in names.keys() - _SINGLE:
            names[role] = [part for name in names[role] for part in frame.expanded(name)]
        self._find_by_usual_names()
        self._find_flags()
        if "observations" not in names:
            names["observations"] = self._find_observations()
        if "next_observations" not in names:
            names["next_observations"] = self._find_next_observations()
        self._check()
        numbers = (name for role in _NUMBERS for name in names[role])
        self.frame = frame.with_decimals_of([n for n in numbers if not self.is_categorical(n)])

    @property
    def has_single_rows(self) -> bool:
        """Whether each row is an episode by itself."""
        is_divided = self.flags or self.names["next_observations"]
        return (
            self.options["episode"] is False
            and not is_divided
            and self.options["ending"] != "timeout"
        )

    def columns(self, role: str) -> list[Column]:
        """Return the columns that have the role."""
        return self.frame.columns(self.names[role])

    def positions(self, *roles: str) -> set[int]:
        """Return the indices of the columns that have any of the roles."""
        return {self.frame.position(name) for role in roles for name in self.names.get(role, ())}

    def is_categorical(self, name: str) -> bool:
        """Return whether the user said that the column holds labels."""
        return self.frame.position(name) in self._categorical_positions

    @cached_property
    def _categorical_positions(self) -> set[int]:
        return set(map(self.frame.position, self.options["categorical"]))

    def unused(self) -> list[str]:
        """Return the names of the columns that have no role."""
        taken = self._taken()
        return [name for i, name in enumerate(self.frame.names) if i not in taken]

    def _taken(self) -> set[int]:
        return self.positions(*ROLES) | set(map(self.frame.position, self.flags))

    def _find_by_usual_names(self) -> None:
        frame, taken = self.frame, self._taken()
        observed = self.positions("observations")  # may include the step
        guessed = {}
        for role, usual in USUAL.items():
            if role not in self.names:
                free = observed if role == "step" else ()
                found = [i for i in frame.matches(usual) if i not in taken or i in free]
                if len(found) > 1:
                    both = " or ".join(repr(frame.names[i]) for i in found)
                    raise ValueError(f"the {role} could be the column {both}. Pass {option(role)}.")
                guessed[role] = [frame.names[i] for i in found]
        if used := {role: names[0] for role, names in guessed.items() if names}:
            LOG.info("Columns found by their names", **used)
        self.names |= guessed
        if not self.names["action"]:
            raise ValueError(
                f"name the action column with {option('action')}. "
                f"The columns are: {_listed(frame.names)}."
            )

    def _find_flags(self) -> None:
        # The name is not enough, because a column such as episode_start may hold dates.
        usual = [n for n in self.unused() if kind_of(n) and self.frame.column(n).has_a_flag]
        self.flags = self.end_options.flags(usual)
        if self.flags:
            LOG.info("Columns that end episodes", names=list(self.flags))

    def _find_observations(self) -> list[str]:
        """Return the columns whose names mean an observation, or ask the user if no name fits.

        The values cannot show whether a column was known before the action.
        """
        frame = self.frame
        later = {frame.names[i] for name in frame.names for i in _next_columns(frame, name)}
        left = [
            n for n in self.unused() if not (n in later or _ROW_NUMBERS.fullmatch(n) or kind_of(n))
        ]
        counts = Counter(left)
        if named := [name for name in left if is_observation(name, counts)]:
            if others := [n for n in left if not (is_observation(n, counts) or resembles(n))]:
                warn(
                    f"The observations are {_listed(named)}, and not {_listed(others)}. "
                    f"To choose them yourself, pass {option('observations')}."
                )
            return named
        if left:
            self.request.ask(
                "no column's name says that it is an observation. Name the columns that were "
                "known before the action. Leave out any that was filled in later, since it gives "
                f"the outcome away. {_if_none()} "
                f"All of them are: {option('observations', left[:_MOST_PASTED])}"
                + (f" and {len(left) - _MOST_PASTED} more." if len(left) > _MOST_PASTED else "")
            )
        elif self.options["episode"] is not False:
            raise ValueError(f"there is no column for the observations. {_if_none()}")
        return [
            c.name for c in frame.all_named(left) if counts[c.name] == 1 and features.is_usable(c)
        ]

    def _find_next_observations(self) -> list[str]:
        """Return the columns ``next_NAME`` or ``NAME_next``, if every observation has one."""
        taken = self._taken()
        found = [_next_columns(self.frame, name) for name in self.names["observations"]]
        if found and all(len(one) == 1 and one[0] not in taken for one in found):
            return [self.frame.names[one[0]] for one in found]
        if any(found):
            warn("Only some observations have a next_ column, so no next_ column is used.")
        return []

    def _check(self) -> None:
        observations = self.names["observations"]
        if len(self.names["next_observations"]) not in (0, len(observations)):
            raise ValueError("next_observations needs a column for each of observations, in order.")
        outcomes = self.positions("action", "reward", "cost", "outcomes")
        if leaked := [name for name in observations if self.frame.position(name) in outcomes]:
            raise ValueError(
                f"{leaked[0]!r} is the action or an outcome, so a policy cannot observe it. "
                "Take it out of observations."
            )


def _if_none() -> str:
    return f"If nothing was known, pass {option('observations', False)}."


def _next_columns(frame: Frame, name: str) -> list[int]:
    return frame.matches(next_names(name))


def _as_names(role: str, value: Any) -> list[str]:
    """Return an option as a list of column names. ``False`` and ``None`` give an empty list."""
    if value is None or value is False:
        return []
    if isinstance(value, Mapping):  # action_mask, by label
        value = list(value.values())
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if value is True or (role in _SINGLE and len(names) != 1):
        raise ValueError(f"{role} takes the name of one column, not {value!r}.")
    return [str(name).strip() for name in names]


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names):.500}"
