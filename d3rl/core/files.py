"""Atomic writes, which leave either the old file or the complete new one, and file locks.

A writer fills a hidden ``.partial`` path next to its target, and then renames it. The writer holds
a lock meanwhile, so that others can tell its partial file from one that a killed process left.
"""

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


def cache_folder(chosen: PathLike | None = None) -> Path:
    """Return the folder of d3rl's caches: ``chosen``, ``$D3RL_CACHE`` or ``~/.cache/d3rl``."""
    return Path(chosen or os.environ.get("D3RL_CACHE") or "~/.cache/d3rl").expanduser()


@contextmanager
def atomic_path(path: PathLike) -> Iterator[Path]:
    """Yield a temporary path to write a file to. On success the file is renamed to ``path``.

    The folder of ``path`` must exist. The file is flushed to disk before it is renamed.
    """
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
    """Yield a temporary path for a file or a folder, which replaces ``target`` on success.

    The old ``target`` may also be a file or a folder. Missing parent folders are created only after
    the write has succeeded.
    """
    parent = next(folder for folder in target.parents if folder.is_dir())
    remove_stale_partials(parent)
    name = uuid.uuid4().hex
    temporary, lock = _partial_and_lock(parent, name)
    # Replacing a folder takes two renames. If the process is killed between them, the user can
    # find the old folder under this visible name.
    old = target.with_name(f"{target.name[:100]}.replaced-{name[:8]}")
    hold = None
    try:
        # On a file system without locks, no other writer can remove this partial as stale.
        with suppress(NotImplementedError):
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
            advice = f"There is no room for {target}. Nothing was changed. Free some space first"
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
            # Rename it first, so that a half-deleted folder never has a visible name.
            remove(old.replace(temporary))
        if hold:
            hold.close()
        remove(lock)


def remove_stale_partials(folder: Path) -> None:
    """Remove the partial files in ``folder`` whose writers have died and released their locks."""
    matches = (_PARTIAL.fullmatch(path.name) for path in folder.glob(".*.partial"))
    for name in {match[1] for match in matches if match}:
        partial, lock = _partial_and_lock(folder, name)
        with suppress(OSError, NotImplementedError):  # the file may belong to another user
            if hold := try_to_lock(lock):
                with hold:
                    remove(partial)
                remove(lock)


def try_to_lock(path: Path) -> ExitStack | None:
    """Lock ``path`` and return the held lock, or ``None`` if the lock is already taken.

    The lock lasts until the result is closed or this process ends.
    """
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
    """Delete the file or folder ``path``, if it exists."""
    if path.is_dir():
        shutil.rmtree(path)
    elif path.exists():  # on a read-only disk, unlinking fails even for a missing file
        path.unlink(missing_ok=True)


def append_line(path: Path, line: str, header: str = "") -> None:
    """Append ``line`` and a newline to ``path``. A failed write leaves the file as it was.

    If the file does not exist, it is created and begins with ``header``.
    """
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
    """Write ``content`` to ``path`` atomically."""
    with atomic_path(path) as temporary:
        temporary.write_bytes(content)
