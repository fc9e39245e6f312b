"""Storing the ids of episodes in a format that only numbers its episodes."""

from collections.abc import Mapping, Sequence

from d3rl.dataset import EpisodeBase
from d3rl.dataset.components import id_of


def by_number(episodes: Sequence[EpisodeBase]) -> dict[str, str]:
    """Return a JSON object from episode numbers to ids, without ids that equal their number."""
    ids = {str(number): id_of(episode) for number, episode in enumerate(episodes)}
    return {number: name for number, name in ids.items() if name is not None and name != number}


def restored(stored: Mapping[str, str], number: int) -> str:
    """Return the id of an episode, given what ``by_number`` returned."""
    return str(stored.get(str(number), number))
