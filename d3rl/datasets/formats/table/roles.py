"""Assigning a role to each column, from the user's options or else from the usual names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from d3rl.core.notices import warn
from d3rl.dataset.end_flags import Kind, kind_of, resembles, words_of
from d3rl.dataset.spelling import option
from d3rl.datasets.formats.endings import EndOptions
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table import features
from d3rl.datasets.formats.table.frame import Frame
from d3rl.logging import LOG

_USUAL = {
    "episode": ["episode", "episode_id", "episode_index", "trajectory", "trajectory_id"],
    "step": ["step", "t", "timestep", "step_index", "frame_index"],
    "action": ["action", "actions"],
    "reward": ["reward", "rewards"],
    "propensity": ["propensity"],
    "action_mask": ["action_mask"],
}
_ROLES = [*_USUAL, "terminal", "timeout", "observations", "next_observations"]
_SINGLE = ("step", "reward", "terminal", "timeout", "propensity")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|index")
# These two patterns are matched against ``words_of(name)``.
_OBSERVATION = re.compile(r"(obs|observations?|states?|features?)\d*( .*)?")
_AFTERWARDS = re.compile(r"\b(next|new|after|post|prime|final|end|tp1)\b")
_MOST_PASTED = 100  # how many column names a message offers for pasting

Names = list[str] | None


@dataclass(frozen=True)
class Roles:
    """The names of the columns that have each role.

    ``None`` means that a role is not decided yet, and an empty list means that no column has it.

    Attributes:
        terminal: The column that the user passed as ``terminal``.
        timeout: The column that the user passed as ``timeout``.
        flags: All the columns that end episodes, whether the user named them or not.
        unused: The columns that have no role.
    """

    episode: Names
    step: Names
    observations: Names
    action: Names
    reward: Names
    terminal: Names
    timeout: Names
    next_observations: Names
    propensity: Names
    action_mask: Names
    categorical: list[str]
    end_options: EndOptions
    flags: dict[str, Kind] = field(default_factory=dict)
    unused: list[str] = field(default_factory=list)

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Roles":
        """Return the roles that the options of ``from_table`` state."""
        names: dict[str, Any] = {role: as_names(role, options.get(role)) for role in _ROLES}
        flags = [names[r][0] if names[r] else options[r] for r in ("terminal", "timeout")]
        return cls(
            **names,
            categorical=as_names("categorical", options["categorical"]) or [],
            end_options=EndOptions(flags[0], flags[1], options["ending"]),
        )

    def is_categorical(self, frame: Frame, name: str) -> bool:
        """Return whether the user said that the column holds labels."""
        return frame.position(name) in map(frame.position, self.categorical)

    def of_numbers(self, frame: Frame) -> list[str]:
        """Return the columns that may be read as numbers."""
        roles = ("step", "observations", "action", "reward", "next_observations", "propensity")
        names = (name for role in roles for name in getattr(self, role))
        return [name for name in names if not self.is_categorical(frame, name)]

    def _named(self) -> dict[str, Names]:
        return {role: getattr(self, role) for role in _ROLES}

    def expected(self) -> list[str]:
        """Return the column names to look for when finding a text file's header."""
        roles = self._named().items()
        return [
            n for role, names in roles for n in (_USUAL.get(role, []) if names is None else names)
        ]

    def completed(self, frame: Frame, request: Request) -> "Roles":
        """Return a copy in which every role that the user left open is decided."""
        whole: dict[str, Any] = {
            role: [part for name in names for part in frame.expanded(name)]
            for role, names in self._named().items()
            if names and role not in _SINGLE
        }
        roles = replace(self, **whole)._with_usual_names(frame)._with_flags(frame)
        if roles.observations is None:
            roles = roles._with_observations(frame, request)
        if roles.next_observations is None:
            roles = roles._with_next_observations(frame)
        roles._check(frame)
        return replace(roles, unused=roles._left(frame))

    def _taken(self, frame: Frame) -> set[int]:
        groups = (*self._named().values(), self.flags)
        return {frame.position(name) for names in groups for name in names or ()}

    def _left(self, frame: Frame) -> list[str]:
        """Return the names of the columns that have no role yet."""
        taken = self._taken(frame)
        return [name for i, name in enumerate(frame.names) if i not in taken]

    def _with_usual_names(self, frame: Frame) -> "Roles":
        taken = self._taken(frame)
        observed = set(map(frame.position, self.observations or ()))  # may include the step
        guessed: dict[str, Any] = {}
        for role, usual in _USUAL.items():
            if getattr(self, role) is None:
                free = observed if role == "step" else ()
                found = [i for i in frame.matches(usual) if i not in taken or i in free]
                if len(found) > 1:
                    both = " or ".join(repr(frame.names[i]) for i in found)
                    raise ValueError(f"the {role} could be the column {both}. Pass {option(role)}.")
                guessed[role] = [frame.names[i] for i in found]
        if used := {role: names[0] for role, names in guessed.items() if names}:
            LOG.info("Columns found by their names", **used)
        roles = replace(self, **guessed)
        if not roles.action:
            raise ValueError(
                f"name the action column with {option('action')}. "
                f"The columns are: {_listed(frame.names)}."
            )
        return roles

    def _with_flags(self, frame: Frame) -> "Roles":
        # The name is not enough, because a column such as episode_start may hold dates.
        usual = [n for n in self._left(frame) if kind_of(n) and frame.column(n).has_a_flag]
        if flags := self.end_options.flags(usual):
            LOG.info("Columns that end episodes", names=list(flags))
        return replace(self, flags=flags)

    def _with_observations(self, frame: Frame, request: Request) -> "Roles":
        """Choose the observations by their names, or ask the user if no name fits.

        The values cannot show whether a column was known before the action.
        """
        left = self._left(frame)
        later = {frame.names[i] for name in frame.names for i in _next_columns(frame, name)}
        left = [
            name
            for name in left
            if not (name in later or _ROW_NUMBERS.fullmatch(name) or kind_of(name))
        ]
        if named := [name for name in left if _is_observation(name, left)]:
            if others := [name for name in left if name not in named and not resembles(name)]:
                warn(
                    f"The observations are {_listed(named)}, and not {_listed(others)}. "
                    f"To choose them yourself, pass {option('observations')}."
                )
            return replace(self, observations=named)
        if left:
            request.ask(
                "no column's name says that it is an observation. Name the columns that were "
                "known before the action. Leave out any that was filled in later, since it gives "
                f"the outcome away. All of them are: {option('observations', left[:_MOST_PASTED])}"
                + (f" and {len(left) - _MOST_PASTED} more." if len(left) > _MOST_PASTED else "")
            )
        return replace(self, observations=[n for n in left if features.is_usable(frame, n)])

    def _with_next_observations(self, frame: Frame) -> "Roles":
        """Use the columns ``next_NAME`` or ``NAME_next``, if every observation has one."""
        taken = self._taken(frame)
        found = [_next_columns(frame, name) for name in self.observations or ()]
        if all(len(one) == 1 and one[0] not in taken for one in found):
            return replace(self, next_observations=[frame.names[one[0]] for one in found])
        if any(found):
            warn("Only some observations have a next_ column, so no next_ column is used.")
        return replace(self, next_observations=[])

    def _check(self, frame: Frame) -> None:
        if not self.observations:
            raise ValueError("there is no column for the observations.")
        if self.next_observations and len(self.next_observations) != len(self.observations):
            raise ValueError("next_observations needs a column for each of observations, in order.")
        outcomes = {frame.position(name) for name in (*(self.action or ()), *(self.reward or ()))}
        if leaked := [name for name in self.observations if frame.position(name) in outcomes]:
            raise ValueError(
                f"{leaked[0]!r} is the action or the reward, so a policy cannot observe it. "
                "Take it out of observations."
            )


def _next_columns(frame: Frame, name: str) -> list[int]:
    return frame.matches([f"next_{name}", f"{name}_next"])


def _is_observation(name: str, names: Sequence[str]) -> bool:
    # If the table has obs but not obs1, then obs2 is the next observation and not a feature.
    stem = name.removesuffix("2")
    is_second = stem != name and stem in names and f"{stem}1" not in names
    words = words_of(name)
    return bool(_OBSERVATION.fullmatch(words)) and not (_AFTERWARDS.search(words) or is_second)


def as_names(role: str, value: Any) -> Names:
    """Return an option as a list of column names. ``False`` gives an empty list."""
    if value is None or value is False:
        return None if value is None else []
    if isinstance(value, Mapping):  # action_mask, by label
        value = list(value.values())
    names = list(value) if isinstance(value, Iterable) and not isinstance(value, str) else [value]
    if value is True or (role in _SINGLE and len(names) != 1):
        raise ValueError(f"{role} takes the name of one column, not {value!r}.")
    return [str(name).strip() for name in names]


def _listed(names: Sequence[str]) -> str:
    return f"{', '.join(names):.500}"
