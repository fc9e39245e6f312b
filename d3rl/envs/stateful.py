"""Running a stateful wrapper, a transformer's or FlowBC's, in each copy of an env."""

from collections.abc import Callable, Mapping
from copy import deepcopy
from typing import Any

from d3rl.dataset.masks import takes, with_mask
from d3rl.envs.adapter import EnvAdapter


def is_wrapper(policy: Any) -> bool:
    return all(hasattr(policy, name) for name in ("predict", "reset"))


def needs_target_return(algo: Any) -> bool:
    """Whether it is a transformer. Other models may have a stateful wrapper too."""
    return hasattr(algo, "as_stateful_wrapper") and takes(algo.as_stateful_wrapper, "target_return")


def by_copy(
    wrapper: Any, adapter: EnvAdapter
) -> Callable[[Mapping[int, float | None]], dict[int, Any]]:
    """From some copies' latest rewards, or ``None`` at an episode's start, to their actions."""
    algo = getattr(wrapper, "algo", None)
    # Each further copy needs a history of its own, but not a model.
    wrappers = [wrapper, *(deepcopy(wrapper, {id(algo): algo}) for _ in range(1, adapter.n_copies))]

    def act(copy: int, reward: float | None) -> Any:
        if reward is None:
            wrappers[copy].reset()
        observation, mask = adapter.sights[copy]
        return with_mask(wrappers[copy].predict, mask)(observation, reward or 0.0)

    return lambda rewards: {copy: act(copy, reward) for copy, reward in rewards.items()}
