"""Finding a LeRobot dataset by its id, ``owner/name``, in local folders or on the hub."""

import fnmatch
import glob
import os
import re
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial
from pathlib import Path, PurePosixPath

from d3rl.core.notices import warn
from d3rl.datasets.formats import hub
from d3rl.datasets.formats.flaws import tolerates, way_out
from d3rl.datasets.formats.guards import FileError
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.lerobot.meta import INFO, VERSIONS, Meta
from d3rl.datasets.formats.lerobot.reader import Names, as_names
from d3rl.datasets.formats.lerobot.rows import Holders
from d3rl.types import PathLike

_ID = re.compile(r"\w[\w.-]*/\w[\w.-]*")
_MARK_OF_A_DOWNLOAD = ".cache/huggingface"


@dataclass(frozen=True)
class _Needs:
    """The files that a request needs. ``observed`` names the cameras, or is empty for all."""

    request: Request
    observed: list[str]

    def missing(self, meta: Meta, exists: Callable[[str], object] = bool) -> list[list[str]]:
        """Return, for each episode that lacks files in a local copy, their names in the metadata.

        Cameras for which ``exists(name)`` is false are ignored. By default, all cameras count.
        """
        cameras = [
            n for n in meta.videos if (n in self.observed or not self.observed) and exists(n)
        ]
        holders, missing = Holders(meta), []
        for episode in meta.with_frames(self.request.episodes):
            videos = (file for camera in cameras for file in meta.video_files([episode], camera))
            files = [] if holders.find(episode) else [meta.data_file(episode)]
            missing.append(files + [file for file in videos if not meta.path(file).is_file()])
        return list(filter(None, missing))

    def can_do_without(self, meta: Meta, missing: list[list[str]]) -> bool:
        """Return whether the episodes that lack files may be left out."""
        total = len(meta.chosen(self.request.episodes))
        return tolerates(self.request.skip_flawed, len(missing), total)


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
    needs = _Needs(request, as_names(observations))
    folder = _home() / name if root is None else Path(root).expanduser()
    if not (folder / INFO).is_file() and (folder / name / INFO).is_file():
        folder /= name
    held = _readable(folder)
    is_wanted = revision is None or (held is not None and revision == held.version)
    if root is None and not (is_wanted and (folder / "meta").is_dir()):
        return _complete(name, revision, None, _cached(name, revision), needs)
    if held and revision in VERSIONS and revision != held.version:
        warn(f"{folder} holds {held.version}, and is read in place of {revision}.")
    if (folder / "meta").is_dir() and not (folder / _MARK_OF_A_DOWNLOAD).is_dir():
        return folder  # this is the user's own dataset, so never add files from the hub to it
    return _complete(name, revision, folder, [held] if held else [], needs)


def _complete(
    repo_id: str, revision: str | None, into: Path | None, copies: list[Meta], needs: _Needs
) -> Path:
    """Return the folder of the first local copy that has all the wanted files.

    If no copy has them all, download the missing files to ``into``, or else to the cache.
    """
    # A copy that does not list all its episodes may have got only a part of the metadata.
    listing = [copy for copy in copies if not copy.unlisted]
    if whole := next((copy for copy in listing if not needs.missing(copy)), None):
        return whole.root
    # Keep the metadata that the folder already has, and download files of the same version.
    held = copies[0] if into and copies else None
    download = partial(hub.download, repo_id, cache_dir=_home() / "hub", local_dir=into)
    try:
        revision = revision or _tag(repo_id, [held.version] if held else VERSIONS)
        meta = held if held and listing else Meta(download(["meta/*"], revision))
        available = set(hub.files(repo_id, revision))
    except FileNotFoundError:
        # The hub is unavailable, so accept a copy that lacks only whole cameras or a few episodes.
        for copy in copies:
            if needs.can_do_without(copy, needs.missing(copy, copy.has_files)):
                return copy.root
        raise

    def fetch(files: list[str]) -> None:
        if files:
            download(_patterns(files, available), revision)

    def is_on_hub(camera: str) -> bool:
        return not available.isdisjoint(meta.video_files(meta.with_frames(None), camera))

    named = {file for files in needs.missing(meta, is_on_hub) for file in files}
    fetch(sorted(file for file in named & available if not meta.path(file).is_file()))
    _fetch_misplaced_rows(meta, needs, available, fetch)
    missing = needs.missing(meta, is_on_hub)
    lost = [file for files in missing for file in files if file not in available]
    if lost and not needs.can_do_without(meta, missing):
        raise FileNotFoundError(
            f"The file {lost[0]} is missing from {repo_id} on the hub. {way_out()}"
        )
    return meta.root


def _fetch_misplaced_rows(
    meta: Meta, needs: _Needs, available: set[str], fetch: Callable[[list[str]], None]
) -> None:
    """Fetch further data files until no episode lacks its rows, or until there are no more.

    The rows are usually in the file after the named one, so the search starts there. It fetches
    twice as many files each time, which keeps both the calls and the needless files few.
    """
    data = [] if meta.is_v2 else fnmatch.filter(available, Holders.PATTERN)
    others, count = [file for file in data if not meta.path(file).is_file()], 1
    while others and (missing := needs.missing(meta, lambda camera: False)):
        named = missing[0][0]
        others.sort(key=lambda file: (file < named, file))
        fetch(others[:count])
        others, count = others[count:], 2 * count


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
    names = [revision] if revision else [*VERSIONS, "main"]
    refs = [repository / "refs" / name for name in names]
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
