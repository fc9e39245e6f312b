"""Minari's datasets, in HDF5, Arrow or Parquet. docs/minari.md describes what is kept."""

from d3rl.formats.minari.folder import recognises
from d3rl.formats.minari.ids import locate
from d3rl.formats.minari.reader import read
from d3rl.formats.minari.writer import write

__all__ = ["locate", "read", "recognises", "write"]
