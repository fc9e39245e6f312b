"""``d3rl evaluate --env``: the returns of seeded episodes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d3rl import _random
from d3rl.cli.environment import check_env, load_player, make_env
from d3rl.metrics import EnvironmentEvaluator
from d3rl.ope import text
from d3rl.ope.digits import Digits
from d3rl.ope.intervals import Draws, Intervals
from d3rl.ope.report import Interval, as_json
from d3rl.ope.verdict import level


@dataclass(frozen=True)
class Trial(Interval):
    """The mean of one model's ``returns``."""

    policy: str
    returns: list[float]


@dataclass(frozen=True)
class Trials:
    """``policies`` from the highest mean down. All met the same starts."""

    env: str
    seed: int
    confidence: float
    policies: list[Trial]

    def to_dict(self) -> dict[str, Any]:
        return dict(as_json(asdict(self)))

    def __str__(self) -> str:
        digits, n = Digits(self.policies), len(self.policies[0].returns)
        rows = [("Policy", "Mean return", f"{level(self.confidence)} interval", "")]
        for trial in self.policies:
            note = "all returns alike" if len(set(trial.returns)) == 1 else ""
            rows.append((trial.policy, digits.number(trial.value), digits.ends(trial), note))
        title = f"{n:,} episodes of {self.env}, from seed {self.seed}; t intervals."
        return f"{text.paragraph(title)}\n\n{text.table(rows)}"


def run(
    models: Sequence[Path],
    name: str,
    episodes: int,
    target_return: float | None,
    confidence: float,
    seed: int,
    device: str,
) -> Trials:
    trials, intervals = [], Intervals("t", confidence, seed)
    with closing(make_env(name)) as env:
        evaluators = [
            EnvironmentEvaluator(env, 1, seed=seed + number, target_return=target_return)
            for number in range(episodes)
        ]
        for path in models:
            model = load_player(path, target_return, device)
            check_env(env, name, model, (model.observation_shape, model.action_size), str(path))
            _random.seed(seed)  # some policies draw their actions
            returns = np.array([evaluator(model) for evaluator in evaluators])
            if not np.isfinite(returns).all():
                raise ValueError(f"{name} paid {path} a reward that is not finite.")
            mean = intervals.around(Draws(float(returns.mean()), returns))
            trials.append(Trial(**asdict(mean), policy=str(path), returns=returns.tolist()))
    return Trials(name, seed, confidence, sorted(trials, key=lambda trial: -trial.value))
