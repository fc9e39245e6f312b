"""Transition pickers, which build the transition that starts at a given step of an episode."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeGuard

import numpy as np

from d3rl.core import trees
from d3rl.core.overrides import is_stock
from d3rl.core.rules import FRACTION, MULTIPLE, check
from d3rl.dataset.batches import LazySequence, RewardTerms, TransitionMiniBatch, as_float32
from d3rl.dataset.components import EpisodeBase, Transition, extras_of, final_observation_of
from d3rl.dataset.deferred import DeferredEpisode, observation_columns
from d3rl.dataset.masks import ACTION_MASK, NEXT_ACTION_MASK, masks_from
from d3rl.dataset.store import Selection, select
from d3rl.types import NDArray

_STACKS_PER_CHUNK = 256


class TransitionPickerProtocol(Protocol):
    """The interface of a transition picker."""

    def __call__(self, episode: EpisodeBase, index: int) -> Transition:
        """Return the transition that starts at step ``index`` of ``episode``."""


class WindowPicker:
    """The base of the built-in pickers, which stack ``_n_frames`` and span ``_n_steps`` steps.

    Calling a picker builds one transition. ``gather`` builds a whole batch with array operations,
    and must give the same values.
    """

    _n_frames = 1
    _n_steps = 1
    _gamma: float | None = None

    @property
    def n_frames(self) -> int:
        """The number of observations that are stacked into one."""
        return self._n_frames

    def __call__(self, episode: EpisodeBase, index: int) -> Transition:
        """Return the transition that starts at step ``index`` of ``episode``."""
        size, final = episode.size(), final_observation_of(episode)
        reach = size - (not episode.terminated and final is None)
        if not 0 <= index < reach:
            raise IndexError(f"The episode has {reach} transitions, so there is no index {index}.")
        following = min(index + self._n_steps, reach)
        terminal = bool(episode.terminated) and following == size

        observation = self.observation_at(episode, index)
        action, reward = episode.actions[index], episode.rewards[index]
        if self._gamma is not None:
            reward = self._gamma ** np.arange(following - index) @ episode.rewards[index:following]
        return Transition(
            observation=observation,
            action=action,
            reward=reward,
            next_observation=(
                trees.apply(np.zeros_like, observation)
                if terminal
                else self.observation_at(episode, following)
            ),
            next_action=episode.actions[following] if following < size else np.zeros_like(action),
            terminal=float(terminal),
            interval=following - index,
            rewards_to_go=self._rewards_to_go(episode.rewards[index:]),
            gamma=self._gamma,
            cut_off=following == size and not terminal,
            action_masks=masks_from(episode, index),
            extras={name: column[index] for name, column in extras_of(episode).items()},
        )

    def gather(self, steps: Selection) -> TransitionMiniBatch:
        """Return the batch of the transitions that start at ``steps``."""
        reach = steps.length - ~(steps.terminated | steps.has_final)
        following = np.minimum(steps.index + self._n_steps, reach)
        inside = following < steps.length
        terminal = steps.terminated & ~inside
        interval = (following - steps.index)[:, None]

        rewards, terms = steps.take("rewards", steps.index), None
        if self._gamma is not None:
            ahead = np.arange(self._n_steps)
            counted = ahead < interval
            each = steps.take("rewards", steps.index[:, None] + ahead, counted)[..., 0]
            weights = self._gamma**ahead * counted
            rewards = (each * weights).sum(axis=1, keepdims=True)
            terms = RewardTerms(as_float32(each), as_float32(weights))

        extras = steps.take("extras", steps.index) if steps.columns["extras"] else {}
        cut_off = ~(inside | terminal)
        return TransitionMiniBatch(
            observations=as_float32(steps.frames(steps.index, self._n_frames)),
            actions=as_float32(steps.take("actions", steps.index)),
            rewards=as_float32(rewards),
            next_observations=as_float32(steps.frames(following, self._n_frames, ~terminal)),
            next_actions=as_float32(steps.take("actions", following, inside)),
            terminals=as_float32(terminal[:, None]),
            intervals=as_float32(interval),
            transitions=LazySequence(
                len(terminal),
                lambda i: self(steps.episode(i), int(steps.index[i])),
                sources=[(self, steps)],
            ),
            extras=extras,
            reward_terms=terms,
            cut_off=as_float32(cut_off[:, None]),
            action_masks=extras.get(ACTION_MASK),
            next_action_masks=_next_masks(steps, following, cut_off),
        )

    def returns_to_go(self, steps: Selection, tail_sums: Callable[[Any], Any]) -> Any:
        """Return the return-to-go at each of ``steps``, which all belong to one episode.

        ``tail_sums`` maps rewards (T, 1) to the return from each step on. The result equals
        ``tail_sums(transition.rewards_to_go)[0]`` for each transition, but takes a single pass.
        """
        return tail_sums(steps.episode(0).rewards)[steps.index]

    def _rewards_to_go(self, rewards: Any) -> Any:
        return rewards

    def observation_at(self, episode: EpisodeBase, step: int) -> Any:
        """Return the observation at ``step``, stacked after the frames that precede it.

        A ``step`` equal to the episode's size refers to the final observation.
        """

        def frame(t: int) -> Any:
            if t < 0:
                return trees.apply(lambda leaf: np.zeros_like(leaf[0]), episode.observations)
            if t == episode.size():
                return final_observation_of(episode)
            return trees.take(observation_columns(episode), t)

        if self._n_frames == 1:
            return frame(step)
        frames = map(frame, range(step + 1 - self._n_frames, step + 1))
        return trees.concatenate(frames)


class BasicTransitionPicker(WindowPicker):
    """Builds a one-step transition, from a step and the step after it."""


class FrameStackTransitionPicker(WindowPicker):
    """Stacks the last ``n_frames`` observations: (C, H, W) becomes (n_frames * C, H, W).

    Frames before the start of the episode are zeros.
    """

    def __init__(self, n_frames: int) -> None:
        check(MULTIPLE, n_frames=n_frames)
        self._n_frames = n_frames


class MultiStepTransitionPicker(WindowPicker):
    """Builds transitions over up to ``n_steps`` steps, with rewards discounted by ``gamma``.

    The reward of a transition is the discounted sum of its steps' rewards.
    """

    def __init__(self, n_steps: int, gamma: float) -> None:
        check(MULTIPLE, n_steps=n_steps)
        check(FRACTION, gamma=gamma)
        self._n_steps, self._gamma = n_steps, gamma


class SparseRewardTransitionPicker(WindowPicker):
    """Builds one-step transitions, and gives failures a fixed return-to-go.

    A step counts as a failure if all the rewards from it to the end of the episode equal
    ``step_reward``. Its ``rewards_to_go`` is then ``[[failure_return]]``.
    """

    def __init__(self, failure_return: float, step_reward: float = 0.0) -> None:
        self._failure_return, self._step_reward = failure_return, step_reward

    def returns_to_go(self, steps: Selection, tail_sums: Callable[[Any], Any]) -> Any:
        plain = steps.episode(0).rewards == self._step_reward
        failed = np.logical_and.accumulate(plain[::-1])[::-1][steps.index]
        failure = tail_sums(np.array([[self._failure_return]], dtype=np.float32))
        return np.where(failed, failure, super().returns_to_go(steps, tail_sums))

    def _rewards_to_go(self, rewards: Any) -> Any:
        failed = np.all(rewards == self._step_reward)
        return np.array([[self._failure_return]], dtype=np.float32) if failed else rewards


def gathers_batches(picker: TransitionPickerProtocol) -> TypeGuard[WindowPicker]:
    """Return whether ``picker`` is a built-in picker whose ``__call__`` is not overridden.

    Only such a picker can gather a whole batch at once, and can use final observations.
    """
    return is_stock(picker, WindowPicker, "__call__")


def pick(picker: TransitionPickerProtocol, episode: EpisodeBase, index: int) -> Transition:
    """Return the picker's transition, and add the episode's action masks if the picker did not."""
    transition = picker(episode, index)
    if ACTION_MASK not in extras_of(episode) or transition.action_masks is not None:
        return transition
    return replace(transition, action_masks=masks_from(episode, index))


def picked_step(picker: TransitionPickerProtocol, episode: Any, index: int) -> Transition:
    """Return a transition with the observation and action that ``picker`` gives at any step.

    The last step of a truncated episode may start no transition, so there the episode is treated as
    terminated. Read only the result's observation and action.
    """
    is_cut_off = index == episode.size() - 1 and not episode.terminated
    return picker(replace(episode, terminated=True) if is_cut_off else episode, index)


def picked_values(
    picker: TransitionPickerProtocol, episode: EpisodeBase, name: str
) -> Iterator[Any]:
    """Yield the ``observation``, ``action`` or ``reward`` of the episode's transitions, in chunks.

    ``name`` says which of the three. A multi-step transition gives only its first reward, because
    rewards are scaled before they are summed.
    """
    if not gathers_batches(picker):
        count = min(episode.transition_count, episode.size() - (not episode.terminated))
        for indices in _ranges(count):
            transitions = [picker(episode, int(index)) for index in indices]
            yield trees.stack([_unsummed(transition, name) for transition in transitions])
    elif name == "observation" and picker.n_frames > 1:
        for indices in _ranges(episode.transition_count):
            yield select(episode, indices).frames(indices, picker.n_frames)
    elif name == "observation" and isinstance(episode, DeferredEpisode):
        for indices in _ranges(episode.transition_count):
            yield observation_columns(episode)[indices[0] : indices[-1] + 1]
    elif episode.transition_count:
        column = trees.as_arrays(getattr(episode, name + "s"))
        yield trees.take(column, slice(episode.transition_count))


def _next_masks(steps: Selection, following: NDArray, cut_off: NDArray) -> Any:
    """Return the action masks (B, A) of the next observations, or ``None`` if there are none."""
    if ACTION_MASK not in steps.columns["extras"]:
        return None
    masks = steps.take_extra(ACTION_MASK, following, following < steps.length)
    if NEXT_ACTION_MASK in steps.columns["extras"]:
        masks[cut_off] = steps.take_extra(NEXT_ACTION_MASK, following - 1)[cut_off]
    return masks


def _ranges(count: int) -> Iterator[Any]:
    for start in range(0, count, _STACKS_PER_CHUNK):
        yield np.arange(start, min(start + _STACKS_PER_CHUNK, count))


def _unsummed(transition: Transition, name: str) -> Any:
    if name == "reward" and transition.gamma is not None:
        return transition.rewards_to_go[0]
    return getattr(transition, name)
