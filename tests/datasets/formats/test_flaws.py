import json
import shutil
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from d3rl.cli import cli
from d3rl.datasets import LeRobotDataset, load
from d3rl.datasets.formats import flaws
from tests.datasets.formats import lerobot_files, minari_files
from tests.datasets.formats.lerobot_files import assert_episodes, files, grey, make, write_video

COUNT = 10
# The HDF5 file of each format, and the path of an episode's array in it.
PLACES = {
    "d3rlpy": ("data", "{name}_{n}"),
    "robomimic": ("data", "data/demo_{n}/{name}"),
    "minari": ("data/data/main_data.hdf5", "episode_{n}/{name}"),
}
stored_apart = pytest.mark.parametrize("format", PLACES)
both_ways = pytest.mark.parametrize("mmap", [False, True])


def write(format):
    """Ten episodes of three steps. Each action is its episode's number, plus a half."""
    episodes = minari_files.episodes_of(minari_files.box(3), minari_files.box(2), [3] * COUNT)
    for n, episode in enumerate(episodes):
        episode["actions"][:] = n + 0.5
    if format == "minari":
        minari_files.write("data", episodes=episodes)
        return
    with h5py.File("data", "w") as file:
        if format == "d3rlpy":
            file["version"], file["num_episodes"] = "2.1", COUNT
            file["columns"] = ["observations", "actions", "rewards", "terminated"]
        for n, episode in enumerate(episodes):
            arrays = {"actions": episode["actions"], "rewards": episode["rewards"]}
            if format == "d3rlpy":
                arrays |= {"observations": episode["observations"][:3], "terminated": True}
            else:
                arrays |= {"obs/state": episode["observations"][:3], "dones": [0, 0, n % 2]}
            file.update({PLACES[format][1].format(n=n, name=k): v for k, v in arrays.items()})


def damage(format, n, **changes):
    """Replace arrays of episode ``n``. ``None`` removes one."""
    path, place = PLACES[format]
    with h5py.File(path, "r+") as file:
        for name, value in changes.items():
            del file[(key := place.format(n=n, name=name))]
            if value is not None:
                file[key] = value


def numbers(dataset):
    return [int(episode.actions[0, 0]) for episode in dataset.episodes]


def left_out(dataset):
    listed = dataset.dataset_info.metadata.get("left_out_episodes", [])
    return {one["episode"]: one["cause"] for one in listed}


def d3rl(*arguments):
    result = CliRunner().invoke(cli, [*arguments, "--json"])
    assert result.exit_code == 0, result.output
    return json.loads(result.stdout)


@stored_apart
@both_ways
@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"actions": [[0, 0], [0, np.nan], [0, 0]]}, "actions has nan in row 1"),
        ({"rewards": [0, 0, 1e300]}, "rewards has 1e+300 in row 2"),
        ({"rewards": [0.0, 0.0]}, "rewards"),
        ({"actions": None}, "actions"),
    ],
)
def test_the_sound_episodes_load_and_the_rest_are_listed(format, mmap, changes, cause):
    write(format)
    for n in (0, 7):
        damage(format, n, **changes)
    for _ in range(1 + mmap):  # the second time from the cache
        with pytest.warns(UserWarning, match="2 of the 10.*Episode 0: .*Episode 7: ") as notices:
            dataset = load("data", mmap=mmap, cache_dir="cache")
        assert (len(notices), numbers(dataset)) == (1, [1, 2, 3, 4, 5, 6, 8, 9])
        assert {n: cause in text for n, text in left_out(dataset).items()} == {0: True, 7: True}


