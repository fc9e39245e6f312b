"""Settings that d3rl chooses when the user leaves them out.

The default of such a field is an ``Auto``. ``fit`` replaces it, in the model's own copy of the
config, with a value that suits the data or the length of the run. The rules for schedules are in
``algos/defaults.py``, and the scalers are chosen in ``agent/scaling.py``.
"""

from collections.abc import Callable, Mapping
from typing import Any

AUTO = "auto"  # the value that users and saved configs give for such a setting

# A rule takes the number of updates in a run and the config, and returns the value of one setting.
# If it returns ``None``, a later run decides the setting.
RunRule = Callable[[int, Any], Any]


class Auto:
    """The placeholder for a setting that has not been chosen yet.

    Attributes:
        name: The name of the config's field.
        fallback: d3rlpy's default, which a model uses if it is trained without ``fit``.
        rule: The function that chooses the value, or ``None`` if the value depends on the data.
    """

    name: str
    fallback: Any
    rule: RunRule | None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return repr(AUTO)


# A placeholder behaves like its fallback value, so code can read a config before ``fit`` has run.
class _AutoInt(Auto, int): ...


class _AutoFloat(Auto, float): ...


class _AutoText(Auto, str): ...


class _AutoNone(Auto, str):  # a string, so that it can be written to JSON
    def __bool__(self) -> bool:
        return False


def auto(fallback: float | str | None, rule: RunRule | None = None) -> Any:
    """Return the default for a field that d3rl chooses, by ``rule`` or else from the data."""
    kinds: dict[type, Any] = {int: _AutoInt, float: _AutoFloat, str: _AutoText}
    default = _AutoNone(AUTO) if fallback is None else kinds[type(fallback)](fallback)
    default.fallback, default.rule = fallback, rule
    return default


class Choices:
    """Tracks which settings of ``config`` the user has left to d3rl, and assigns them."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._defaults = self.undecided
        self._chosen: dict[str, Any] = dict(self._defaults)

    def __contains__(self, name: str) -> bool:
        """Return whether d3rl may choose the setting, which ends once the user assigns it."""
        return name in self._chosen and vars(self._config)[name] is self._chosen[name]

    @property
    def undecided(self) -> dict[str, Auto]:
        """The settings that still hold an ``Auto``, by name."""
        return {k: v for k, v in vars(self._config).items() if isinstance(v, Auto)}

    def choose(self, **values: Any) -> dict[str, Any]:
        """Assign the ``values`` that d3rl may choose, and return the ones that were assigned."""
        chosen = {name: value for name, value in values.items() if name in self}
        vars(self._config).update(chosen)
        self._chosen.update(chosen)
        return chosen

    def stored_values(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return the values in the saved config ``stored`` for undecided settings with a rule.

        A setting that is missing from ``stored`` gets its fallback, because a model that was saved
        before the setting existed was trained with that value.
        """
        values = {k: stored.get(k, v.fallback) for k, v in self.undecided.items() if v.rule}
        return {name: value for name, value in values.items() if value != AUTO}

    def forget(self) -> None:
        """Reset each setting that d3rl has chosen to its ``Auto`` placeholder."""
        self.choose(**self._defaults)
