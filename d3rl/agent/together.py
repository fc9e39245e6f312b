"""``fit_together``, which trains several models side by side."""

import inspect
import os
import uuid
from collections.abc import Iterable, Sequence
from contextlib import closing
from datetime import datetime
from functools import partial
from pathlib import Path
from typing import Any

from tqdm import tqdm

from d3rl.agent.learnable import LearnableBase
from d3rl.core.notices import warn
from d3rl.core.overrides import is_built_in_method
from d3rl.core.randomness import check_seed
from d3rl.dataset import ReplayBufferBase
from d3rl.engine.control import Interrupts, NonFiniteLossError
from d3rl.engine.loop import Epoch
from d3rl.engine.options import RunOptions
from d3rl.engine.population import Member, run_together
from d3rl.logging.run_folder import checkpoints
from d3rl.types import PathLike

Model = LearnableBase[Any, Any]


class History(list[Epoch]):
    """What ``fit`` returns. ``error`` is the ``NonFiniteLossError`` of a member that diverged."""

    error: NonFiniteLossError | None = None


def fit_together(
    algos: Iterable[Model],
    dataset: ReplayBufferBase,
    n_steps: int,
    *,
    seeds: Iterable[int] | None = None,
    resume: PathLike | Sequence[PathLike] | None = None,
    **options: Any,
) -> list[History]:
    """Train each of ``algos`` in place, as its own ``fit`` would, but all at once.

    The members may differ in their seeds, settings and algorithms. One that diverges stops with a
    warning, and the others go on.

    Args:
        seeds: One for each member. By default they are drawn from torch's generator.
        resume: The members' run folders, or one folder that has them as ``member_0`` and so on.
        options: The other options of ``fit``. Each member has its own logs and checkpoints, in
            the subfolder ``member_i`` of the experiment's folder.

    Returns:
        What ``fit`` returns, for each member. Its attribute ``error`` is ``None``, or says why
        that member has diverged.
    """
    members = list(algos)
    own = _own_options(members, seeds, resume, options)
    shared = {"dataset": dataset, "n_steps": n_steps, **options, "show_progress": False}
    histories = [History() for _ in members]
    starts = [
        partial(_member, number, algo, shared | own[number], histories[number])
        for number, algo in enumerate(members)
    ]
    for algo, mine in zip(members, own, strict=True):  # so that none fails after another's run
        RunOptions.of(_with_defaults(shared | mine))
        algo.check_training_data(algo.in_own_encoding(dataset))
    if isinstance(resume, str | os.PathLike):
        _make_folders(Path(resume), [mine["resume"] for mine in own])

    is_silent = not options.get("show_progress", True)
    with (
        tqdm(
            desc=f"{len(members)} members", total=len(members) * n_steps, disable=is_silent
        ) as bar,
        closing(run_together(starts)) as rounds,
    ):
        for _ in rounds:
            bar.update(sum(algo.engine_state.progress.step for algo in members) - bar.n)
    errors = [history.error for history in histories if history.error]
    if len(errors) == len(members):
        raise errors[0]
    return histories


def _member(
    number: int, algo: Model, arguments: dict[str, Any], history: History, interrupts: Interrupts
) -> Member:
    try:
        if not (is_built_in_method(algo.fit) and is_built_in_method(algo.fitter)):
            history += algo.fit(**arguments) or []
            return
        given = _with_defaults(arguments)
        events = algo._fit(
            given["dataset"], RunOptions.of(given), given["evaluators"] or {}, interrupts
        )
        with closing(events):
            for event in events:
                if isinstance(event, tuple):
                    history.append(event)
                else:
                    yield event
    except NonFiniteLossError as error:
        history.error = error
        warn(f"Member {number} has diverged. {error}")


def _own_options(
    members: list[Model], seeds: Iterable[int] | None, resume: Any, options: dict[str, Any]
) -> list[dict[str, Any]]:
    """Return the options of ``fit`` in which the members differ."""
    count = len(members)
    if not members or not all(isinstance(algo, LearnableBase) for algo in members):
        raise ValueError("fit_together takes a list of models, such as [IQLConfig().create()].")
    if len({*map(id, members)}) < count:
        raise ValueError("A model is in the list twice. Call create() once for each member.")
    if any(algo.engine_state.ranks.size > 1 for algo in members):
        raise ValueError("A population trains in one process. Leave out enable_ddp.")
    if "seed" in options or isinstance(seeds, int):
        raise ValueError(f"Give one seed for each member, as in seeds=range({count}).")
    names = [f"member_{number}" for number in range(count)]
    if isinstance(resume, str | os.PathLike):
        resume = [Path(resume, name) for name in names]
    lists = {"seeds": seeds if seeds is None else map(check_seed, seeds), "resume": resume}
    each = {key: [None] * count if given is None else list(given) for key, given in lists.items()}
    for key, values in each.items():
        if len(values) != count:
            raise ValueError(f"There are {count} members, but {key} has {len(values)} entries.")

    experiment = options.get("experiment_name") or type(members[0]).__name__
    if options.get("with_timestamp", True):  # two populations may start within one second
        experiment += f"_{uuid.uuid4().hex[:4]}_{datetime.now():%Y%m%d%H%M%S}"
    common = {"with_timestamp": False}
    return [
        {"seed": seed, "resume": folder, "experiment_name": f"{experiment}/{name}", **common}
        for name, seed, folder in zip(names, *each.values(), strict=True)
    ]


def _with_defaults(arguments: dict[str, Any]) -> dict[str, Any]:
    bound = inspect.signature(LearnableBase.fit).bind(None, **arguments)
    bound.apply_defaults()
    return bound.arguments


def _make_folders(parent: Path, folders: list[Path]) -> None:
    """Make the folders of the members that had not started when the population was stopped."""
    if not parent.is_dir():
        raise FileNotFoundError(f"Cannot resume: {parent} is not a folder.")
    if checkpoints(parent):
        raise ValueError(f"{parent} has one run. Pass a list with the folder of each member.")
    for folder in folders:
        folder.mkdir(exist_ok=True)
