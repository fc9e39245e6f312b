import sys
from pathlib import Path

import pytest

from d3rl.datasets.formats import hub
from tests.hub_server import hub_server  # noqa: F401


@pytest.fixture
def server(hub_server):  # noqa: F811
    for name in ("a/one.txt", "a/deep/two.txt", "b/three.txt"):
        Path("source", name).parent.mkdir(parents=True, exist_ok=True)
        Path("source", name).write_text(name)
    hub_server.publish("me/data", "source")
    hub_server.publish("me/data", "source/b", "v1")
    return hub_server


def test_refs_and_files(server):
    assert hub.refs("me/data") == ["main", "v1"]
    assert sorted(hub.files("me/data")) == ["a/deep/two.txt", "a/one.txt", "b/three.txt"]
    assert hub.files("me/data", "v1") == ["three.txt"]


@pytest.mark.parametrize("local_dir", [None, Path("mine")])
def test_only_what_matches_is_fetched_and_then_serves_offline(server, local_dir):
    folder = hub.download("me/data", ["a/*"], local_dir=local_dir)
    assert (folder / "a/deep/two.txt").read_text() == "a/deep/two.txt"
    assert hub.download("me/data", ["a/*"], local_dir=local_dir) == folder
    assert sorted(server.downloads) == ["a/deep/two.txt", "a/one.txt"]
    server.stop()
    assert hub.download("me/data", ["a/*"], local_dir=local_dir) == folder
    with pytest.raises(FileNotFoundError, match="me/data.*offline"):
        hub.download("me/data", ["b/*"], local_dir=local_dir)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("me/other", ["*"]), "me/other.*no such dataset"),
        (("me/data", ["*"], "v9"), "no branch, tag or commit 'v9'"),
        (("me/data", ["c/*"]), "has no file c/"),
        (("me/not valid", ["*"]), "not a valid id"),
    ],
)
def test_what_is_not_there(server, arguments, message):
    with pytest.raises(FileNotFoundError, match=message):
        hub.download(*arguments)


def test_offline_mode_asks_nothing(server, monkeypatch):
    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    for call in (lambda: hub.refs("me/data"), lambda: hub.download("me/data", ["*"])):
        with pytest.raises(FileNotFoundError, match="HF_HUB_OFFLINE is set"):
            call()
    assert not server.requests


def test_without_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)
    with pytest.raises(FileNotFoundError, match=r'pip install ".\[hub\]"'):
        hub.refs("me/data")
