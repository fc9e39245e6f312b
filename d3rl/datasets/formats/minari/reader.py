"""Reading a Minari dataset's stored episodes into blocks of columns."""

from collections.abc import Iterator, Sequence
from contextlib import closing
from dataclasses import asdict
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from d3rl.core import trees
from d3rl.core.notices import warn
from d3rl.dataset import validation
from d3rl.dataset.action_parts import ACTION_PARTS
from d3rl.dataset.categories import CATEGORIES
from d3rl.dataset.store import ColumnStore
from d3rl.dataset.table import concatenate
from d3rl.datasets.formats import episode_ids, flaws, guards
from d3rl.datasets.formats.flaws import NoStepsError
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.minari import folder, infos, spaces
from d3rl.datasets.formats.minari.actions import ActionCodec
from d3rl.datasets.formats.minari.arrays import conform, space_of
from d3rl.datasets.formats.minari.arrow import ArrowStorage
from d3rl.datasets.formats.minari.hdf5 import Hdf5Storage
from d3rl.datasets.formats.minari.spans import Span, spans_of
from d3rl.types import NDArray

_FLAGS = ("terminations", "truncations")
_COLUMNS = ("observations", "actions", "rewards", *_FLAGS, "infos")
_SCALAR = spaces.Leaf("Box")
_BLOCK_BYTES = 16 << 20
_BLOCK_EPISODES = 1000

Storage = Hdf5Storage | ArrowStorage


class _Episode(NamedTuple):
    """One stored episode of T steps, decoded and checked against its spaces."""

    number: int
    observations: list[NDArray]  # T + 1 rows for each leaf
    actions: NDArray
    rewards: NDArray
    spans: list[Span]
    extras: dict[str, Any]


def read(path: Path, request: Request, *, action_parts: bool = False) -> Log:
    """Read the dataset at ``path``, which may be anything that ``folder.data_folder`` accepts.

    With ``action_parts``, models give an action's discrete parts instead of their index.
    """
    data = folder.data_folder(path)
    metadata = folder.read_metadata(data)
    with closing(_open(data, metadata)) as storage:
        decoder = _Decoder(storage, metadata, request, action_parts)

    def blocks() -> Iterator[ColumnStore]:
        with closing(_open(data, metadata)) as storage:
            yield from decoder.blocks(storage)

    space, size = decoder.space_and_size
    return Log(blocks(), space, size, decoder.has_rewards, decoder.metadata)


def _open(data: Path, metadata: dict[str, Any]) -> Storage:
    form = metadata["data_format"]
    return Hdf5Storage(data) if form == "hdf5" else ArrowStorage(data, f".{form}")


