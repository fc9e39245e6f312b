"""Honouring a program's overrides of d3rlpy's methods, or refusing those that cannot work."""

import time
from typing import Any

from d3rl.core.overrides import is_built_in_method, is_stock
from d3rl.dataset import ReplayBufferBase
from d3rl.engine import BaseLearner
from d3rl.engine.steps import Steps

_PLAN = ("build",)
# Each of d3rlpy's methods, and those of d3rl's learners that may take its place.
_COUNTERPARTS = {
    "compute_loss": ("loss",),
    "compute_critic_loss": ("critic_loss",),
    "compute_actor_loss": ("actor_loss",),
    "compute_value_loss": ("value_loss", "critic_loss"),
    "compute_target": ("target", "next_value", "loss", "critic_loss"),
    "_compute_conservative_loss": ("penalty", "loss"),
    **dict.fromkeys(
        (
            *("update_critic", "update_actor", "update_imitator", "update_temp", "update_alpha"),
            *("update_target", "update_critic_target", "update_actor_target"),
        ),
        _PLAN,
    ),
}


def overrides_update(algo: Any) -> bool:
    """Whether a program has its own code in a method that d3rlpy calls on every step."""
    methods = (algo.update, algo.sample_batch, algo.built_learner.update)
    runs_plan = is_stock(algo.built_learner, BaseLearner, "inner_update")  # type: ignore[type-abstract]
    return not (runs_plan and all(map(is_built_in_method, methods)))


def call_update(algo: Any, dataset: ReplayBufferBase, count: int) -> Steps:
    """Make ``count`` updates as d3rlpy does, by passing each raw batch to ``algo.update``."""
    for _ in range(count):
        started = time.perf_counter()
        with algo.engine_state.streams.sampling("batches"):
            batch = algo.sample_batch(dataset)
            sampled = time.perf_counter()
            losses = algo.update(batch)
        spent = time.perf_counter() - sampled
        yield {"time_sample_batch": sampled - started, "time_algorithm_update": spent, **losses}


def check_overrides(learner: object) -> None:
    """Raise if a ``Learner`` has one of d3rlpy's methods, and none of its own methods calls it."""
    if not isinstance(learner, BaseLearner):
        return
    for name, counterparts in _COUNTERPARTS.items():
        if hasattr(learner, name) and name not in _names_used_by(learner):
            ours = next(method for method in counterparts + _PLAN if hasattr(learner, method))
            raise ValueError(
                f"{type(learner).__name__}.{name} is a method of d3rlpy's, which d3rl never calls. "
                f"Override {ours} in a subclass instead; see docs/extending.md."
            )


def _names_used_by(learner: Any) -> set[str]:
    members = (item for cls in type(learner).__mro__ for item in vars(cls).items())
    functions = (getattr(f, "__wrapped__", f) for name, f in members if name not in _COUNTERPARTS)
    return {name for f in functions if hasattr(f, "__code__") for name in f.__code__.co_names}
