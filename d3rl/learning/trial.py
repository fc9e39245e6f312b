"""Trains a family of candidates on one half of the logs, and scores them on the other half."""

import json
import warnings
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

from d3rl.core.files import write_bytes
from d3rl.learning.candidates import Candidate
from d3rl.learning.problem import Problem
from d3rl.learning.scores import Score
from d3rl.tune.job import Job, Outcome

_LONGEST_FOR_WEIGHTS = 5  # in longer episodes, hardly any follows a greedy policy to its end


@dataclass(frozen=True)
class Trial(Job):
    """Its outcome has the ``scores`` of each candidate by name, and by outcome or as an ``error``.

    Attributes:
        half: 0 or 1, the half to train on.
    """

    problem: Problem
    candidates: list[Candidate]
    half: int
    device: str = "cpu"
    threads: int = 1

    @property
    def name(self) -> str:
        return f"{self.candidates[0].family} on half {self.half + 1}"

    @property
    def team(self) -> int:
        return self.half  # so the models that judge on the other half are fitted once

    @property
    def path(self) -> Path:
        return Path(f"{self.candidates[0].family}-{self.half + 1}")

    def run(self, out: Path) -> Outcome:
        """Score the candidates in turn. One that fails stops no other, and none is done twice."""
        (out / self.path).mkdir(parents=True, exist_ok=True)
        kept = out / self.path / "scores.json"
        scores = json.loads(kept.read_bytes()) if kept.exists() else {}
        for candidate in self.candidates:
            if candidate.name not in scores:
                scores[candidate.name] = self._scores_of(candidate)
                write_bytes(kept, json.dumps(scores).encode())
        return {"scores": scores}

    def _scores_of(self, candidate: Candidate) -> dict[str, Any]:
        logs = self.problem.logs
        has_weights = logs.propensities is not None and logs.discrete and not self.problem.per
        keys = [
            "dice",
            "sim",
            *["wdr"] * (has_weights and logs.steps.horizon <= _LONGEST_FOR_WEIGHTS),
        ]
        try:
            with warnings.catch_warnings():
                warnings.simplefilter("ignore", UserWarning)  # the final training repeats them
                policy = candidate.trained(self.problem, self.problem.halves[self.half])
                return {
                    outcome: asdict(Score.of(study.examine(candidate.name, policy, keys)))
                    for outcome, study in self.problem.studies[1 - self.half].items()
                }
        except Exception as error:
            return {"error": f"{type(error).__name__}: {error}"}
