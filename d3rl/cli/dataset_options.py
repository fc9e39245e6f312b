"""The options with which any command reads a dataset."""

import functools
import inspect
import json
import shlex
from collections.abc import Callable
from typing import Any

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE
from d3rl.dataset.spelling import spelled_by
from d3rl.tune import settings

_COLUMNS = {
    "episode": ("--episode-column", "the episode's id"),
    "step": ("--step-column", "the order within an episode"),
    "observations": ("--observation-columns", "the features, with commas between them"),
    "action": ("--action-columns", "the action; one or several"),
    "reward": ("--reward-column", "the reward"),
    "terminal": ("--terminal-column", "where an episode ends by itself"),
    "timeout": ("--timeout-column", "where an episode is cut off"),
    "next_observations": ("--next-observation-columns", "the features after the action"),
    "propensity": ("--propensity-column", "the logged action's probability"),
    "action_mask": ("--action-mask-columns", "the allowed actions"),
}


def dataset_options(command: Callable[..., None]) -> Callable[..., None]:
    """Give ``command`` the argument ``read_options``: keyword arguments for ``datasets.load``.

    They come from the table ``dataset`` of its argument ``config``, and then the command line.
    """

    @functools.wraps(command)
    def gathered(read: tuple[str, ...], **arguments: Any) -> None:
        if not isinstance(options := arguments["config"].pop("dataset", {}), dict):
            raise ValueError("In the config file, dataset is a table of options, such as action.")
        options |= dict(settings.parse_value(text, "--read") for text in read)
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
            command(read_options=options, **arguments)

    for role, (flag, meaning) in reversed(_COLUMNS.items()):
        click.option(flag, f"{role}_column", metavar="NAME", help=f"In a table: {meaning}.")(
            gathered
        )
    described = "An option of datasets.load, such as mmap=true, format=d4rl or episodes=[0,1]."
    return click.option("--read", multiple=True, metavar="KEY=VALUE", help=described)(gathered)


config_option = click.option(
    "--config",
    type=FILE,
    callback=lambda _, __, path: settings.read_file(path) if path else {},
    help="A TOML, YAML or JSON file, whose table [dataset] has options of datasets.load.",
)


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
