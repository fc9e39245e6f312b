"""What an evaluator is."""

from typing import Any, Protocol

from d3rl.dataset import ReplayBufferBase


class EvaluatorProtocol(Protocol):
    """Gives one number for a model; ``dataset`` is the training data."""

    def __call__(self, algo: Any, dataset: ReplayBufferBase) -> float: ...
