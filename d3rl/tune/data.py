"""Loading the data that a run trains on."""

from typing import Any

from d3rl import datasets
from d3rl.dataset import ReplayBuffer
from d3rl.datasets.formats.guards import FileError, UnknownEndingError


def load_for_training(source: str, options: dict[str, Any], only_imitates: bool) -> ReplayBuffer:
    """Return the dataset ``source``, loaded with the ``options`` of ``datasets.load``.

    Some logs do not say whether their episodes terminate or are cut off, which is normally an
    error. Only value learning depends on the answer, so ``only_imitates`` accepts such logs.
    """
    try:
        return datasets.load(source, **options)
    except FileError as error:
        if not (only_imitates and isinstance(error.__cause__, UnknownEndingError)):
            raise
    answered: dict[str, Any] = options | {"ending": "terminal"}
    return datasets.load(source, **answered)
