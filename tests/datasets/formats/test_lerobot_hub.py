import shutil
from pathlib import Path

import pyarrow as pa
import pyarrow.parquet as pq
import pytest

from d3rl.datasets import load
from d3rl.datasets.lerobot_dataset import LeRobotDataset
from tests.datasets.formats.lerobot_files import (
    CAMERA,
    assert_episodes,
    make,
    name_data_files,
    write_table,
)
from tests.hub_server import hub_server  # noqa: F401


@pytest.fixture
def server(hub_server):  # noqa: F811
    for version in ("v2.1", "v3.0"):
        hub_server.publish("me/arm", make(version, version), version)
    hub_server.publish("me/arm", "v2.1")
    return hub_server


def version(dataset):
    return dataset.dataset_info.metadata["lerobot"]["codebase_version"]


def large(server):
    return sorted(name for name in server.downloads if not name.startswith("meta/"))


@pytest.mark.parametrize("options", [{}, {"root": "mine"}])
def test_only_the_wanted_files_come_and_then_serve_offline(server, options):
    options = {"format": "lerobot", **options}
    assert (
        version(load("me/arm", episodes=[2], observations="observation.state", **options)) == "v3.0"
    )
    assert large(server) == ["data/chunk-000/file-001.parquet"]
    assert CAMERA in load("me/arm", episodes=[2], **options).episodes[0].observations
    assert large(server)[1:] == [f"videos/{CAMERA}/chunk-001/file-000.mp4"]
    assert Path(options.get("root", "hf/lerobot/hub/datasets--me--arm")).is_dir()
    server.stop()
    assert_episodes(load("me/arm", episodes=[2], **options), [2])
    with pytest.raises(FileNotFoundError, match="me/arm.*offline"):
        load("me/arm", **options)


def test_revisions(server):
    assert LeRobotDataset("me/arm", revision="v2.1", episodes=[1])[0]["index"] == 5
    assert len(large(server)) == 2
    server.publish("me/untagged", "v2.1")
    assert_episodes(load("me/untagged"))
    with pytest.raises(FileNotFoundError, match="no branch, tag or commit 'v9'"):
        LeRobotDataset("me/arm", revision="v9")
    with pytest.raises(FileNotFoundError, match="no such dataset"):
        LeRobotDataset("me/absent")


def test_a_recorded_dataset_needs_no_hub(server, monkeypatch):
    monkeypatch.setenv("HF_LEROBOT_HOME", "home")
    shutil.copytree("v2.1", "home/me/arm")
    assert version(load("me/arm", format="lerobot")) == "v2.1"
    assert not server.requests
    assert version(load("me/arm", format="lerobot", revision="v3.0")) == "v3.0"


def test_videos_that_the_hub_lacks(server):
    files = server.repos["me/arm"]["v3.0"]
    del files[f"videos/{CAMERA}/chunk-000/file-000.mp4"]
    with pytest.raises(FileNotFoundError, match="chunk-000/file-000.mp4 is missing from me/arm"):
        LeRobotDataset("me/arm", episodes=[0])
    del files[f"videos/{CAMERA}/chunk-001/file-000.mp4"]
    for then in (server.stop, lambda: None):
        with pytest.warns(UserWarning, match="without any video files"):
            assert len(LeRobotDataset("me/arm")) == 16
        then()


def test_an_interrupted_download_goes_on_but_the_users_own_folder_is_left_alone(server):
    LeRobotDataset("me/arm", "mine", episodes=[0])
    Path("mine/meta/tasks.parquet").unlink()
    assert len(LeRobotDataset("me/arm", "mine")) == 16
    shutil.rmtree("mine/.cache")
    Path("mine/data/chunk-000/file-001.parquet").unlink()
    with pytest.raises(FileNotFoundError, match="file-001.parquet is missing"):
        LeRobotDataset("me/arm", "mine", skip_flawed=False)


@pytest.mark.parametrize("named", [[0, 0, 0], [0, 7, 7]])
def test_rows_that_are_not_in_the_named_file_are_fetched_and_then_serve_offline(server, named):
    name_data_files(root := Path("v3.0"), named)
    write_table(pa.table({"episode_index": [9]}), root / "data/chunk-000/file-005.parquet")
    server.publish("me/stale", root)
    assert_episodes(load("me/stale", episodes=[2], observations="observation.state"), [2])
    assert large(server) == [
        f"data/chunk-000/file-00{n}.parquet" for n in (0, 1, 5)[: 2 + (7 in named)]
    ]
    assert_episodes(load("me/stale"))
    server.stop()
    assert_episodes(load("me/stale"))


def test_an_episode_whose_video_the_hub_lacks_is_left_out_online_and_offline(server):
    del server.repos["me/arm"]["v3.0"][f"videos/{CAMERA}/chunk-000/file-000.mp4"]
    with pytest.raises(FileNotFoundError, match="missing from me/arm.*skip_flawed=True"):
        load("me/arm", skip_flawed=False)
    for then in (server.stop, lambda: None):
        with pytest.warns(UserWarning, match="Episode 0: .*file-000.mp4 is missing"):
            assert_episodes(load("me/arm"), [1, 2])
        then()


def test_metadata_that_came_only_in_part_is_fetched_again(server):
    listed = pq.read_table(first := Path("v3.0/meta/episodes/chunk-000/file-000.parquet"))
    write_table(listed[:2], first)
    write_table(listed[2:], first.with_stem("file-001"))
    server.publish("me/arm", "v3.0", "v3.0")
    LeRobotDataset("me/arm", "mine", episodes=[0, 1])
    Path("mine/meta/episodes/chunk-000/file-001.parquet").unlink()
    assert len(LeRobotDataset("me/arm", "mine")) == 16
