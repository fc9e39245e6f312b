"""Settings that d3rl chooses when the user leaves them out.

Such a field's default is an ``Auto``. ``fit`` replaces it, in the model's own copy of the config,
by a value that suits the data or the length of the run. ``algos/defaults.py`` has the rules.
"""

from collections.abc import Callable, Mapping
from typing import Any

AUTO = "auto"  # how files and users spell it

# From the number of updates in a run, and the config, to the value of one setting. ``None`` leaves
# the setting for a later run to decide.
RunRule = Callable[[int, Any], Any]


class Auto:
    """A setting that has not been chosen yet.

    ``fallback`` is d3rlpy's default. It holds for a model that is trained without ``fit``.
    """

    name: str
    fallback: Any
    rule: RunRule | None

    def __set_name__(self, owner: type, name: str) -> None:
        self.name = name

    def __repr__(self) -> str:
        return repr(AUTO)


# Each behaves as its fallback does, so code that reads a config before ``fit`` works on it.
class _AutoInt(Auto, int): ...


class _AutoFloat(Auto, float): ...


class _AutoText(Auto, str): ...


class _AutoNone(Auto, str):  # text, so that JSON can hold it
    def __bool__(self) -> bool:
        return False


def auto(fallback: float | str | None, rule: RunRule | None = None) -> Any:
    """Return the default of a field that d3rl chooses: by ``rule``, or else from the data."""
    kinds: dict[type, Any] = {int: _AutoInt, float: _AutoFloat, str: _AutoText}
    default = _AutoNone(AUTO) if fallback is None else kinds[type(fallback)](fallback)
    default.fallback, default.rule = fallback, rule
    return default


class Choices:
    """The settings of ``config`` that the user has left to d3rl, and the means to set them."""

    def __init__(self, config: Any) -> None:
        self._config = config
        self._defaults = self.undecided
        self._chosen: dict[str, Any] = dict(self._defaults)

    def __contains__(self, name: str) -> bool:
        """Whether the setting is d3rl's to choose. It is not once the user has assigned it."""
        return name in self._chosen and vars(self._config)[name] is self._chosen[name]

    @property
    def undecided(self) -> dict[str, Auto]:
        """The settings that have no value yet."""
        return {k: v for k, v in vars(self._config).items() if isinstance(v, Auto)}

    def choose(self, **values: Any) -> dict[str, Any]:
        """Set those of ``values`` that are d3rl's to choose, and return them."""
        chosen = {name: value for name, value in values.items() if name in self}
        vars(self._config).update(chosen)
        self._chosen.update(chosen)
        return chosen

    def stored_values(self, stored: Mapping[str, Any]) -> dict[str, Any]:
        """Return what a serialised config has for the undecided settings.

        A model from before a setting existed was trained with its fallback.
        """
        values = {k: stored.get(k, v.fallback) for k, v in self.undecided.items() if v.rule}
        return {name: value for name, value in values.items() if value != AUTO}

    def forget(self) -> None:
        """Make each choice undecided again."""
        self.choose(**self._defaults)
