"""Opening a data frame, rows, or any file or folder that holds a table, as a ``Frame``."""

import mmap
import os
import re
from collections.abc import Callable, Collection, Iterable
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any
from zipfile import ZipFile

import pyarrow as pa
import pyarrow.parquet

from d3rl.core.rules import one_of, optional
from d3rl.datasets.formats import array_files, guards
from d3rl.datasets.formats.table import arrays, delimited, json_tables, packed, text
from d3rl.datasets.formats.table.arrow import as_arrow, simplified
from d3rl.datasets.formats.table.frame import Frame

# The first bytes of each kind of file that is not text.
_PARQUET, _FEATHER, _ARROW_STREAM = b"PAR1", b"ARROW1", b"\xff{4}"
_HDF5, _ZIP, _XLS = b"\x89HDF", b"PK\x03\x04", b"\xd0\xcf\x11\xe0"
_PICKLE = b"\x80[\x02-\x05]|\x93NUMPY.{4,20}'\\|O'"
SIGNATURES = b"|".join([_PARQUET, _FEATHER, _PICKLE])  # these need no suffix to be recognised
_RLLIB_PICKLE = "BCJNG"  # how LZ4 begins in Base64


def open_frame(
    source: Any,
    expected: Collection[str],
    decimal: str | None,
    encoding: str | None,
    sheet: str | int | None = None,
) -> Frame:
    """Return a data frame, rows, or the table at a path, as a ``Frame``.

    ``expected`` holds likely column names, which help to find a file's header and sheet. A table
    in memory may have rows that are all empty.
    """
    optional(one_of(".", ",")).check("decimal", decimal)
    if is_path := isinstance(source, (str, os.PathLike)):
        frame = _Opener(expected, decimal, encoding, sheet).path(Path(source).expanduser())
        _refuse_pickled_columns(frame)
        frame = arrays.without_trajectory_rows(frame)
    else:
        frame = Frame.of(as_arrow(source))
    frame = replace(
        frame, table=simplified(frame.table), decimals=replace(frame.decimals, mark=decimal)
    )
    if not len(frame.without_empty_rows() if is_path else frame):
        raise ValueError("the table has no rows.")
    return frame


@dataclass(frozen=True)
class _Opener:
    """Opens a file by what its bytes are, whatever its name."""

    expected: Collection[str]
    decimal: str | None
    encoding: str | None
    sheet: str | int | None

    def path(self, path: Path) -> Frame:
        if (path / "_delta_log").is_dir():
            raise ValueError(
                "it is a Delta Lake table, whose files also hold rows that were deleted. Pass "
                "DeltaTable(path).to_pyarrow_table() to d3rl.datasets.from_table."
            )
        if path.is_dir():
            names = (name for name in packed.files_in(path) if (path / name).stat().st_size)
            return self._parts(names, lambda name: _mapped(path / name))
        return self._file(_mapped(path), may_be_an_archive=True)

    def _file(self, content: Any, may_be_an_archive: bool = False) -> Frame:
        content = packed.decompressed(content)
        file = pa.BufferReader(pa.py_buffer(content))

        def starts(signature: bytes) -> bool:
            return bool(re.match(signature, content, re.DOTALL))

        if starts(_PICKLE):
            raise ValueError(f"it is {array_files.PICKLE}")
        if starts(_PARQUET):
            parquet = pyarrow.parquet.ParquetFile(file)
            guards.check_memory([parquet.metadata.num_rows, len(parquet.schema)], 8, "the table")
            return Frame.of(parquet.read())
        if starts(_FEATHER):
            return Frame.of(pa.ipc.open_file(file).read_all())
        if starts(_ARROW_STREAM):
            return Frame.of(pa.ipc.open_stream(file).read_all())
        if starts(_HDF5):
            return arrays.read(file)
        if starts(_XLS):
            return self._workbook(file)
        if starts(_ZIP):
            return self._zip(file, may_be_an_archive)
        content = text.as_utf8(content, self.encoding)
        if starts(json_tables.START):
            return json_tables.read(bytes(content), self.expected)
        return delimited.read(content, self.expected)

    def _zip(self, file: pa.BufferReader, may_be_an_archive: bool) -> Frame:
        with ZipFile(file) as archive:
            names = [member.filename for member in archive.infolist() if member.file_size]
            if any(name.endswith("/data.pkl") for name in names):  # torch.save
                raise ValueError(f"it is {array_files.PICKLE}")
            if any(name.endswith(".npy") for name in names):
                return arrays.read(file)
            packed.check_archive(archive)
            if {"[Content_Types].xml", "content.xml"} & {*names}:
                return self._workbook(file)
            if not may_be_an_archive:
                raise ValueError("it is an archive among other files. Unpack it first.")
            return self._parts(filter(packed.is_part, names), archive.read)

    def _workbook(self, file: pa.BufferReader) -> Frame:
        from d3rl.datasets.formats.table import sheets  # it imports the library for workbooks

        file.seek(0)
        return sheets.read(file, self.expected, self.decimal, self.sheet)

    def _parts(self, names: Iterable[str], content_of: Callable[[str], Any]) -> Frame:
        """Return the files at the relative paths ``names`` as one table."""
        frames = {}
        for name in packed.in_order(names):
            with guards.prefixed(f"in {name}, "):
                frames[name] = self._file(content_of(name)).with_cells(packed.partition_of(name))
        if not frames:
            raise ValueError("it has no file that could hold a table.")
        return Frame.joined(frames)


def _mapped(path: Path) -> mmap.mmap:
    with guards.check_file(path).open("rb") as file:
        return mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)


def _refuse_pickled_columns(frame: Frame) -> None:
    for position in frame.matches(["obs", "new_obs"]) if len(frame) else ():
        if str(frame.table.column(position)[0]).startswith(_RLLIB_PICKLE):
            raise ValueError(
                f"RLlib compressed the column {frame.names[position]!r} as a pickle, which d3rl "
                "never opens, because that can run any code. Record the data with "
                "output_compress_columns=[]."
            )
