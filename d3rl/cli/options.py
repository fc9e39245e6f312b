"""Arguments and options that several commands share."""

from collections.abc import Callable
from pathlib import Path

import click
from click.core import ParameterSource

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
NEW_FILE = click.Path(dir_okay=False, path_type=Path)

json_option = click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")


def refuse_options(unused: Callable[[str], bool], reason: str) -> None:
    """An option that would have no effect is a mistake. ``unused`` gets its Python name."""
    context = click.get_current_context()
    for option in context.command.params:
        name = str(option.name)
        if unused(name) and context.get_parameter_source(name) == ParameterSource.COMMANDLINE:
            raise click.UsageError(f"{option.opts[0]} {reason}.")


def check_page(_: click.Context, __: click.Parameter, path: Path | None) -> Path | None:
    """Before the work starts. The suffix keeps a slip from replacing a model or a dataset."""
    if path and path.suffix.lower() not in (".html", ".htm"):
        raise click.BadParameter(f"{path} must end in .html.")
    if path and not path.parent.is_dir():
        raise click.BadParameter(f"create the folder {path.parent} first.")
    return path
