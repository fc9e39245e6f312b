import json
import warnings
from pathlib import Path

import h5py
import numpy as np
import optree
import pytest
from hypothesis import given
from hypothesis import strategies as st

from d3rl import ActionSpace
from d3rl.datasets import formats, load
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.minari import reader
from tests.datasets.formats import minari_files as files
from tests.datasets.formats.minari_files import (
    STORAGES,
    box,
    dict_of,
    discrete,
    picture,
    tuple_of,
    write,
)
from tests.helpers import assert_trees_equal
from tests.hub_server import hub_server  # noqa: F401

every_storage = pytest.mark.parametrize("storage", STORAGES)
HDF5, METADATA = Path("set-v0/data/main_data.hdf5"), Path("set-v0/data/metadata.json")
SAMPLES = [
    *(f"{s}_{kind}" for s in STORAGES for kind in ("cartpole", "dict", "image_jpeg")),
    *("hdf5_tuple", "arrow_tuple", "hdf5_image_raw_052", "hdf5_pendulum_043", "real_door_human"),
]


def all_observations(episode):
    parts = (episode.observations, episode.final_observation)
    return optree.tree_map(lambda rows, final: np.concatenate([rows, final[None]]), *parts)


def assert_same_episodes(a, b):
    """But for their ids, since Minari numbers the episodes that have none."""
    assert_trees_equal(*([e.serialize() | {"id": 0} for e in episodes] for episodes in (a, b)))


def assert_as_expected(array, expected):
    if array.ndim == 4:
        array = np.moveaxis(array, 1, 3)
    array = array.reshape(expected["shape"])
    assert array.dtype == expected["dtype"]
    assert array.sum(dtype=np.float64) == pytest.approx(
        expected["sum"], rel=1e-4 if array.ndim == 4 else 1e-9
    )
    if array.ndim < 4:  # decoders of JPEG may differ
        assert np.ravel(array[0])[:6].tolist() == expected["first_values"]
        assert np.ravel(array[-1])[:6].tolist() == expected["last_values"]


@pytest.mark.filterwarnings("ignore:Text cannot")
@pytest.mark.parametrize("name", SAMPLES)
def test_samples(samples, name, monkeypatch):
    expected = json.loads((samples / "minari" / name / "expected.json").read_text())
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(samples / "minari" / name))
    dataset = load(expected["dataset_id"])
    episodes = dataset.episodes
    assert dataset.transition_count == expected["total_steps"]
    assert [e.size() for e in episodes] == expected["lengths"]
    assert [e.terminated for e in episodes] == expected["last_termination"]
    assert [e.compute_return() for e in episodes] == pytest.approx(expected["reward_sums"])
    start = dataset.dataset_info.metadata["minari"]["action_space"].get("start", 0)
    for number, values in expected["episodes"].items():
        episode = episodes[int(number)]
        parts = optree.tree_leaves(values["observations"], lambda x: "sum" in x or "values" in x)
        found = optree.tree_leaves(all_observations(episode))
        for array, part in zip(found, [p for p in parts if "sum" in p], strict=True):
            assert_as_expected(array, part)
        assert_as_expected(episode.actions + start, values["actions"])
        assert_as_expected(episode.rewards, values["rewards"])
        for key, part in (values.get("infos") or {}).items():
            infos = [episode.extras[key], episode.extras[f"next.{key}"][-1:]]
            assert_as_expected(np.concatenate(infos), part)


@every_storage
def test_nested_observations_infos_and_actions_that_start_elsewhere(storage):
    arm = tuple_of(box(2, 3), files.TEXT, discrete(3, 1))
    space = dict_of(z=files.BINARY, arm=arm, said=dict_of(a=files.TEXT), eye=picture(8, 6, 3))
    written = write("set-v0", storage, space, discrete(3, -1))
    with pytest.warns(UserWarning, match=r"Text.*arm/\w*1, observations/said/a is left out"):
        dataset = load("set-v0")
    info = dataset.dataset_info
    assert (info.action_space, info.action_size) == (ActionSpace.DISCRETE, 3)
    assert info.metadata["minari"]["action_space"]["start"] == -1
    json.dumps(info.metadata, allow_nan=False)
    assert [e.terminated for e in dataset.episodes] == [True, False, True]
    for episode, source in zip(dataset.episodes, written, strict=True):
        seen, xy, won = source["observations"], *optree.tree_leaves(source["infos"])
        arm = (seen["arm"][0], seen["arm"][2][:, None])
        expected = {"arm": arm, "eye": seen["eye"].transpose(0, 3, 1, 2), "z": seen["z"]}
        assert_trees_equal(all_observations(episode), expected)
        assert_trees_equal(episode.actions[:, 0], source["actions"] + 1)
        assert_trees_equal(
            episode.extras,
            {"hand/xy": xy[:-1], "next.hand/xy": xy[1:], "won": won[:-1], "next.won": won[1:]},
        )


