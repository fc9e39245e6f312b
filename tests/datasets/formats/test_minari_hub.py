import pytest

from d3rl.datasets import get_dataset, load
from tests.datasets.formats.minari_files import box, episodes_of, write
from tests.hub_server import hub_server  # noqa: F401


@pytest.fixture
def server(hub_server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MINARI_DATASETS_PATH", "root")
    return hub_server


def publish(server, repo_id, path, n_steps, storage="hdf5"):
    episodes = episodes_of(box(3), box(2), [n_steps])
    write(f"{n_steps}/{path}", storage, episodes=episodes, env_spec='{"id": "Pendulum-v1"}')
    server.publish(repo_id, str(n_steps))


def test_other_owners(server, monkeypatch):
    publish(server, "farama-minari/lab", "a-v0", 2)
    publish(server, "me/lab", "a-v0", 3)
    publish(server, "me/alone-v0", "", 4, "arrow")
    assert load("lab/a-v0").transition_count == 2
    assert get_dataset("hf://me/alone-v0")[0].transition_count == 4
    monkeypatch.setenv("MINARI_REMOTE", "hf://me")
    assert [load(name).transition_count for name in ("lab/a-v0", "alone-v0")] == [3, 4]
    write("root/lab/a-v0")
    assert load("hf://farama-minari/lab/a-v0").transition_count == 2

    monkeypatch.setenv("MINARI_REMOTE", "gcp://bucket")
    server.requests.clear()
    with pytest.raises(FileNotFoundError, match="gcp://bucket.*minari download lab/b-v0"):
        load("lab/b-v0", format="minari")
    assert not server.requests


@pytest.mark.parametrize("storage", ["hdf5", "arrow"])
def test_a_download_serves_offline_after_its_repository_has_changed(server, storage, monkeypatch):
    for name, n_steps in [("a-v0", 2), ("a-v0", 3), ("b-v0", 4)]:
        publish(server, "farama-minari/lab", name, n_steps, storage)
        assert load(f"lab/{name}").transition_count == n_steps
    if storage == "hdf5":
        server.stop()
    else:
        monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert [load(f"lab/{name}").transition_count for name in ("a-v0", "b-v0")] == [3, 4]
    with pytest.raises(FileNotFoundError, match="not downloaded yet"):
        load("lab/c-v0", format="minari")
