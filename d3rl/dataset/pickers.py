"""Pickers make a transition of a step in an episode."""

from collections.abc import Callable, Iterator
from dataclasses import replace
from typing import Any, Protocol, TypeGuard

import numpy as np

from d3rl.core import trees
from d3rl.core.overrides import is_stock
from d3rl.core.rules import COUNT, FRACTION, check
from d3rl.dataset.batches import LazySequence, RewardTerms, TransitionMiniBatch, as_float32
from d3rl.dataset.components import EpisodeBase, Transition, extras_of, final_observation_of
from d3rl.dataset.masks import ACTION_MASK, NEXT_ACTION_MASK, masks_from
from d3rl.dataset.store import Selection, select
from d3rl.types import NDArray

_STACKS_PER_CHUNK = 256


class TransitionPickerProtocol(Protocol):
    """Makes the transition that starts at step ``index``."""

    def __call__(self, episode: EpisodeBase, index: int) -> Transition: ...


class WindowPicker:
    """The built-in pickers: look ``n_frames`` back and ``n_steps`` ahead."""

    _n_frames = 1
    _n_steps = 1
    _gamma: float | None = None

    @property
    def n_frames(self) -> int:
        """The number of observations that are stacked into one."""
        return self._n_frames

    def __call__(self, episode: EpisodeBase, index: int) -> Transition:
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
        """What calling the picker on each step would give, as one batch."""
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
        """``tail_sums(rewards_to_go)[0]`` for steps of one episode, in a single pass."""
        return tail_sums(steps.episode(0).rewards)[steps.index]

    def _rewards_to_go(self, rewards: Any) -> Any:
        return rewards

    def observation_at(self, episode: EpisodeBase, step: int) -> Any:
        """The observation at ``step``, which may be the final one, after its predecessors."""

        def frame(t: int) -> Any:
            if t < 0:
                return trees.apply(lambda leaf: np.zeros_like(leaf[0]), episode.observations)
            if t == episode.size():
                return final_observation_of(episode)
            return trees.take(episode.observations, t)

        if self._n_frames == 1:
            return frame(step)
        frames = map(frame, range(step + 1 - self._n_frames, step + 1))
        return trees.concatenate(frames)


class BasicTransitionPicker(WindowPicker):
    """A step and the next one."""


class FrameStackTransitionPicker(WindowPicker):
    """Stacks the last ``n_frames`` observations: (C, H, W) becomes (n_frames * C, H, W).

    Frames before the start of the episode are zeros.
    """

    def __init__(self, n_frames: int) -> None:
        check(COUNT, n_frames=n_frames)
        self._n_frames = n_frames


class MultiStepTransitionPicker(WindowPicker):
    """Looks up to ``n_steps`` ahead, and sums the rewards on the way, discounted by ``gamma``."""

    def __init__(self, n_steps: int, gamma: float) -> None:
        check(COUNT, n_steps=n_steps)
        check(FRACTION, gamma=gamma)
        self._n_steps, self._gamma = n_steps, gamma


class SparseRewardTransitionPicker(WindowPicker):
    """Where only ``step_reward`` is still to come, ``rewards_to_go`` is ``[[failure_return]]``."""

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
    """Only these pickers gather batches and know of final observations."""
    return is_stock(picker, WindowPicker, "__call__")


def pick(picker: TransitionPickerProtocol, episode: EpisodeBase, index: int) -> Transition:
    """The picker's transition, with the episode's action masks even if it knows nothing of them."""
    transition = picker(episode, index)
    if ACTION_MASK not in extras_of(episode) or transition.action_masks is not None:
        return transition
    return replace(transition, action_masks=masks_from(episode, index))


def picked_step(picker: TransitionPickerProtocol, episode: Any, index: int) -> Transition:
    """For any step's observation and action. A picker shows the last only if the episode ended."""
    is_cut_off = index == episode.size() - 1 and not episode.terminated
    return picker(replace(episode, terminated=True) if is_cut_off else episode, index)


def picked_values(
    picker: TransitionPickerProtocol, episode: EpisodeBase, name: str
) -> Iterator[Any]:
    """The ``observation``, ``action`` or ``reward`` of each transition, in chunks of rows.

    A multi-step transition gives its first reward, since scalers apply before the sum.
    """
    if not gathers_batches(picker):
        count = min(episode.transition_count, episode.size() - (not episode.terminated))
        for indices in _ranges(count):
            transitions = [picker(episode, int(index)) for index in indices]
            yield trees.stack([_unsummed(transition, name) for transition in transitions])
    elif name == "observation" and picker.n_frames > 1:
        for indices in _ranges(episode.transition_count):
            yield select(episode, indices).frames(indices, picker.n_frames)
    elif episode.transition_count:
        column = trees.as_arrays(getattr(episode, name + "s"))
        yield trees.take(column, slice(episode.transition_count))


def _next_masks(steps: Selection, following: NDArray, cut_off: NDArray) -> Any:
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
