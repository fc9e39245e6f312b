"""``d3rl train``."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import click
import numpy as np

from d3rl import distributed
from d3rl.cli.dataset_options import dataset_options, parse_assignment
from d3rl.cli.options import ENV_NAMES, FILE, NEW_FILE, NEW_FOLDER, SEED, Output, prints_output
from d3rl.core.devices import check_available
from d3rl.core.notices import warn
from d3rl.core.ranks import Ranks, own_device
from d3rl.core.rules import whole
from d3rl.engine.readings import Metrics
from d3rl.envs.stateful import needs_target_return
from d3rl.export import check_format
from d3rl.logging import FileAdapterFactory
from d3rl.logging.run_folder import FINAL_FILE, RunFolder, checkpoints, held
from d3rl.metrics import EnvironmentEvaluator
from d3rl.tune import settings
from d3rl.tune.data import load_for_training
from d3rl.tune.environment import env_for, evaluator_for
from d3rl.tune.trial import STEPS_PER_EPOCH

_FILE_OPTIONS = (
    "env",
    "steps",
    "seed",
    "out",
    "device",
    "episodes",
    "target_return",
    "held_out",
    "encoder",
    "export",
)


def _read_config(context: click.Context, _: click.Parameter, path: Path | None) -> dict[str, Any]:
    """Make the file's options the command's defaults, and return the algorithm's settings."""
    content = settings.read_file(path) if path else {}
    options = {name: content.pop(name, None) for name in _FILE_OPTIONS}
    context.default_map = {
        name: str(whole(value)) for name, value in options.items() if value is not None
    }
    return content


@click.command()
@click.argument("algo")
@click.argument("dataset")
@click.option("--env", help=f"{ENV_NAMES} The policy is run there after each epoch.")
@click.option("--steps", type=click.IntRange(1), default=100_000, help="Updates in the whole run.")
@click.option("--seed", type=SEED, default=0, help="The random seed.")
@click.option("--out", type=NEW_FOLDER, help="The run's folder.")
@click.option("--set", "assignments", multiple=True, metavar="KEY=VALUE", help="A config setting.")
@click.option(
    "--config",
    type=FILE,
    is_eager=True,
    callback=_read_config,
    help="A TOML, YAML or JSON file of settings and options.",
)
@click.option(
    "--encoder",
    metavar="MODEL",
    help="A pretrained vision model for the cameras: a Hugging Face id, or a folder.",
)
@click.option("--export", type=NEW_FILE, help="Also write the policy as .onnx, .pt or .pt2.")
@click.option("--resume", is_flag=True, help="Continue from the latest checkpoint in --out.")
@click.option("--device", default="cpu", help="A torch device.")
@click.option("--episodes", type=click.IntRange(1), default=10, help="Episodes in each evaluation.")
@click.option(
    "--target-return", type=float, help="A transformer's aim. By default, the best logged return."
)
@click.option(
    "--held-out",
    type=click.FloatRange(0, 1, max_open=True),
    default=0.0,
    help="The share of the episodes to keep out of training, for d3rl evaluate.",
)
@dataset_options
@prints_output
def train(
    algo: str,
    dataset: str,
    env: str | None,
    steps: int,
    seed: int,
    out: Path | None,
    assignments: tuple[str, ...],
    config: dict[str, Any],
    encoder: str | None,
    export: Path | None,
    resume: bool,
    device: str,
    episodes: int,
    target_return: float | None,
    held_out: float,
    read_options: dict[str, Any],
) -> Output | None:
    """Train ALGO, such as iql or discrete_cql, on DATASET: a path, a hub id or cartpole."""
    tables = [config, *(dict([parse_assignment(text, "--set")]) for text in assignments)]
    tables.insert(0, _with_encoder(algo, encoder) if encoder else {})
    recipe = settings.make_config(algo, (s for table in tables for s in settings.flatten(table)))
    if export:
        check_format(export)
        if not export.parent.is_dir() and export.parent != out:
            raise ValueError(f"Cannot write {export}: create the folder {export.parent} first.")
    only_imitates = recipe.create().needs_rewards is False
    if resume and out is None:
        raise ValueError("--resume needs --out, the folder of the run.")
    with _process_group(device) as (ranks, device):
        with ranks.failing_together():
            resumed = _folder_to_resume(out, resume) if ranks.leads else None
            data = load_for_training(dataset, read_options, only_imitates)
            # The split ignores --seed, so that runs with different seeds can be compared.
            data = data.split(held_out)[0] if held_out else data
            model: Any = recipe.create(device, enable_ddp=ranks.size > 1)
            if target_return is not None and not needs_target_return(model):
                raise ValueError("Only a transformer takes --target-return.")
            evaluator = None
            if env and ranks.leads:
                made = env_for(env, model, data)
                evaluator = evaluator_for(made, model, data, episodes, target_return)

        folder = out and out.resolve()
        history = model.fit(
            data,
            steps,
            STEPS_PER_EPOCH,
            experiment_name=folder and folder.name,
            with_timestamp=folder is None,
            logger_adapter=FileAdapterFactory(folder.parent) if folder else FileAdapterFactory(),
            evaluators={"environment": evaluator} if evaluator else None,
            seed=seed,
            resume=resumed,
        )
    if not ranks.leads:
        return None
    model.save(path := RunFolder(model.log_dir).own_path(FINAL_FILE))

    result = {"model": str(path), "steps": model.grad_step}
    if export:
        model.save_policy(export)
        result["policy"] = str(export)
    if data.dataset_info.has_rewards:
        result["logged_return"] = float(np.mean([e.compute_return() for e in data.episodes]))
    if evaluator:
        result |= _scores(evaluator, model, history[-1][1] if history else None)
    return Output(result, "\n".join(map(_line, result.items())))