@every_storage
@pytest.mark.parametrize("shape", [(32, 40, 3), (32, 40)])
def test_jpeg_is_recognised_by_what_is_stored(storage, shape):
    episodes = files.episodes_of(box(1), box(2), [2])
    frames = np.stack([np.full(shape, level, np.uint8) for level in (10, 100, 200)])
    episodes[0]["observations"] = files.as_jpeg(frames)
    write("set-v0", storage, picture(*shape), episodes=episodes, jpeg_encoding=False)
    found = all_observations(load("set-v0").episodes[0])
    assert found.shape == (3, 3 if len(shape) == 3 else 1, 32, 40)
    np.testing.assert_allclose(found.mean(axis=(1, 2, 3)), [10, 100, 200], atol=1)
    write("set-v0", storage, picture(40, *shape[1:]), episodes=episodes)
    with pytest.raises(ValueError, match="episode 0: a frame of observations has the shape"):
        load("set-v0")


def test_jpeg_frames_of_one_length_are_a_plain_array():
    episodes = files.episodes_of(box(1), box(2), [1])
    frame = np.frombuffer(files.as_jpeg([np.full((32, 32, 3), 50, np.uint8)])[0], np.uint8)
    episodes[0]["observations"] = np.stack([frame, frame])
    write(observations=picture(32, 32, 3), episodes=episodes)
    assert load("set-v0").episodes[0].observations.mean() == pytest.approx(50, abs=1)


def test_actions_with_parts():
    written = write(actions=files.MULTI)
    with pytest.warns(UserWarning, match=r"unravel_index\(index, \(2, 3\)\)"):
        dataset = load("set-v0")
    assert dataset.dataset_info.action_size == 6
    assert_trees_equal(dataset.episodes[0].actions[:, 0], written[0]["actions"] @ [3, 1] - 3)

    parts = write(actions=dict_of(move=box(2, 2), grip=discrete(2)))[0]["actions"]
    with pytest.warns(UserWarning, match=r"sizes \[1, 4\]"):
        actions = load("set-v0").episodes[0].actions
    assert_trees_equal(actions, np.column_stack([parts["grip"], parts["move"].reshape(-1, 4)]))


@every_storage
def test_spaces_that_are_not_declared_come_from_the_data(storage):
    space = dict_of(a=tuple_of(box(2), box(3)), b=discrete(4))
    write("full", storage, space, discrete(2))
    write("bare", storage, space, discrete(2), observation_space=None, action_space=None)
    assert_same_episodes(load("bare").episodes, load("full").episodes)
    assert load("bare").dataset_info.action_space == ActionSpace.DISCRETE


def test_old_versions_keep_their_metadata_in_the_hdf5_file():
    write(author="someone")
    expected = load("set-v0")
    with h5py.File(HDF5, "r+") as file:
        file.attrs.update(json.loads(METADATA.read_text()))
    METADATA.unlink()
    assert load("set-v0").dataset_info.metadata == expected.dataset_info.metadata


@every_storage
@pytest.mark.parametrize("mmap", [False, True])
def test_irregular_infos_are_left_out(storage, mmap, monkeypatch):
    monkeypatch.setattr(reader, "_BLOCK_EPISODES", 1)
    episodes = files.episodes_of(box(3), box(2), [2, 2])
    episodes[0]["infos"] = {"early": np.ones(3), "wide": np.ones((3, 2)), "n": np.arange(3)}
    episodes[1]["infos"] = {
        "text": np.array([*"abc"], object),
        "wide": np.ones(3),
        "n": np.ones(3) / 2,
    }
    write("set-v0", storage, episodes=episodes)
    with pytest.warns(UserWarning, match=r"infos \['early', 'text', 'wide'\] are left out"):
        dataset = load("set-v0", mmap=mmap, cache_dir="cache")
    assert_trees_equal(dataset.episodes[1].extras, dict.fromkeys(["n", "next.n"], np.ones(2) / 2))


