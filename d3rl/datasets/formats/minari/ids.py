"""Finding a Minari dataset by its id, ``[namespace/]name-vN``, locally or on the hub."""

import os
import re
from pathlib import Path

from d3rl.datasets.formats import hub
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.minari import folder

_ID = re.compile(r"(\w[\w-]*/)*\w[\w-]*-v\d+")
_HUB_OWNER = "farama-minari"


def is_id(name: str) -> bool:
    """Return whether ``name`` has the form of a Minari id."""
    return _ID.fullmatch(name) is not None


def local_root() -> Path:
    """Return the folder in which Minari keeps its datasets."""
    return Path(os.environ.get("MINARI_DATASETS_PATH") or "~/.minari/datasets").expanduser()


def locate(name: str, request: Request) -> Path | None:
    """Return the ``data`` folder of a Minari id, or ``None`` if ``name`` is not such an id.

    A dataset that is not in the local root is downloaded into the hub's cache. It does not go into
    the local root, because Minari would mistake a partial download for a whole dataset.
    """
    if not is_id(name):
        return None
    if folder.recognises(data := local_root() / name / "data"):
        return data
    absent = f"Minari's folder {local_root()} has no {name}."
    if "/" not in name:
        raise FileNotFoundError(absent)
    try:
        return _download(name, request)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{absent} {error}") from error


def id_for(target: Path) -> str:
    """Return the id to store in a dataset that is saved at ``target``.

    Minari requires an id, and uses it as the dataset's path under its root.
    """
    root = local_root().resolve()
    name = target.relative_to(root).as_posix() if root in target.parents else target.name
    return name if is_id(name) else re.sub(r"\W", "_", target.name) + "-v0"


def _download(name: str, request: Request) -> Path:
    """Download the files that the requested episodes need, and return the ``data`` folder."""
    first, _, rest = name.partition("/")
    repo_id, data = f"{_HUB_OWNER}/{first}", f"{rest}/data"
    root = hub.download(repo_id, [f"{data}/{folder.METADATA}", f"{data}/{folder.MAIN_DATA}"])
    metadata = folder.read_metadata(root / data)
    if metadata["data_format"] == "hdf5":
        return root / data
    if request.episodes is None:
        return hub.download(repo_id, [f"{data}/*"]) / data
    numbers = request.chosen(metadata.get("total_episodes") or max(request.episodes) + 1)
    return hub.download(repo_id, [f"{data}/{number}/*" for number in numbers]) / data
