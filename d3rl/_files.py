"""Writes that leave either the old file or the whole new one."""

import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from d3rl.types import PathLike

PARTIAL_SUFFIX = ".partial"


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to; on success it is flushed and renamed to ``path``."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    with atomic_target(target) as temporary:
        yield temporary


@contextmanager
def atomic_target(target: Path) -> Iterator[Path]:
    """The same for a file or a folder, which replaces either. Missing parents are made last."""
    parent = next(folder for folder in target.parents if folder.is_dir())
    temporary, old = (parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}" for _ in range(2))
    try:
        yield temporary
        for path in filter(Path.is_file, (temporary, *temporary.rglob("*"))):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and (target.is_dir() or temporary.is_dir()):
            target.replace(old)  # only a file can be renamed over another
        temporary.replace(target)
    finally:
        if old.exists() and not target.exists():
            old.replace(target)
        for path in (temporary, old):
            shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
