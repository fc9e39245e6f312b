"""``d3rl record`` and ``d3rl play``."""

from collections.abc import Sequence
from contextlib import closing
from functools import partial
from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl.base import load_learnable
from d3rl.cli.options import ENV_NAMES, FILE, NEW_FOLDER, Command, Output, decorated, prints_output
from d3rl.core.devices import DeviceArg
from d3rl.core.extras import require
from d3rl.core.notices import warn
from d3rl.dataset.spaces import check_single
from d3rl.envs.stateful import needs_target_return
from d3rl.metrics import EnvironmentEvaluator
from d3rl.tune.environment import make_env

_SHARED_OPTIONS: list[Command] = [
    click.argument("model_path", type=FILE),
    click.option("--env-id", help=ENV_NAMES),
    click.option("--env-header", help="Python code that sets the variable env, instead of an id."),
    click.option("--n-episodes", type=click.IntRange(1), default=3, help="Episodes to run."),
    click.option("--target-return", type=float, help="The return that a transformer aims for."),
    click.option("--use-gymnasium", is_flag=True, expose_value=False, help="Has no effect."),
    prints_output,
]


def _rollout_command(function: Command) -> click.Command:
    return click.command()(decorated(function, *_SHARED_OPTIONS))


@_rollout_command
@click.option("--out", type=NEW_FOLDER, default="videos", help="The folder for the videos.")
def record(n_episodes: int, out: Path, **options: Any) -> Output:
    """Run a saved model, and write a video of each episode."""
    require("av", "video")
    videos = [str(out / f"rl-video-episode-{number}.mp4") for number in range(n_episodes)]
    played = _roll_out("rgb_array", videos, **options)
    return Output(played.values | {"videos": videos}, "\n".join([*videos, played.text]))


@_rollout_command
def play(n_episodes: int, **options: Any) -> Output:
    """Run a saved model in a window."""
    return _roll_out("human", [None] * n_episodes, **options)


def load_player(path: Path, target_return: float | None, device: DeviceArg = None) -> Any:
    """Return the model in ``path``. A transformer needs ``target_return``; no other takes it."""
    model = load_learnable(path, device)
    if needs_target_return(model) != (target_return is not None):
        fix = "Add" if target_return is None else "Only a transformer takes"
        raise ValueError(f"{path} holds a {type(model).__name__}. {fix} --target-return.")
    return model


def _roll_out(
    render_mode: str,
    videos: Sequence[str | None],
    model_path: Path,
    env_id: str | None,
    env_header: str | None,
    target_return: float | None,
) -> Output:
    """Run one episode for each entry of ``videos``, and film it unless the entry is ``None``."""
    import gymnasium

    model = load_player(model_path, target_return)
    if (env_id is None) == (env_header is None):
        raise ValueError("Give either --env-id or --env-header.")
    if env_id is not None:
        env = make_env(env_id, model.observation_shape, render_mode=render_mode)
    else:
        env = _from_header(str(env_header))
    check_single(env)
    if render_mode == "human" and getattr(env, "render_mode", "human") != "human":
        warn('No window will open, as the env was not made with render_mode="human".')
    evaluator = partial(EnvironmentEvaluator, env, n_trials=1, target_return=target_return)
    try:
        with closing(env):
            returns = [evaluator(video=video)(model) for video in videos]
    except gymnasium.error.DependencyNotInstalled as error:
        raise ValueError(f"The env cannot draw itself: {error}") from error
    score = float(np.mean(returns))
    return Output({"score": score, "returns": returns}, f"Score: {score}")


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
