"""Minari's datasets, stored as HDF5, Arrow or Parquet. docs/minari.md says what is kept."""

from pathlib import Path

from d3rl.datasets.formats.minari.folder import recognises as recognises
from d3rl.datasets.formats.minari.ids import locate as locate
from d3rl.datasets.formats.minari.reader import read as read
from d3rl.datasets.formats.minari.writer import write as write


def folder_of_files(path: Path) -> Path:
    """Return the folder with all the files that reading ``path`` may open."""
    return path.parent if path.is_file() else path
