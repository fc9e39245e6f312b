"""Finding a LeRobot dataset by its id, ``owner/name``, in local folders or on the hub."""

import glob
import os
import re
from collections import Counter
from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from pathlib import Path, PurePosixPath

from d3rl.core.notices import warn
from d3rl.datasets.formats import hub
from d3rl.datasets.formats.guards import FileError
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.lerobot.meta import INFO, VERSIONS, Meta
from d3rl.datasets.formats.lerobot.reader import Names, as_names
from d3rl.types import PathLike

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MARK_OF_A_DOWNLOAD = ".cache/huggingface"


def locate(
    name: str,
    request: Request,
    *,
    root: PathLike | None = None,
    revision: str | None = None,
    observations: Names = None,
) -> Path | None:
    """Return a folder that has the requested episodes' files, downloading any that are missing.

    Return ``None`` if ``name`` is not of the form ``owner/name``.

    Args:
        root: The dataset's own folder; by default lerobot's local folder or the hub's cache.
        revision: A branch, tag or commit; by default the tag of the newest format version.
        observations: If given, the videos of other cameras are not downloaded.
    """
    if not _ID.fullmatch(name):
        return None
    wanted = _Wanted(request.episodes, as_names(observations))
    folder = _home() / name if root is None else Path(root).expanduser()
    if not (folder / INFO).is_file() and (folder / name / INFO).is_file():
        folder /= name
    held = _readable(folder)
    is_wanted = revision is None or (held is not None and revision == held.version)
    if root is None and not (is_wanted and (folder / "meta").is_dir()):
        return _complete(name, revision, None, _cached(name, revision), wanted)
    if held and revision in VERSIONS and revision != held.version:
        warn(f"{folder} holds {held.version}, and is read in place of {revision}.")
    if (folder / "meta").is_dir() and not (folder / _MARK_OF_A_DOWNLOAD).is_dir():
        return folder  # this is the user's own dataset, so never add files from the hub to it
    return _complete(name, revision, folder, [held] if held else [], wanted)


def _complete(
    repo_id: str, revision: str | None, into: Path | None, copies: list[Meta], wanted: "_Wanted"
) -> Path:
    """Return the folder of the first local copy that has all the wanted files.

    If no copy has them all, download the missing files to ``into``, or else to the cache.
    """
    if whole := [copy for copy in copies if not wanted.missing(copy)]:
        return whole[0].root
    # Keep the metadata that the folder already has, and download files of the same version.
    meta = copies[0] if into and copies else None
    download = partial(hub.download, repo_id, cache_dir=_home() / "hub", local_dir=into)
    try:
        revision = revision or _tag(repo_id, [meta.version] if meta else VERSIONS)
        meta = meta or Meta(download(["meta/*"], revision))
        available = set(hub.files(repo_id, revision))
    except FileNotFoundError:
        # The hub is unavailable, so accept a copy that lacks only whole cameras.
        if usable := [copy for copy in copies if not wanted.missing(copy, present_only=True)]:
            return usable[0].root
        raise
    patterns = _patterns(wanted.to_fetch(repo_id, meta, available), available)
    return download(patterns, revision) if patterns else meta.root


class _Wanted:
    """Works out which files the requested episodes and observations need."""

    def __init__(self, episodes: Sequence[int] | None, observations: list[str]) -> None:
        self._episodes, self._observations = episodes, observations

    def missing(self, meta: Meta, present_only: bool = False) -> list[str]:
        """Return the needed files that a local copy lacks.

        If ``present_only`` is true, cameras without any local video are ignored.
        """
        cameras = [name for name in self._cameras(meta) if not present_only or meta.has_files(name)]
        return self._absent(meta, cameras)

    def to_fetch(self, repo_id: str, meta: Meta, available: set[str]) -> list[str]:
        """Return the files to download, given the files that are ``available`` on the hub."""
        everything = meta.chosen(None)
        cameras = [c for c in self._cameras(meta) if available & {*meta.files(everything, c)}]
        files = self._absent(meta, cameras)
        if lost := [file for file in files if file not in available]:
            raise FileNotFoundError(f"The file {lost[0]} is missing from {repo_id} on the hub.")
        return files

    def _cameras(self, meta: Meta) -> list[str]:
        cameras = filter(meta.names_files, meta.videos)
        return [name for name in cameras if name in self._observations or not self._observations]

    def _absent(self, meta: Meta, cameras: list[str]) -> list[str]:
        episodes = meta.chosen(self._episodes)
        files = (file for camera in (None, *cameras) for file in meta.files(episodes, camera))
        return [file for file in files if not meta.path(file).is_file()]


def _home() -> Path:
    """Return the folder in which lerobot keeps its datasets."""
    cache = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache")
    hugging_face = Path(os.environ.get("HF_HOME") or cache / "huggingface")
    return Path(os.environ.get("HF_LEROBOT_HOME") or hugging_face / "lerobot").expanduser()


def _readable(folder: Path) -> Meta | None:
    """Return the folder's metadata, or ``None`` if it cannot be read.

    Incomplete metadata is not an error, so that an interrupted download can resume.
    """
    with suppress(FileNotFoundError, FileError):
        return Meta(folder)
    return None


def _cached(repo_id: str, revision: str | None) -> list[Meta]:
    """Return the metadata of each copy in the hub's cache, without using ``huggingface_hub``."""
    repository = _home() / "hub" / f"datasets--{repo_id.replace('/', '--')}"
    refs = [
        repository / "refs" / name for name in ([revision] if revision else [*VERSIONS, "main"])
    ]
    commits = (ref.read_text().strip() if ref.is_file() else ref.name for ref in refs)
    return [meta for commit in commits if (meta := _readable(repository / "snapshots" / commit))]


def _tag(repo_id: str, versions: Sequence[str]) -> str:
    """Return the first of ``versions`` that is a tag or branch on the hub, or else ``main``."""
    refs = hub.refs(repo_id)
    return next((version for version in versions if version in refs), "main")


def _patterns(files: list[str], available: set[str]) -> list[str]:
    """Return download patterns for ``files``, with a single pattern for each complete folder.

    Few patterns are faster, because the client tries every pattern on every file.
    """
    folders = [str(PurePosixPath(file).parent) for file in files]
    totals = Counter(str(folder) for file in available for folder in PurePosixPath(file).parents)
    whole = {folder for folder, count in Counter(folders).items() if count == totals[folder]}
    patterns = (
        f"{glob.escape(folder)}/*" if folder in whole else glob.escape(file)
        for file, folder in zip(files, folders, strict=True)
    )
    return list(dict.fromkeys(patterns))
