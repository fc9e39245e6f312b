"""A Hugging Face hub on loopback, for the real client. Import the fixture ``hub_server``."""

import hashlib
import json
import re
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from urllib.parse import unquote, urlsplit

import pytest

_API = re.compile(r"/api/datasets/([^/]+/[^/]+)(?:/(refs|revision|tree)(?:/([^/]+)(?:/(.+))?)?)?")
_FILE = re.compile(r"/datasets/([^/]+/[^/]+)/(resolve)/([^/]+)/(.+)")


class HubServer(ThreadingHTTPServer):
    """``downloads`` lists the path of each file that was sent, and ``requests`` every URL path."""

    def __init__(self):
        super().__init__(("127.0.0.1", 0), _Handler)
        self.url = f"http://127.0.0.1:{self.server_port}"
        self.repos, self.downloads, self.requests = {}, [], []
        threading.Thread(target=self.serve_forever, args=(0.01,), daemon=True).start()

    def publish(self, repo_id, folder, revision="main", prefix=""):
        """Add the files of ``folder``, under ``prefix``, to a branch or tag."""
        paths = filter(Path.is_file, Path(folder).rglob("*"))
        files = {(prefix / p.relative_to(folder)).as_posix(): p.read_bytes() for p in paths}
        self.repos.setdefault(repo_id, {}).setdefault(revision, {}).update(files)

    def stop(self):
        """From now on, connections are refused."""
        self.shutdown()
        self.server_close()


def _digest(content):
    return hashlib.sha1(content).hexdigest()


def _commit(files):
    return _digest(repr(sorted((name, _digest(data)) for name, data in files.items())).encode())


class _Handler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = urlsplit(self.path).path
        self.server.requests.append(path)
        if not (match := _API.fullmatch(path) or _FILE.fullmatch(path)):
            return self.refuse("NotFound")
        repo_id, kind, revision, name = (unquote(part or "") for part in match.groups())
        if (repo := self.server.repos.get(repo_id)) is None:
            return self.refuse("RepoNotFound")
        commits = {ref: _commit(files) for ref, files in repo.items()}
        if kind == "refs":
            refs = [{"name": r, "ref": f"refs/{r}", "targetCommit": c} for r, c in commits.items()]
            branches = [ref for ref in refs if ref["name"] == "main"]
            tags = [ref for ref in refs if ref not in branches]
            return self.send({"branches": branches, "tags": tags, "converts": []})
        ref = next((r for r, c in commits.items() if (revision or "main") in (r, c)), None)
        if ref is None:
            return self.refuse("RevisionNotFound")
        files = repo[ref]
        if kind == "tree":
            return self.send(
                [
                    {"type": "file", "path": path, "size": len(data), "oid": _digest(data)}
                    for path, data in files.items()
                    if Path(path).is_relative_to(name)
                ]
            )
        if kind != "resolve":
            siblings = [{"rfilename": path} for path in files]
            return self.send({"id": repo_id, "sha": commits[ref], "siblings": siblings})
        if name not in files:
            return self.refuse("EntryNotFound")
        if self.command == "GET":
            self.server.downloads.append(name)
        headers = {"ETag": f'"{_digest(files[name])}"', "X-Repo-Commit": commits[ref]}
        return self.send(files[name], headers=headers)

    do_HEAD = do_GET

    def refuse(self, code):
        self.send({"error": code}, 404, {"X-Error-Code": code})

    def send(self, content, status=200, headers=None):
        body = content if isinstance(content, bytes) else json.dumps(content).encode()
        self.send_response(status)
        for name, value in {"Content-Length": len(body), **(headers or {})}.items():
            self.send_header(name, value)
        self.end_headers()
        if self.command == "GET":
            self.wfile.write(body)

    def log_message(self, *args):
        pass


@pytest.fixture
def hub_server(tmp_path, monkeypatch):
    """The client talks only to this server, sends no token, and caches under ``tmp_path/hf``."""
    from huggingface_hub import constants

    server, home = HubServer(), tmp_path / "hf"
    settings = {
        "ENDPOINT": server.url,
        "HUGGINGFACE_CO_URL_TEMPLATE": server.url + "/{repo_id}/resolve/{revision}/{filename}",
        "HF_HOME": str(home),
        "HF_HUB_CACHE": str(home / "hub"),
        "AGENT_HARNESSES_PATH": str(home / "harnesses.json"),
        "HF_HUB_OFFLINE": False,
        "HF_HUB_DISABLE_IMPLICIT_TOKEN": True,
        "HF_HUB_DISABLE_TELEMETRY": True,
    }
    for name, value in settings.items():  # the client reads its variables once, on import
        monkeypatch.setattr(constants, name, value, raising=False)
    monkeypatch.setenv("HF_ENDPOINT", server.url)
    monkeypatch.setenv("HF_HOME", str(home))
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    monkeypatch.delenv("HF_LEROBOT_HOME", raising=False)
    monkeypatch.delenv("MINARI_REMOTE", raising=False)
    yield server
    server.stop()