def test_odd_episodes_get_a_notice():
    episodes = files.episodes_of(box(3), box(2), [3, 0, 2])
    episodes[0]["state"] = np.ones(3)
    write(episodes=episodes)
    with pytest.warns(UserWarning) as notices:
        assert [e.size() for e in load("set-v0").episodes] == [3, 2]
    for notice, words in zip(notices, ["['state']", "no step"], strict=True):
        assert words in str(notice.message)


@every_storage
@pytest.mark.parametrize(
    ("terminations", "truncations", "parts"),
    [
        ("00000", "01001", [(2, False), (3, False)]),
        ("01101", "00000", [(2, True), (1, True), (2, True)]),
        ("00001", "00111", [(5, True)]),  # stepped on past the time limit
    ],
)
def test_flags_within_a_stored_episode_cut_it(storage, terminations, truncations, parts):
    (stored,) = files.episodes_of(box(3), box(2), [5])
    for name, text in (("terminations", terminations), ("truncations", truncations)):
        stored[name] = np.array(list(text)) == "1"
    write("set-v0", storage, episodes=[stored])
    for mmap in (False, True):
        *early, last = episodes = load("set-v0", mmap=mmap, cache_dir="cache").episodes
        assert [(e.size(), e.terminated, e.id) for e in episodes] == [(*p, "0") for p in parts]
        assert all(e.final_observation is None for e in early)
        seen = np.concatenate([*(e.observations for e in early), all_observations(last)])
        assert_trees_equal(seen, stored["observations"])


def test_every_way_to_name_a_dataset(monkeypatch):
    write("root/a/b/set-v0")
    monkeypatch.setenv("MINARI_DATASETS_PATH", "root")
    data = "root/a/b/set-v0/data"
    for source in ("a/b/set-v0", "root", "root/a/b/set-v0", data, f"{data}/main_data.hdf5"):
        assert load(source).transition_count == 11
    write("root/other-v1")
    with pytest.raises(ValueError, match=r"2 Minari datasets.*'a/b/set-v0', 'other-v1'"):
        load("root")
    with pytest.raises(FileNotFoundError, match="Minari's folder root has no other-v2"):
        load("other-v2")


@every_storage
def test_only_the_chosen_episodes_are_read_and_streams_are_in_blocks(storage, monkeypatch):
    episodes = files.episodes_of(box(3), box(2), range(1, 13))
    episodes[4]["rewards"][2] = np.nan
    write("set-v0", storage, episodes=episodes)
    assert [e.size() for e in load("set-v0", episodes=[10, 2]).episodes] == [11, 3]
    with pytest.raises(ValueError, match="episode 4: rewards has nan in row 2"):
        load("set-v0", episodes=[3, 4])
    monkeypatch.setattr(reader, "_BLOCK_BYTES", 1000)
    blocks = list(formats.read(Path("set-v0"), "minari", Request(None, True, False), {}).blocks)
    assert len(blocks) > 3
    assert [e.size() for block in blocks for e in block] == list(range(1, 13))


@every_storage
def test_the_hub(storage, hub_server, monkeypatch):  # noqa: F811
    monkeypatch.setenv("MINARI_DATASETS_PATH", "root")
    write("repo/door/set-v0", storage)
    write("repo/door/other-v0", storage)
    hub_server.publish("farama-minari/Group", "repo")
    assert [e.size() for e in load("Group/door/set-v0", episodes=[2]).episodes] == [4]
    part = "main_data.hdf5" if storage == "hdf5" else f"2/part-0.{storage}"
    assert sorted(hub_server.downloads) == [
        f"door/set-v0/data/{n}" for n in (part, "metadata.json")
    ]
    assert_same_episodes(load("Group/door/set-v0").episodes, load("repo/door/set-v0").episodes)
    with pytest.raises(FileNotFoundError, match="has no file door/none-v0"):
        load("Group/door/none-v0", format="minari")

    monkeypatch.setattr("huggingface_hub.constants.HF_HUB_OFFLINE", True)
    assert load("Group/door/set-v0").size() == 3
    with pytest.raises(FileNotFoundError, match="HF_HUB_OFFLINE"):
        load("Group/door/other-v0", format="minari")


