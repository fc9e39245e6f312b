"""Ways to end a run early, and to choose among its epochs."""

import math
import signal
import threading
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from d3rl.core.rules import COUNT, NON_NEGATIVE, check


class StopTraining(Exception):
    """Raise it in a callback to end the run there. The model is evaluated and saved first."""


class NonFiniteLossError(FloatingPointError):
    """Training has diverged. The checkpoints on disk are from before that.

    A loss or a weight is not finite, or the values are far beyond what the rewards allow.
    """


@dataclass(frozen=True)
class Goal:
    """A metric and the direction in which it gets better."""

    name: str
    sign: float

    @classmethod
    def parse(cls, text: str) -> "Goal":
        if not isinstance(text, str):
            raise ValueError(f"Expected the name of a metric, such as 'min:loss', not {text!r}.")
        direction, _, name = text.partition(":")
        if direction in ("min", "max") and name:
            return cls(name, 1.0 if direction == "max" else -1.0)
        if "loss" in text or "error" in text:
            raise ValueError(
                f"Is a low or a high {text} better? Write 'min:{text}' or 'max:{text}'."
            )
        return cls(text, 1.0)

    def beats(
        self, records: dict[str, float], metrics: Mapping[str, float], margin: float = 0
    ) -> bool:
        """Whether ``metrics`` set a new record, which is then noted in ``records``."""
        key = f"{'max' if self.sign > 0 else 'min'}:{self.name}"
        score = self.sign * metrics.get(self.name, math.nan)
        if not score > records.get(key, -math.inf) + margin:
            return False
        records[key] = score
        return True


@dataclass(frozen=True)
class EarlyStopping:
    """End the run after ``patience`` epochs in a row that do not beat the best by ``min_delta``.

    ``metric`` names an evaluator or a loss. Higher is better, unless it is written ``"min:NAME"``.
    """

    metric: str
    patience: int = 5
    min_delta: float = 0.0

    def __post_init__(self) -> None:
        Goal.parse(self.metric)
        check(COUNT, patience=self.patience)
        check(NON_NEGATIVE, min_delta=self.min_delta)


class Terminated(SystemExit):
    """The process was told to end, as by a cluster's scheduler. The exit status is a shell's."""


_ENDING_SIGNALS = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]


class Interrupts:
    """Turns Ctrl-C, SIGTERM and SIGHUP into exceptions that leave time for a checkpoint.

    During a step the weights are half updated, so the exception waits for the step's end. Only a
    second Ctrl-C does not wait. A signal that the program handles or ignores is left to it.
    """

    def __init__(self) -> None:
        self.in_step = False
        self._stop: BaseException | None = None

    @contextmanager
    def installed(self) -> Iterator[None]:
        usual = {signal.SIGINT: signal.default_int_handler} | dict.fromkeys(
            _ENDING_SIGNALS, signal.SIG_DFL
        )
        is_main = threading.current_thread() is threading.main_thread()
        taken = [n for n, handler in usual.items() if is_main and signal.getsignal(n) is handler]
        for number in taken:
            signal.signal(number, self._handle)
        try:
            yield
        finally:
            for number in taken:
                signal.signal(number, usual[number])

    def spread(self, stop: BaseException) -> None:
        """Have every loop that shares this object raise ``stop`` at the end of its step."""
        self._stop = stop

    def end_step(self) -> None:
        self.in_step = False
        if self._stop is not None:
            raise self._stop

    def _handle(self, number: int, _: Any) -> None:
        if self._stop is not None:
            if number == signal.SIGINT:
                raise KeyboardInterrupt
            return  # a scheduler and a launcher may both send theirs
        self._stop = KeyboardInterrupt() if number == signal.SIGINT else Terminated(128 + number)
        if not self.in_step:
            raise self._stop
