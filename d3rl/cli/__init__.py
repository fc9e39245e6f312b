"""The ``d3rl`` command. Results go to standard output, and the rest to standard error."""

import re
import sys
import warnings
from contextlib import redirect_stdout
from typing import Any

import click

from d3rl.algos import NonFiniteLossError
from d3rl.cli.convert import convert
from d3rl.cli.evaluate import evaluate
from d3rl.cli.export import export
from d3rl.cli.inspect import inspect
from d3rl.cli.learn import learn
from d3rl.cli.plot import plot, plot_all
from d3rl.cli.predict import predict
from d3rl.cli.report import report
from d3rl.cli.rollouts import play, record
from d3rl.cli.serve import serve
from d3rl.cli.stats import stats
from d3rl.cli.sweep import sweep
from d3rl.cli.train import train
from d3rl.core.bounds import is_out_of_memory
from d3rl.core.extras import MissingExtraError
from d3rl.core.version import __version__
from d3rl.tune.own_code import import_code

__all__ = ["main"]

_TO_IMPORT = "On the command line, load the file with that class: d3rl --import FILE.py COMMAND."
_TO_GO_ON = {
    "train": "Run the command again with --out RUN_FOLDER --resume.",
    "learn": "Run the same command again to continue.",
    "sweep": "Run the same command again to continue.",
}


@click.group(
    commands=[
        *(learn, train, sweep, evaluate, report, predict, serve, inspect, convert),
        *(stats, plot, plot_all, export, record, play),
    ],
    context_settings={"show_default": True},
)
@click.option(
    "--import",
    "imports",
    type=click.Path(),
    multiple=True,
    envvar="D3RL_IMPORT",
    show_envvar=True,
    metavar="MODULE_OR_FILE",
    help="Import your own code, such as an algorithm, before the command runs. Can be repeated.",
)
@click.version_option(__version__, prog_name="d3rl")
@click.pass_context
def cli(context: click.Context, imports: tuple[str, ...]) -> None:
    """Offline reinforcement learning."""
    context.obj = [name for name in imports if name]  # the trials of a sweep import these too
    with redirect_stdout(sys.stderr):
        for name in context.obj:
            import_code(name)


def main() -> None:
    """Run the command line. A user's mistake gets one line and exit status 2."""
    with warnings.catch_warnings():
        warnings.showwarning = _show_warning
        try:
            cli.main(prog_name="d3rl", standalone_mode=False)
        except click.exceptions.NoArgsIsHelpError as error:
            click.echo(error.format_message())
        except click.ClickException as error:
            _fail(error.format_message(), 2)
        except (ValueError, OSError, MissingExtraError) as error:
            # The library's advice on an unknown class, to register it, is for Python callers.
            is_unregistered = re.search(r"\bregister_\w+\(", str(error))
            _fail(f"{error} {_TO_IMPORT}" if is_unregistered else str(error), 2)
        except NonFiniteLossError as error:
            _fail(str(error), 1)
        except click.Abort:
            name = next((word for word in sys.argv[1:] if word in cli.commands), "")
            _fail(f"interrupted. {_TO_GO_ON.get(name, '')}".strip(), 130)
        except (MemoryError, RuntimeError) as error:
            if not is_out_of_memory(error):
                raise
            _fail(f"memory ran out. Use smaller batches or networks, or mmap=true. {error}", 2)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def _fail(message: str, status: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
