"""Minari's datasets, in HDF5, Arrow or Parquet. docs/minari.md describes what is kept."""

from pathlib import Path

from d3rl.formats.minari.folder import recognises
from d3rl.formats.minari.ids import locate
from d3rl.formats.minari.reader import read
from d3rl.formats.minari.writer import write

__all__ = ["folder_of_files", "locate", "read", "recognises", "write"]


def folder_of_files(path: Path) -> Path:
    return path.parent if path.is_file() else path
