"""Refusing overrides of d3rlpy's internal methods, which d3rl's learners would never call."""

from typing import Any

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


def check_overrides(learner: object) -> None:
    """Raise if ``learner`` has one of d3rlpy's methods, and none of its own methods calls that."""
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
