"""Datasets that share another's columns, but cut its episodes or pay their steps differently."""

import numpy as np

from d3rl.dataset.replay_buffer import ReplayBuffer
from d3rl.dataset.store import ColumnStore
from d3rl.types import NDArray


def stretches(dataset: ReplayBuffer, kept: NDArray) -> ReplayBuffer:
    """Return the steps that are ``kept`` (N,). Each unbroken stretch is an episode, cut off."""
    store = ColumnStore.of(dataset.stored_episodes())
    (rows, steps), ids = store.step_rows(), store.spans.live("id")
    begins = kept & ((steps == 0) | ~np.roll(kept, 1))
    length = np.bincount(np.cumsum(begins)[kept] - 1)
    never = np.zeros(len(length), bool)
    spans = {"start": rows[begins], "length": length, "terminated": never, "has_final": never}
    spans["id"] = ids[(np.cumsum(steps == 0) - 1)[begins]]
    return dataset._holding(ColumnStore(store.rows.columns, spans, cells=store.cells), None, {})


def with_ends(dataset: ReplayBuffer, terminated: bool) -> ReplayBuffer:
    """Return the dataset with all its episodes terminated, or all cut off."""
    store = ColumnStore.of(dataset.stored_episodes())
    spans = store.spans.columns | {"terminated": np.full(len(store), terminated)}
    spans["has_final"] = spans["has_final"] & (not terminated)
    return dataset._holding(ColumnStore(store.rows.columns, spans, cells=store.cells), None, {})


def penalised(dataset: ReplayBuffer, outcome: str, price: float) -> ReplayBuffer:
    """Return the dataset with its rewards less ``price`` times the extra column ``outcome``."""
    store = ColumnStore.of(dataset.stored_episodes())
    rewards, amounts = store.rows.columns["rewards"], store.rows.columns["extras"][outcome]
    paid = (rewards - price * amounts.reshape(rewards.shape)).astype(np.float32)
    columns = store.rows.columns | {"rewards": paid}
    return dataset._holding(ColumnStore(columns, store.spans.columns, cells=store.cells), None, {})
