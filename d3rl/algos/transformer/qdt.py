"""The relabelling of the Q-learning Decision Transformer (Yamagata et al., 2023)."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import numpy as np

from d3rl.agent import QLearningAlgoBase
from d3rl.core import trees
from d3rl.core.overrides import is_stock
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import MULTIPLE, check
from d3rl.dataset import InfiniteBuffer, ReplayBuffer, ReplayBufferBase
from d3rl.dataset.masks import ACTION_MASK, with_mask
from d3rl.dataset.pickers import picked_values
from d3rl.dataset.slicers import RELABELLED_RETURN, WindowSlicer
from d3rl.dataset.store import ColumnStore
from d3rl.types import NDArray


def relabel_returns(
    dataset: ReplayBufferBase,
    algo: QLearningAlgoBase[Any, Any],
    n_action_samples: int = 10,
    seed: int | None = None,
) -> ReplayBuffer:
    """Return a dataset of the same whole episodes, with returns-to-go raised by learned values.

    Going backwards through each episode, R(t) = r(t) + max(R(t + 1), V(s(t + 1))). A window that
    ends at step t has the return-to-go R(t) there. Each earlier step of the window has R(t) plus
    the logged rewards from that step up to t. A Decision Transformer that trains on the result can
    combine the good parts of different episodes.

    Args:
        dataset: The episodes to relabel. It must use a built-in trajectory slicer.
        algo: A trained algorithm with critics, such as CQL or IQL.
        n_action_samples: V(s) is the mean Q of this many actions sampled from ``algo``.
        seed: The seed for sampling those actions.
    """
    check(MULTIPLE, n_action_samples=n_action_samples)
    if not isinstance(algo, QLearningAlgoBase):
        raise ValueError(f"Relabelling needs a model with critics, not a {type(algo).__name__}.")
    algo.check_training_data(dataset)
    if not is_stock(dataset.trajectory_slicer, WindowSlicer, "__call__"):
        raise ValueError("A custom slicer would ignore the new returns. Use a built-in slicer.")
    unit = _reward_unit(algo, np.concatenate([episode.rewards for episode in dataset.episodes]))

    def values(episode: Any) -> Iterator[NDArray]:
        masks, stop = episode.extras.get(ACTION_MASK), 0
        for x in picked_values(dataset.transition_picker, episode, "observation"):
            start, stop = stop, stop + trees.row_count(x)
            sample = with_mask(algo.sample_action, trees.take(masks, slice(start, stop)))
            each = [algo.predict_value(x, sample(x)) for _ in range(n_action_samples)]
            yield np.asarray(np.mean(each, axis=0, dtype=np.float64) / unit)

    episodes: list[Any] = []
    with RandomStreams(algo.built_learner.device, seed).use("relabelling"):
        for episode in ColumnStore.of(dataset.episodes):
            whole: Any = replace(episode, terminated=True)  # type: ignore[type-var]
            returns = _best_returns(whole.rewards, np.concatenate(list(values(whole))))
            extras = {**whole.extras, RELABELLED_RETURN: returns}
            episodes.append(replace(whole, terminated=episode.terminated, extras=extras))
    info = dataset.dataset_info
    return ReplayBuffer(
        InfiniteBuffer(),
        dataset.transition_picker,
        dataset.trajectory_slicer,
        episodes=episodes,
        action_space=None if info.ambiguous_actions else info.action_space,
        action_size=None if info.ambiguous_actions else info.action_size,
        metadata=info.metadata,
    )


def _best_returns(rewards: NDArray, values: NDArray) -> NDArray:
    """Return R(t) for each step of one episode, (T,)."""
    returns = np.array(rewards, dtype=np.float64).ravel()
    for t in reversed(range(len(returns) - 1)):
        returns[t] += max(returns[t + 1], values[t + 1])
    return returns


def _reward_unit(algo: QLearningAlgoBase[Any, Any], rewards: NDArray) -> float:
    """Return the factor by which the reward scaler multiplies rewards.

    Any other kind of scaler is refused, because its values cannot be converted back into returns.
    """
    if algo.reward_scaler is None or not rewards.any():
        return 1.0
    scaled = algo.reward_scaler.transform_numpy(rewards)
    largest = np.abs(rewards).argmax()
    unit = float(scaled.flat[largest] / rewards.flat[largest])
    if unit <= 0 or not np.allclose(scaled, unit * rewards, rtol=1e-4, atol=0):
        raise ValueError(
            f"{type(algo.reward_scaler).__name__} shifts or clips the rewards, so the critics' "
            "values cannot be converted to returns. Train with a scaler that only multiplies."
        )
    return unit
