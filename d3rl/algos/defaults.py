"""The rules that choose the settings which a user leaves out.

The first run that makes updates applies the rules, and the model stores the results. A rule returns
``None`` for a run without updates, which leaves the choice to a later run. docs/defaults.md
explains the rules.
"""

import math
from functools import partial
from typing import Any

from d3rl.core.auto import auto

# Each sync of the target network carries a reward one step further back in time. So this many syncs
# cover the horizon of the default discount, 1 / (1 - 0.99).
_SYNCS_PER_RUN = 100
_FEWEST_UPDATES_PER_SYNC, _LARGEST_TAU = 20, 0.05

# Adam moves a weight by about the learning rate in each update. If a run's rates add up to less
# than this, Q lags behind its targets, and the lag decides which action looks best.
_SUM_OF_RATES, _LARGEST_RATE = 0.6, 1e-3

# Averaged weights forget within about a fiftieth of the run, so they do not lag far behind.
_AVERAGES_PER_RUN, _SLOWEST_AVERAGE = 50, 1e-4

# Cameras force small batches, whose gradients the flow's noise then swamps. Further draws of that
# noise cost no pass through the encoder.
_DRAWS_PER_UPDATE, _MOST_DRAWS_PER_ROW = 256, 8


def sync_interval(longest: int) -> Any:
    """Return the default of ``target_update_interval``, which is at most d3rlpy's ``longest``."""
    return auto(longest, _sync_interval)


def sync_rate() -> Any:
    """Return the default of ``tau``, which is at least d3rlpy's."""
    return auto(0.005, partial(_per_update, "tau", _SYNCS_PER_RUN, _LARGEST_TAU))


def averaging_rate() -> Any:
    """Return the default of a ``tau`` that averages a policy's weights. 1 keeps the latest."""
    return auto(1.0, _averaging_rate)


def noise_draws() -> Any:
    """Return the default of ``noise_draws``, which makes up for a small batch."""
    return auto(1, _noise_draws)


def learning_rate(lowest: float) -> Any:
    """Return the default of a Q-learner's ``learning_rate``, which is at least ``lowest``."""
    return auto(lowest, partial(_per_update, "learning_rate", _SUM_OF_RATES, _LARGEST_RATE))


def warm_up(longest: int, share: float) -> Any:
    """Return the default of ``warmup_steps``: a ``share`` of the run, at most ``longest``."""
    return auto(longest, partial(_warm_up, share))


def td_loss() -> Any:
    """Return the default of ``td_loss``, for which ``fit`` chooses the squared error.

    The Huber loss estimates something closer to the median than to the mean. It overlooks rare
    outcomes, such as the end of a long episode or a large reward, so the values become flat.
    """
    return replacing("huber", by="squared")


def replacing(fallback: float | str, by: float | str) -> Any:
    """Return a default for which ``fit`` always chooses the value ``by``.

    A model that was stored with the ``fallback`` keeps it, also when its run is resumed.
    """
    return auto(fallback, partial(_always, by))


def _sync_interval(n_updates: int, config: Any) -> int | None:
    interval = max(n_updates // _SYNCS_PER_RUN, _FEWEST_UPDATES_PER_SYNC)
    return min(interval, config.target_update_interval.fallback) if n_updates else None


def _per_update(name: str, total: float, most: float, n_updates: int, config: Any) -> float | None:
    """Return ``total / n_updates``, kept between the fallback of ``name`` and ``most``."""
    least = getattr(config, name).fallback
    return float(min(max(total / n_updates, least), most)) if n_updates else None


def _averaging_rate(n_updates: int, config: Any) -> float | None:
    return min(max(_AVERAGES_PER_RUN / n_updates, _SLOWEST_AVERAGE), 1.0) if n_updates else None


def _noise_draws(n_updates: int, config: Any) -> int | None:
    draws = min(math.ceil(_DRAWS_PER_UPDATE / config.batch_size), _MOST_DRAWS_PER_ROW)
    return int(draws) if n_updates else None


def _warm_up(share: float, n_updates: int, config: Any) -> int | None:
    return int(min(share * n_updates, config.warmup_steps.fallback)) if n_updates else None


def _always(value: float | str, n_updates: int, config: Any) -> float | str:
    return value
