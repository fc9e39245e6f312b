"""The options that several commands share, and the printing of a command's result."""

import functools
import json
import sys
from collections.abc import Callable
from contextlib import redirect_stdout
from pathlib import Path
from typing import Any, NamedTuple

import click
from click.core import ParameterSource

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)
NEW_FOLDER = click.Path(file_okay=False, path_type=Path)
SEED = click.IntRange(0, 2**32 - 1)
ENV_NAMES = "A gymnasium id, or a robot: pusht, xarm, aloha or aloha:transfer_cube."

Command = Callable[..., Any]


class Output(NamedTuple):
    """What a command returns: its result as JSON values and as text, and its exit status."""

    values: Any
    text: str
    status: int = 0


def prints_output(command: Command) -> Command:
    """Add the option ``--json``, and print the ``Output`` that ``command`` returns, if any.

    Whatever else is printed meanwhile, such as by a simulator, goes to standard error.
    """

    @functools.wraps(command)
    def printing(as_json: bool, **arguments: Any) -> None:
        with redirect_stdout(sys.stderr):
            output = command(**arguments)
        if output:
            click.echo(json.dumps(output.values) if as_json else output.text)
            if output.status:
                sys.exit(output.status)

    return click.option("--json", "as_json", is_flag=True, help="Print JSON, not text.")(printing)


def decorated(command: Command, *decorators: Callable[[Command], Command]) -> Command:
    """Return ``command`` as if the ``decorators`` were written above it, in this order."""
    return functools.reduce(lambda inner, decorate: decorate(inner), reversed(decorators), command)


def refuse_options(unused: Callable[[str], bool], reason: str) -> None:
    """Raise if the user typed an option that would have no effect.

    ``unused`` gets each option's Python name. In the error, ``reason`` follows the option's flag.
    """
    context = click.get_current_context()
    for option in context.command.params:
        name = str(option.name)
        if unused(name) and context.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} {reason}.")


def check_page(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Check the path of an HTML page. Its suffix keeps a typo from replacing a model or data."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} must end in .html.")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"create the folder {path.parent} first.")
    return path