class _Decoder:
    """Checks a dataset's spaces once, and then converts its episodes to blocks."""

    def __init__(
        self, storage: Storage, metadata: dict[str, Any], request: Request, action_parts: bool
    ) -> None:
        self._request, self._total_steps = request, metadata.get("total_steps")
        total = metadata.get("total_episodes")
        self._numbers = request.among(storage.numbers(), total, "total_episodes")
        own = metadata.get(folder.OWN_KEY, {})
        self.has_rewards = own.get("has_rewards") is not False
        self._padded = {str(name) for name in own.get("padded_infos", ())}
        self._without_final = set(own.get("padded_episodes", ()))
        self._ids = dict(own.get("ids", {}))

        first, columns = next(request.flaws.sift(self._numbers, storage.columns))
        if unknown := sorted(set(columns) - set(_COLUMNS)):
            warn(f"The episodes' {unknown} are left out, as they are not part of the format.")
        observation_space, self._observations = _space(storage, metadata, "observation", first)
        action_space, self._actions = _space(storage, metadata, "action", first)
        self._structure = trees.structure(spaces.pruned(observation_space))
        self._codec = ActionCodec(action_space)

        facts = {key: value for key, value in metadata.items() if key != folder.OWN_KEY}
        for name, space in (("observation", observation_space), ("action", action_space)):
            if facts.pop(f"{name}_space", None) is not None:
                facts[f"{name}_space"] = spaces.describe(space, brief=True)
        self.metadata = dict(own.get("metadata", {})) | {"minari": facts}
        if categories := spaces.categories(observation_space):
            self.metadata[CATEGORIES] = categories
        if action_parts and self._codec.parts:
            self.metadata[ACTION_PARTS] = asdict(self._codec.parts)
        if not self._codec.is_plain and ACTION_PARTS not in self.metadata:
            warn(self._codec.notice())
        # If no action space is declared, the caller infers it from the values.
        is_declared = "action_space" in facts
        self.space_and_size = (self._codec.space, self._codec.size) if is_declared else (None, None)

    def blocks(self, storage: Storage) -> Iterator[ColumnStore]:
        episodes = self._episodes(storage)
        if not self._request.stream:
            if block := list(episodes):
                yield self._store(block, infos.regular(episode.extras for episode in block))
            return
        # Every block must have the same columns, so a first pass reads only the infos.
        extras = infos.regular(self._only_extras(storage))
        block, n_bytes = [], 0
        for episode in episodes:
            if n_bytes > _BLOCK_BYTES or len(block) == _BLOCK_EPISODES:
                yield self._store(block, extras)
                block, n_bytes = [], 0
            block.append(episode)
            n_bytes += sum(array.nbytes for array in trees.leaves((episode[1:4], episode.extras)))
        if block:
            yield self._store(block, extras)

    def _only_extras(self, storage: Storage) -> Iterator[dict[str, Any]]:
        seen: set[frozenset[str]] = set()

        def extras(number: int) -> dict[str, Any]:
            arrays = storage.read(number, ("rewards", "infos"))
            found = infos.as_extras(arrays, len(_rewards(arrays)), self._padded)
            usable = frozenset(name for name, rows in found.items() if rows is not None)
            if usable not in seen:  # a flawed episode must not cost the others their infos
                self._episode(storage, number)
                seen.add(usable)
            return found

        return (found for _, found in self._request.flaws.sift(self._numbers, extras))

    def _episodes(self, storage: Storage) -> Iterator[_Episode]:
        n_steps, n_bytes, request = 0, 0, self._request
        for _, episode in request.flaws.sift(self._numbers, partial(self._episode, storage)):
            n_steps += len(episode.rewards)
            if not request.stream:
                n_bytes += sum(array.nbytes for array in episode.observations)
                guards.check_memory([n_bytes], 1, "the data")
            yield episode
        is_whole = request.episodes is None and not request.flaws.causes
        if is_whole and self._total_steps not in (None, n_steps):
            flaws.warn_of_stale("total_steps", self._total_steps, n_steps)

    def _episode(self, storage: Storage, number: int) -> _Episode:
        arrays = storage.read(number, _COLUMNS)
        n = len(rewards := _rewards(arrays))
        actions = [conform(arrays, key, leaf, n) for key, leaf in self._actions.items()]
        arrays.setdefault("truncations", np.zeros(n, bool))
        flags = {name: conform(arrays, name, _SCALAR, n) for name in _FLAGS}
        return _Episode(
            number,
            [x.to_rows(conform(arrays, key, x, n + 1)) for key, x in self._observations.items()],
            self._codec.encode(actions),
            rewards if rewards.dtype.kind == "f" else rewards.astype(float),
            spans_of(**flags, has_final=number not in self._without_final),
            infos.as_extras(arrays, n, self._padded),
        )

    def _store(self, episodes: list[_Episode], extras: dict[str, np.dtype[Any]]) -> ColumnStore:
        """Return the episodes as one block. The list is emptied, to free its arrays early."""
        numbers, observations, actions, rewards, parts, more = zip(*episodes, strict=True)
        episodes.clear()
        starts = np.cumsum([0, *(len(part) + 1 for part in rewards[:-1])])
        reward_column = _with_final_rows(rewards)
        columns = validation.as_columns(
            self._structure.unflatten(concatenate(*p) for p in zip(*observations, strict=True)),
            _with_final_rows(actions),
            reward_column if self.has_rewards else np.zeros_like(reward_column),
            {name: _with_final_rows([e[name] for e in more], t) for name, t in extras.items()},
        )
        # The parts of a stored episode share its id.
        counts = list(map(len, parts))
        start, length, terminated, has_final = map(np.array, zip(*chain(*parts), strict=True))
        ids = np.array([episode_ids.restored(self._ids, number) for number in numbers], object)
        spans = {
            "start": starts.repeat(counts) + start,
            "length": length,
            "terminated": terminated,
            "has_final": has_final,
            "id": ids.repeat(counts),
        }
        block = ColumnStore(columns, spans)
        if self._request.check:
            return self._request.flaws.finite(block, np.repeat(numbers, counts))
        return block


def _rewards(arrays: dict[str, NDArray]) -> NDArray:
    rewards = conform(arrays, "rewards", _SCALAR, None)
    if not len(rewards):
        raise ValueError("it has no rewards.") if len(arrays.get("actions", ())) else NoStepsError()
    return rewards


def _space(
    storage: Storage, metadata: dict[str, Any], name: str, first: int
) -> tuple[Any, dict[str, spaces.Leaf]]:
    """Return the ``name`` space (observation or action), and its numeric leaves by array name.

    If the metadata declares no space, it is inferred from the episode ``first``.
    """
    column = f"{name}s"
    if (description := folder.embedded(metadata, f"{name}_space")) is not None:
        space = spaces.parse(description, f"{name}_space")
    else:
        with guards.prefixed(f"episode {first}: "):
            space = space_of(storage.read(first, [column]), column, storage.index_prefix)
    leaves = spaces.keyed(space, column, storage.index_prefix)
    text = [key for key, leaf in leaves.items() if leaf is None]
    if len(text) == len(leaves):
        raise ValueError(f"its {column} hold no numbers, and text cannot be trained on.")
    if text:
        warn(f"Text cannot be trained on, so {', '.join(text)} is left out.")
    return space, {key: leaf for key, leaf in leaves.items() if leaf is not None}


def _with_final_rows(parts: Sequence[NDArray], dtype: Any = None) -> NDArray:
    """Concatenate the episodes' values, repeating each last row beside the final observation."""
    return np.concatenate([rows for part in parts for rows in (part, part[-1:])], dtype=dtype)
