"""The cache behind ``load(mmap=True)``: a dataset is decoded once, and then memory-mapped.

Each cache is a folder with one raw file for each array, the episodes' spans, and a manifest.
"""

import hashlib
import json
import re
import warnings
from collections.abc import Iterable, Iterator, Mapping
from contextlib import ExitStack, suppress
from enum import Enum
from pathlib import Path
from typing import Any
from zipfile import BadZipFile

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.files import atomic_target, cache_folder
from d3rl.core.notices import warn
from d3rl.core.version import __version__
from d3rl.dataset import validation
from d3rl.dataset.store import ColumnStore
from d3rl.datasets import formats
from d3rl.datasets.formats.guards import blaming, prefixed
from d3rl.datasets.formats.interface import Log, Request
from d3rl.logging import LOG
from d3rl.types import PathLike

FORMAT_VERSION = 2
_MANIFEST = "manifest.json"
_SPANS = "spans.npz"
_KEY = re.compile("[0-9a-f]{32}")  # part of the name of every cache, even an unfinished one


def through(
    root: PathLike | None, path: Path, name: str, request: Request, options: Mapping[str, Any]
) -> Log:
    """Return the ``Log`` of ``formats.read``, with its arrays memory-mapped from a cache.

    The cache is built if it is missing or damaged, or if the source has changed. The reader's
    warnings are stored with the cache and repeated on every call.

    Args:
        root: The folder of all caches; by default ``$D3RL_CACHE`` or ``~/.cache/d3rl``.
        name: The name of the source's format.
    """
    pairs = {key: [*v.items()] if isinstance(v, Mapping) else v for key, v in options.items()}
    chosen = (request.episodes, request.skip_flawed)
    asked = json.dumps([str(path.resolve()), name, *chosen, pairs], default=_plain)
    home = cache_folder(root)
    folder = home / hashlib.sha256(asked.encode()).hexdigest()[:32]
    source = getattr(formats.module(name), "folder_of_files", Path)(path)
    origin = {
        "version": [FORMAT_VERSION, __version__],
        "asked": asked,
        "files": _stamp(source, home),
    }
    with suppress(OSError, ValueError, KeyError, TypeError, BadZipFile):
        return _open(folder, origin)

    LOG.info("Decoding into a cache", source=str(path), cache=str(folder))
    home.mkdir(parents=True, exist_ok=True)
    with atomic_target(folder) as temporary:
        temporary.mkdir()
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            manifest = _write(formats.read(path, name, request, options), path, temporary)
        for one in caught:
            if one.category is not UserWarning:  # ``_open`` issues the user warnings
                warnings.warn_explicit(one.message, one.category, one.filename, one.lineno)
        notices = [str(one.message) for one in caught if one.category is UserWarning]
        manifest |= {"origin": origin, "notices": notices}
        (temporary / _MANIFEST).write_text(json.dumps(manifest))
    return _open(folder, origin)


def _plain(option: Any) -> Any:
    """Return an option as a JSON value, for the cache's key.

    ``repr`` would not do: it may show only an address, which a different object can reuse.
    """
    if isinstance(option, (Enum, Path)):
        return str(option)
    if isinstance(option, Iterable) or hasattr(option, "tolist"):
        return option.tolist() if hasattr(option, "tolist") else list(option)
    return formats.module("table").schema_like(option).to_json()


def _stamp(path: Path, home: Path) -> str:
    """Return a hash of the names, sizes and times of the source's files.

    Any write changes the hash, because copying tools cannot set a file's ctime.
    """
    stats = [(file, file.stat()) for file in _files_under(path, home.resolve(), set())]
    facts = [(file.name, s.st_size, s.st_mtime_ns, s.st_ctime_ns) for file, s in stats]
    return hashlib.sha256(repr(facts).encode()).hexdigest()