def _with_encoder(algo: str, name: str) -> dict[str, Any]:
    """Return the settings with which each of the algorithm's networks uses the model ``name``."""
    fields = [f for f in vars(settings.make_config(algo, [])) if f.endswith("encoder_factory")]
    if not fields:
        raise ValueError(f"{algo} has no encoder. Leave --encoder out.")
    return {field: {"type": "pretrained", "name": name} for field in fields}


@contextmanager
def _process_group(device: str) -> Iterator[tuple[Ranks, str]]:
    """Yield the ranks that train together, and this process's device.

    There are several ranks only under torchrun, where ``cuda`` means each rank's own GPU.
    """
    if int(os.environ.get("WORLD_SIZE", 1)) == 1:
        yield Ranks(), device
        return
    check_available(device := own_device(device))
    distributed.init_process_group("nccl" if device.startswith("cuda") else "gloo")
    try:
        yield Ranks.of_process_group(device), device
    finally:
        distributed.destroy_process_group()


def _folder_to_resume(out: Path | None, resume: bool) -> Path | None:
    """Return ``out`` if it holds a run to resume. Raise if training would overwrite a model."""
    if out is not None and out.is_dir():
        held(out).close()
        if not resume and any(out.glob("model*.d3")):
            raise ValueError(f"{out} already holds a run. Add --resume, or choose another --out.")
        if (out / FINAL_FILE).exists() and not checkpoints(out):
            raise ValueError(
                f"{out} has a model, but no checkpoint to resume. Choose another --out."
            )
        if resume and RunFolder(out).has_run:
            return out
    if resume:
        warn(f"{out} holds no run yet, so one starts there.")
    return None


def _scores(evaluator: EnvironmentEvaluator, model: Any, last: Metrics | None) -> Metrics:
    """Return the mean return, and any success rate, from the metrics of the ``last`` epoch.

    A resumed run that was already complete has no last epoch, so its policy is run again.
    """
    if last is None:
        played = evaluator.run(model)
        mean, rate = played.mean_return, played.success_rate
    else:
        mean, rate = last["environment"], last.get("environment_success_rate")
    return {"return": mean} | ({} if rate is None else {"success_rate": rate})


def _line(item: tuple[str, Any]) -> str:
    name, value = item
    style = ".0%" if name == "success_rate" else ".1f" if isinstance(value, float) else ""
    return f"{name.replace('_', ' ')}: {value:{style}}"
