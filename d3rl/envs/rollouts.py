"""``rollout``, which runs a policy or random actions in an env and returns the steps as arrays."""

from copy import deepcopy
from typing import Any, NamedTuple

import numpy as np

from d3rl.core import trees
from d3rl.core.rules import COUNT, INDEX, check, optional
from d3rl.dataset.masks import with_mask
from d3rl.dataset.spaces import is_a, is_vector, one_copy
from d3rl.envs import goals, stateful
from d3rl.envs.adapter import EnvAdapter
from d3rl.types import GymEnv, NDArray


class Rollout(NamedTuple):
    """The arrays of T steps, in the order of ``MDPDataset``'s arguments.

    For a vector env of N copies, each array has the shape (T, N, ...).

    Attributes:
        observations: (T, ...), the observations in which the actions were chosen.
        actions: (T, A), or (T,) indices from 0.
        rewards: (T,).
        terminals: (T,), true where an episode terminated.
        timeouts: (T,), true where an episode was truncated and did not terminate.
    """

    observations: Any
    actions: Any
    rewards: NDArray
    terminals: NDArray
    timeouts: NDArray


def rollout(
    env: GymEnv, policy: Any = None, n_steps: int = 100, *, seed: int | None = None
) -> Rollout:
    """Reset ``env``, take ``n_steps`` steps in each of its copies, and return those steps.

    A copy is reset whenever its episode ends.

    Args:
        policy: An algorithm, which acts greedily; the result of its ``as_stateful_wrapper``; or a
            function from one observation to one action. By default, the actions are random.
        seed: The seed of the first reset and of the random actions.
    """
    check(COUNT, n_steps=n_steps)
    check(optional(INDEX), seed=seed)
    adapter = EnvAdapter(env)
    act = _random(env, adapter) if policy is None else _acting(policy, adapter)
    if seed is not None:
        adapter.seed_random_actions(seed := int(seed))
    with goals.seeded(adapter, seed if goals.takes_goals(policy) else None):
        adapter.reset(seed)
        copies = _steps(adapter, act, n_steps)
    if not is_vector(env):
        return copies[0]
    stacked: Rollout = trees.apply(lambda *parts: np.stack(parts, axis=1), *copies)
    return stacked


def _steps(adapter: EnvAdapter, act: stateful.Act, n_steps: int) -> list[Rollout]:
    """Return the next ``n_steps`` of each copy."""
    steps: list[list[tuple[Any, ...]]] = [[] for _ in range(adapter.n_copies)]
    rewards: dict[int, float | None] = {}
    while unfinished := [copy for copy, taken in enumerate(steps) if len(taken) < n_steps]:
        adapter.restart()
        sights = dict(adapter.sights)
        actions = act({copy: rewards.get(copy) for copy in unfinished if copy in sights})
        for copy, outcome in adapter.step(actions).items():
            ends = (outcome.terminated, outcome.truncated and not outcome.terminated)
            observation, action = sights[copy].observation, deepcopy(actions[copy])
            steps[copy].append((observation, action, outcome.reward, *ends))
            rewards[copy] = None if outcome.over else outcome.reward
    return [Rollout(*map(trees.stack, map(list, zip(*taken, strict=True)))) for taken in steps]


def _random(env: GymEnv, adapter: EnvAdapter) -> stateful.Act:
    space = one_copy(env).action_space
    if is_a(space, "Box") or is_a(space, "Discrete"):
        return lambda copies: {copy: adapter.random_action(copy) for copy in copies}
    return lambda copies: {copy: space.sample() for copy in copies}


def _acting(policy: Any, adapter: EnvAdapter) -> stateful.Act:
    adapter.check_policy(getattr(policy, "algo", policy))
    if hasattr(policy, "as_stateful_wrapper"):
        if stateful.needs_target_return(policy):
            raise ValueError("For a transformer, pass algo.as_stateful_wrapper(target_return).")
        policy = policy.as_stateful_wrapper()
    if stateful.is_wrapper(policy):
        return stateful.by_copy(policy, adapter)
    if goals.takes_goals(policy):
        return goals.towards_goals(policy, adapter)
    if hasattr(policy, "predict"):
        return lambda copies: adapter.ask(policy.predict, [*copies])
    if not callable(policy):
        raise ValueError(
            f"policy must be an algorithm, a stateful wrapper or a function, not {policy!r:.60}."
        )

    def act(copy: int) -> Any:
        observation, mask = adapter.sights[copy]
        return with_mask(policy, mask)(deepcopy(observation))

    return lambda copies: {copy: act(copy) for copy in copies}