@stored_apart
@both_ways
def test_many_flaws_or_a_requested_one_are_an_error_with_the_way_out(format, mmap):
    write(format)
    for n in (7, 8, 9):
        damage(format, n, actions=None)
    options = {"mmap": mmap, "cache_dir": "cache"}
    with pytest.warns(UserWarning, match="3 of the 10"):
        assert numbers(load("data", skip_flawed=True, **options)) == list(range(7))
    with pytest.raises(ValueError, match="data: episode 7: .*3 of the 10.*skip_flawed=True"):
        load("data", **options)
    with pytest.raises(ValueError, match="data: episode 8: .*skip_flawed=True"):
        load("data", episodes=[0, 1, 2, 3, 4, 8], **options)
    with pytest.raises(ValueError, match="No other episode is sound"):
        load("data", episodes=[8, 9], skip_flawed=True, **options)
    assert not left_out(load("data", episodes=[6, 0], **options))


@pytest.mark.parametrize(("total", "most"), [(1, 0), (2, 0), (3, 1), (9, 1), (10, 2), (1000, 200)])
def test_how_many_are_a_few(total, most):
    assert flaws.tolerates(None, most, total) and not flaws.tolerates(None, most + 1, total)


@stored_apart
def test_any_number_of_episodes_without_steps_is_left_out(format):
    write(format)
    others = ("obs/state", "dones") if format == "robomimic" else ()
    for n in range(6):
        damage(format, n, **dict.fromkeys(("actions", "rewards", *others), np.zeros(0)))
    with pytest.warns(UserWarning, match="6 of the 10.*no steps"):
        assert numbers(load("data")) == [6, 7, 8, 9]


def test_a_lack_of_memory_is_no_flaw(monkeypatch):
    def checked(episode, finite):
        if episode.actions[0, 0] > 9:
            raise MemoryError
        return episode

    write("d3rlpy")
    monkeypatch.setattr(flaws, "checked", checked)
    with pytest.raises(ValueError, match="does not fit in memory"):
        load("data")


@pytest.mark.parametrize("format", ["d3rlpy", "minari"])
@pytest.mark.parametrize(
    ("declared", "notice"), [(8, "is 8, but the data has 10"), (11, "Episode 10: ")]
)
def test_a_stale_count_of_episodes(format, declared, notice):
    write(format)
    if format == "minari":
        facts = json.loads((path := Path("data/data/metadata.json")).read_text())
        path.write_text(json.dumps(facts | {"total_episodes": declared}))
    else:
        with h5py.File("data", "r+") as file:
            file["num_episodes"][()] = declared
    with pytest.warns(UserWarning, match=notice):
        assert numbers(load("data")) == list(range(10))


def test_robomimics_stale_counts_and_masks():
    write("robomimic")
    with h5py.File("data", "r+") as file:
        file["data/demo_1"].attrs["num_samples"] = 2
        file["mask/train"] = [b"demo_1", b"demo_12", b"demo_2"]
    with pytest.warns(
        UserWarning, match="demo_1 is 2, but the data has 3|names demo_12"
    ) as notices:
        assert [len(episode) for episode in load("data", mask="train").episodes] == [3, 3]
    assert len(notices) == 2


@both_ways
def test_minaris_missing_folders_and_stale_steps(mmap):
    minari_files.write("data", "arrow", total_steps=12)
    with pytest.warns(UserWarning, match="total_steps is 12, but the data has 11"):
        assert load("data", mmap=mmap, cache_dir="cache").size() == 3
    shutil.rmtree("data/data/0")
    with pytest.warns(UserWarning, match="Episode 0: .*part-0.arrow is missing"):
        assert [e.id for e in load("data", mmap=mmap, cache_dir="cache").episodes] == ["1", "2"]


@both_ways
def test_a_half_written_episode_does_not_cost_the_others_their_infos(mmap):
    write("minari")
    damage("minari", 9, observations=None, infos=None)
    with pytest.warns(UserWarning, match="Episode 9"):
        assert "won" in load("data", mmap=mmap, cache_dir="cache").episodes[0].extras


