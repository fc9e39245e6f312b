"""Chooses which episodes a split holds out."""

import zlib

import numpy as np

from d3rl.types import NDArray

# The metadata key that counts how many splits by episode id have led to this dataset.
SPLIT_DEPTH = "split_depth"


def held_out(ids: NDArray, fraction: float, seed: int, depth: int) -> NDArray:
    """Return (E,) booleans that mark about ``fraction`` of the episodes as held out.

    The side of an episode with an id depends only on the seed and that id, so adding or removing
    other episodes does not move it. The exception is a dataset so small that one side would get
    less than half its share, or more than twice its share. Each side then gets exactly its share.

    Args:
        ids: (E,) strings, with ``None`` for an episode that has no id.
        depth: How many splits have led to this dataset. Without it, splitting a part again with the
            same seed would put all of its episodes on one side.
    """
    draws = np.random.default_rng(seed).random(len(ids))
    named = ids.astype(bool)
    draws[named] = _draws(ids[named], seed, depth)
    # The parts of an episode that was cut share an id, so they count once and stay together.
    groups = np.unique(draws)
    if not named.any() or len(groups) < 2:
        order = np.random.default_rng(seed).permutation(len(ids))
        return np.isin(np.arange(len(ids)), order[: _share(fraction, len(ids))])

    share, found = _share(fraction, len(groups)), int(groups.searchsorted(fraction))
    sides = ((found, share), (len(groups) - found, len(groups) - share))
    is_fair = all(wanted / 2 <= size <= 2 * wanted for size, wanted in sides)
    return np.asarray(draws < (fraction if is_fair else groups[share]))


def _share(fraction: float, count: int) -> int:
    """Return ``fraction`` of ``count``, rounded so that each side gets at least one."""
    return min(max(round(fraction * count), 1), count - 1)


def _draws(ids: NDArray, seed: int, depth: int) -> NDArray:
    """Return a hash in [0, 1) of each id. It must never change, or users' splits would change."""
    salt = zlib.crc32(f"{seed}/{depth}".encode())
    bits = np.fromiter(map(zlib.crc32, map(str.encode, ids)), np.uint64, len(ids))
    bits |= np.uint64(salt << 32)
    # Similar ids have related checksums. The output function of SplitMix64 scatters them.
    for shift, factor in ((30, 0xBF58476D1CE4E5B9), (27, 0x94D049BB133111EB), (31, 1)):
        bits = (bits ^ (bits >> np.uint64(shift))) * np.uint64(factor)
    return np.asarray((bits >> np.uint64(11)) / 2.0**53)
