"""Making the ranks of a data-parallel run agree. A single process passes straight through."""

from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch.optim import Optimizer

from d3rl.core import trees
from d3rl.core.ranks import Ranks
from d3rl.engine.impl import ImplBase
from d3rl.engine.learner import BaseLearner
from d3rl.engine.options import RunOptions
from d3rl.engine.state import Trainee
from d3rl.optimizers import OptimizerWrapper


def follow_leader(trainee: Trainee) -> None:
    """Give every rank the whole state of rank 0, and average all gradients from now on."""
    state, ranks = trainee.engine_state, trainee.engine_state.ranks
    if ranks.size == 1:
        return
    # A pickled tensor would come back on the leader's GPU, so the tensors go by the host.
    saved: Any = ranks.share(
        trees.apply(_on_host, trainee.checkpoint_state()) if ranks.leads else {}
    )
    with ranks.failing_together():
        if not ranks.leads:
            if problems := "; ".join(trainee.setting_differences(saved)):
                raise ValueError(f"Its settings are not those of rank 0: {problems}.")
            trainee.load_checkpoint_state(saved)
    if len(set(ranks.gather(compile_setting(trainee.built_learner)))) > 1:
        raise ValueError("All ranks must have the same compile_graph.")
    if not state.averages_gradients:
        state.averages_gradients = True
        _average_gradients(trainee, ranks)


def compile_setting(impl: ImplBase) -> bool | None:
    """Return the user's ``compile_graph``, which is false for all that cannot be compiled."""
    return getattr(impl.config, "compile_graph", False) if isinstance(impl, BaseLearner) else False


def agreed(options: RunOptions, ranks: Ranks, rhythm: object) -> RunOptions:
    """Return this rank's options. Only the leader judges epochs, and all stop for a callback."""
    lengths = (options.n_steps, options.n_steps_per_epoch, rhythm)
    others = ranks.gather((lengths, options.callback is not None))
    if any(theirs != lengths for theirs, _ in others):
        raise ValueError("All ranks must make the same numbers of steps and updates in each epoch.")
    if options.callback is None and any(has_callback for _, has_callback in others):
        options = replace(options, callback=lambda *_: None)
    if ranks.leads:
        return options
    unset: Any = dict.fromkeys(("resume", "keep_best", "keep_last", "early_stopping"))
    return replace(options, show_progress=False, **unset)


def _on_host(value: Any) -> Any:
    return value.cpu() if torch.is_tensor(value) else value


def _average_gradients(trainee: Trainee, ranks: Ranks) -> None:
    if isinstance(impl := trainee.built_learner, BaseLearner):
        impl.runner.ranks = ranks
    for part in trainee.checkpointer().modules.values():
        if isinstance(part, OptimizerWrapper):
            part.ranks = ranks
        elif isinstance(part, Optimizer):
            part.register_step_pre_hook(partial(_before_step, ranks))


def _before_step(ranks: Ranks, optim: Optimizer, *_: object) -> None:
    ranks.average([p.grad for g in optim.param_groups for p in g["params"] if p.grad is not None])
