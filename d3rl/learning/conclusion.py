"""Turns the candidates' scores and the choice among them into what ``learn`` returns."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from d3rl.learning.choice import Choice
from d3rl.learning.problem import COST, Problem
from d3rl.learning.result import Entry, Result
from d3rl.learning.scores import CONFIDENCE, Score
from d3rl.ope.intervals import BATCH_MEANS, Intervals
from d3rl.ope.logs import REWARD, Logs
from d3rl.ope.notes import about_the_ends
from d3rl.ope.report import Report
from d3rl.ope.results import CROSS_FITTED

Scores = dict[str, Score]  # by outcome

_OVER_BUDGET = "These logs do not show that any candidate keeps the budget."
_TRIAL = (
    "To find out more, let the policy decide a random share of cases, where that is safe, and log "
    "the propensities."
)


def conclude(
    problem: Problem,
    policy: Any,
    named: Sequence[tuple[str, Scores]],
    choice: Choice,
    errors: Mapping[str, str],
) -> Result:
    """Return the result. ``errors`` say, by name, why the other candidates failed."""
    names, scores = zip(*named, strict=True)
    logs = {o: problem.costs if o == COST else problem.logs for o in problem.outcomes}
    bounds = {outcome: problem.estimand_of(each).bounds for outcome, each in logs.items()}
    leaderboard = []
    for i in choice.order:
        found = {outcome: score.estimate(bounds[outcome]) for outcome, score in scores[i].items()}
        leaderboard.append(
            Entry(names[i], found[REWARD], found.get(COST), bool(choice.keeps_budget[i]))
        )

    name, best = leaderboard[0].name, scores[choice.order[0]]
    reward = best[REWARD]
    if not leaderboard[0].keeps_budget:
        reward = replace(reward, reason=f"{_OVER_BUDGET} {reward.reason}".strip())
    report = _report(problem, logs[REWARD], REWARD, name, reward, choice.optimism)
    cost = _report(problem, logs[COST], COST, name, best[COST], 0) if COST in best else None
    return Result(
        policy, report, cost, problem.budget, tuple(leaderboard), dict(errors), problem.logs
    )


def _report(
    problem: Problem, logs: Logs, outcome: str, name: str, score: Score, optimism: float
) -> Report:
    estimand, options = problem.estimand_of(logs), problem.options(outcome)
    intervals = Intervals(BATCH_MEANS if problem.per else "t", CONFIDENCE, problem.seed)
    report = Report(
        policy=name,
        estimates={CROSS_FITTED: score.estimate(estimand.bounds, optimism)},
        estimator=CROSS_FITTED,
        logged_interval=intervals.around(*intervals.draws(estimand.logged)),
        outcome=outcome,
        lower_is_better=options.direction < 0,
        per=str(options.period or "episode"),
        uses_history=score.uses_history,
        effective_sample_sizes=tuple(score.sample_sizes),
        uncovered_share=score.uncovered_share,
        propensities="estimated" if logs.propensities is None else "logged",
        n_episodes=len(logs.steps.lengths),
        n_steps=len(logs),
        gamma=1.0,
        interval=CROSS_FITTED,
        confidence=CONFIDENCE,
        warnings=tuple(about_the_ends(logs, estimand)),
    )
    if report.verdict == "unknown":
        return replace(report, advice=_TRIAL)
    return replace(report, hidden_cause=score.hidden_cause)
