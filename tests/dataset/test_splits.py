"""Tests that episodes keep their ids, and that an id stays on its side of a split."""

from dataclasses import replace

import numpy as np
import pytest

from d3rl.dataset import create_infinite_replay_buffer
from d3rl.datasets import formats, from_table, load, save
from tests.helpers import episode


def named(ids):
    return create_infinite_replay_buffer([episode([float(i)], id=x) for i, x in enumerate(ids)])


def customers(numbers):
    count = len(numbers)
    return from_table({"episode": numbers, "state": numbers, "action": np.zeros(count)})


def ids_of(dataset):
    return [e.id for e in dataset.episodes]


def test_an_episode_keeps_its_side_when_others_come_and_go():
    old, new = (
        [set(ids_of(part)) for part in customers(np.arange(*numbers)).split(0.25)]
        for numbers in ((0, 1000), (200, 1600))
    )
    assert not old[0] & new[1] and not old[1] & new[0]
    assert len(old[1]) == pytest.approx(250, abs=40)  # three standard deviations
    other_seed = set(ids_of(customers(np.arange(1000)).split(0.25, seed=1)[1]))
    assert len(other_seed & old[1]) == pytest.approx(1000 / 16, abs=25)


def test_the_sides_never_change_between_releases():
    assert ids_of(named("abcdefghij").split(0.3)[1]) == ["d", "g", "h", "i"]


def test_a_part_can_be_split_again_with_the_same_seed_also_after_a_dump():
    def validation(count):
        customers(np.arange(count)).split(0.2)[0].dump("train.h5")
        return set(ids_of(load("train.h5").split(0.2)[1]))

    small, large = validation(100), validation(150)
    assert small == {name for name in large if int(name) < 100}


@pytest.mark.parametrize(("count", "least", "most"), [(2, 1, 1), (5, 1, 2), (10, 1, 4), (20, 2, 8)])
def test_few_episodes_get_roughly_their_share(count, least, most):
    dataset = customers(np.arange(count))
    sizes = {dataset.split(0.2, seed)[1].size() for seed in range(60)}
    assert least <= min(sizes) <= max(sizes) <= most


def test_the_parts_of_one_id_stay_together():
    for seed in range(10):
        first, second = named([*"aabbbcc", None]).split(0.5, seed)
        assert not set(ids_of(first)) & set(ids_of(second))
    assert [part.size() for part in named("aaaa").split(0.25)] == [3, 1]


def test_without_ids_the_split_is_a_seeded_permutation():
    held_out = named([None] * 10).split(0.3, seed=5)[1]
    expected = sorted(np.random.default_rng(5).permutation(10)[:3])
    assert [e.compute_return() for e in held_out.episodes] == expected


@pytest.mark.parametrize("format", formats.WRITABLE)
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_ids_survive_every_format_and_the_cache(format):
    save(named(["b", "1", "é"]), "data", format)
    for mmap in (False, True, True):
        dataset = load("data", episodes=[2, 1], mmap=mmap, cache_dir="cache")
        assert ids_of(dataset) == ["é", "1"]
    dataset.append_episode(replace(dataset.episodes[0], id="new"))
    assert ids_of(dataset) == ["é", "1", "new"]


def test_a_tables_id_joins_its_columns():
    table = {"shop": ["b", "a"], "day": [1.0, 2.0], "state": [0, 1], "action": [0, 1]}
    assert ids_of(from_table(table, episode=["shop", "day"])) == ["a/2", "b/1"]
