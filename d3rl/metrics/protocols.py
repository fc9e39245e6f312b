"""The interface of an evaluator."""

from typing import Any, Protocol

from d3rl.dataset import ReplayBufferBase


class EvaluatorProtocol(Protocol):
    """Any callable that returns one score for a model. ``dataset`` is the training data."""

    def __call__(self, algo: Any, dataset: ReplayBufferBase) -> float: ...