def _files_under(path: Path, home: Path, seen: set[Path]) -> Iterator[Path]:
    """Yield every file under ``path``, except for the caches in ``home``.

    Unlike ``rglob``, this follows links to folders, because videos are often stored elsewhere.
    """
    if path.is_file():
        yield path
    elif path.is_dir() and (real := path.resolve()) not in seen:
        seen.add(real)
        with suppress(PermissionError):
            for entry in sorted(path.iterdir()):
                if not (real == home and _KEY.search(entry.name)):
                    yield from _files_under(entry, home, seen)


def _write(log: Log, source: Path, folder: Path) -> dict[str, Any]:
    """Write the columns and the spans, and return the part of the manifest that describes them."""
    first: dict[str, Any] = {}  # the first block's columns without rows, for dtypes and shapes
    spans: list[dict[str, Any]] = []
    n_rows = 0
    with ExitStack() as stack:
        for block in filter(len, log.blocks):
            with blaming(source):
                store = _checked(block, first, sum(len(part["start"]) for part in spans))
            columns = store.rows.columns
            if not first:
                first = trees.apply(lambda column: column[:0].copy(), columns)
                paths = (folder / f"{i}.bin" for i in range(len(trees.leaves(first))))
                files = [stack.enter_context(path.open("wb")) for path in paths]
            for file, column, like in zip(files, *map(trees.leaves, (columns, first)), strict=True):
                for _, rows in validation.chunks(column):
                    file.write(np.ascontiguousarray(rows, like.dtype).data)
            spans.append(store.spans.columns | {"start": store.spans.columns["start"] + n_rows})
            n_rows += len(store.rows)
    if not spans:
        raise ValueError(f"{source}: there are no episodes.")
    joined = trees.concatenate(spans)
    ids = joined.pop("id")  # the ids go into the manifest, because NumPy would pickle them
    np.savez(folder / _SPANS, **joined)
    arrays = trees.leaves(first)
    return {
        "ids": ids.tolist(),
        "columns": trees.structure(first).unflatten(range(len(arrays))),
        "arrays": [[array.dtype.str, [n_rows, *array.shape[1:]]] for array in arrays],
        "log": log.description() | {"action_space": log.action_space and log.action_space.name},
    }


def _checked(block: Any, first: dict[str, Any], number: int) -> ColumnStore:
    """Return the block as a validated store that fits the shapes and dtypes of ``first``.

    ``number`` is the number of the block's first episode, for error messages.
    """
    where = f"counting from episode {number}, "
    with prefixed(where):
        store = ColumnStore.of(block)
    if first:
        validation.check_layout(store.rows.columns, validation.layout(first), where)
        found = dict(validation.named_columns(store.rows.columns))
        for name, like in validation.named_columns(first):
            if not np.can_cast(found[name].dtype, like.dtype):
                raise ValueError(
                    f"{where}{name} is {found[name].dtype}, but was {like.dtype} before. "
                    "Load the dataset without mmap, so that the column gets a dtype that fits both."
                )
    return store


def _open(folder: Path, origin: dict[str, Any]) -> Log:
    """Return the cached dataset, or raise an error if the cache is not complete and up to date."""
    manifest = json.loads((folder / _MANIFEST).read_bytes())
    if manifest["origin"] != origin:
        raise ValueError("The source has changed.")
    arrays = [
        np.memmap(folder / f"{i}.bin", dtype, "r", shape=tuple(shape))  # fails on a short file
        for i, (dtype, shape) in enumerate(manifest["arrays"])
    ]
    columns = trees.as_arrays(trees.apply(arrays.__getitem__, manifest["columns"]))
    with (folder / _SPANS).open("rb") as file:
        spans = dict(np.lib.npyio.NpzFile(file), id=np.array(manifest["ids"], object))
    space = manifest["log"].pop("action_space")
    log = Log([ColumnStore(columns, spans)], space and ActionSpace[space], **manifest["log"])
    for notice in manifest["notices"]:
        warn(notice)
    return log
