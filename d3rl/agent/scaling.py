"""Choosing the scalers that a user leaves out, and fitting them to a dataset or an env."""

from collections.abc import Callable, Iterable
from contextlib import suppress
from dataclasses import replace
from typing import Any

import numpy as np

from d3rl.agent.config import SCALERS
from d3rl.agent.settings import Settings
from d3rl.core.ranks import Ranks
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.categories import Categories, encodable
from d3rl.dataset.flat_steps import Steps
from d3rl.dataset.pickers import picked_values
from d3rl.preprocessing import (
    AutoObservationScaler,
    MinMaxActionScaler,
    ObservationScaler,
    OneHotObservationScaler,
    Scaler,
)
from d3rl.preprocessing.observations import IgnoresConstants
from d3rl.types import GymEnv, NDArray, Shape

_TINY_SPAN, _MAGNIFIED_SPAN = 0.5, 30


def choose_scalers(
    settings: Settings[Any], is_continuous: bool, reward_unit: Callable[[], float] | None
) -> None:
    """Give a new model the scalers that it lacks. Without data there is no ``reward_unit``."""
    if not settings.may_choose_scalers:
        return
    if reward_unit:
        settings.choose(observation_scaler=_for_numbers(settings, AutoObservationScaler()))
    if is_continuous:
        settings.choose(action_scaler=MinMaxActionScaler())
    if reward_unit and "reward_scaler" in settings.choices and "reward_unit" in settings.choices:
        settings.choose(reward_unit=reward_unit())


def choose_one_hot(settings: Settings[Any], categories: Categories | None, shape: Shape) -> None:
    """Have the categories one-hot encoded, unless the user has set the observation scaler."""
    if "observation_scaler" in settings.choices and (found := encodable(categories, shape)):
        scaler = OneHotObservationScaler(found["sizes"], found["starts"], _of_numbers(settings))
        settings.choose(observation_scaler=scaler)


def _of_numbers(settings: Settings[Any]) -> ObservationScaler | None:
    """Return the scaler of the observations that are not categories."""
    scaler = settings.config.observation_scaler or None
    return scaler.others if isinstance(scaler, OneHotObservationScaler) else scaler


def _for_numbers(settings: Settings[Any], new: ObservationScaler) -> ObservationScaler:
    """Return the observation scaler with ``new`` in place of ``_of_numbers``."""
    scaler = settings.config.observation_scaler
    return replace(scaler, others=new) if isinstance(scaler, OneHotObservationScaler) else new


def fit_to_transitions(scaler: Scaler, dataset: ReplayBufferBase) -> None:
    scaler.fit_with_transition_picker(dataset.episodes, dataset.transition_picker)


def fit_to_env(
    settings: Settings[Any], env: GymEnv, buffer: ReplayBufferBase, learns: bool
) -> None:
    """Fit the scalers that the env's spaces suffice for, and the others to ``buffer``."""
    for scaler in settings.scalers_to_fit("observation_scaler", "action_scaler"):
        with suppress(NotImplementedError):
            scaler.fit_with_env(env)
    for scaler in settings.scalers_to_fit(*(n for n in SCALERS if learns or n != "reward_scaler")):
        if buffer.transition_count == 0:
            raise ValueError(
                f"{type(scaler).__name__} needs data to be fitted, and the buffer is empty. "
                "Give it its statistics, or pass a buffer that holds some episodes."
            )
        fit_to_transitions(scaler, buffer)


def fit_to_first_steps(settings: Settings[Any], buffer: ReplayBufferBase, ranks: Ranks) -> None:
    """Choose the observation scaler of an online run that began without data.

    Its first steps show little of the env. So large features are made smaller, and none is
    shifted, magnified or ignored.
    """
    is_open = "observation_scaler" in settings.choices and not _of_numbers(settings)
    if is_open and not settings.has_learned:
        fit_to_transitions(scaler := AutoObservationScaler(), buffer)
        shared = ranks.share(scaler.shrinking_only())
        settings.choose(observation_scaler=_for_numbers(settings, shared))


def heed_features_that_vary(settings: Settings[Any], fit: Callable[[Scaler], None] | None) -> None:
    """Stop ignoring the constant features that vary in new data, which ``fit`` fits a scaler to.

    Without ``fit`` the new data comes from an env, in which any feature may vary.
    """
    scaler, found = _of_numbers(settings), None
    if isinstance(scaler, IgnoresConstants) and scaler.ignores_some and settings.is_leader:
        if fit:
            fit(found := AutoObservationScaler())
        settings.overwrite(observation_scaler=_for_numbers(settings, scaler.heeding(found)))


def reward_unit_of(dataset: ReplayBufferBase, gamma: float, widest: float) -> float:
    """Return ``unit_of_returns`` for the rewards that the dataset's picker gives."""
    picked = ([*picked_values(dataset.transition_picker, e, "reward")] for e in dataset.episodes)
    return unit_of_returns((np.concatenate(r).ravel() for r in picked if r), gamma, widest)


def unit_of_returns(episodes: Iterable[NDArray], gamma: float, widest: float) -> float:
    """Return the reward unit for episodes whose rewards are the given arrays, each (T,).

    It is 1 if the discounted returns span at most ``widest``, and are not tiny. Networks take
    long to reach larger values, and their errors then outweigh the advantages of actions. Tiny
    ones vanish beside the other terms of a loss.
    """
    rewards = [np.zeros(1), *episodes]  # the span includes 0
    returns = Steps(np.array([*map(len, rewards)])).tail_sums(np.concatenate(rewards), gamma)
    span = float(np.ptp(returns))
    if 0 < span < _TINY_SPAN:
        return span / _MAGNIFIED_SPAN
    return max(span / widest, 1.0)
