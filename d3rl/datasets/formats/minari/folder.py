"""Finding the ``data`` folder of a Minari dataset, and reading its metadata."""

from pathlib import Path
from typing import Any

import h5py
import numpy as np

from d3rl.core.rules import INDEX, one_of, optional
from d3rl.datasets.formats import guards

METADATA = "metadata.json"
MAIN_DATA = "main_data.hdf5"
OWN_KEY = "d3rl"  # the metadata key under which d3rl stores what Minari has no field for

_DEEPEST_ID = 4  # how many folders deep to search for datasets


def recognises(path: Path) -> bool:
    """Return whether ``path`` is part of a Minari dataset, or a folder that contains any."""
    return bool(_data_folders(path))


def data_folder(path: Path) -> Path:
    """Return the dataset's ``data`` folder.

    ``path`` may be the dataset's folder, its ``data`` folder, a file in ``data``, or a folder that
    contains exactly one dataset.
    """
    found = _data_folders(path)
    if not found:
        raise ValueError(f"it holds no Minari dataset: there is no data/{METADATA}.")
    if len(found) > 1:
        ids = sorted(folder.parent.relative_to(path).as_posix() for folder in found)
        raise ValueError(f"it holds {len(ids)} Minari datasets. Choose one, such as {ids[:8]}.")
    return found[0]


def read_metadata(folder: Path) -> dict[str, Any]:
    """Return the validated metadata of a ``data`` folder.

    Before version 0.5, Minari stored the metadata as attributes of the HDF5 file.
    """
    path = folder / METADATA if (folder / METADATA).exists() else folder / MAIN_DATA
    with guards.blaming(path):
        if path.name == METADATA:
            metadata = guards.read_json(path)
        else:
            with h5py.File(guards.check_file(path), "r") as file:
                metadata = {key: _plain(value) for key, value in file.attrs.items()}
        if not isinstance(metadata, dict) or not isinstance(metadata.get(OWN_KEY, {}), dict):
            raise ValueError("it must hold a JSON object, as Minari writes it.")
        metadata.setdefault("data_format", "hdf5")
        one_of("hdf5", "arrow", "parquet").check("data_format", metadata["data_format"])
        for name in ("total_episodes", "total_steps"):
            optional(INDEX).check(name, metadata.get(name))
    return metadata


def embedded(metadata: dict[str, Any], name: str) -> Any:
    """Return ``metadata[name]``, parsed if it is JSON inside a string, or ``None`` if absent."""
    value = metadata.get(name)
    with guards.prefixed(f"its {name} cannot be read: "):
        return guards.parse_json(value) if isinstance(value, str) else value


def _data_folders(path: Path) -> list[Path]:
    if path.is_file():
        return [path.parent] if path.name in (METADATA, MAIN_DATA) and _is_data(path.parent) else []
    if _is_data(path):
        return [path]
    if _is_data(path / "data"):
        return [path / "data"]
    if (path / "meta").is_dir():  # a LeRobot dataset, which may have too many files to search
        return []
    patterns = (f"{'*/' * depth}data" for depth in range(1, _DEEPEST_ID + 1))
    folders = (folder for pattern in patterns for folder in path.glob(pattern))
    visible = (f for f in folders if not any(p[0] == "." for p in f.relative_to(path).parts))
    return list(filter(_is_data, visible))


def _is_data(folder: Path) -> bool:
    if not (folder / METADATA).is_file():
        return (folder / MAIN_DATA).is_file()
    return folder.resolve().name == "data" or any((folder / n).exists() for n in (MAIN_DATA, "0"))


def _plain(attribute: Any) -> Any:
    array = np.asarray(attribute)
    return (array if array.dtype.kind in "biuf" else array.astype(str)).tolist()
