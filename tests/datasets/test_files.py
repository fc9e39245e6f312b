"""Saving, choosing episodes, and the memory-mapped cache."""

import json
import os
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from d3rl import ActionSpace
from d3rl.cli import cli
from d3rl.dataset import Episode, create_infinite_replay_buffer, dump
from d3rl.datasets import formats, load, save
from d3rl.datasets.formats import flat
from tests.helpers import (
    KINDS,
    QUIET,
    assert_same_state,
    assert_trees_equal,
    episode,
    random_dataset,
    small,
)


def same(a, b):
    assert_trees_equal(*([e.serialize() for e in episodes] for episodes in (a, b)))


def write_flat(ends, **changes):
    rows = np.arange(len(ends), dtype=np.float32)[:, None]
    arrays = {"observations": rows, "next_observations": rows + 1, "actions": rows / 99 + 0.1}
    flags = {"terminals": np.equal(ends, "t"), "timeouts": np.equal(ends, "c")}
    with h5py.File("flat.h5", "w") as file:
        file.update(arrays | {"rewards": rows[:, 0]} | flags | changes)


@pytest.mark.parametrize("kind", KINDS)
def test_a_mapped_dataset_trains_as_the_loaded_one(kind):
    random_dataset(kind=kind, extras={"p": np.arange(60)}).dump("a.h5")
    mapped, loaded = load("a.h5", mmap=True, cache_dir="cache"), load("a.h5")
    same(mapped.episodes, loaded.episodes)
    assert isinstance(mapped.episodes[0].actions, np.memmap)
    algos = [small("iql"), small("iql")]
    for algo, dataset in zip(algos, (mapped, loaded), strict=True):
        algo.fit(dataset, 3, seed=0, **QUIET)
    assert_same_state(*algos)


@given(st.lists(st.sampled_from("--tc"), max_size=20), st.data())
def test_any_choice_of_episodes_in_blocks_of_any_size(monkeypatch, ends, data):
    write_flat([*ends, "t"])
    whole = load("flat.h5").episodes
    chosen = data.draw(st.lists(st.sampled_from(range(len(whole))), min_size=1, unique=True))
    monkeypatch.setattr(flat, "_BLOCK_BYTES", data.draw(st.integers(1, 99)))
    for mmap in (False, True):
        found = load("flat.h5", episodes=chosen, mmap=mmap, cache_dir="cache")
        same(found.episodes, [whole[i] for i in chosen])


def test_the_cache_is_made_once_and_again_when_it_or_its_source_changes(monkeypatch):
    reads, read = [], formats.read
    monkeypatch.setattr(formats, "read", lambda *args: reads.append(1) or read(*args))
    monkeypatch.setenv("D3RL_CACHE", "cache")

    def first_reward():
        return load("flat.h5", mmap=True).episodes[0].rewards[0, 0], len(reads)

    write_flat(["-", "t"])
    assert [first_reward(), first_reward()] == [(0, 1), (0, 1)]
    before = Path("flat.h5").stat()
    with h5py.File("flat.h5", "r+") as file:
        file["rewards"][0] = 7
    os.utime("flat.h5", ns=(before.st_atime_ns, before.st_mtime_ns))
    assert first_reward() == (7, 2)
    for count, name in enumerate(["0.bin", "spans.npz", "manifest.json"], 3):
        (path,) = Path("cache").glob(f"*/{name}")
        path.write_bytes(path.read_bytes()[:-3])
        assert first_reward() == (7, count)


def test_every_mapped_load_gives_the_notices_of_the_first():
    write_flat(["t", "-", "-"], note=np.ones(7))
    found = []
    for options in ({}, *[{"mmap": True, "cache_dir": "cache"}] * 2):
        with pytest.warns(UserWarning) as notices:
            load("flat.h5", **options)
        found.append([(str(notice.message), notice.filename) for notice in notices])
    assert found[0] == found[1] == found[2]
    assert "['note'] are left out" in found[2][0][0] and "last 2 rows" in found[2][1][0]


def test_a_bad_source_leaves_no_cache():
    write_flat(["t", "t"], rewards=[0, np.nan])
    with pytest.raises(ValueError, match="flat.h5: episode 1: .*rewards has nan"):
        load("flat.h5", mmap=True, cache_dir="cache")
    assert list(Path("cache").iterdir()) == []


