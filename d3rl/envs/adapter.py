"""The adapter through which d3rl steps any env, single or vectorised, with a policy."""

from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset.action_parts import ActionParts, check_same_parts
from d3rl.dataset.action_space import check_indices, size_fits
from d3rl.dataset.agreement import check_agreement
from d3rl.dataset.masks import ACTION_MASK, FOR_DISCRETE_ONLY, as_mask, with_mask
from d3rl.dataset.schema import model_schema
from d3rl.dataset.spaces import (
    as_element,
    env_actions,
    is_a,
    is_vector,
    observation_bounds,
    one_copy,
    space_parts,
)
from d3rl.envs.copies import OneCopy, Starts, Step, VectorCopies, checked_reset, sample_allowed
from d3rl.types import GymEnv, NDArray, Shape

_SUCCESS_KEYS = ("is_success", "success")


def seed_env(env: GymEnv, seed: int) -> None:
    """Seed ``env`` by resetting it with ``seed``, and seed its action space."""
    checked_reset(env, seed=seed)
    env.action_space.seed(seed)
    one_copy(env).action_space.seed(seed)


class Sight(NamedTuple):
    """An observation and its action mask.

    ``action_mask`` has the shape (A,), or is ``None`` if the env gives no masks. After the last
    step of an episode, it may allow no action.
    """

    observation: Any
    action_mask: NDArray | None


class Outcome(NamedTuple):
    """The result of one step. ``success`` is ``None`` if the step's info does not report it."""

    sight: Sight
    reward: float
    terminated: bool
    truncated: bool
    success: bool | None

    @property
    def over(self) -> bool:
        """Whether the episode has ended, by termination or by truncation."""
        return self.terminated or self.truncated


