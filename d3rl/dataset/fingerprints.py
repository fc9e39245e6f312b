"""Recognising episodes by their content, so that a model can tell which ones it has seen."""

import hashlib
import math
from collections.abc import Iterable

import numpy as np

from d3rl.core import trees
from d3rl.dataset.components import EpisodeBase
from d3rl.types import NDArray

_MOST_VALUES_READ = 1 << 16  # of one array in one episode, since it may be a video on disk
_BEYOND_CHANCE = 4  # standard deviations


def fingerprints(episodes: Iterable[EpisodeBase]) -> NDArray:
    """Return a 64-bit hash of each episode's observations, actions and rewards, (N,) int64.

    Of observations as large as images, evenly spaced steps stand for the rest.
    """
    return np.frombuffer(b"".join(map(_fingerprint, episodes)), "<i8").copy()


def checksum(prints: NDArray) -> str:
    """Return one hash for a whole dataset, from the fingerprints of its episodes in order."""
    return hashlib.sha256(prints.tobytes()).hexdigest()[:16]


def merged(first: NDArray, second: NDArray) -> NDArray:
    """Return the fingerprints of two datasets, with the episodes that they share counted once."""
    return np.concatenate([first, second[~_has_twin(second, first)]])


def seen_in_training(prints: NDArray, trained: NDArray) -> NDArray:
    """Return which of the episodes ``prints`` (N,) are among those ``trained`` on, (N,) bool.

    Where a task has few states and outcomes, separate episodes are often equal by chance. Leaving
    those out would bias an evaluation, so none counts as seen unless there are too many for chance.
    """
    has_twin = _has_twin(prints, trained)
    kinds, counts = np.unique(trained, return_counts=True)
    if (counts == 1).all() or (has_twin.all() and len(prints) == len(trained)):
        return has_twin
    # Good and Turing: a new episode equals one that occurred once with the chance 2 N2 / N.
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
    observed = trees.leaves(trees.as_arrays(episode.observations))
    sampled = [array[:: math.ceil(array.size / _MOST_VALUES_READ) or 1] for array in observed]
    for array in (*sampled, episode.actions, episode.rewards):
        digest.update(np.asarray(array, "<f4").tobytes())
    return digest.digest()
