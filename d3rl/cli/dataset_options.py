"""The options with which any command reads a dataset."""

import functools
import inspect
import json
import shlex
from contextlib import suppress
from typing import Any

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, Command, decorated
from d3rl.core.bounds import refusing_depth
from d3rl.dataset.spelling import spelled_by
from d3rl.tune import settings

_WORDS = {"true": True, "false": False, "none": None, "null": None}
# For each option of ``datasets.load`` that names columns: its flag, and what those columns hold.
_COLUMNS = {
    "episode": ("--episode-column", "the episode's id"),
    "step": ("--step-column", "the order within an episode"),
    "observations": ("--observation-columns", "the features, with commas between them"),
    "action": ("--action-columns", "the action; one or several"),
    "reward": ("--reward-column", "the reward"),
    "cost": ("--cost-column", "an outcome that should stay low"),
    "outcomes": ("--outcome-columns", "further outcomes"),
    "terminal": ("--terminal-column", "where an episode ends by itself"),
    "timeout": ("--timeout-column", "where an episode is cut off"),
    "next_observations": ("--next-observation-columns", "the features after the action"),
    "propensity": ("--propensity-column", "the logged action's probability"),
    "action_mask": ("--action-mask-columns", "the allowed actions"),
}


def dataset_options(command: Command) -> Command:
    """Give ``command`` the argument ``read_options``: keyword arguments for ``datasets.load``.

    They come from the table ``dataset`` in the ``--config`` file, and from the command line, which
    takes precedence.
    """

    @functools.wraps(command)
    def gathered(read: tuple[str, ...], **arguments: Any) -> Any:
        if not isinstance(options := arguments["config"].pop("dataset", {}), dict):
            raise ValueError("In the config file, dataset is a table of options, such as action.")
        options |= dict(parse_assignment(text, "--read") for text in read)
        for role in ("categorical", "action_labels"):
            if isinstance(options.get(role), str):
                options[role] = _split(options[role].strip("[]"))
        for role, (flag, _) in _COLUMNS.items():
            if (text := arguments.pop(f"{role}_column")) is not None:
                options[role] = _split(text) if flag.endswith("s") else text
        if "like" in options:
            options["like"] = load_learnable(str(options["like"]))
        if "source" in options:
            raise ValueError("The dataset is an argument of the command, not an option.")
        if "config" not in inspect.signature(command).parameters:
            del arguments["config"]
        with spelled_by(_as_typed):
            return command(read_options=options, **arguments)

    described = "An option of datasets.load, such as mmap=true, format=d4rl or episodes=[0,1]."
    read = click.option("--read", multiple=True, metavar="KEY=VALUE", help=described)
    columns = (
        click.option(flag, f"{role}_column", metavar="NAME", help=f"In a table: {meaning}.")
        for role, (flag, meaning) in _COLUMNS.items()
    )
    return decorated(gathered, read, *columns)


config_option = click.option(
    "--config",
    type=FILE,
    callback=lambda _, __, path: settings.read_file(path) if path else {},
    help="A TOML, YAML or JSON file, whose table [dataset] has options of datasets.load.",
)


def parse_assignment(assignment: str, flag: str) -> settings.Setting:
    """Split the KEY=VALUE after ``flag``. VALUE is JSON, a word such as ``True``, or else text."""
    key, equals, text = (part.strip() for part in assignment.partition("="))
    if not (key and equals):
        raise ValueError(f"{flag} takes KEY=VALUE, with an equals sign, but got {assignment!r}.")
    for read in (json.loads, int, float):  # int and float also take 1_000 and .5
        with refusing_depth(f"{flag} {key}"), suppress(ValueError):
            return key, read(text)
    return key, _WORDS.get(text.lower(), text)


def _as_typed(name: str, value: Any) -> str:
    """Return an option of ``datasets.load`` as it is written on the command line."""
    if value is ...:
        return _COLUMNS[name][0] if name in _COLUMNS else f"--read {name}="
    if isinstance(value, list):
        if any("," in part for part in value):
            return f"--read {shlex.quote(f'{name}={json.dumps(value)}')}"
        value = ",".join(value)
    text = "false" if value is False else str(value)
    if name in _COLUMNS and value is not False:
        return f"{_COLUMNS[name][0]} {shlex.quote(text)}"
    return f"--read {shlex.quote(f'{name}={text}')}"


def _split(text: str) -> list[str]:
    return [name.strip() for name in text.split(",")]
