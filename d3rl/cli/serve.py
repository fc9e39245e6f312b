"""``d3rl serve``."""

import warnings
from pathlib import Path

import click

from d3rl.base import load_learnable
from d3rl.cli.options import FILE, NEW_FILE, SEED
from d3rl.core.extras import require
from d3rl.datasets import UnusualValuesWarning
from d3rl.serving.decisions import Decider

_SPOOLED = 4  # waitress takes a body of up to this many times the limit, so the app can explain it


@click.command()
@click.argument("model", type=FILE)
@click.option("--host", default="127.0.0.1", help="The address to listen on. There is no login.")
@click.option("--port", type=click.IntRange(0, 65535), default=8000, help="0 takes any free port.")
@click.option(
    "--explore",
    type=click.FloatRange(0, 1),
    default=0.0,
    help="The share of random allowed actions, or the size of the noise on continuous ones.",
)
@click.option("--log", type=NEW_FILE, default="decisions.jsonl", help="Where decisions are added.")
@click.option("--no-log", is_flag=True, help="Keep no log.")
@click.option(
    "--unusual",
    type=click.Choice(["empty", "keep", "refuse"]),
    default="refuse",
    help="What to do with a cell that is unlike the logs.",
)
@click.option(
    "--max-bytes", type=click.IntRange(1), default=2**20, help="A request's largest size."
)
@click.option("--seed", type=SEED, help="Repeats the exploration. Use it only in tests.")
def serve(
    model: Path,
    host: str,
    port: int,
    explore: float,
    log: Path,
    no_log: bool,
    unusual: str,
    max_bytes: int,
    seed: int | None,
) -> None:
    """Answer raw rows, posted as JSON to /decide, with the actions of MODEL."""
    waitress, web = require("waitress", "serve"), require("d3rl.serving.app", "serve")
    decider = Decider(load_learnable(model), None if no_log else log, explore, unusual, seed)
    app = web.application(decider, host, max_bytes)
    server = waitress.create_server(
        app, host=host, port=port, max_request_body_size=_SPOOLED * max_bytes
    )
    warnings.simplefilter("ignore", UnusualValuesWarning)  # the answer names such cells
    click.echo(
        f"Serving on http://{host}:{getattr(server, 'effective_port', port)}/decide", err=True
    )
    server.run()
