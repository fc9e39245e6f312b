"""Acting on a table's raw rows, for any kind of policy."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from d3rl.agent.table_inputs import Inputs, Past, TableReader
from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import raw_inputs
from d3rl.dataset.masks import with_mask
from d3rl.dataset.schema import Schema
from d3rl.types import NDArray

_ROWS_PER_PREDICTION = 1024
_MOST_EPISODES = 100_000

# Takes encoded actions (B,) or (B, A), any masks (B, A), and the rows' positions (B,) in the call.
Vary = Callable[[NDArray, NDArray | None, NDArray], NDArray]


@dataclass
class _Player:
    """One episode's stateful wrapper, and the reward that followed its latest action."""

    wrapper: Any
    reward: float = 0.0


class TableActor:
    """Gives the actions for the raw rows of running episodes. ``algo.actor()`` makes one.

    It remembers what the policy needs of each episode, by the id in the column that named the
    episodes in training. Beyond 100,000 episodes, it forgets those that have waited longest.
    """

    def __init__(
        self,
        schema: Schema,
        reader: TableReader,
        predict: Callable[..., NDArray],
        new_wrapper: Callable[[], Any] | None,
    ) -> None:
        self._table, self._reader = schema.known_table, reader
        self._predict, self._new_wrapper = predict, new_wrapper
        self._needs_ids = new_wrapper is not None or schema.n_frames > 1
        self._pasts: dict[str, Past] = {}
        self._players: dict[Any, _Player] = {}
        if new_wrapper:
            new_wrapper()  # its options are checked now

    def __call__(self, rows: Any, rewards: Any = None, *, vary: Vary | None = None) -> NDArray:
        """Return the action for each of N rows, as ``predict_table`` does.

        Args:
            rows: A table, a list of dicts or one dict, with the next row of some episodes.
            rewards: (N,), what each episode has earned since its previous row. Only a transformer
                uses them. By default they are the earlier rows' rewards, or else 0.
            vary: Replaces the policy's actions, as exploration does. The memory then holds the
                actions that it returns.
        """
        inputs = self._reader.read(rows, self._pasts)
        if self._needs_ids and inputs.rows.ids is None:
            raise ValueError(f"This policy remembers each episode, so {self._ids_are_needed}")
        if self._table.has_times and inputs.rows.ids is None and self._table.options["episode"]:
            warn(
                f"The time since the last row is taken as usual. To know it, {self._ids_are_needed}"
            )
        if rewards is not None:
            rewards = raw_inputs.rows(np.atleast_1d(rewards), "rewards", len(inputs.rows))[:, 0]
        actions = self._actions(inputs, rewards, vary or _unchanged)
        for memory in (self._pasts, self._players):
            _keep_recent(memory, inputs.rows.ids if memory else None)
        return actions

    def end(self, *ids: Any) -> None:
        """Forget the episodes with these ids, or all of them. Their next rows start anew."""
        from d3rl.datasets.formats.table.words import as_text  # it imports pyarrow

        names = ["/".join(map(as_text, id if isinstance(id, tuple) else [id])) for id in ids]
        for memory in (self._pasts, self._players):
            for name in names or list(memory):
                memory.pop(name, None)

    def replay(self, table: Any) -> NDArray:
        """Return the action for each row of a table that holds its episodes from their starts."""
        inputs = self._reader.read(table)
        if self._needs_ids and inputs.rows.ids is None and len(inputs.rows) > 1:
            warn(f"Each row is taken for a first step. To join them, {self._ids_are_needed}")
        return self._actions(inputs, None, _unchanged)

    @property
    def _ids_are_needed(self) -> str:
        names = self._table.options.get("episode") or ["episode"]
        return f"the rows need their episode's id in the column {', '.join(map(repr, names))}."

    def _actions(self, inputs: Inputs, rewards: NDArray | None, vary: Vary) -> NDArray:
        rows, x, masks = inputs
        if self._new_wrapper is None:
            size = _ROWS_PER_PREDICTION
            parts = (slice(start, start + size) for start in range(0, len(rows), size))
            actions = [with_mask(self._predict, trees.take(masks, p))(x[p]) for p in parts]
            return self._table.decode(vary(np.concatenate(actions), masks, np.arange(len(rows))))
        chosen, taken, paid = {}, rows.actions(), rows.rewards()
        for i in rows.order:
            id = None if rows.ids is None else rows.ids[i]
            player = self._players[id] if id in self._players else _Player(self._new_wrapper())
            reward = player.reward if rewards is None else rewards[i]
            own = with_mask(player.wrapper.predict, trees.take(masks, i))(x[i], reward)
            (chosen[i],) = vary(np.array([own]), trees.take(masks, [i]), np.array([i]))
            # The history holds what was done, and not what was proposed.
            if i in taken or vary is not _unchanged:
                player.wrapper.note_action(taken.get(i, chosen[i]))
            player.reward = paid[i]
            if id is not None:
                self._players[id] = player
        return self._table.decode(np.array([chosen[i] for i in range(len(rows))]))


def _unchanged(actions: NDArray, *_: Any) -> NDArray:
    return actions


def _keep_recent(memory: dict[str, Any], used: NDArray | None) -> None:
    for id in () if used is None else used:
        memory[id] = memory.pop(id)
    while len(memory) > _MOST_EPISODES:
        del memory[next(iter(memory))]
