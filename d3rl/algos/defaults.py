"""The rules for the settings that a user leaves out. docs/defaults.md has the evidence for them.

Scalers belong to the weights that were trained through them, so they are chosen only for a model
that has learned nothing yet. Schedules are chosen by the first run that makes updates.
"""

import math
from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from d3rl._auto import auto
from d3rl.constants import ActionSpace
from d3rl.dataset import ReplayBufferBase
from d3rl.logging import LOG
from d3rl.preprocessing import AutoObservationScaler, MinMaxActionScaler
from d3rl.preprocessing.observations import IgnoresConstants
from d3rl.types import NDArray

Algo = Any

# A value travels one step back in time with each sync of the target network. So this many syncs
# let it cover the horizon of the default discount, 1 / (1 - 0.99).
_HARD_SYNCS = 100
_FEWEST_UPDATES_PER_SYNC = 10
_SOFT_SYNCS, _LARGEST_TAU = 500, 0.05

# Rewards of a typical size in this range suit the algorithms' other defaults as they are.
_USUAL_REWARDS, _RESCALED_REWARD = (0.3, 10.0), 3.0


def sync_interval(longest: int) -> Any:
    """Return the default of ``target_update_interval``, which is at most d3rlpy's ``longest``."""
    return auto(longest, _sync_interval)


def sync_rate() -> Any:
    """Return the default of ``tau``, which is at least d3rlpy's."""
    return auto(0.005, _sync_rate)


def warm_up(longest: int, share: float) -> Any:
    """Return the default of ``warmup_steps``: a ``share`` of the run, at most ``longest``."""
    return auto(longest, partial(_warm_up, share))


def td_loss() -> Any:
    """Return the default of ``td_loss``.

    The Huber loss fits a median more than a mean. It overlooks rare outcomes, such as the end of
    a long episode or a large prize, and the values become flat.
    """
    return auto("huber", _squared)


def choose_scalers(algo: Algo) -> None:
    """Give a new model the scalers that it lacks. They are fitted like those of the user."""
    if algo._has_learned or not algo._ranks.leads:
        return
    _choose(algo, observation_scaler=AutoObservationScaler())
    choose_action_scaler(algo)


def choose_action_scaler(algo: Algo) -> None:
    """The part of ``choose_scalers`` that an env can settle without data."""
    is_new = not algo._has_learned and algo._ranks.leads
    if is_new and algo.get_action_type() == ActionSpace.CONTINUOUS:
        _choose(algo, action_scaler=MinMaxActionScaler())


def choose_reward_unit(algo: Algo, dataset: ReplayBufferBase) -> None:
    """Set the unit in which a new model counts rewards, unless the user has chosen a scaler."""
    is_open = "reward_scaler" in algo._choices and "reward_unit" in algo._choices
    if is_open and not algo._has_learned and algo._ranks.leads:
        _choose(algo, reward_unit=algo._reward_unit_for(dataset))


def unit_of_rewards(rewards: Iterable[NDArray]) -> float:
    """Return 1 for rewards of a usual size, and else the unit that gives them such a size.

    The size is the root mean square of the rewards that are not 0, since many tasks pay seldom.
    """
    squares, count = 0.0, 0
    for part in rewards:
        squares += np.square(part, dtype=np.float64).sum()
        count += int(np.count_nonzero(part))
    size = math.sqrt(squares / count) if count else 1.0
    low, high = _USUAL_REWARDS
    return 1.0 if low <= size <= high else size / _RESCALED_REWARD


def choose_scaler_from_first_steps(algo: Algo, buffer: ReplayBufferBase) -> None:
    """Choose the observation scaler of an online run that began without data.

    Its first steps show little of the env. So large features are made smaller, and none is
    shifted, magnified or ignored.
    """
    if algo._has_learned or "observation_scaler" not in algo._choices or algo.observation_scaler:
        return
    scaler = AutoObservationScaler()
    scaler.fit_with_transition_picker(buffer.episodes, buffer.transition_picker)
    _choose(algo, observation_scaler=algo._ranks.share(scaler.shrinking_only()))


def heed_features_that_vary(algo: Algo, dataset: ReplayBufferBase | None) -> None:
    """Stop ignoring the constant features that vary in ``dataset``. In an env, any may vary."""
    scaler = algo.observation_scaler
    if not (isinstance(scaler, IgnoresConstants) and scaler.ignores_some and algo._ranks.leads):
        return
    found = None
    if dataset is not None:
        found = AutoObservationScaler()
        algo._fit_scaler(found, dataset)
    algo._replace_settings(observation_scaler=scaler.heeding(found))


def choose_schedules(algo: Algo, n_updates: int) -> None:
    """Fit the undecided target syncs, warm-ups and the like to a run of ``n_updates``."""
    if n_updates:
        rules = {name: default.rule for name, default in algo._choices.undecided.items()}
        _choose(
            algo, **{name: rule(n_updates, algo.config) for name, rule in rules.items() if rule}
        )


def _choose(algo: Algo, **values: Any) -> None:
    chosen = algo._choose(**values)
    shown = {k: v.get_type() if hasattr(v, "get_type") else v for k, v in chosen.items()}
    if shown and algo._ranks.leads:
        LOG.info("Chose a default", **shown)


def _sync_interval(n_updates: int, config: Any) -> int:
    longest = config.target_update_interval.fallback
    return int(min(max(n_updates // _HARD_SYNCS, _FEWEST_UPDATES_PER_SYNC), longest))


def _sync_rate(n_updates: int, config: Any) -> float:
    return float(min(max(_SOFT_SYNCS / n_updates, config.tau.fallback), _LARGEST_TAU))


def _warm_up(share: float, n_updates: int, config: Any) -> int:
    return int(min(share * n_updates, config.warmup_steps.fallback))


def _squared(n_updates: int, config: Any) -> str:
    return "squared"
