"""``d3rl evaluate --env``: the returns of seeded episodes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.core import randomness
from d3rl.metrics import EnvironmentEvaluator
from d3rl.ope.intervals import Draws, Intervals
from d3rl.ope.report import text
from d3rl.ope.report.digits import Digits
from d3rl.ope.report.verdict import level
from d3rl.ope.results import Interval, as_json
from d3rl.tune.environment import check_env, load_player, make_env


@dataclass(frozen=True)
class Trial(Interval):
    """The mean of one model's ``returns``. The last two fields need an env that tells them."""

    policy: str
    returns: list[float]
    lengths: list[int]
    successes: list[bool] | None
    success_rate: float | None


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
        told = any(trial.successes is not None for trial in self.policies)
        interval = f"{level(self.confidence)} interval"
        rows = [("Policy", "Mean return", interval, *["Success rate"] * told, "")]
        for trial in self.policies:
            mean = (digits.number(trial.value), digits.ends(trial))
            rate = f"{trial.success_rate or 0:.0%} ({sum(trial.successes or [])} of {n})"
            note = "all returns alike" if len(set(trial.returns)) == 1 else ""
            rows.append((trial.policy, *mean, *[rate] * told, note))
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
    shape = load_player(models[0], target_return, device).observation_shape
    with closing(make_env(name, shape)) as env:
        evaluator = EnvironmentEvaluator(env, episodes, seed=seed, target_return=target_return)
        for path in models:
            model = load_player(path, target_return, device)
            check_env(
                env, name, model, (model.observation_shape, model.action_size), f"model {path}"
            )
            randomness.seed(seed)  # some policies draw their actions
            played = evaluator.run(model)
            returns = played.returns
            if not np.isfinite(returns).all():
                raise ValueError(f"{name} paid {path} a reward that is not finite.")
            mean = intervals.around(Draws(float(returns.mean()), returns))
            trials.append(
                Trial(
                    **asdict(mean),
                    policy=str(path),
                    returns=returns.tolist(),
                    lengths=played.lengths.tolist(),
                    successes=None if played.successes is None else played.successes.tolist(),
                    success_rate=played.success_rate,
                )
            )
    return Trials(name, seed, confidence, sorted(trials, key=lambda trial: -trial.value))
