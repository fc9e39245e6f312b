"""``d3rl record`` and ``d3rl play``."""

import json
import sys
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, redirect_stdout
from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl.cli.options import FILE, json_option
from d3rl.core.extras import require
from d3rl.core.notices import warn
from d3rl.dataset.spaces import check_single
from d3rl.metrics import EnvironmentEvaluator
from d3rl.tune.environment import ENV_NAMES, load_player, make_env

_SHARED_OPTIONS = [
    click.argument("model_path", type=FILE),
    click.option("--env-id", help=ENV_NAMES),
    click.option("--env-header", help="Python code that sets the variable env, instead of an id."),
    click.option("--n-episodes", type=click.IntRange(1), default=3, help="Episodes to run."),
    click.option("--target-return", type=float, help="The return that a transformer aims for."),
    click.option("--use-gymnasium", is_flag=True, expose_value=False, help="Has no effect."),
    json_option,
]


def _rollout_command(function: Callable[..., None]) -> click.Command:
    for option in reversed(_SHARED_OPTIONS):
        function = option(function)
    return click.command(context_settings={"show_default": True})(function)


@_rollout_command
@click.option(
    "--out", type=click.Path(file_okay=False, path_type=Path), default="videos", help="A folder."
)
def record(
    model_path: Path,
    env_id: str | None,
    env_header: str | None,
    n_episodes: int,
    target_return: float | None,
    as_json: bool,
    out: Path,
) -> None:
    """Run a saved model, and write a video of each episode."""
    require("av", "video")
    model = load_player(model_path, target_return)
    videos = [out / f"rl-video-episode-{number}.mp4" for number in range(n_episodes)]
    with _env(model, env_id, env_header, "rgb_array") as env:
        returns = [_play_once(model, env, target_return, path) for path in videos]
    _report(returns, as_json, videos=list(map(str, videos)))


@_rollout_command
def play(
    model_path: Path,
    env_id: str | None,
    env_header: str | None,
    n_episodes: int,
    target_return: float | None,
    as_json: bool,
) -> None:
    """Run a saved model in a window."""
    model = load_player(model_path, target_return)
    with _env(model, env_id, env_header, "human") as env:
        if getattr(env, "render_mode", "human") != "human":
            warn('No window will open, as the env was not made with render_mode="human".')
        returns = [_play_once(model, env, target_return) for _ in range(n_episodes)]
    _report(returns, as_json)


def _play_once(
    model: Any, env: Any, target_return: float | None, video: Path | None = None
) -> float:
    return EnvironmentEvaluator(env, n_trials=1, target_return=target_return, video=video)(model)


@contextmanager
def _env(model: Any, env_id: str | None, header: str | None, render_mode: str) -> Iterator[Any]:
    import gymnasium

    if (env_id is None) == (header is None):
        raise ValueError("Give either --env-id or --env-header.")
    with redirect_stdout(sys.stderr):  # what a simulator prints is no result
        if env_id is not None:
            env = make_env(env_id, model.observation_shape, render_mode=render_mode)
        else:
            env = _from_header(str(header))
        check_single(env)
        try:
            with closing(env):
                yield env
        except gymnasium.error.DependencyNotInstalled as error:
            raise ValueError(f"The env cannot draw itself: {error}") from error


def _from_header(header: str) -> Any:
    import gymnasium

    scope: dict[str, Any] = {"gym": gymnasium, "gymnasium": gymnasium, "np": np}
    try:
        exec(header, scope)  # the user's own Python, by design
    except Exception as error:
        raise ValueError(f"Cannot make the env: {type(error).__name__}: {error}") from error
    if scope.get("env") is None:
        raise ValueError("--env-header must set the variable env, as in: env = gym.make(...)")
    return scope["env"]


def _report(returns: list[float], as_json: bool, **files: list[str]) -> None:
    score = float(np.mean(returns))
    if as_json:
        click.echo(json.dumps({"score": score, "returns": returns, **files}))
    else:
        click.echo("\n".join([*files.get("videos", []), f"Score: {score}"]))
