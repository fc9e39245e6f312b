"""Writes that leave either the old file or the whole new one."""

import errno
import os
import shutil
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from d3rl.types import PathLike

PARTIAL_SUFFIX = ".partial"
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write to; on success it is flushed and renamed to ``path``."""
    target = Path(path).resolve()
    if not target.parent.is_dir():
        raise FileNotFoundError(f"Cannot write {path}: create the folder {target.parent} first.")
    if target.is_dir():
        raise IsADirectoryError(f"Cannot write {path}: it is a folder.")
    if target.exists() and not target.is_file():
        raise OSError(f"Cannot write {path}: it is a device or a pipe. Name a file.")
    with atomic_target(target) as temporary:
        yield temporary


@contextmanager
def atomic_target(target: Path) -> Iterator[Path]:
    """The same for a file or a folder, which replaces either. Missing parents are made last."""
    parent = next(folder for folder in target.parents if folder.is_dir())
    temporary = parent / f".{uuid.uuid4().hex}{PARTIAL_SUFFIX}"
    # In plain sight, should a kill come between the two renames that replace a folder.
    old = target.with_name(f"{target.name[:100]}.replaced-{uuid.uuid4().hex[:8]}")
    try:
        yield temporary
        for path in filter(Path.is_file, (temporary, *temporary.rglob("*"))):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and (target.is_dir() or temporary.is_dir()):
            target.replace(old)  # only a file can be renamed over another
        temporary.replace(target)
    except OSError as error:
        if error.errno not in _NO_ROOM:
            raise
        advice = f"There is no room for {target}. Nothing was changed: free some, and try again"
        raise OSError(error.errno, advice) from error
    finally:
        if old.exists() and not target.exists():
            old.replace(target)
        remove(temporary)
        if old.exists():
            remove(old.replace(temporary))  # never half of it under a name that looks whole


def remove(path: Path) -> None:
    shutil.rmtree(path) if path.is_dir() else path.unlink(missing_ok=True)


def append_line(path: Path, line: str, header: str = "") -> None:
    """All of it or nothing. A new file begins with ``header``."""
    if not path.exists():
        write_bytes(path, f"{header}{line}\n".encode())
        return
    size = path.stat().st_size
    try:
        with path.open("ab") as file:
            file.write(f"{line}\n".encode())
    except OSError:
        os.truncate(path, size)
        raise


def write_bytes(path: PathLike, content: bytes) -> None:
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