class EnvAdapter:
    """Steps the sub-envs of a vector env, called copies, by their index. A single env is copy 0.

    Observations are copied into plain trees of arrays. Actions are flat vectors, or indices that
    start at 0 even if the env's do not. An action of several discrete parts may be the index of
    its combination, or the parts themselves.

    Attributes:
        n_copies: The number of copies.
        sights: The current observation and action mask of each copy whose episode is running.
        goals: The ``info["goal"]`` with which each copy's latest episode began, or ``None``.
    """

    def __init__(self, env: GymEnv) -> None:
        self._env = one_copy(env)
        self._copies = VectorCopies(env) if is_vector(env) else OneCopy(env)
        self.n_copies = self._copies.count
        # The spaces may be missing or unsupported, since evaluation needs only reset and step.
        self._template = self._actions = None
        with suppress(AttributeError, ValueError):
            self._template = observation_bounds(env).low
        with suppress(AttributeError, ValueError):
            self._actions = env_actions(env)
        self._discrete = self._actions is not None and self._actions.space == ActionSpace.DISCRETE
        self._parts, self._first_action = None, 0
        if self._discrete and is_a(self._env.action_space, "Discrete"):
            self._first_action = int(getattr(self._env.action_space, "start", 0))
        elif self._discrete:
            self._parts = space_parts(self._env.action_space)
        self.sights: dict[int, Sight] = {}
        self.goals: dict[int, Any] = {}
        self._masked: bool | None = None  # whether the env gives masks; set by the first reset
        self._mask_size = 0

    def check_policy(self, algo: Any) -> None:
        """Raise a ``ValueError`` if the model's actions or observations do not match the env's."""
        if not hasattr(algo, "get_action_type") or algo.action_size is None:
            return  # a user's own policy, or a model that is not built, declares no shapes
        self._check_actions(algo.get_action_type(), algo.action_size)
        if (parts := model_schema(algo).action_parts) and self._actions:
            check_same_parts(model=parts, env=self._parts or ActionParts([self._actions.size], [0]))
        if (shape := getattr(algo, "observation_shape", None)) is not None:
            self._check_observations(trees.as_shape(shape))

    def reset(self, seed: int | None = None, options: Any = None) -> None:
        """Start an episode in each copy, with the seeds ``seed``, ``seed + 1`` and so on."""
        self._begin(self._copies.reset(seed, options))

    def restart(self) -> None:
        """Start a new episode in each copy whose episode has ended.

        A vector env that resets on the next step starts those episodes only in the next ``step``.
        """
        if ended := [copy for copy in range(self.n_copies) if copy not in self.sights]:
            self._begin(self._copies.restart(ended))

    def step(self, actions: Mapping[int, Any]) -> dict[int, Outcome]:
        """Step the env, and return the outcome for each copy in ``actions``.

        A vector env steps all its copies together, so the other copies take random actions.
        """
        sent = [
            self._for_env(actions[copy], copy) if copy in actions else self._sample(copy)
            for copy in range(self.n_copies)
        ]
        steps, starts = self._copies.step(sent)
        outcomes = {copy: self._outcome(step) for copy, step in steps.items()}
        self.sights = {copy: result.sight for copy, result in outcomes.items() if not result.over}
        self._begin(starts)
        return {copy: outcomes[copy] for copy in actions}

    def ask(self, policy: Callable[..., Any], copies: Sequence[int], *args: Any) -> dict[int, Any]:
        """Return an action for each of ``copies``.

        The actions come from one call, ``policy(observations, *args)``, on the stacked
        observations.
        """
        if not copies:
            return {}
        observations, masks = zip(*(self.sights[copy] for copy in copies), strict=True)
        choose = with_mask(policy, np.array(masks) if self._masked else None)
        actions = choose(trees.stack(list(observations)), *args)
        if len(actions) < len(copies):
            raise ValueError(
                f"The policy gave {len(actions)} actions for {len(copies)} observations. "
                "In a vector env it gets one row for each copy, and must return an action for each."
            )
        return {copy: actions[row] for row, copy in enumerate(copies)}

    def seed_random_actions(self, seed: int) -> None:
        """Seed the action space from which random actions are drawn."""
        self._env.action_space.seed(seed)

    def random_action(self, copy: int) -> NDArray:
        """Return a random action that the copy's mask allows, as a flat vector or an index."""
        action = self._sample(copy)
        if self._parts:
            return np.asarray(self._parts.encode(_flat(action)))
        return np.asarray(action - self._first_action) if self._discrete else np.ravel(action)

    def _check_actions(self, space: ActionSpace, size: int) -> None:
        if self._actions is None or space == ActionSpace.BOTH:
            return
        if space != self._actions.space or not size_fits(size, self._actions.size, self._discrete):
            hint = " Number the logged actions from 0." if self._first_action else ""
            raise ValueError(
                f"The model has {space.name.lower()} actions of size {size}, "
                f"but the env has {self._env.action_space}.{hint}"
            )

    def _check_observations(self, shape: Shape) -> None:
        if self._template is None or trees.apply(np.shape, self._template) == shape:
            return
        self.reset()  # the declared space may be wrong, so compare a real observation
        shown = trees.apply(np.shape, self.sights[0].observation)
        advice = f"Make the env give the observations that the model was trained on: {shape}."
        check_agreement(advice, model=shape, env=shown)

    def _sample(self, copy: int) -> Any:
        mask = self.sights[copy].action_mask if copy in self.sights else None
        space = self._env.action_space
        if self._parts and mask is not None:
            return self._for_env(space.np_random.choice(np.flatnonzero(mask)), copy)
        return sample_allowed(space, mask)

    def _for_env(self, action: Any, copy: int) -> Any:
        """Return a policy's action in the form of the env's space, if the mask allows it."""
        mask = self.sights[copy].action_mask
        if self._parts:
            action = self._index(self._parts, action)
        if mask is not None and not mask[int(np.asarray(action).item())]:
            raise ValueError(f"The policy chose the action {action}, which the env's mask forbids.")
        if self._parts:
            return as_element(self._env.action_space, self._parts.decode(action))
        if self._discrete:
            return np.int64(np.asarray(action).item() + self._first_action)
        if self._actions is None:
            return action
        space = self._env.action_space
        return np.array(action, dtype=space.dtype).reshape(space.shape)

    def _index(self, parts: ActionParts, action: Any) -> NDArray:
        """Return the index of an action that is one already, or that has the env's ``parts``."""
        index = parts.indices(_flat(action)).reshape(1, -1)
        check_indices(index, parts.count, "In what the policy gives, ")
        return index.astype(np.int64).reshape(())

    def _begin(self, starts: Starts) -> None:
        for copy, (observation, info) in starts.items():
            if self._masked is None:
                self._masked = _entry(info, ACTION_MASK) is not None
            self.sights[copy] = Sight(self._copy(observation), self._mask_in(info, over=False))
            self.goals[copy] = _entry(info, "goal")

    def _outcome(self, step: Step) -> Outcome:
        observation, reward, terminated, truncated, info = step
        ends = (bool(terminated), bool(truncated))
        sight = Sight(self._copy(observation), self._mask_in(info, over=any(ends)))
        return Outcome(sight, float(np.asarray(reward).item()), *ends, _success_in(info))

    def _mask_in(self, info: Any, over: bool) -> NDArray | None:
        """Return the validated action mask in ``info``.

        Once the episode is ``over``, the mask may be missing or allow no action.
        """
        name, values = f"The env's info[{ACTION_MASK!r}]", _entry(info, ACTION_MASK)
        if self._parts and values is not None:
            values = self._parts.combined_mask(values)
        if over and (values is None or np.size(values) == 0):
            return np.zeros(self._mask_size, bool) if self._masked else None
        if values is None and not self._masked:
            return None
        if values is None:
            raise ValueError(f"{name} is missing. Give it with every observation, or with none.")
        if self._actions is not None and not self._discrete:
            raise ValueError(f"{FOR_DISCRETE_ONLY} Take {ACTION_MASK!r} out of the env's info.")
        if not self._masked:
            raise ValueError(f"The env gives info[{ACTION_MASK!r}], so its first reset must too.")
        self._mask_size = np.size(values) if self._actions is None else self._actions.size
        return as_mask(values, (self._mask_size,), name, may_be_empty=over)

    def _copy(self, observation: Any) -> Any:
        arranged = (
            trees.as_arrays(observation)
            if self._template is None
            else trees.arrange_like(self._template, observation)
        )
        return trees.apply(lambda leaf: np.array(leaf, ndmin=1), arranged)


def _flat(action: Any) -> NDArray:
    return np.concatenate(trees.leaves(action), axis=None)


def _entry(info: Any, key: str) -> Any:
    return info.get(key) if isinstance(info, Mapping) else None


def _success_in(info: Any) -> bool | None:
    """Return whether ``info`` reports a success, or ``None`` if it reports nothing.

    A success is a true flag or a number of at least 1. Values of other types are ignored.
    """
    for key in _SUCCESS_KEYS:
        value = _entry(info, key)
        if isinstance(value, np.ndarray | np.generic) and value.size == 1:
            value = value.item()
        if isinstance(value, int | float):
            return value >= 1
    return None