def test_sizes_that_a_small_file_declares_are_checked():
    for shape, message in [((2, 2**40), "beyond the limit"), ((2**40, 1), "every array needs one")]:
        write_flat(["t", "t"])
        with h5py.File("flat.h5", "r+") as file:
            del file["observations"]
            file.create_dataset("observations", shape, "f", chunks=(1, 1))
        with pytest.raises(ValueError, match=f"flat.h5: .*{message}"):
            load("flat.h5")


def test_mistakes_in_the_arguments():
    write_flat(["t", "t"])
    Path("lfs.h5").write_text("version https://git-lfs.github.com/spec/v1\n")
    for source, options, message in [
        ("flat.h5", {"episodes": [2]}, "no episode 2, only 0 to 1"),
        ("flat.h5", {"episodes": [0, 0]}, "different numbers"),
        ("flat.h5", {"episodes": 1}, "a list"),
        ("flat.h5", {"mask": "train"}, "d4rl has no option 'mask'"),
        ("lfs.h5", {}, "lfs.h5 is a Git LFS pointer"),
    ]:
        with pytest.raises(ValueError, match=message):
            load(source, **options)


@pytest.mark.parametrize("format", formats.WRITABLE)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_only_force_replaces_and_a_failed_write_changes_nothing(format, monkeypatch):
    def files():
        return {path: path.read_bytes() for path in Path().rglob("*") if path.is_file()}

    first, second = (create_infinite_replay_buffer([episode([r, r])]) for r in (1.0, 2.0))
    save(first, "out/data-v0", format)
    before, write = files(), formats.module(format).write
    with pytest.raises(FileExistsError, match="--force"):
        save(second, "out/data-v0", format)

    def failing(*arguments):
        write(*arguments)
        raise OSError("No space left on device")

    with monkeypatch.context() as patch:
        patch.setattr(formats.module(format), "write", failing)
        for target in ("out/data-v0", "new/data-v0"):
            with pytest.raises(OSError, match="No space"):
                save(second, target, format, force=True)
    assert files() == before and not Path("new").exists()

    save(second, "out/data-v0", format, force=True)
    assert load("out/data-v0").episodes[0].compute_return() == 4
    assert [path.name for path in Path("out").iterdir()] == ["data-v0"]
    with pytest.raises(FileExistsError, match="contents other than a dataset"):
        save(second, "out", format, force=True)


def test_convert():
    write_flat(["-", "c", "t"])
    arguments = ["convert", "flat.h5", "a.h5", "--format=d3rlpy", "--read=episodes=[0]", "--json"]
    printed = CliRunner().invoke(cli, arguments, catch_exceptions=False).stdout
    assert json.loads(printed) == {"target": "a.h5", "episodes": 1, "steps": 2}
    same(load("a.h5").episodes, load("flat.h5").episodes[:1])


def test_force_spares_a_folder_that_holds_more_than_a_dataset():
    dataset = random_dataset()
    with pytest.warns(UserWarning, match="Minari needs"):
        save(dataset, "project", "minari")
    Path("project/thesis.tex").write_text("mine")
    Path("empty").mkdir()
    for target, format in [("project", "minari"), (".", "minari"), ("empty", "d3rlpy")]:
        with pytest.raises((OSError, ValueError), match="holds more|working directory|is a folder"):
            save(dataset, target, format, force=True)
    assert Path("project/thesis.tex").read_text() == "mine"


def test_some_episodes_have_the_action_space_of_all():
    write_flat(list("-t-t"), actions=[0, 1, 0.2, 0.3])
    assert load("flat.h5", episodes=[0]).dataset_info.action_space == ActionSpace.CONTINUOUS
    dump(
        [Episode(np.ones((2, 1)), np.array([[0], [n]]), np.ones((2, 1)), True) for n in (1, 2)],
        "a.h5",
    )
    with pytest.warns(UserWarning, match="1 of the 3 actions have no data"):
        assert load("a.h5", episodes=[0]).dataset_info.action_size == 3


@pytest.mark.parametrize("shape", [(32, 33), (8, 9, 3)])
def test_minari_says_when_it_takes_an_array_for_an_image(shape):
    frames = np.random.randint(256, size=(3, *shape), dtype=np.uint8)
    logs = [episode([1.0, 2.0], False, frames[:2], final_observation=frames[2])]
    with pytest.warns(UserWarning, match="is an image. It reads back as"):
        save(create_infinite_replay_buffer(logs), "a-v0", "minari")
    found = load("a-v0").episodes[0].observations[1]
    np.testing.assert_array_equal(found, np.atleast_3d(frames[1]).transpose(2, 0, 1))
