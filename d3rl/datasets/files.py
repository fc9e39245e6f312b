"""``load`` and ``save``, which read and write a dataset in any supported format."""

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
from d3rl.datasets import builtin, cache, formats
from d3rl.datasets.formats.guards import blaming
from d3rl.datasets.formats.interface import Log, Request
from d3rl.logging.run_folder import is_output
from d3rl.types import PathLike

# Everything that the folder of a Minari or LeRobot dataset may hold.
_DATASET_ENTRIES = {"data", "meta", "videos", "images", "README.md", ".gitattributes", ".cache"}
# The files in which LeRobot and Minari state their number of episodes.
_DESCRIPTIONS = ("meta/info.json", "data/metadata.json")


def load(
    source: PathLike,
    *,
    format: str | None = None,
    episodes: Sequence[int] | None = None,
    skip_flawed: bool | None = None,
    mmap: bool = False,
    cache_dir: PathLike | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    **options: Any,
) -> ReplayBuffer:
    """Return the dataset at ``source``: a file, a folder, a hub id or a built-in name.

    Args:
        format: The name of the format. By default it is detected from the contents.
        episodes: The numbers of the episodes to load; by default all.
        skip_flawed: Whether to leave out flawed episodes, with a notice, instead of raising an
            error. By default a few are left out, unless ``episodes`` names the ones to load.
        mmap: Whether to decode the data once into a cache on disk and read it from there. Use this
            for data that does not fit in memory.
        cache_dir: Where caches are kept; by default ``$D3RL_CACHE`` or ``~/.cache/d3rl``.
        options: The format's own options, such as a table's column names.
    """
    request = Request(episodes, stream=mmap, skip_flawed=skip_flawed)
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
    """Write the dataset as a file or a folder.

    A warning lists anything that the format cannot hold. If writing fails, ``path`` is left
    unchanged.

    Args:
        format: ``"d3rlpy"`` or ``"d3rl"`` for a file, and ``"minari"`` or ``"lerobot"`` for a
            folder. ``"d3rl"`` suits many short episodes, but d3rlpy cannot read it.
        force: Whether to replace an existing file or dataset.
        options: The format's own options. For ``"lerobot"``, ``video=True`` writes colour cameras
            as lossy MP4 instead of PNG, ``fps`` is the number of steps per second, and ``task`` is
            the text of the task. For ``"minari"``, ``last_step="drop"`` drops the last step of a
            cut-off episode that has no final observation.
    """
    target = check_target(path, format, force)
    write = formats.module(format).write
    formats.check_options(format, options, write)
    if not dataset.size():
        raise ValueError("The dataset has no episodes to save.")
    with atomic_target(target) as temporary:
        write(dataset, temporary, target, **options)


def check_target(path: PathLike, format: str, force: bool) -> Path:
    """Return the absolute form of ``path``, or raise an error if ``save`` may not write there."""
    one_of(*formats.WRITABLE).check("format", format)
    target = Path(path).expanduser().resolve()
    if Path.cwd().resolve().is_relative_to(target):
        raise ValueError(f"{path} holds the working directory. Name a new file or folder in it.")
    if target.is_dir() and not any(target.iterdir()):
        if format in ("d3rlpy", "d3rl"):
            raise IsADirectoryError(f"{path} is a folder. Name a file in it, such as data.h5.")
        return target
    if target.exists() and not force:
        raise FileExistsError(
            f"{path} exists. Choose another name, or replace it with --force (force=True)."
        )
    if target.is_dir() and not _is_only_a_dataset(target):
        raise FileExistsError(
            f"{path} is a folder with contents other than a dataset, so force does not replace it."
        )
    return target


def _is_only_a_dataset(folder: Path) -> bool:
    """Return whether the folder holds a Minari or LeRobot dataset and nothing else."""
    found = [folder / name for name in _DESCRIPTIONS if (folder / name).is_file()]
    described = any(b'"total_episodes"' in path.read_bytes() for path in found)
    return described and {entry.name for entry in folder.iterdir()} <= _DATASET_ENTRIES


def find(
    source: PathLike, format: str | None, request: Request, options: dict[str, Any]
) -> tuple[Path | None, str]:
    """Return the path of ``source`` and the name of its format, downloading it if necessary.

    For a built-in dataset, return ``None`` and the dataset's name.
    """
    if isinstance(source, str) and source in builtin.NAMES and not _hides_a_name(Path(source)):
        return None, source
    try:
        name = source if isinstance(source, str) else Path(source)
        return formats.find(name, format, request, options)
    except FileNotFoundError as error:
        names = ", ".join(builtin.NAMES)
        raise FileNotFoundError(f"{error} The built-in datasets are {names}.") from error


def _hides_a_name(path: Path) -> bool:
    """Return whether ``path`` takes precedence over the built-in dataset of the same name.

    Any file or folder does, except for the output folder of a training run.
    """
    return path.exists() and not (is_output(path) and formats.detect(path) is None)


def read(path: Path | None, name: str, request: Request, options: dict[str, Any]) -> Log:
    """Read a dataset, given the path and the name that ``find`` returned."""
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
    """Return a ``ReplayBuffer`` with all the episodes of ``log``."""
    blocks = list(log.blocks)
    episodes = blocks[0] if len(blocks) == 1 else [episode for block in blocks for episode in block]
    if not episodes:
        raise ValueError("there are no episodes.")
    return ReplayBuffer(InfiniteBuffer(), picker, slicer, episodes=episodes, **log.description())
