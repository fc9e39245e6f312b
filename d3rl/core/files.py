"""Writes that leave either the old file or the whole new one."""

import errno
import os
import re
import shutil
import uuid
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from d3rl.types import PathLike

_PARTIAL = re.compile(r"\.([0-9a-f]{32})(\.lock)?\.partial")
_NO_ROOM = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_NOT_ALLOWED = (errno.EACCES, errno.EROFS)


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
    remove_stale_partials(parent)
    name = uuid.uuid4().hex
    temporary, lock = _partial_and_lock(parent, name)
    # In plain sight, should a kill come between the two renames that replace a folder.
    old = target.with_name(f"{target.name[:100]}.replaced-{name[:8]}")
    hold = None
    try:
        with suppress(NotImplementedError):  # without locks, nothing is taken for stale either
            hold = try_to_lock(lock)
        yield temporary
        for path in filter(Path.is_file, (temporary, *temporary.rglob("*"))):
            with path.open("rb+") as file:
                os.fsync(file.fileno())
        target.parent.mkdir(parents=True, exist_ok=True)
        if target.exists() and (target.is_dir() or temporary.is_dir()):
            target.replace(old)  # only a file can be renamed over another
        temporary.replace(target)
    except OSError as error:
        if error.errno in _NO_ROOM:
            advice = f"There is no room for {target}. Nothing was changed: free some, and try again"
        elif error.errno in _NOT_ALLOWED and name in str(error):
            advice = f"Cannot write {target}, as its folder is read-only. Choose another folder"
        else:
            raise
        raise OSError(error.errno, advice) from error
    finally:
        if old.exists() and not target.exists():
            old.replace(target)
        remove(temporary)
        if old.exists():
            remove(old.replace(temporary))  # never half of it under a name that looks whole
        if hold:
            hold.close()
        remove(lock)


def remove_stale_partials(folder: Path) -> None:
    """Remove what killed writers left in ``folder``. A living writer holds its partial's lock."""
    matches = (_PARTIAL.fullmatch(path.name) for path in folder.glob(".*.partial"))
    for name in {match[1] for match in matches if match}:
        partial, lock = _partial_and_lock(folder, name)
        with suppress(OSError, NotImplementedError):  # it may be another user's
            if hold := try_to_lock(lock):
                with hold:
                    remove(partial)
                remove(lock)


def try_to_lock(path: Path) -> ExitStack | None:
    """Lock ``path`` until the result is closed or this process ends. ``None`` if it is taken."""
    import filelock

    hold = ExitStack()
    try:
        hold.enter_context(filelock.FileLock(path, timeout=0, thread_local=False))
    except filelock.Timeout:
        return None
    return hold


def _partial_and_lock(folder: Path, name: str) -> tuple[Path, Path]:
    return folder / f".{name}.partial", folder / f".{name}.lock.partial"


def remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():  # on a read-only disk, unlinking fails even for a missing file
        path.unlink(missing_ok=True)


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
