"""The Atari DQN replay logs. Each folder ``GAME/INDEX/EPOCH`` holds four gzipped npy arrays."""

import gzip
import re
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset import validation
from d3rl.dataset.store import ColumnStore
from d3rl.datasets.formats import d4rl, guards
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.formats.npy import NpyStream, spans_to, stores
from d3rl.types import NDArray

EPOCHS = range(1, 51)
_FILES = ("observation", "action", "reward", "terminal")
_PADDING = 3  # the rows of zeros that Dopamine writes before each game, to fill a stack of frames
_NAMED_EPOCHS = {"mixed": 1, "medium": 10, "expert": 50}
_NAME = re.compile(r"([\w-]+?)-(?:epoch-([1-9]|[1-4]\d|50)|(mixed|medium|expert))-v([0-4])")


def recognises(path: Path) -> bool:
    """Return whether ``path`` is a folder with any of the four arrays."""
    return any((path / f"{name}.gz").is_file() for name in _FILES)


def locate(name: str, request: Request) -> Path | None:
    """Return the folder of a name such as ``pong-expert-v0``, or ``None`` for other names."""
    if (parts := parse_name(name)) is None:
        return None
    # D4RL's names, such as hopper-medium-v2, have the same form, so the game must have a folder.
    return folder_of(*parts) if "-epoch-" in name or _game_folder(parts[0]).is_dir() else None


def read(path: Path, request: Request) -> Log:
    """Read one epoch of logs. Frames are uint8 (1, 84, 84)."""
    spans = _spans(path)
    chosen = trees.take(spans, np.array(request.chosen(len(spans["start"]))))
    return Log(_blocks(path, chosen, request), ActionSpace.DISCRETE)


def sample(folders: Sequence[Path], fraction: float) -> ColumnStore:
    """Return random episodes that make up ``fraction`` of each folder's steps.

    One episode from each folder may be cut short, to reach that number exactly.
    """
    plans = {}
    for folder in folders:
        with guards.blaming(folder):
            plans[folder] = _some(_spans(folder), fraction)
    spans = trees.concatenate(plans.values())
    counts = spans["length"] + spans["has_final"]

    def allocate(like: NDArray) -> NDArray:
        return guards.allocate((int(counts.sum()), *like.shape[1:]), like.dtype, "the sample")

    # The columns are allocated once, since joining the epochs afterwards would double the memory.
    columns: dict[str, Any] = {}
    filled = 0
    for folder, plan in plans.items():
        with guards.blaming(folder):
            for block in _blocks(folder, plan, Request(stream=True)):
                rows = block.rows.columns
                columns = columns or trees.apply(allocate, rows)
                validation.check_layout(rows, validation.layout(columns), "")
                place = trees.take(columns, slice(filled, filled := filled + len(block.rows)))
                trees.apply(np.copyto, place, rows)
    return ColumnStore(columns, spans | {"start": np.cumsum(counts) - counts})


def parse_name(name: str) -> tuple[str, int, int] | None:
    """Return the game, the run (from 0) and the epoch of a name like ``breakout-epoch-7-v0``."""
    if (match := _NAME.fullmatch(name)) is None:
        return None
    game, epoch, quality, index = match.groups()
    return game, int(index), int(epoch or _NAMED_EPOCHS[quality])


def folder_of(game: str, index: int, epoch: int) -> Path:
    """Return the folder of one epoch of the run ``index``, or raise ``FileNotFoundError``."""
    folder = _game_folder(game) / str(index + 1) / str(epoch)
    if not folder.is_dir():
        raise FileNotFoundError(
            f"The Atari logs are not in {folder}, and d3rl does not download them. "
            f"Put {', '.join(f'{name}.gz' for name in _FILES)} there."
        )
    return folder


def same_game(a: str, b: str) -> bool:
    """Return whether two names mean one game, as ``space-invaders`` and ``SpaceInvaders`` do."""
    return re.sub("[-_]", "", a.lower()) == re.sub("[-_]", "", b.lower())


def _game_folder(game: str) -> Path:
    root = d4rl.home()
    found = (folder for folder in sorted(root.glob("*")) if same_game(folder.name, game))
    return next(found, root / re.sub(r"[\W_]", "", game.title()))


@contextmanager
def _opened(folder: Path) -> Iterator[dict[str, NpyStream]]:
    with ExitStack() as stack:
        streams = {}
        for name in _FILES:
            path = guards.check_file(folder / f"{name}.gz")
            with guards.blaming(path):
                streams[name] = NpyStream(stack.enter_context(gzip.open(path)), path.name)
        validation.check_lengths({f"{name}.gz": streams[name].outline for name in _FILES})
        if len(shape := streams["observation"].shape) != 3:
            raise ValueError(f"observation.gz must have the shape (N, 84, 84), not {shape}.")
        streams["observation"].shape += (1,)  # the same bytes, as images of one channel
        yield streams


def _spans(folder: Path) -> dict[str, NDArray]:
    """Return the spans of the folder's episodes, as a ``ColumnStore`` takes them.

    They leave out the padding. The last episode is usually cut off, because the recording stopped
    in the middle of it.
    """
    with _opened(folder) as streams:
        terminals = validation.as_flags(streams["terminal"].whole(), "terminal.gz")
        stops = np.append(np.flatnonzero(terminals[:-1]) + 1, len(terminals))
        spans = spans_to(stops, terminals[stops - 1], has_final=False)
        padding = _padding(streams, terminals, spans["start"])
    spans |= {"start": spans["start"] + padding, "length": spans["length"] - padding}
    return dict(trees.take(spans, spans["length"] > 0))


def _padding(streams: dict[str, NpyStream], terminals: NDArray, starts: NDArray) -> NDArray:
    """Return how many rows of padding there are at each of the episodes' ``starts``.

    Reaching every frame would take minutes, so the second episode's frames stand for those of all
    later ones. The first is no guide, since a file may begin anywhere in a game.
    """
    frames = streams["observation"]
    actions, rewards = (streams[name].whole().ravel() for name in ("action", "reward"))
    is_zero = np.append((actions == 0) & (rewards == 0) & ~terminals, [False] * _PADDING)
    is_padding = is_zero[starts[:, None] + np.arange(_PADDING)]
    for episode, start in enumerate(starts[:2]):
        first = np.zeros((_PADDING, *frames.shape[1:]), frames.dtype)
        frames.copy_rows(start, first[: frames.shape[0] - start])
        is_padding[slice(1, None) if episode else 0] &= ~first.any(axis=(1, 2, 3))
    counts: NDArray = is_padding.cumprod(axis=1).sum(axis=1)
    return counts


def _blocks(folder: Path, spans: dict[str, NDArray], request: Request) -> Iterator[ColumnStore]:
    with _opened(folder) as streams:
        columns = {f"{name}s": streams[name] for name in ("observation", "action", "reward")}
        yield from stores({**columns, "extras": {}}, spans, request, discrete=True)


def _some(spans: dict[str, NDArray], fraction: float) -> dict[str, NDArray]:
    """Return the spans of random episodes with ``fraction`` of the steps, in the file's order."""
    wanted = max(1, round(fraction * int(spans["length"].sum())))
    drawn = trees.take(spans, np.random.permutation(len(spans["length"])))
    count = int(np.cumsum(drawn["length"]).searchsorted(wanted)) + 1
    kept = trees.take(drawn, slice(count))
    if excess := kept["length"].sum() - wanted:
        kept["length"][-1] -= excess
        kept["terminated"][-1], kept["has_final"][-1] = False, True
    return dict(trees.take(kept, kept["start"].argsort()))
