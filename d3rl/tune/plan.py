"""Turning the description of a sweep into trials, and checking every dataset, env and config."""

import itertools
import json
import math
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, fields
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.agent.action_spaces import ActionSpaceMismatchError
from d3rl.algos import QLearningAlgoBase
from d3rl.algos.utility import assert_action_space_with_dataset
from d3rl.core.devices import device_name
from d3rl.core.limits import MAX_TRIALS
from d3rl.core.rules import check
from d3rl.dataset import ReplayBuffer
from d3rl.envs.goals import takes_goals
from d3rl.envs.stateful import needs_target_return
from d3rl.ope import logs
from d3rl.tune import settings
from d3rl.tune.data import load_for_training
from d3rl.tune.environment import env_for
from d3rl.tune.file import LIST, Entry, SweepFile, Task
from d3rl.tune.own_code import OwnCode, import_code
from d3rl.tune.settings import Setting
from d3rl.tune.trial import Recipe, Trial, digests_of
from d3rl.types import PathLike

Source = PathLike | Mapping[str, Any]


@dataclass(frozen=True)
class Plan:
    """All trials of a sweep, and the facts about each dataset that the summary needs."""

    trials: list[Trial]
    datasets: dict[str, dict[str, Any]]


def read(source: Source, imports: Sequence[str] = ()) -> Plan:
    """Return the plan of a sweep's file or dict, after importing the modules in ``imports``."""
    if isinstance(imports, str):
        raise ValueError(f"imports takes a list of names, such as [{imports!r}].")
    for name in imports:
        import_code(name)
    if isinstance(source, Mapping):
        content, place = settings.as_plain(source, "The sweep"), "the sweep"
    else:
        content, place = settings.read_file(Path(source)), str(source)
    with _within(place):
        file = SweepFile(content)
        device_name(file.device)
        _check_shared_names(file)
        _check_size(file)
        blanks = (settings.make_config(e.type, []).create() for e in file.entries.values())
        only_imitates = all(blank.needs_rewards is False for blank in blanks)
        trials, facts = list[Trial](), {}
        for name, task in file.tasks.items():
            with _within(f"the dataset {name}"):
                data = load_for_training(task.source, task.read, only_imitates and bool(task.env))
                facts[name] = _facts(task, data)
                trials += _trials_on(file, name, data, imports)
        if idle := file.entries.keys() - {trial.entry for trial in trials}:
            raise ValueError(f"No dataset has the kind of action that {min(idle)} takes.")
    return Plan(trials, facts)


def _trials_on(
    file: SweepFile, name: str, data: ReplayBuffer, imports: Sequence[str]
) -> list[Trial]:
    """Return the trials on the dataset ``name``, of each algorithm that takes its actions."""
    task, digests = file.tasks[name], digests_of(data)
    trials: list[Trial] = []
    for key, entry in file.entries.items():
        try:
            blank = settings.make_config(entry.type, []).create()
            assert_action_space_with_dataset(blank, data.dataset_info)
        except ActionSpaceMismatchError:
            continue
        for point in _grid(_axes(file, entry)):
            label = " ".join([key, *(f"{k}={_text(v)}" for k, v in sorted(point.items()))])
            with _within(label):
                recipe = _recipe(file, entry, name, point).in_order()
                critic = file.entries[entry.relabel] if entry.relabel else None
                relabel = _recipe(file, critic, name, {}).in_order() if critic else None
                _check(task, data, recipe, relabel, is_first=not trials)
                code = OwnCode.of([r.config() for r in (recipe, relabel) if r], imports)
            common = (*digests, recipe, relabel, file.device, file.threads, code)
            trials += [Trial(key, label, name, task, seed, *common) for seed in task.seeds]
    if not trials:
        raise ValueError("none of the algorithms takes its kind of action.")
    return trials


def _recipe(file: SweepFile, entry: Entry, dataset: str, point: dict[str, Any]) -> Recipe:
    """Return the settings of ``entry`` at one ``point`` of the grid. A later setting wins."""
    shared = [file.settings, file.task_settings[dataset]]
    chosen = [s for table in shared for s in _applicable(entry.type, table)]
    chosen += [*settings.flatten(entry.settings), *settings.flatten(entry.on.get(dataset, {}))]
    return Recipe(entry.type, chosen + _applicable(entry.type, point, strict=True))


