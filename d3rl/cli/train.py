"""``d3rl train``."""

import json
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl import datasets
from d3rl._notices import warn
from d3rl._rules import whole
from d3rl.algos import assert_action_space_with_dataset
from d3rl.cli import settings
from d3rl.cli.dataset_options import dataset_options
from d3rl.cli.environment import ENV_NAMES, check_env, make_env
from d3rl.constants import ActionSpace
from d3rl.dataset import DatasetInfo, ReplayBuffer
from d3rl.dataset.components import nested
from d3rl.engine.loop import Metrics
from d3rl.engine.recorder import FINAL_FILE
from d3rl.envs.stateful import needs_target_return
from d3rl.logging import FileAdapterFactory
from d3rl.logging.files import PARAMS_FILE
from d3rl.metrics import EnvironmentEvaluator
from d3rl.types import GymEnv

_STEPS_PER_EPOCH = 10_000
_FILE_OPTIONS = ("env", "steps", "seed", "out", "device", "episodes", "target_return")


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> dict[str, Any]:
    """Make the file's options the command's defaults, and return the algorithm's settings."""
    content = settings.read_file(path) if path else {}
    options = {name: content.pop(name, None) for name in _FILE_OPTIONS}
    context.default_map = {
        name: str(whole(value)) for name, value in options.items() if value is not None
    }
    return content


@click.command(context_settings={"show_default": True})
@click.argument("algo")
@click.argument("dataset")
@click.option("--env", help=f"{ENV_NAMES} The policy is run there after each epoch.")
@click.option("--steps", type=click.IntRange(1), default=100_000, help="Updates in the whole run.")
@click.option("--seed", type=click.IntRange(0, 2**32 - 1), default=0, help="Decides the run.")
@click.option("--out", type=click.Path(file_okay=False, path_type=Path), help="The run's folder.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A config setting.")
@click.option(
    "--config",
    type=click.Path(exists=True, dir_okay=False, path_type=Path),
    is_eager=True,
    callback=_read_config,
    help="A TOML or JSON file of settings and options.",
)
@click.option("--resume", is_flag=True, help="Go on from the latest checkpoint in --out.")
@click.option("--device", default="cpu", help="A torch device.")
@click.option("--episodes", type=click.IntRange(1), default=10, help="Episodes in each evaluation.")
@click.option(
    "--target-return", type=float, help="What a transformer aims at; by default the best logged."
)
@dataset_options
@click.option("--json", "as_json", is_flag=True, help="Print the result as JSON.")
def train(
    algo: str,
    dataset: str,
    env: str | None,
    steps: int,
    seed: int,
    out: Path | None,
    assignments: tuple[str, ...],
    config: dict[str, Any],
    resume: bool,
    device: str,
    episodes: int,
    target_return: float | None,
    read_options: dict[str, Any],
    as_json: bool,
) -> None:
    """Train ALGO, such as iql or discrete_cql, on DATASET: a path, a hub id or cartpole."""
    chosen = [*settings.flatten(config), *(s for text in assignments for s in settings.parse(text))]
    actions = settings.make_config(algo, []).create().get_action_type()
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run.")
    started = out is not None and (out / PARAMS_FILE).exists()
    if out is not None and not resume and any(out.glob("model*.d3")):
        raise ValueError(f"{out} already holds a run. Add --resume, or choose another --out.")

    if resume and not started:
        warn(f"{out} holds no run yet, so one starts there.")

    data = datasets.load(dataset, **read_options)
    scalers = _default_scalers(data.dataset_info, actions)
    model: Any = settings.make_config(algo, [*scalers, *chosen]).create(device)
    returns = [episode.compute_return() for episode in data.episodes]
    if target_return is None and needs_target_return(model):
        target_return = max(returns)
    evaluator = env and EnvironmentEvaluator(
        _make_env(env, model, data), episodes, seed=0, target_return=target_return
    )

    folder = out and out.resolve()
    history = model.fit(
        data,
        steps,
        _STEPS_PER_EPOCH,
        experiment_name=folder and folder.name,
        with_timestamp=folder is None,
        logger_adapter=FileAdapterFactory(folder.parent) if folder else FileAdapterFactory(),
        evaluators={"environment": evaluator} if evaluator else None,
        seed=seed,
        resume=out if started and resume else None,
    )
    model.save(model.log_dir / FINAL_FILE)

    result = {
        "model": str(model.log_dir / FINAL_FILE),
        "steps": model.grad_step,
    }
    if data.dataset_info.has_rewards:
        result["logged_return"] = float(np.mean(returns))
    if evaluator:
        result |= _scores(evaluator, model, history[-1][1] if history else None)
    click.echo(json.dumps(result) if as_json else "\n".join(map(_line, result.items())))


def _scores(evaluator: EnvironmentEvaluator, model: Any, last: Metrics | None) -> Metrics:
    """Those of the ``last`` epoch. A resumed run that was already complete has none."""
    if last is None:
        played = evaluator.run(model)
        mean, rate = played.mean_return, played.success_rate
    else:
        mean, rate = last["environment"], last.get("environment_success_rate")
    return {"return": mean} | ({} if rate is None else {"success_rate": rate})


def _default_scalers(info: DatasetInfo, actions: ActionSpace) -> Iterator[settings.Setting]:
    """Standardise vectors, scale uint8 images, and map continuous actions to [-1, 1]."""
    signature = info.observation_signature
    parts = zip(signature.dtype, signature.shape, strict=True)
    kinds = [
        "pixel" if len(shape) == 3 and dtype == np.uint8 else "standard" for dtype, shape in parts
    ]
    yield from settings.flatten({"observation_scaler": _scaler_for(nested(signature, kinds))})
    if actions == ActionSpace.CONTINUOUS:
        yield "action_scaler", "min_max"


def _scaler_for(kinds: Any) -> dict[str, Any]:
    if isinstance(kinds, str):
        return {"type": kinds}
    parts = [kinds[key] for key in sorted(kinds)] if isinstance(kinds, dict) else kinds
    return {"type": "tuple", "params": {"observation_scalers": list(map(_scaler_for, parts))}}


def _make_env(name: str, model: Any, data: ReplayBuffer) -> GymEnv:
    assert_action_space_with_dataset(model, data.dataset_info)
    shapes = model._shapes_of_dataset(data)
    env: GymEnv = make_env(name, shapes[0])
    check_env(env, name, model, shapes, "dataset")
    return env


def _line(item: tuple[str, Any]) -> str:
    name, value = item
    style = ".0%" if name == "success_rate" else ".1f" if isinstance(value, float) else ""
    return f"{name.replace('_', ' ')}: {value:{style}}"
