"""``d3rl evaluate --env``: the returns of seeded episodes."""

from collections.abc import Sequence
from contextlib import closing
from dataclasses import asdict, dataclass
from pathlib import Path

import numpy as np

from d3rl.cli.options import Output
from d3rl.cli.rollouts import load_player
from d3rl.core import randomness
from d3rl.metrics import EnvironmentEvaluator
from d3rl.ope.intervals import Draws, Intervals
from d3rl.ope.options import Options
from d3rl.ope.report import text
from d3rl.ope.report.digits import Digits
from d3rl.ope.report.verdict import level
from d3rl.ope.results import Interval, as_json
from d3rl.tune.environment import check_env, make_env


@dataclass(frozen=True)
class _Score(Interval):
    """One model's mean return and episodes. The successes are ``None`` if the env reports none."""

    policy: str
    returns: list[float]
    lengths: list[int]
    successes: list[bool] | None
    success_rate: float | None


def run(models: Sequence[Path], options: Options, env: str, episodes: int) -> Output:
    """Run each model in the env named ``env`` from the same starts, and list them by return."""
    seed, confidence, target_return = options.seed, options.confidence, options.target_return
    scores, intervals = [], Intervals("t", confidence, seed)
    shape = load_player(models[0], target_return, options.device).observation_shape
    with closing(make_env(env, shape)) as made:
        evaluator = EnvironmentEvaluator(made, episodes, seed=seed, target_return=target_return)
        for path in models:
            model = load_player(path, target_return, options.device)
            shapes = model.observation_shape, model.action_size
            check_env(made, env, model, shapes, f"model {path}")
            randomness.seed(seed)  # some policies draw their actions
            played = evaluator.run(model)
            returns = played.returns
            if not np.isfinite(returns).all():
                raise ValueError(f"{env} paid {path} a reward that is not finite.")
            mean = intervals.around(Draws(played.mean_return, returns))
            successes = None if played.successes is None else played.successes.tolist()
            of_episodes = returns.tolist(), played.lengths.tolist(), successes
            interval = mean.value, mean.low, mean.high
            scores.append(_Score(*interval, str(path), *of_episodes, played.success_rate))
    scores.sort(key=lambda score: -score.value)
    asked = {"env": env, "seed": seed, "confidence": confidence}
    title = f"{episodes:,} episodes of {env}, from seed {seed}; t intervals."
    return Output(
        as_json(asked | {"policies": list(map(asdict, scores))}),
        f"{text.paragraph(title)}\n\n{_table(scores, confidence)}",
    )


def _table(scores: list[_Score], confidence: float) -> str:
    digits, n = Digits(scores), len(scores[0].returns)
    has_rates = any(score.successes is not None for score in scores)
    interval = f"{level(confidence)} interval"
    rows = [("Policy", "Mean return", interval, *["Success rate"] * has_rates, "")]
    for score in scores:
        mean = (digits.number(score.value), digits.ends(score))
        rate = f"{score.success_rate or 0:.0%} ({sum(score.successes or [])} of {n})"
        note = "all returns alike" if len(set(score.returns)) == 1 else ""
        rows.append((score.policy, *mean, *[rate] * has_rates, note))
    return text.table(rows)
