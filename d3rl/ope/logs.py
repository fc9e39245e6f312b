"""A dataset in the form that the estimators read: checked arrays over all steps of all episodes."""

from collections.abc import Iterable, Iterator
from functools import cache, cached_property
from typing import Any

import numpy as np

from d3rl.base import LearnableBase
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset import MixedReplayBuffer, ReplayBufferBase, Transition
from d3rl.dataset.action_parts import ActionParts
from d3rl.dataset.categories import categories_of, encodable
from d3rl.dataset.components import extras_of
from d3rl.dataset.fingerprints import fingerprints, landmarks, seen_in_training
from d3rl.dataset.flat_steps import Steps
from d3rl.dataset.mask_checks import check_action_masks
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.pickers import gathers_batches, picked_step
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table_schema import TableSchema, schema_of
from d3rl.dataset.tabular.cells import Cells
from d3rl.dataset.time_split import TIME
from d3rl.preprocessing import OneHotObservationScaler
from d3rl.types import NDArray

REWARD = "reward"

_NO_OUTCOMES = {ACTION_MASK, "propensity", TIME}
_ROWS_PER_CALL = 1024
_ROUNDING = 1e-6


class Logs:
    """The N steps of a dataset's episodes, laid end to end. A "row" is an index into them.

    A policy looks too good on the episodes that it was trained on, so the episodes that any of the
    ``policies`` has seen are left out. The ``model`` decides how a table is encoded, and the kind
    of action if the dataset's could be of either kind. One series is enough if it ``is_endless``.

    Attributes:
        steps: The episode and the time step of each row.
        actions: Discrete indices (N,), or continuous actions (N, A).
        rewards: The rewards (N,), or the extra column ``outcome`` in their place.
        paid: The rewards (N,) whatever the outcome is, which a policy with memory may read.
        times: Each row's time in seconds, (N,), or ``None``.
        propensities: The logged probability or density of each action, (N,), or ``None``.
        masks: The action masks (N, A), or ``None``.
        kept: The index in the dataset of each episode that is kept.
        n_seen: The number of episodes that a policy was trained on.
        is_in_sample: Whether those episodes are kept after all, because too few others exist.
        may_have_seen: Whether a trained policy has no record of its training episodes.
    """

    def __init__(
        self,
        dataset: ReplayBufferBase,
        model: LearnableBase[Any, Any] | None = None,
        policies: Iterable[object] = (),
        outcome: str = REWARD,
        is_endless: bool = False,
    ) -> None:
        check_dataset(dataset, outcome, is_endless)
        dataset = model.in_own_encoding(dataset) if model else dataset
        info = dataset.dataset_info
        self._store, self._picker = (
            ColumnStore.of(dataset.stored_episodes()),
            dataset.transition_picker,
        )
        seen, self.may_have_seen = _seen_by(policies, self._store)
        self.n_seen, self.is_in_sample = int(seen.sum()), (~seen).sum() < 2 - is_endless
        self.kept = np.flatnonzero(~seen | self.is_in_sample)
        self._store = self._store.subset(self.kept)
        self.steps = Steps(np.array(self._store.spans.live("length"), np.int64))
        self.table = schema_of(info.metadata)
        self.action_parts = ActionParts.stored_in(info.metadata)
        self.discrete = info.action_space == ActionSpace.DISCRETE and not (
            info.ambiguous_actions and model and model.get_action_type() == ActionSpace.CONTINUOUS
        )

        everything = self._store.select(self.steps.episode, self.steps.t)
        actions = everything.take("actions", everything.index)
        used = everything.columns["extras"].keys() & {*_NO_OUTCOMES, outcome}
        extras = {name: everything.take_extra(name, everything.index) for name in used}
        self.actions = actions[:, 0].astype(np.int64) if self.discrete else actions.astype(float)
        self.action_size = info.action_size if self.discrete else actions.shape[1]
        self.paid = everything.take("rewards", everything.index)[:, 0].astype(float)
        self.rewards = self.paid if outcome == REWARD else self._checked_outcomes(outcome, extras)
        self.times = extras[TIME].astype(float).ravel() if TIME in extras else None
        self.masks = extras[ACTION_MASK] != 0 if check_action_masks(dataset) else None
        self.propensities = self._checked_propensities(extras.get("propensity"))
        self._check_picker()
        self.observation_shape = trees.row_shape(self.observations(np.arange(1)))
        categories = categories_of(info) if gathers_batches(self._picker) else None
        found = encodable(categories, self.observation_shape)
        self._one_hot = OneHotObservationScaler(found["sizes"], found["starts"]) if found else None

    def __len__(self) -> int:
        return len(self.rewards)

    def observations(self, rows: NDArray) -> Any:
        """Return the unscaled observations (len(rows), ...), as the dataset's picker gives them."""
        if not gathers_batches(self._picker):
            return trees.stack([self._picked(row).observation for row in rows])
        t = self.steps.t[rows]
        return self._store.select(self.steps.episode[rows], t).frames(t, self._picker.n_frames)

    def cells(self, rows: NDArray) -> tuple[TableSchema, Cells]:
        """Return the table's schema, and its observed cells at ``rows``."""
        if self.table is None or self._store.cells is None:
            raise ValueError(
                "A Rule reads the rows of a table, which this dataset does not hold. Load the "
                "table itself with from_table, or pass a plain function of the observations."
            )
        return self.table, self._store.cells[self._table_rows[rows]]

    @cached_property
    def _table_rows(self) -> NDArray:
        return self._store.step_rows()[0]

    @cached_property
    def step_seconds(self) -> float | None:
        """The mean time from a row to the next of its episode, if the logs tell it."""
        if self.times is None or len(self.times) != len(self):
            return None
        intervals = np.diff(self.times)[self.steps.goes_on[:-1]]
        return float(intervals.mean()) if intervals.sum() > 0 else None

    @property
    def any_terminated(self) -> bool:
        return bool(np.any(self._store.spans.live("terminated")))

    def features(self, rows: NDArray) -> Any:
        """Return the ``observations`` with their categories one-hot encoded."""
        x = self.observations(rows)
        return self._one_hot.transform_numpy(x) if self._one_hot else x

    @cached_property
    def varied(self) -> NDArray:
        """Whether each dimension (A,) of the continuous actions varies, and so has a density."""
        return np.asarray(np.ptp(self.actions, axis=0) > 0)

    def strays(self, actions: NDArray) -> NDArray:
        """Return whether each of ``actions`` (..., A) differs in a dimension that never varies."""
        matches = np.isclose(actions, self.actions[0], atol=_ROUNDING)
        return np.asarray(~(matches | self.varied).all(-1))

    def allowed(self, rows: NDArray) -> NDArray:
        """Return which discrete actions were allowed at ``rows``, (len(rows), A)."""
        if self.masks is None:
            return np.ones((len(rows), self.action_size), bool)
        return np.asarray(self.masks[rows])

    def where(self, row: int) -> str:
        """Return the place of ``row`` in the user's dataset, in words for an error message."""
        return f"step {self.steps.t[row]} of episode {self.kept[self.steps.episode[row]]}"

    def name_of(self, episode: int) -> str:
        """Return an episode's id, or else its number in the user's dataset."""
        return str(self._store.spans.live("id")[episode] or self.kept[episode])

    def _picked(self, row: int) -> Transition:
        episode = self._store[int(self.steps.episode[row])]
        return picked_step(self._picker, episode, int(self.steps.t[row]))

    def _check_picker(self) -> None:
        """Raise an error if a custom picker changes actions, judging by a sample of the rows."""
        if gathers_batches(self._picker):
            return
        for row in range(0, len(self), 1 + len(self) // _ROWS_PER_CALL):
            picked, logged = np.ravel(self._picked(row).action), np.ravel(self.actions[row])
            if picked.shape != logged.shape or not np.allclose(picked, logged):
                raise ValueError(
                    f"The dataset's picker changes the action at {self.where(row)}. Evaluate on "
                    "a dataset that holds the changed actions, and their propensities."
                )

    def _checked_outcomes(self, name: str, extras: dict[str, NDArray]) -> NDArray:
        column = extras[name]
        if column.size != len(column) or column.dtype.kind not in "biuf":
            raise ValueError(f"An outcome is one number for each step, and {name!r} is not.")
        values = column.astype(float).ravel()
        if (bad := np.flatnonzero(~np.isfinite(values))).size:
            raise ValueError(f"The outcome {name!r} is {values[bad[0]]} at {self.where(bad[0])}.")
        return values

    def _checked_propensities(self, column: NDArray | None) -> NDArray | None:
        if column is None:
            return None
        if column.size != len(column):
            raise ValueError(
                "The propensity must be one number for each step, that of the logged action, "
                f"but it has the shape {column.shape[1:]}."
            )
        values = column.astype(float).ravel()
        highest = 1 + _ROUNDING if self.discrete else np.finfo(float).max
        if (bad := np.flatnonzero(~((values > 0) & (values <= highest)))).size:
            kind = "a probability above 0 and at most 1" if self.discrete else "a density above 0"
            raise ValueError(
                f"The propensity is {values[bad[0]]:g} at {self.where(bad[0])}, but that of an "
                f"action that was taken is {kind}. Correct the column, or leave it out to have "
                "the propensities estimated."
            )
        return values


def check_dataset(dataset: Any, outcome: str = REWARD, is_endless: bool = False) -> None:
    """Raise ``ValueError`` unless this is a dataset whose episodes can be compared by return."""
    if not hasattr(dataset, "dataset_info"):
        raise ValueError(
            f"A policy is evaluated on a dataset, not on a {type(dataset).__name__}. "
            "Use d3rl.datasets.load for a file, or create_infinite_replay_buffer for episodes."
        )
    if (count := len(dataset.episodes)) < 2 - is_endless:
        raise ValueError(
            f"The dataset {'has only one episode' if count else 'is empty'}. An evaluation "
            "compares episodes, so it needs at least two, and dozens to be of use."
            + " For a series without end, pass per=."
            * count
        )
    known = [REWARD, *sorted(extras_of(dataset.episodes[0]).keys() - _NO_OUTCOMES)]
    if outcome not in known:
        raise ValueError(
            f"The dataset has no outcome {outcome!r}, only {', '.join(known)}. In from_table, the "
            "column that you name as cost becomes 'cost', and those in outcomes keep their names."
        )
    if outcome == REWARD and not dataset.dataset_info.has_rewards:
        raise ValueError("The dataset has no rewards, so no return can be estimated. Add them.")
    columns = (frozenset(extras_of(episode)) for episode in dataset.episodes)
    if isinstance(dataset, MixedReplayBuffer) and len(set(columns)) > 1:
        raise ValueError("The two buffers have different extra columns. Evaluate on one of them.")


def _seen_by(policies: Iterable[object], episodes: ColumnStore) -> tuple[NDArray, bool]:
    """Return which episodes any policy was trained on, and whether a policy has no such record."""
    lacks_record = False
    prints, seen = cache(lambda: fingerprints(episodes)), np.zeros(len(episodes), bool)
    marks = cache(lambda: list(map(landmarks, episodes)))
    for policy in policies:
        actor = getattr(policy, "held_models", {}).get("policy", policy)  # an FQE holds its policy
        if not hasattr(actor, "seen_data"):
            continue
        if len(trained := actor.seen_data.episodes):
            seen |= seen_in_training(prints(), trained)
            if len(series := actor.seen_data.series):
                known = set(series.tolist())
                seen |= [not known.isdisjoint(some) for some in marks()]
        else:
            lacks_record |= actor.model_settings.has_learned
    return seen, lacks_record


def in_chunks(rows: NDArray, size: int = _ROWS_PER_CALL) -> Iterator[NDArray]:
    """Return an iterator over consecutive slices of ``rows``, each of at most ``size``."""
    return (rows[start : start + size] for start in range(0, len(rows), size))
