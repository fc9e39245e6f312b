"""The options with which any command reads a dataset."""

import functools
from collections.abc import Callable
from typing import Any

import click

from d3rl.cli import settings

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

    It has only those that the user set, and may have ``format``, ``episodes`` and ``mmap``.
    """

    @functools.wraps(command)
    def gathered(read: tuple[str, ...], **arguments: Any) -> None:
        options: dict[str, Any] = dict(settings.parse_value(text, "--read") for text in read)
        for role, (flag, _) in _COLUMNS.items():
            if (text := arguments.pop(f"{role}_column")) is not None:
                several = flag.endswith("s") and "," in text
                options[role] = [name.strip() for name in text.split(",")] if several else text
        command(read_options=options, **arguments)

    for role, (flag, meaning) in reversed(_COLUMNS.items()):
        click.option(flag, f"{role}_column", metavar="NAME", help=f"In a table: {meaning}.")(
            gathered
        )
    described = "An option of datasets.load, such as mmap=true, format=d4rl or episodes=[0,1]."
    return click.option("--read", multiple=True, metavar="KEY=VALUE", help=described)(gathered)
