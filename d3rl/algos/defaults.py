"""The rules for the settings that a user leaves out. docs/defaults.md has the evidence for them.

Scalers belong to the weights that were trained through them, so they are chosen only for a model
that has learned nothing yet. Schedules are chosen by the first run that makes updates.
"""

from collections.abc import Iterable
from functools import partial
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core.auto import auto
from d3rl.dataset import ReplayBufferBase
from d3rl.logging import LOG
from d3rl.preprocessing import AutoObservationScaler, MinMaxActionScaler
from d3rl.preprocessing.observations import IgnoresConstants
from d3rl.types import NDArray

Algo = Any

# A value travels one step back in time with each sync of the target network. So this many syncs
# let it cover the horizon of the default discount, 1 / (1 - 0.99).
_SYNCS_PER_RUN = 100
_FEWEST_UPDATES_PER_SYNC, _LARGEST_TAU = 20, 0.05

# Adam moves a weight by about the learning rate in each update. If a run's rates add up to less
# than this, Q lags behind its targets, and that lag decides between the actions.
_SUM_OF_RATES, _LARGEST_RATE = 0.6, 1e-3

_TINY_SPAN, _MAGNIFIED_SPAN = 0.5, 30


def sync_interval(longest: int) -> Any:
    """Return the default of ``target_update_interval``, which is at most d3rlpy's ``longest``."""
    return auto(longest, _sync_interval)


def sync_rate() -> Any:
    """Return the default of ``tau``, which is at least d3rlpy's."""
    return auto(0.005, _sync_rate)


def learning_rate(lowest: float) -> Any:
    """Return the default of a Q-learner's ``learning_rate``, which is at least ``lowest``."""
    return auto(lowest, _learning_rate)


def warm_up(longest: int, share: float) -> Any:
    """Return the default of ``warmup_steps``: a ``share`` of the run, at most ``longest``."""
    return auto(longest, partial(_warm_up, share))


def td_loss() -> Any:
    """Return the default of ``td_loss``.

    The Huber loss fits a median more than a mean. It overlooks rare outcomes, such as the end of
    a long episode or a large prize, and the values become flat.
    """
    return replacing("huber", by="squared")


def replacing(fallback: float | str, by: float | str) -> Any:
    """Return a default for which ``fit`` always chooses the value ``by``.

    A model that was stored with the ``fallback`` keeps it, also when its run is resumed.
    """
    return auto(fallback, partial(_always, by))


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


def unit_of_returns(episodes: Iterable[NDArray], gamma: float, widest: float) -> float:
    """Return the reward unit for episodes whose rewards are the given arrays, each (T,).

    It is 1 if the discounted returns span at most ``widest``, and are not tiny. Networks take
    long to reach larger values, and their errors then outweigh the advantages of actions. Tiny
    ones vanish beside the other terms of a loss.
    """
    from scipy.signal import lfilter

    low = high = 0.0
    for rewards in episodes:
        returns = lfilter([1], [1, -gamma], np.asarray(rewards[::-1], np.float64))
        low, high = min(low, returns.min()), max(high, returns.max())
    span = float(high - low)
    if 0 < span < _TINY_SPAN:
        return span / _MAGNIFIED_SPAN
    return max(span / widest, 1.0)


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


def choose_for_run(algo: Algo, n_updates: int) -> None:
    """Decide the settings that have a rule. A run without updates leaves the schedules open."""
    defaults = algo._choices.undecided.items()
    values = {name: d.rule(n_updates, algo.config) for name, d in defaults if d.rule}
    _choose(algo, **{name: value for name, value in values.items() if value is not None})


def _choose(algo: Algo, **values: Any) -> None:
    chosen = algo._choose(**values)
    if chosen and algo._ranks.leads:
        LOG.info("Chose a default", **{name: _shown(value) for name, value in chosen.items()})


def _shown(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.3g}")
    return value.get_type() if hasattr(value, "get_type") else value


def _sync_interval(n_updates: int, config: Any) -> int | None:
    interval = max(n_updates // _SYNCS_PER_RUN, _FEWEST_UPDATES_PER_SYNC)
    return min(interval, config.target_update_interval.fallback) if n_updates else None


def _sync_rate(n_updates: int, config: Any) -> float | None:
    if not n_updates:
        return None
    return float(min(max(_SYNCS_PER_RUN / n_updates, config.tau.fallback), _LARGEST_TAU))


def _learning_rate(n_updates: int, config: Any) -> float | None:
    if not n_updates:
        return None
    return float(min(max(_SUM_OF_RATES / n_updates, config.learning_rate.fallback), _LARGEST_RATE))


def _warm_up(share: float, n_updates: int, config: Any) -> int | None:
    return int(min(share * n_updates, config.warmup_steps.fallback)) if n_updates else None


def _always(value: float | str, n_updates: int, config: Any) -> float | str:
    return value