def _applicable(algorithm: str, table: dict[str, Any], strict: bool = False) -> list[Setting]:
    """Return the settings of a shared ``table`` that ``algorithm`` has, with each * expanded.

    Only the first part of a dotted key may have a *. With ``strict``, a setting that the algorithm
    lacks is kept, so that making the config reports it.
    """
    found = []
    for key, value in settings.flatten(table):
        first, dot, rest = key.partition(".")
        names = _matches(algorithm, first) or [first] * strict
        found += [(f"{name}{dot}{rest}", value) for name in names]
    return found


def _matches(algorithm: str, key: str) -> list[str]:
    """Return the fields of the algorithm's config that match the first part of ``key``."""
    names = (entry.name for entry in fields(settings.make_config(algorithm, [])))
    return [name for name in names if fnmatchcase(name, key.partition(".")[0])]


def _check_shared_names(file: SweepFile) -> None:
    for key in itertools.chain(file.settings, file.grid, *file.task_settings.values()):
        if not any(_matches(entry.type, key) for entry in file.entries.values()):
            raise ValueError(f"None of the algorithms has the setting {key!r}.")


def _check_size(file: SweepFile) -> None:
    n_points = sum(math.prod(map(len, _axes(file, e).values())) for e in file.entries.values())
    count = n_points * sum(len(task.seeds) for task in file.tasks.values())
    if count > MAX_TRIALS:
        raise ValueError(
            f"The grids, datasets and seeds make {count:,} trials, beyond the limit of "
            f"{MAX_TRIALS:,}. Try fewer values."
        )


def _axes(file: SweepFile, entry: Entry) -> dict[str, list[Any]]:
    """Return the distinct values of each setting in the file's grid and in the entry's own."""
    shared = {key: values for key, values in file.grid.items() if _matches(entry.type, key)}
    axes = dict(settings.flatten(shared)) | dict(settings.flatten(entry.grid))
    check(LIST, **{f"grid.{key}": values for key, values in axes.items()})
    return {key: [*{_text(x): x for x in values}.values()] for key, values in axes.items()}


def _grid(axes: dict[str, list[Any]]) -> list[dict[str, Any]]:
    """Return every combination of the values on the ``axes``."""
    return [dict(zip(axes, point, strict=True)) for point in itertools.product(*axes.values())]


def _check(
    task: Task, data: ReplayBuffer, recipe: Recipe, relabel: Recipe | None, is_first: bool
) -> None:
    """Raise if the trial could not be trained or scored.

    The env and the held-out episodes are checked only for the first trial on a dataset.
    """
    model = _built(recipe, data)
    if relabel and not needs_target_return(model):
        raise ValueError("Only a transformer learns from relabelled returns.")
    if relabel:
        critic = _built(relabel, data)
        if not isinstance(critic, QLearningAlgoBase) or not hasattr(critic.impl, "q_funcs"):
            raise ValueError(f"{relabel.algorithm} has no critics that could relabel returns.")
    if task.env is not None:
        if is_first:
            env_for(task.env, model, data).close()
    elif takes_goals(model):
        raise ValueError("A goal-conditioned model cannot be scored from logs. Name an env.")
    elif is_first:
        logs.check_dataset(data.split(task.held_out)[1])


def _built(recipe: Recipe, data: ReplayBuffer) -> Any:
    """Return a model that is checked and built as in ``fit``, but whose scalers are not fitted."""
    model = recipe.config().create("cpu")
    model.check_training_data(data)
    model.create_impl(*model.shapes_for(data))
    return model


def _facts(task: Task, data: ReplayBuffer) -> dict[str, Any]:
    discount = 1.0 if task.env else task.gamma
    returns = [discount ** np.arange(e.size()) @ np.ravel(e.rewards) for e in data.episodes]
    return {
        "measure": f"return in {task.env}"
        if task.env
        else f"{task.estimator or 'off-policy'} estimate",
        "logged": float(np.mean(returns)),
        "extremes": [float(min(returns)), float(max(returns))],
        "score_range": task.score_range,
    }


def _text(value: Any) -> str:
    return value if isinstance(value, str) else json.dumps(value, separators=(",", ":"))


@contextmanager
def _within(place: str) -> Iterator[None]:
    """Put ``place`` in front of the message of any mistake that the block raises."""
    try:
        yield
    except (ValueError, FileNotFoundError) as error:
        raise ValueError(f"In {place}: {error}") from error
