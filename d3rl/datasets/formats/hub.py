"""Access to datasets on the Hugging Face hub, through ``huggingface_hub`` and its settings.

If a dataset is unavailable for any reason, a ``FileNotFoundError`` gives that reason.
"""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from d3rl.core.extras import MissingExtraError, require


class UnreachableError(FileNotFoundError):
    """The hub could not be asked, so it may still have what was wanted."""


def refs(repo_id: str) -> list[str]:
    """Return the names of the repository's branches and tags. This needs a connection."""
    with _client(repo_id) as client:
        found = client.HfApi().list_repo_refs(repo_id, repo_type="dataset")
        return [ref.name for ref in (*found.branches, *found.tags)]


def files(repo_id: str, revision: str | None = None) -> list[str]:
    """Return the path of every file in the repository. This needs a connection."""
    with _client(repo_id, revision) as client:
        return list(client.HfApi().list_repo_files(repo_id, revision=revision, repo_type="dataset"))


def download(
    repo_id: str,
    patterns: Sequence[str],
    revision: str | None = None,
    *,
    cache_dir: Path | None = None,
    local_dir: Path | None = None,
) -> Path:
    """Download the files that match, and return the local folder of the repository's root.

    The files go into ``local_dir``, or else into the cache. Files that are already there can be
    used without a connection. It is an error if no file matches.

    Args:
        patterns: Glob patterns, in which ``*`` also matches slashes. Use ``glob.escape`` for a
            literal path.
    """
    with _client(repo_id, revision) as client:
        folder = Path(
            client.snapshot_download(
                repo_id,
                repo_type="dataset",
                revision=revision,
                allow_patterns=list(patterns),
                cache_dir=cache_dir,
                local_dir=local_dir,
            )
        )
    present = (path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file())
    if not any(fnmatchcase(name, pattern) for name in present for pattern in patterns):
        # The client hides a failed connection if the folder is not empty. This call reports it.
        refs(repo_id)
        raise FileNotFoundError(f"The hub's dataset {repo_id} has no file {patterns[0]}.")
    return folder


def snapshots(repo_id: str) -> list[Path]:
    """Return the repository's folders in the cache, newest first. Their names are commits."""
    with _client(repo_id) as client:
        cached = Path(client.constants.HF_HUB_CACHE, "--".join(["datasets", *repo_id.split("/")]))
    return sorted(cached.glob("snapshots/*"), key=lambda path: path.stat().st_mtime, reverse=True)


@contextmanager
def _client(repo_id: str, revision: str | None = None) -> Iterator[Any]:
    """Yield the ``huggingface_hub`` module, and turn its errors into ``FileNotFoundError``."""
    try:
        client = require("huggingface_hub", "hub")
    except MissingExtraError as error:
        raise FileNotFoundError(f"{repo_id} was not looked for on the hub. {error}") from error
    try:
        yield client
    except Exception as error:  # the classes of network errors change with the client's version
        if reason := _refusal(client.errors, error, revision):
            raise FileNotFoundError(f"Cannot get {repo_id} from the hub: {reason}") from error
        if reason := _outage(client, error):
            raise UnreachableError(f"Cannot get {repo_id} from the hub: {reason}") from error
        raise


def _refusal(errors: Any, error: Exception, revision: str | None) -> str | None:
    """Return why the request was refused, or ``None`` if it was not."""
    if isinstance(error, errors.GatedRepoError):
        return "it is gated. Accept its terms on its page, and run: hf auth login"
    if isinstance(error, errors.RepositoryNotFoundError):
        return "there is no such dataset. If it is private, run: hf auth login"
    if isinstance(error, errors.RevisionNotFoundError):
        return f"it has no branch, tag or commit {revision!r}."
    if isinstance(error, errors.HFValidationError):
        return "that is not a valid id."
    return None


def _outage(client: Any, error: Exception) -> str | None:
    """Return why the hub did not answer, or ``None`` for a local error such as a full disk."""
    errors, settings = client.errors, client.constants
    if settings.HF_HUB_OFFLINE:
        return "it is not downloaded yet, and HF_HUB_OFFLINE is set."
    cause = error.__cause__ if isinstance(error, errors.LocalEntryNotFoundError) else None
    if getattr(error, "errno", None) and not isinstance(error, (ConnectionError, TimeoutError)):
        return None
    detail = next(iter(str(cause or error).splitlines()), "") or type(cause or error).__name__
    return (
        f"it is not downloaded yet, and {settings.ENDPOINT} does not deliver it ({detail}). "
        "Are you offline?"
    )
