"""Finding, detecting and reading datasets in any format.

Each format is a module or a package here, with the functions that ``interface.py`` describes.
"""

import importlib
import inspect
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from d3rl.dataset import EpisodeBase
from d3rl.datasets.formats import guards
from d3rl.datasets.formats.flaws import LEFT_OUT, Flaws
from d3rl.datasets.formats.interface import Log, Request, table_suffix

__all__: list[str] = []

# Formats are tried in this order. It matters, because a d3rlpy 1.x file also looks like D4RL, and
# any flat arrays can be read as a table.
NAMES = (
    "d3rlpy",
    "d3rl",
    "d3rlpy_v1",
    "ogbench",
    "d4rl",
    "robomimic",
    "atari",
    "minari",
    "lerobot",
    "table",
)
WRITABLE = ("d3rlpy", "d3rl", "minari", "lerobot")
_FILE_SUFFIXES = (".h5", ".hdf5", ".npz", ".gz")


def module(name: str) -> Any:
    """Return a format's module. It is imported only now, because most need a heavy library."""
    if name not in NAMES:
        raise ValueError(f"Unknown format {name!r}. The formats are {', '.join(NAMES)}.")
    return importlib.import_module(f"{__name__}.{name}")


def detect(path: Path) -> str | None:
    """Return the name of the first format that recognises ``path``, or ``None``."""
    if table_suffix(path) and path.is_file() and not guards.is_hdf5(path):
        return "table"  # without importing the other formats' libraries
    return next((name for name in NAMES if module(name).recognises(path)), None)


def find(
    source: str | Path, name: str | None, request: Request, options: Mapping[str, Any]
) -> tuple[Path, str]:
    """Return the local path and the format of a file, a folder, or a dataset's name or id.

    ``name`` is the format if the user stated it. A dataset on the hub is downloaded.
    """
    path = Path(source).expanduser()
    if not path.exists():
        return _locate(source, name, request, options)
    if path.is_file():
        guards.check_file(path)
    if name := name or detect(path):
        return path, name
    if guards.is_hdf5(path) and not guards.hdf5_members(path):
        raise guards.FileError(f"{path} is damaged or cut short: HDF5 finds nothing in it.")
    members = guards.hdf5_members(path) or {entry.name for entry in path.glob("*")}
    raise guards.FileError(
        f"{path}: it is in none of the formats {', '.join(NAMES)}"
        f"{f'; it holds {sorted(members)[:8]}' if members else ''}. "
        "Read its arrays yourself and pass them to d3rl.dataset.MDPDataset."
    )


def read(path: Path, name: str, request: Request, options: Mapping[str, Any]) -> Log:
    """Read ``path`` in the format ``name``. Every error names the file, even in a later block."""
    form = module(name)
    check_options(name, options, form.read, getattr(form, "locate", form.read))
    flaws = Flaws(path, request.skip_flawed)
    with guards.blaming(path):
        log: Log = _call(form.read, path, replace(request, flaws=flaws), options)
    # A list that was saved with the dataset numbers the episodes of another source.
    metadata = {key: value for key, value in log.metadata.items() if key != LEFT_OUT}
    return replace(log, blocks=_reported(log.blocks, path, flaws), metadata=metadata, flaws=flaws)


def check_options(name: str, options: Iterable[str], *functions: Callable[..., Any]) -> None:
    """Raise a ``ValueError`` for an option that none of the format's ``functions`` takes."""
    known = dict.fromkeys(option for function in functions for option in _options(function))
    if unknown := [key for key in options if key not in known]:
        has = f"It has: {', '.join(known)}." if known else "It has none."
        raise ValueError(f"The format {name} has no option {unknown[0]!r}. {has}")


def _locate(
    source: str | Path, name: str | None, request: Request, options: Mapping[str, Any]
) -> tuple[Path, str]:
    """Ask each format for a dataset of this name, and return the first path and its format."""
    path = Path(source)
    # A mistyped path must not be sent to a hub.
    is_path = not isinstance(source, str) or source.startswith((".", "~")) or path.is_absolute()
    is_file_name = path.suffix.lower() in _FILE_SUFFIXES or table_suffix(path)
    reasons = [f"{source} is neither a file, a folder nor a dataset that d3rl can get."]
    for candidate in () if is_path or is_file_name else [name] if name else NAMES:
        locate = getattr(module(candidate), "locate", None)
        try:
            if locate and (found := _call(locate, source, request, options)):
                return found, candidate
        except FileNotFoundError as error:
            reasons.append(str(error))
    raise FileNotFoundError(" ".join(reasons))


def _options(function: Callable[..., Any]) -> list[str]:
    """Return the names of the options that a format's function takes."""
    spec = inspect.getfullargspec(function)
    return getattr(inspect.getmodule(function), "OPTIONS", []) if spec.varkw else spec.kwonlyargs


def _call(
    function: Callable[..., Any], source: Any, request: Request, options: Mapping[str, Any]
) -> Any:
    """Call a format's function with only those of ``options`` that it takes."""
    return function(source, request, **{k: options[k] for k in _options(function) if k in options})


def _reported(
    blocks: Iterable[Sequence[EpisodeBase]], path: Path, flaws: Flaws
) -> Iterator[Sequence[EpisodeBase]]:
    with guards.blaming(path):
        yield from blocks
    flaws.report()
