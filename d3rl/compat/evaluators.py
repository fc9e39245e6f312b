"""The helpers with which evaluators written for d3rlpy walk through an episode."""

from collections.abc import Iterator

from d3rl.core.rules import COUNT, check
from d3rl.dataset import EpisodeBase, TransitionMiniBatch, TransitionPickerProtocol
from d3rl.dataset.pickers import gathers_batches

__all__ = ["WINDOW_SIZE", "make_batches"]

WINDOW_SIZE = 1024


def make_batches(
    episode: EpisodeBase, window_size: int, transition_picker: TransitionPickerProtocol
) -> Iterator[TransitionMiniBatch]:
    """Yield the episode's transitions in order, in batches of at most ``window_size``."""
    check(COUNT, window_size=window_size)
    # A user's own picker reads the next row, which the last step of a cut-off episode lacks.
    uses_every_row = episode.terminated or gathers_batches(transition_picker)
    steps = range(episode.transition_count if uses_every_row else episode.size() - 1)
    for start in steps[::window_size]:
        window = steps[start : start + window_size]
        yield TransitionMiniBatch.from_transitions([transition_picker(episode, t) for t in window])
