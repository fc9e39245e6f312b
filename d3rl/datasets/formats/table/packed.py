"""Unpacking compressed files, and finding the parts of a table in a folder or a zip archive."""

import bz2
import gzip
import lzma
import os
import re
from collections.abc import Callable, Iterable, Iterator
from pathlib import Path, PurePosixPath
from typing import Any
from urllib.parse import unquote
from zipfile import ZipFile

import pyarrow as pa

from d3rl.core import limits
from d3rl.datasets.formats import guards

_DECOMPRESSORS: dict[bytes, Callable[[Any], Any]] = {
    rb"\x1f\x8b": gzip.open,
    rb"BZh\d1AY": bz2.open,
    rb"\xfd7zXZ": lzma.open,
    rb"\x28\xb5\x2f\xfd": lambda file: pa.CompressedInputStream(file, "zstd"),
}
# What Spark, macOS, Hugging Face's datasets and people put beside the parts of a table.
_BESIDE = re.compile(r"[._].*|(readme|licen[cs]e).*|.*\.md|(dataset_info|state)\.json", re.I)
_CHUNK_BYTES = 1 << 22


def decompressed(content: Any) -> Any:
    """Return the bytes of a file, decompressed if they are gzip, bzip2, xz or Zstandard."""
    found = [opener for magic, opener in _DECOMPRESSORS.items() if re.match(magic, content)]
    if not found:
        return content
    source, chunks = pa.BufferReader(pa.py_buffer(content)), []
    with found[0](source) as stream:
        while chunk := stream.read(_CHUNK_BYTES):
            chunks.append(chunk)
            check_expansion(source.tell(), len(chunks) * _CHUNK_BYTES)
    return b"".join(chunks)


def check_archive(archive: ZipFile) -> None:
    """Raise a ``ValueError`` if the members of a zip archive expand beyond the limit."""
    sizes = [(member.compress_size, member.file_size) for member in archive.infolist()]
    check_expansion(sum(packed for packed, _ in sizes), sum(size for _, size in sizes))


def check_expansion(packed: int, size: int) -> None:
    """Raise a ``ValueError`` if ``packed`` bytes may not expand to ``size`` bytes."""
    if size > max(limits.MAX_FREE_EXPANSION_BYTES, limits.MAX_EXPANSION_RATIO * packed):
        raise ValueError(
            f"it expands to more than {limits.MAX_EXPANSION_RATIO} times its size, which is the "
            "limit for a compressed file. If it really holds such a table, unpack it first."
        )
    guards.check_memory([size], 1, "the compressed file")


def files_in(folder: Path) -> Iterator[str]:
    """Yield the relative path of each file under ``folder`` that may be a part of a table."""
    for parent, folders, files in os.walk(folder):
        folders[:] = filter(is_part, folders)
        yield from (Path(parent, f).relative_to(folder).as_posix() for f in filter(is_part, files))


def is_part(path: str) -> bool:
    """Return whether a relative path may belong to a table, unlike ``_SUCCESS`` or a README."""
    return not any(_BESIDE.fullmatch(n) and "=" not in n for n in PurePosixPath(path).parts)


def in_order(paths: Iterable[str]) -> list[str]:
    """Return the paths sorted so that ``part-9`` comes before ``part-10``."""
    return sorted(paths, key=lambda path: re.sub(r"\d+", lambda n: n[0].zfill(20), path))


def partition_of(path: str) -> dict[str, str | None]:
    """Return the cells that a path such as ``ward=north/part-0.parquet`` gives to all its rows."""
    pairs = (name.split("=", 1) for name in PurePosixPath(path).parent.parts if "=" in name)
    return {unquote(k): None if v == "__HIVE_DEFAULT_PARTITION__" else unquote(v) for k, v in pairs}
