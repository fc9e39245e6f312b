"""One call to load a dataset in any format, and one to save it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from d3rl.core.files import atomic_target
from d3rl.core.rules import one_of
from d3rl.dataset import (
    InfiniteBuffer,
    ReplayBuffer,
    ReplayBufferBase,
    TrajectorySlicerProtocol,
    TransitionPickerProtocol,
)
from d3rl.dataset.store import ColumnStore
from d3rl.datasets import builtin, cache, formats
from d3rl.datasets.formats.guards import blaming
from d3rl.datasets.formats.interface import Log, Request
from d3rl.logging.run_folder import is_output
from d3rl.types import PathLike

# All that the folder of a Minari or LeRobot dataset holds, and where each counts its episodes.
_DATASET_ENTRIES = {"data", "meta", "videos", "images", "README.md", ".gitattributes", ".cache"}
_DESCRIPTIONS = ("meta/info.json", "data/metadata.json")


def load(
    source: PathLike,
    *,
    format: str | None = None,
    episodes: Sequence[int] | None = None,
    mmap: bool = False,
    cache_dir: PathLike | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    **options: Any,
) -> ReplayBuffer:
    """Load a file, a folder, a hub id or a built-in dataset.

    Args:
        format: By default the contents decide.
        episodes: The numbers of the wanted episodes; by default all.
        mmap: Decode once into a cache on disk and read from there, for data beyond memory.
        cache_dir: Where caches are kept; by default ``$D3RL_CACHE`` or ``~/.cache/d3rl``.
        options: Those of the format, such as a table's column names.
    """
    request = Request(episodes, stream=mmap)
    path, name = find(source, format, request, options)
    if mmap and path is not None:
        log = cache.through(cache_dir, path, name, request, options)
    else:
        log = read(path, name, request, options)
    with blaming(path or Path(name)):
        return as_dataset(log, transition_picker, trajectory_slicer)


def save(
    dataset: ReplayBufferBase,
    path: PathLike,
    format: str = "d3rlpy",
    force: bool = False,
    **options: Any,
) -> None:
    """Write a ``"d3rlpy"`` file, or a ``"minari"`` or ``"lerobot"`` folder.

    It warns of all that the format cannot hold. Only with ``force`` does it replace a file or a
    dataset. If it fails, ``path`` is as it was.

    Args:
        options: Only ``"lerobot"`` has any: ``video=True`` writes colour cameras as lossy MP4 in
            place of PNG, ``fps`` is the number of steps per second, and ``task`` the task's text.
    """
    target = check_target(path, format, force)
    write = formats.module(format).write
    formats.check_options(format, options, write)
    if not dataset.episodes:
        raise ValueError("The dataset has no episodes to save.")
    with atomic_target(target) as temporary:
        write(dataset, temporary, target, **options)


def check_target(path: PathLike, format: str, force: bool) -> Path:
    one_of(*formats.WRITABLE).check("format", format)
    target = Path(path).expanduser().resolve()
    if Path.cwd().resolve().is_relative_to(target):
        raise ValueError(f"{path} holds the working directory. Name a new file or folder in it.")
    if target.is_dir() and not any(target.iterdir()):
        if format == "d3rlpy":
            raise IsADirectoryError(f"{path} is a folder. Name a file in it, such as data.h5.")
        return target
    if target.exists() and not force:
        raise FileExistsError(
            f"{path} exists. Choose another name, or replace it with --force (force=True)."
        )
    if target.is_dir() and not _is_only_a_dataset(target):
        raise FileExistsError(
            f"{path} is a folder but no dataset, or holds more, so force does not replace it."
        )
    return target


def _is_only_a_dataset(folder: Path) -> bool:
    found = [folder / name for name in _DESCRIPTIONS if (folder / name).is_file()]
    described = any(b'"total_episodes"' in path.read_bytes() for path in found)
    return described and {entry.name for entry in folder.iterdir()} <= _DATASET_ENTRIES


def find(
    source: PathLike, format: str | None, request: Request, options: dict[str, Any]
) -> tuple[Path | None, str]:
    """The path and the format; for a built-in dataset, ``None`` and its name."""
    if isinstance(source, str) and source in builtin.NAMES and not _hides_a_name(Path(source)):
        return None, source
    try:
        name = source if isinstance(source, str) else Path(source)
        return formats.find(name, format, request, options)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{error} Built in are {', '.join(builtin.NAMES)}.") from error


def _hides_a_name(path: Path) -> bool:
    """A user's file goes before a built-in dataset. The results of training on that do not."""
    return path.exists() and not (is_output(path) and formats.detect(path) is None)


def read(path: Path | None, name: str, request: Request, options: dict[str, Any]) -> Log:
    """What ``find`` found."""
    if path is not None:
        return formats.read(path, name, request, options)
    if options:
        raise ValueError(f"The built-in dataset {name} has no option {next(iter(options))!r}.")
    return builtin.read(name, request)


def as_dataset(
    log: Log,
    picker: TransitionPickerProtocol | None = None,
    slicer: TrajectorySlicerProtocol | None = None,
) -> ReplayBuffer:
    blocks = list(log.blocks)
    episodes = blocks[0] if len(blocks) == 1 else [episode for block in blocks for episode in block]
    if not episodes:
        raise ValueError("there are no episodes.")
    store = ColumnStore.of(episodes)
    return ReplayBuffer(InfiniteBuffer(), picker, slicer, episodes=store, **log.description())
