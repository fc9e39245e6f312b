"""The options that a table takes over from an earlier one, through ``like``."""

from collections.abc import Mapping, Sequence
from typing import Any

from d3rl.core.notices import warn
from d3rl.dataset.end_flags import Kind
from d3rl.dataset.spelling import option
from d3rl.dataset.tabular.features import Text
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table.frame import Frame

_ROLES = (
    "episode",
    "step",
    "reward",
    "cost",
    "outcomes",
    "propensity",
    "terminal",
    "timeout",
    "next_observations",
)
# The earlier table's ending applies only where nothing else decides, so it is kept apart.
EARLIER_ENDING = "earlier_ending"


def earlier_roles(options: Mapping[str, Any]) -> dict[str, Any]:
    """Return the columns that the earlier table had for the roles that ``options`` leave open."""
    earlier = options["like"].options if options["like"] else {}
    return {role: earlier[role] for role in _ROLES if role in earlier and options[role] is None}


def completed(options: Mapping[str, Any], frame: Frame) -> dict[str, Any]:
    """Return ``options`` with what they leave to the earlier table, where its columns exist."""
    like = options["like"]
    earlier, features = (like.options, like.features) if like else ({}, [])
    roles = {
        role: names for role, names in earlier_roles(options).items() if frame.has(names or ())
    }
    others = {name: options[name] or earlier.get(name) for name in ("gaps", "dates")}
    labels = [*earlier.get("categorical", ()), *(f.name for f in features if isinstance(f, Text))]
    labels = [*options["categorical"], *(name for name in labels if frame.has([name]))]
    others |= {"categorical": sorted(set(labels)), EARLIER_ENDING: earlier.get("ending")}
    return {**options, **roles, **others}


def check_nothing_is_lost(
    given: Mapping[str, Any], names: Mapping[str, Sequence[str]], request: Request
) -> None:
    """Report each role of the earlier table that no column has now. ``given`` are the user's."""
    for role, earlier in earlier_roles(given).items():
        if earlier and not names.get(role):
            tell = request.ask if role == "episode" else warn
            tell(
                f"The earlier table had its {role} in {', '.join(map(repr, earlier))}, which this "
                f"one lacks. Name the column with {option(role)}, or pass {option(role, False)}."
            )


def to_pass_on(
    options: Mapping[str, Any], names: Mapping[str, Sequence[str]], flags: Mapping[str, Kind]
) -> dict[str, Any]:
    """Return a ``TableSchema``'s options, given the completed ones and the columns of each role."""
    kept: dict[str, Any] = {
        role: False if options[role] is False else names.get(role) for role in _ROLES
    }
    kept |= {name: options[name] for name in ("gaps", "dates", "categorical")}
    kept["flags"] = {name: kind.name for name, kind in flags.items()}
    kept["ending"] = options["ending"] or options[EARLIER_ENDING]
    return {name: value for name, value in kept.items() if value or value is False}