@both_ways
@pytest.mark.parametrize("format", ["d4rl", "ogbench"])
def test_a_flat_file_loses_only_the_episodes_with_a_nan(format, mmap):
    rows = np.arange(30.0)
    seen = np.where(np.isin(rows, [4, 29]), np.nan, rows)[:, None]
    arrays = {"observations": seen, "actions": rows[:, None] // 3 + 0.5, "terminals": rows % 3 == 2}
    if format == "ogbench":
        np.savez(path := "data.npz", **arrays)
    else:
        with h5py.File(path := "data.h5", "w") as file:
            file.update(
                arrays, rewards=rows, next_observations=np.roll(seen, -1), timeouts=rows < 0
            )
    with pytest.warns(UserWarning, match="Episode 1: counting from row 3, .*Episode 9: "):
        dataset = load(path, mmap=mmap, cache_dir="cache")
    assert numbers(dataset) == [0, 2, 3, 4, 5, 6, 7, 8]
    assert dataset.episodes[1].final_observation.tolist() == [8 if format == "ogbench" else 9]
    assert np.isfinite(dataset.buffer.store.rows.columns["observations"]).all()


@pytest.mark.parametrize("named", [[0, 0, 0], [1, 1, 0], [0, 5, 5]])
def test_lerobots_rows_are_found_in_whichever_file_has_them(named):
    lerobot_files.name_data_files(root := make("d"), named)
    assert_episodes(load(root))
    assert [int(item["index"]) for item in LeRobotDataset(root=root)] == list(range(16))


@pytest.mark.parametrize(
    ("version", "harm", "flawed"),
    [
        ("v3.0", lambda root: write_video(files(root, ".mp4")[1], grey(range(5, 15))), 2),
        ("v3.0", lambda root: files(root, ".parquet")[1].write_text("damaged"), 2),
        ("v2.1", lambda root: write_video(files(root, ".mp4")[1], grey(range(5, 11))), 1),
        ("v2.1", lambda root: files(root, ".mp4")[0].unlink(), 0),
        ("v2.1", lambda root: files(root, ".parquet")[0].unlink(), 0),
        (
            "v2.1",
            lambda root: lerobot_files.edit_info(root, lambda i: i.update(total_episodes=4)),
            3,
        ),
    ],
)
def test_both_readers_of_lerobot_leave_out_the_same(version, harm, flawed):
    harm(root := make("d", version))
    sound = [number for number in range(3) if number != flawed]
    with pytest.warns(UserWarning, match=f"Episode {flawed}: ") as notices:
        dataset, frames = load(root, mmap=True, cache_dir="cache"), LeRobotDataset(root=root)
    assert_episodes(dataset, sound)
    assert (len(notices), frames.episodes) == (2, sound)
    assert [int(item["index"]) for item in frames] == [
        action for episode in dataset.episodes for action in episode.actions[:, 0]
    ]
    assert frames.left_out_episodes == dataset.dataset_info.metadata["left_out_episodes"]


@pytest.mark.filterwarnings("ignore:.*are flawed")
@stored_apart
def test_inspect_reports_flaws_under_the_sources_numbers_however_many(format):
    write(format)
    for n in (0, 1, 2):
        damage(format, n, actions=None)
    damage(format, 5, rewards=[0, np.nan, 0])
    report = d3rl("inspect", "data")
    found = {finding["kind"]: finding for finding in report["findings"]}
    assert (report["episodes"], found["non_finite"]["episode"]) == (7, 5)
    assert [one["episode"] for one in found["flawed_episodes"]["episodes"]] == [0, 1, 2]
    assert "--read skip_flawed=True" in found["flawed_episodes"]["message"]


@pytest.mark.filterwarnings("ignore:.*is flawed")
def test_convert_says_what_it_left_out():
    write("robomimic")
    damage("robomimic", 4, actions=None)
    result = d3rl("convert", "data", "copy.h5", "--format", "d3rlpy")
    assert result["left_out_episodes"] == [{"episode": 4, "cause": "/data/demo_4 has no actions."}]
    assert (result["episodes"], left_out(load("copy.h5"))) == (9, {})
