"""Which column is what: as the user says, or else by the usual names."""

import re
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

from d3rl._notices import warn
from d3rl.formats.table.frame import Frame
from d3rl.logging import LOG

_USUAL = {
    "episode": ["episode", "episode_id", "episode_index", "trajectory", "trajectory_id"],
    "step": ["step", "t", "timestep", "step_index", "frame_index"],
    "action": ["action", "actions"],
    "reward": ["reward", "rewards"],
    "terminal": ["terminal", "terminals", "terminated", "done"],
    "timeout": ["timeout", "timeouts", "truncated"],
    "propensity": ["propensity"],
    "action_mask": ["action_mask"],
}
_ROLES = [*_USUAL, "observations", "next_observations"]
_SINGLE = ("step", "reward", "terminal", "timeout", "propensity")
_ROW_NUMBERS = re.compile(r"|Unnamed: \d+|__index_level_\d+__|index")

Names = list[str] | None


@dataclass(frozen=True)
class Roles:
    """The columns of each role. ``None`` is not decided yet, and an empty list is none."""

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
    guessed: frozenset[str] = frozenset()

    @classmethod
    def of(cls, options: Mapping[str, Any]) -> "Roles":
        names: dict[str, Any] = {role: as_names(role, options.get(role)) for role in _ROLES}
        return cls(**names)

    def of_numbers(self) -> list[str]:
        roles = ("step", "observations", "action", "reward", "next_observations", "propensity")
        return [name for role in roles for name in getattr(self, role)]

    def _named(self) -> dict[str, Names]:
        return {role: getattr(self, role) for role in _ROLES}

    def expected(self) -> list[str]:
        """Names that the header may hold."""
        roles = self._named().items()
        return [
            n for role, names in roles for n in (_USUAL.get(role, []) if names is None else names)
        ]

    def completed(self, frame: Frame) -> "Roles":
        whole: dict[str, Any] = {
            role: [part for name in names for part in frame.expanded(name)]
            for role, names in self._named().items()
            if names and role not in _SINGLE
        }
        return replace(self, **whole)._guess(frame)

    def _guess(self, frame: Frame) -> "Roles":
        taken = {frame.position(name) for names in self._named().values() for name in names or ()}
        observed = set(map(frame.position, self.observations or ()))  # the step may be one too
        guessed: dict[str, Any] = {}
        for role, usual in _USUAL.items():
            if getattr(self, role) is None:
                free = observed if role == "step" else ()
                found = [i for i in frame.matches(usual) if i not in taken or i in free]
                if len(found) > 1:
                    both = " or ".join(repr(frame.names[i]) for i in found)
                    raise ValueError(f"the {role} could be the column {both}. Pass {role}=.")
                guessed[role] = [frame.names[i] for i in found]
                taken.update(found)
        if used := {role: names[0] for role, names in guessed.items() if names}:
            LOG.info("Columns found by their names", **used)
        roles = replace(self, **guessed, guessed=frozenset(used))
        if not roles.action:
            raise ValueError(
                f"name the action column with action=. There are: {_listed(frame.names)}."
            )
        left = [name for i, name in enumerate(frame.names) if i not in taken]
        return roles._with_observations(frame, left)._checked(frame)

    def _with_observations(self, frame: Frame, left: list[str]) -> "Roles":
        observations, following = self.observations, self.next_observations
        if observations is None:
            nexts = {frame.names[i] for i in frame.matches(f"next_{name}" for name in frame.names)}
            observations = [n for n in left if n not in nexts and not _ROW_NUMBERS.fullmatch(n)]
            if observations:
                warn(
                    f"The observations are the other columns: {_listed(observations)}. Name them "
                    "with observations=, and leave out all that is not known before the action."
                )
        if following is None:
            found = [frame.matches([f"next_{name}"]) for name in observations]
            complete = all(len(one) == 1 and frame.names[one[0]] in left for one in found)
            following = [frame.names[one[0]] for one in found] if complete else []
            if any(found) and not complete:
                warn("Only some observations have a next_ column, so none of those is used.")
        return replace(self, observations=observations, next_observations=following)

    def _checked(self, frame: Frame) -> "Roles":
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
        return self


def as_names(role: str, value: Any) -> Names:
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
