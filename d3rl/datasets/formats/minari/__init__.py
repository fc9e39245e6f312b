"""Minari's datasets, in HDF5, Arrow or Parquet. docs/minari.md describes what is kept."""

from pathlib import Path

from d3rl.datasets.formats.minari.folder import recognises as recognises
from d3rl.datasets.formats.minari.ids import locate as locate
from d3rl.datasets.formats.minari.reader import read as read
from d3rl.datasets.formats.minari.writer import write as write


def folder_of_files(path: Path) -> Path:
    return path.parent if path.is_file() else path
