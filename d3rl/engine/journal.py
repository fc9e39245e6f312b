"""An online run's steps on disk, from which a resumed run fills its buffer again.

Each step is written once, as the env gave it, so it suits any buffer. docs/formats.md has the
layout.
"""

import math
import weakref
import zipfile
import zlib
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from d3rl.core import trees
from d3rl.core.files import atomic_target
from d3rl.core.notices import warn
from d3rl.dataset import EpisodeBase, ReplayBufferBase
from d3rl.dataset.buffers import capacity
from d3rl.dataset.deferred import observation_columns
from d3rl.dataset.replay_buffer_base import end_episode
from d3rl.logging.run_folder import STEPS_FOLDER, RunFolder
from d3rl.types import NDArray

FORMAT_VERSION = 1
_MOST_WAITING_STEPS, _MOST_WAITING_BYTES = 10_000, 1 << 26
_holders = weakref.WeakValueDictionary[Path, ReplayBufferBase]()


class Step(NamedTuple):
    """One env step. ``following`` is the next observation."""

    observation: Any
    action: NDArray
    reward: float
    extras: dict[str, Any]
    following: Any
    starts: bool
    terminated: bool

    def append_to(self, buffer: ReplayBufferBase) -> None:
        extras = {"extras": self.extras} if self.extras else {}  # a user's buffer may take none
        buffer.append(self.observation, self.action, self.reward, **extras)


class Journal:
    """Writes the steps that follow the first ``count`` of a run. Later ones on disk are deleted."""

    def __init__(self, run_folder: Path, buffer: ReplayBufferBase, count: int) -> None:
        self._folder = RunFolder(run_folder).own_path(STEPS_FOLDER)
        self._buffer, self._count = buffer, count
        self._waiting: list[Step] = []
        self._capacity = capacity(buffer.buffer) or math.inf
        if count and count not in self._files():
            raise ValueError(
                f"{self._folder} does not hold the steps up to {count}, so the buffer cannot be "
                "restored. To start a new run from these weights, use load_model."
            )
        for last, path in self._files().items():
            if last > count:
                path.unlink()

    def add(self, step: Step) -> None:
        self._waiting.append(step)
        size = len(self._waiting) * sum(part.nbytes for part in trees.leaves(step.observation))
        if len(self._waiting) == _MOST_WAITING_STEPS or size >= _MOST_WAITING_BYTES:
            self.flush()

    def flush(self) -> None:
        if self._waiting:
            last = self._count + len(self._waiting)
            with atomic_target(self._folder / f"{last}.npz") as path, path.open("wb") as file:
                np.savez_compressed(file, **_arrays(self._waiting))
            self._count, self._waiting = last, []

    def forget_evicted(self) -> None:
        """Delete the steps that a FIFO buffer has long dropped. Call it after a checkpoint.

        Twice the buffer's capacity is kept, because not every step becomes a transition.
        """
        for last, path in self._files().items():
            if last <= self._count - 2 * self._capacity:
                path.unlink()

    def refill(self, structure: trees.Structure) -> None:
        """Append the steps to the buffer. The episode that was running is cut off."""
        previous, count = None, 0
        for path in self._files().values():
            for step in _read(path, structure):
                if previous and step.starts:
                    end_episode(self._buffer, previous.terminated, previous.following)
                step.append_to(self._buffer)
                previous, count = step, count + 1
        if previous:
            end_episode(self._buffer, previous.terminated, previous.following)
        if count < min(self._count, self._capacity):
            warn(f"Only {count:,} of the run's {self._count:,} steps are still in {self._folder}.")

    def _files(self) -> dict[int, Path]:
        """Return the files in order, by the number of their last step."""
        paths = (path for path in self._folder.glob("*.npz") if path.stem.isdecimal())
        return dict(sorted((int(path.stem), path) for path in paths))


def note_holder(buffer: ReplayBufferBase, run_folder: Path) -> None:
    """Remember that ``buffer`` has all steps of the run, so a resume does not add them again."""
    _holders[run_folder.resolve()] = buffer


def is_holder(buffer: ReplayBufferBase, run_folder: Path | None) -> bool:
    return run_folder is not None and _holders.get(run_folder.resolve()) is buffer


def checksum_of_newest(episodes: Sequence[EpisodeBase]) -> int:
    """Return a checksum that tells apart data of one size, such as two full FIFO buffers."""
    if not episodes:
        return 0
    parts = trees.leaves((trees.take(observation_columns(episodes[-1]), -1), episodes[-1].rewards))
    return zlib.crc32(b"".join(np.asarray(part).tobytes() for part in parts))


def check_unchanged(buffer: ReplayBufferBase, count: int, checksum: int) -> None:
    """Raise unless ``buffer`` holds what the resumed run began with."""
    if (buffer.transition_count, checksum_of_newest(buffer.buffer.episodes)) != (count, checksum):
        found = "others" if buffer.transition_count == count else f"{buffer.transition_count:,}"
        raise ValueError(
            f"The run began with {count:,} transitions in its buffer, and this one has {found}. "
            "Pass it as it was then: the run's steps are added again."
        )


def _arrays(steps: list[Step]) -> dict[str, Any]:
    lasts = [a for a, b in zip(steps, [*steps[1:], None], strict=True) if b is None or b.starts]
    arrays = {
        "observations": trees.stack([step.observation for step in steps]),
        "finals": trees.stack([step.following for step in lasts]),
    }
    return {
        "version": FORMAT_VERSION,
        "actions": [np.ravel(step.action) for step in steps],
        "rewards": [step.reward for step in steps],
        "starts": [step.starts for step in steps],
        "terminated": [step.terminated for step in steps],
        **{f"{k}_{j}": leaf for k, v in arrays.items() for j, leaf in enumerate(trees.leaves(v))},
        **{f"extras_{name}": [step.extras[name] for step in steps] for name in steps[0].extras},
    }


def _read(path: Path, structure: trees.Structure) -> Iterator[Step]:
    """Yield a file's steps. Only the last of an episode or of the file has ``following``."""
    try:
        with np.load(path, allow_pickle=False) as file:
            arrays = dict(file)
    except (zipfile.BadZipFile, zlib.error, EOFError, ValueError) as error:
        raise ValueError(f"{path} is damaged or cut short: {error}") from error
    if arrays["version"] > FORMAT_VERSION:
        raise ValueError(f"{path} was written by a newer d3rl. Upgrade.")
    observations, finals = (
        structure.unflatten(arrays[f"{name}_{j}"] for j in range(structure.num_leaves))
        for name in ("observations", "finals")
    )
    extras = {k.removeprefix("extras_"): v for k, v in arrays.items() if k.startswith("extras_")}
    is_last = np.append(arrays["starts"][1:], True)
    for i, final in enumerate(np.cumsum(is_last) - 1):
        yield Step(
            trees.take(observations, i),
            arrays["actions"][i],
            float(arrays["rewards"][i]),
            trees.take(extras, i),
            trees.take(finals, final) if is_last[i] else None,
            bool(arrays["starts"][i]),
            bool(arrays["terminated"][i]),
        )
