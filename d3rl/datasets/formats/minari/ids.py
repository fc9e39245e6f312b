"""Finding a Minari dataset locally or on the hub, by its id ``[hf://owner/][namespace/]name-vN``."""

import os
import re
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from d3rl.datasets.formats import hub
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.minari import folder

_ID = re.compile(r"(?:(?P<remote>hf://[\w.-]+)/)?(?P<path>(\w[\w-]*/)*\w[\w-]*-v\d+)")
_USUAL_REMOTE = "hf://farama-minari"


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
    if (parts := _ID.fullmatch(name)) is None:
        return None
    if parts["remote"]:  # a local dataset of the same name may be another owner's
        return _get(parts["remote"], parts["path"], request)
    if folder.recognises(data := local_root() / name / "data"):
        return data
    absent = f"Minari's folder {local_root()} has no {name}."
    remote = os.environ.get("MINARI_REMOTE") or _USUAL_REMOTE
    if remote == _USUAL_REMOTE and "/" not in name:  # all of its datasets have a namespace
        raise FileNotFoundError(absent)
    try:
        return _get(remote, name, request)
    except FileNotFoundError as error:
        raise FileNotFoundError(f"{absent} {error}") from error


def id_for(target: Path) -> str:
    """Return the id to store in a dataset that is saved at ``target``.

    Minari requires an id, and uses it as the dataset's path under its root.
    """
    root = local_root().resolve()
    name = target.relative_to(root).as_posix() if root in target.parents else target.name
    return name if is_id(name) else re.sub(r"\W", "_", target.name) + "-v0"


def _get(remote: str, name: str, request: Request) -> Path:
    """Return the dataset's ``data`` folder in the hub's cache."""
    if not remote.startswith("hf://"):
        raise FileNotFoundError(
            f"MINARI_REMOTE is {remote}, but d3rl downloads only from hf://OWNER. "
            f"Run: minari download {name}"
        )
    first, _, rest = name.partition("/")
    repo_id, data = (
        f"{remote.removeprefix('hf://').strip('/')}/{first}",
        PurePosixPath(rest, "data"),
    )
    try:
        return _download(repo_id, data, request)
    except hub.UnreachableError:
        # Offline, the client looks only at the newest commit that any dataset of the repository
        # was downloaded from.
        for snapshot in hub.snapshots(repo_id):
            if (snapshot / data).is_dir():
                with suppress(FileNotFoundError):
                    return _download(repo_id, data, request, snapshot.name)
        raise


def _download(
    repo_id: str, data: PurePosixPath, request: Request, commit: str | None = None
) -> Path:
    """Download the files that the requested episodes need, and return the ``data`` folder."""
    download = partial(hub.download, repo_id, revision=commit)
    root = download([f"{data}/{folder.METADATA}", f"{data}/{folder.MAIN_DATA}"])
    metadata = folder.read_metadata(root / data)
    if metadata["data_format"] == "hdf5":
        return root / data
    if request.episodes is None:
        return download([f"{data}/*"]) / data
    numbers = request.chosen(metadata.get("total_episodes") or max(request.episodes) + 1)
    return download([f"{data}/{number}/*" for number in numbers]) / data
