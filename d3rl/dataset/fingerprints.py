"""Hashes of episodes, with which a model recognises the episodes that it was trained on."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

from d3rl.core import trees
from d3rl.dataset.components import EpisodeBase, extras_of, id_of
from d3rl.dataset.deferred import observation_columns
from d3rl.dataset.time_split import TIME
from d3rl.types import NDArray

_MOST_VALUES_READ = 1 << 16  # per array and episode, since the array may be a video on disk
_BEYOND_CHANCE = 4  # standard deviations
_STRETCH = 32  # the steps in a landmark, and on average between two
_SCRAMBLER = np.uint64(0x9E3779B97F4A7C15)


def fingerprints(episodes: Iterable[EpisodeBase]) -> NDArray:
    """Return a 64-bit hash of each episode's observations, actions and rewards, (N,) int64.

    Large observations, such as images, are hashed only at evenly spaced steps.
    """
    return np.frombuffer(b"".join(map(_fingerprint, episodes)), "<i8").copy()


def landmarks(episode: EpisodeBase) -> list[int]:
    """Return hashes of some stretches of a series, which other parts of the same series share.

    One stretch is the first step, so a series is recognised after it has grown. The others begin at
    times that a hash selects, wherever the series was cut. An episode that terminates, or has no
    times, has none.
    """
    if episode.terminated or (times := extras_of(episode).get(TIME)) is None:
        return []
    columns = [np.asarray(array, float) for array in (times, episode.actions, episode.rewards)]
    scrambled = columns[0].ravel().astype(np.int64).view(np.uint64) * _SCRAMBLER >> np.uint64(32)
    firsts = np.flatnonzero(scrambled[: 1 - _STRETCH] % _STRETCH == 0)
    stretches: list[int | slice] = [0, *(slice(first, first + _STRETCH) for first in firsts)]
    texts = (
        repr([id_of(episode), *(column[stretch].tolist() for column in columns)])
        for stretch in stretches
    )
    digests = (hashlib.blake2b(text.encode(), digest_size=8).digest() for text in texts)
    return [int.from_bytes(digest, "little", signed=True) for digest in digests]


def checksum(prints: NDArray) -> str:
    """Return one hash for a whole dataset, from the fingerprints of its episodes in order."""
    return hashlib.sha256(prints.tobytes()).hexdigest()[:16]


def merged(first: NDArray, second: NDArray) -> NDArray:
    """Return the fingerprints of two datasets, with the episodes that they share counted once."""
    return np.concatenate([first, second[~_has_twin(second, first)]])


def seen_in_training(prints: NDArray, trained: NDArray) -> NDArray:
    """Return (N,) booleans, true for the fingerprints in ``prints`` that are also in ``trained``.

    In a task with few states and outcomes, independent episodes are often equal by chance, and
    leaving them out would bias an evaluation. So if ``trained`` has duplicates, matches count only
    when the two datasets are identical, or when there are more matches than chance would explain.
    """
    has_twin = _has_twin(prints, trained)
    kinds, counts = np.unique(trained, return_counts=True)
    if (counts == 1).all() or (has_twin.all() and len(prints) == len(trained)):
        return has_twin
    # By the Good-Turing estimate, a new episode equals one that occurred exactly once with the
    # probability 2 N2 / N, where N2 distinct episodes occurred exactly twice among the N.
    n_pairs, rate = np.count_nonzero(counts == 2) + 1, 2 * len(prints) / len(trained)
    expected, spread = rate * n_pairs, math.sqrt(rate * (1 + rate) * n_pairs)
    found = np.isin(prints, kinds[counts == 1]).sum()
    return np.asarray(has_twin & (found > expected + _BEYOND_CHANCE * spread))


def _has_twin(prints: NDArray, others: NDArray) -> NDArray:
    """Pair equal fingerprints one to one, and return which of ``prints`` found a partner."""
    order, others = np.argsort(prints, kind="stable"), np.sort(others)
    ranked = prints[order]
    place_among_equals = np.arange(len(ranked)) - ranked.searchsorted(ranked)
    has_twin = np.empty(len(prints), bool)
    has_twin[order] = place_among_equals < (
        others.searchsorted(ranked, "right") - others.searchsorted(ranked)
    )
    return has_twin


def _fingerprint(episode: EpisodeBase) -> bytes:
    digest = hashlib.blake2b(digest_size=8)
    observed = trees.leaves(observation_columns(episode))
    sampled = [array[:: math.ceil(array.size / _MOST_VALUES_READ) or 1] for array in observed]
    for array in (*sampled, episode.actions, episode.rewards):
        digest.update(np.asarray(array, "<f4").tobytes())
    return digest.digest()
