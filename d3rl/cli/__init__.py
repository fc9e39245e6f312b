"""The ``d3rl`` command. Results go to standard output, and all else to standard error."""

import sys
import warnings
from typing import Any

import click

from d3rl.algos import NonFiniteLossError
from d3rl.cli.convert import convert
from d3rl.cli.evaluate import evaluate
from d3rl.cli.export import export
from d3rl.cli.inspect import inspect
from d3rl.cli.plot import plot, plot_all
from d3rl.cli.predict import predict
from d3rl.cli.report import report
from d3rl.cli.rollouts import play, record
from d3rl.cli.stats import stats
from d3rl.cli.sweep import sweep
from d3rl.cli.train import train
from d3rl.core.extras import MissingExtraError
from d3rl.core.version import __version__

__all__ = ["main"]

_TO_GO_ON = {
    "train": "Run the command again with --out RUN_FOLDER --resume.",
    "sweep": "The same command goes on from here.",
}


@click.group(
    commands=[
        *(train, sweep, evaluate, report, predict, inspect, convert),
        *(stats, plot, plot_all, export, record, play),
    ]
)
@click.version_option(__version__, prog_name="d3rl")
def cli() -> None:
    """Offline reinforcement learning."""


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
            _fail(str(error), 2)
        except NonFiniteLossError as error:
            _fail(str(error), 1)
        except click.Abort:
            _fail(f"interrupted. {_TO_GO_ON.get(''.join(sys.argv[1:2]), '')}".strip(), 130)


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    click.echo(f"Warning: {message}", err=True)


def _fail(message: str, status: int) -> None:
    click.echo(f"Error: {' '.join(message.splitlines())}", err=True)
    sys.exit(status)
