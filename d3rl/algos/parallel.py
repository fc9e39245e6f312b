"""Making the ranks of a data-parallel run agree. Alone, a process passes straight through."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from d3rl.algos import preparation
from d3rl.algos.learner import Planned
from d3rl.algos.utility import Algo
from d3rl.core import trees
from d3rl.core.ranks import Ranks
from d3rl.engine.loop import Progress, Schedule
from d3rl.optimizers import OptimizerWrapper


def prepare(algo: Algo, begin: Callable[[], Progress], build: Callable[[], None]) -> Progress:
    """Only the leader begins or resumes the run, fits scalers and draws weights.

    The others take all that over before they ``build``, so they need no access to its files.
    """
    ranks, progress = algo._ranks, Progress()
    with ranks.failing_together():
        if ranks.leads:
            progress = begin()
            build()
    follow_leader(algo)
    with ranks.failing_together():
        if not ranks.leads:
            build()
    return ranks.share(progress)


def follow_leader(algo: Algo) -> None:
    """Take over its whole state, and from now on average all gradients."""
    ranks = algo._ranks
    if ranks.size == 1:
        return
    if len(set(ranks.gather(algo.config.compile_graph))) > 1:
        raise ValueError("All ranks must have the same compile_graph.")
    saved = ranks.share(_state(algo) if ranks.leads else {})
    with ranks.failing_together():
        if not ranks.leads:
            if problems := preparation.setting_differences(algo, saved["config"]):
                raise ValueError(f"Its settings are not those of rank 0: {'; '.join(problems)}.")
            algo._adopt(saved)
    if not algo._follows_leader:
        algo._follows_leader = True
        _average_gradients(algo._built, ranks)


def agreed(schedule: Schedule, ranks: Ranks, *also: object) -> Schedule:
    """Only the leader judges epochs. If one rank has a callback, all stop for it."""
    lengths = (schedule.n_steps, schedule.n_steps_per_epoch, *also)
    others = ranks.gather((lengths, schedule.callback is not None))
    if any(theirs != lengths for theirs, _ in others):
        raise ValueError("All ranks must make the same numbers of steps and updates in each epoch.")
    if schedule.callback is None and any(has_callback for _, has_callback in others):
        schedule = replace(schedule, callback=lambda *_: None)
    if ranks.leads:
        return schedule
    return replace(
        schedule, show_progress=False, keep_best=None, keep_last=None, early_stopping=None
    )


def _state(algo: Algo) -> dict[str, Any]:
    """On the host: a pickled tensor would come back on the leader's GPU."""
    state = algo._checkpointer().state_dict()
    on_host = trees.apply(lambda x: x.cpu() if torch.is_tensor(x) else x, state)
    return algo._header() | algo._tensors() | {"modules": on_host}


def _average_gradients(impl: Any, ranks: Ranks) -> None:
    if isinstance(impl, Planned):
        impl.runner.ranks = ranks
    for part in vars(impl.modules).values():
        if isinstance(part, OptimizerWrapper):
            part._ranks = ranks
        elif isinstance(part, Optimizer):
            part.register_step_pre_hook(partial(_before_step, ranks))


def _before_step(ranks: Ranks, optim: Optimizer, *_: object) -> None:
    ranks.average([p.grad for g in optim.param_groups for p in g["params"] if p.grad is not None])
