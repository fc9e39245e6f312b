"""Creates HDF5 files so that a full disk gives one ordinary error."""

import io
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    import h5py


class _PatientFile(io.FileIO):
    """A file that stores its first write error instead of raising it.

    HDF5 cannot even close a file after a write has failed, so the error is raised after closing.
    """

    error: OSError | None = None

    def write(self, data: Any) -> int:
        rest = memoryview(data).cast("B")
        size = len(rest)
        try:
            while rest and not self.error:
                rest = rest[super().write(rest) :]
        except OSError as error:
            self.error = error
        return size

    def truncate(self, size: int | None = None) -> int:
        try:
            return super().truncate(size)
        except OSError as error:
            self.error = self.error or error
            return 0


@contextmanager
def new_hdf5(path: Path) -> Iterator["h5py.File"]:
    """Yield ``h5py.File(path, "w")``. A failed write raises one ``OSError`` when the block ends."""
    import h5py

    with _PatientFile(path, "w+") as raw:
        try:
            with h5py.File(raw, "w") as file:
                yield file
        finally:
            if raw.error:
                raise raw.error