@every_storage
def test_damaged_files_are_named(storage):
    write("set-v0", storage)
    path = HDF5 if storage == "hdf5" else Path(f"set-v0/data/1/part-0.{storage}")
    contents = {
        path.read_bytes()[:300]: "cut short",
        b"version https://git-lfs.github.com/spec/v1": "Git LFS",
        b"": "empty",
    }
    for content, cause in contents.items():
        path.write_bytes(content)
        with pytest.raises(ValueError, match=f"{path}.*{cause}"):
            load("set-v0", skip_flawed=False)
    path.unlink()
    with pytest.raises(FileNotFoundError, match=str(path)):
        load("set-v0", skip_flawed=False)


@pytest.mark.parametrize(
    ("facts", "cause"),
    [
        ({"total_episodes": 10**15}, "should hold 10+ episodes, but it holds 3"),
        ({"data_format": "../x"}, "data_format must be one of"),
        ({"observation_space": json.dumps(box(4))}, r"the shape \(3,\), not \(4,\)"),
        ({"observation_space": json.dumps(box(3) | {"shape": [10**6] * 2})}, "beyond the limit"),
        ({"observation_space": "[" * 50 + "]" * 50}, "nested more than 32"),
        ({"observation_space": json.dumps(files.TEXT)}, "observations hold no numbers"),
        ({"action_space": json.dumps(discrete(2))}, r"episode 0: the action \[2\] is not in"),
    ],
)
def test_metadata_that_disagrees(facts, cause):
    write(actions=discrete(3), **facts)
    with pytest.raises(ValueError, match=f"set-v0.*{cause}"):
        load("set-v0")


@pytest.mark.parametrize(
    ("name", "replace", "cause"),
    [
        ("episode_2/actions", lambda f, n: f.update({n: np.ones((3, 2))}), "actions has 3 rows"),
        ("episode_2/observations", lambda f, n: None, "no array observations"),
        ("episode_2/rewards", lambda f, n: f.create_dataset(n, (10**8,), "f"), "far more than"),
        ("episode_2/infos/won", lambda f, n: f.update({n: f["episode_2"]}), "nested more than"),
        ("episode_2", lambda f, n: f.update({n: h5py.ExternalLink("x.h5", "/")}), "another file"),
    ],
)
def test_episodes_that_disagree(name, replace, cause):
    write()
    with h5py.File(HDF5, "r+") as file:
        del file[name]
        replace(file, name)
    with pytest.raises(ValueError, match=f"set-v0: episode 2: .*{cause}"):
        load("set-v0", skip_flawed=False)


ODD = [None, True, -1, 0, 2, 10**30, 1.5, np.inf, "", "Box", "Dict", "O", [], [-1], [[1], 2], {}]


@every_storage
def test_changed_metadata_gives_the_right_data_or_a_clear_error(storage):
    spaces = {"observation_space": dict_of(a=box(2), b=files.MULTI), "action_space": discrete(3)}
    write("set-v0", storage, *spaces.values())
    right = load("set-v0").episodes
    own = {"has_rewards": True, "padded_infos": [], "metadata": {}}
    original = json.loads(METADATA.read_text()) | spaces | {"d3rl": own}
    leaves = optree.tree_paths(original, lambda node: isinstance(node, list))
    places = sorted({path[:n] for path in leaves for n in range(1, len(path) + 1)})

    @given(st.sampled_from(places), st.sampled_from([*ODD, "remove"]))
    def check(place, value):
        node = changed = json.loads(json.dumps(original))
        for key in place[:-1]:
            node = node[key]
        node.pop(place[-1]) if value == "remove" else node.update({place[-1]: value})
        METADATA.write_text(json.dumps(changed))
        try:
            with warnings.catch_warnings(record=True) as notices:
                warnings.simplefilter("always", UserWarning)
                found = load("set-v0").episodes
        except (ValueError, FileNotFoundError) as error:
            assert "set-v0" in str(error)
            return
        assert_trees_equal([e.rewards for e in found], [right[int(e.id)].rewards for e in found])
        if not notices:
            assert_same_episodes(found, right)

    check()
