"""The call itself: run the trials, choose a candidate, and train it on all the logs."""

import shutil
from collections.abc import Iterator
from contextlib import closing
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from d3rl.core.extras import require
from d3rl.core.rules import COUNT, check, optional
from d3rl.dataset.fingerprints import fingerprints, landmarks
from d3rl.learning.candidates import Candidate, candidates_for
from d3rl.learning.choice import choose
from d3rl.learning.conclusion import Scores, conclude
from d3rl.learning.problem import COST, Problem, dataset_from
from d3rl.learning.result import Result
from d3rl.learning.scores import Score
from d3rl.learning.trial import Trial
from d3rl.logging.run_folder import held
from d3rl.ope.logs import REWARD
from d3rl.ope.periods import PeriodLike
from d3rl.tune import launch
from d3rl.tune.job import Outcome
from d3rl.types import PathLike


def learn(
    logs: Any,
    *,
    budget: float | None = None,
    per: PeriodLike | None = None,
    effort: str = "normal",
    seed: int = 0,
    jobs: int | None = None,
    ray: str | None = None,
    work_dir: PathLike = "d3rl_logs",
    show_progress: bool = True,
    **columns: Any,
) -> Result:
    """Learn a policy from ``logs``, and say whether they show that it beats the logged behaviour.

    Several unlike candidates are each trained on one half of the logs and judged on the other, in
    both directions. The most promising one is then trained on all the logs.

    Args:
        logs: A table, a file, or a dataset whose observations are vectors.
        budget: The most that the mean cost of an episode, or of each ``per``, may be.
        per: For a task without end, the period whose long-run total counts, as in ``evaluate``.
        effort: ``"quick"``, ``"normal"`` or ``"thorough"``. It fixes the work, so a seed repeats.
        seed: Decides the halves, the training and the estimates.
        jobs: How many processes train at once. By default there is one for each core. With 1,
            everything runs in this process.
        ray: The address of a Ray cluster on which to train the candidates instead.
        work_dir: Where the candidates' scores are kept until the call has finished. If it is
            interrupted, the same call goes on from there.
        show_progress: Whether to draw a progress bar.
        columns: The options of ``from_table``, such as ``observations``, ``action``, ``reward`` and
            ``cost``. For a file of another format, they are those of ``datasets.load``.

    Returns:
        A ``Result`` with the ``policy`` and the ``verdict``. Print it to read them.
    """
    check(optional(COUNT), jobs=jobs)
    if ray and jobs:
        raise ValueError("jobs limits local processes, and Ray has its own limits. Leave jobs out.")
    if ray:
        require("ray", "ray")
    problem = Problem(dataset_from(logs, columns), per, budget, effort, seed)
    candidates = candidates_for(problem)
    (folder := Path(work_dir, f"learn_{problem.digest}").resolve()).mkdir(
        parents=True, exist_ok=True
    )
    bar = tqdm(desc="Candidates", total=2 * len(candidates) + 1, disable=not show_progress)
    with held(folder), bar:
        halves: dict[str, list[Outcome]] = {candidate.name: [{}, {}] for candidate in candidates}
        for trial, outcome in _outcomes(problem, candidates, folder, jobs, ray):
            for candidate in trial.candidates:
                found = outcome["scores"][candidate.name] if "scores" in outcome else outcome
                halves[candidate.name][trial.half] = found
            bar.update(len(trial.candidates))
        result = _finished(problem, candidates, halves)
        bar.update()
    shutil.rmtree(folder)
    return result


def _outcomes(
    problem: Problem, candidates: list[Candidate], folder: Path, jobs: int | None, ray: str | None
) -> Iterator[tuple[Trial, Outcome]]:
    """Yield each trial with its outcome. Those that have finished before do not run again."""
    pending = []
    for family in dict.fromkeys(candidate.family for candidate in candidates):
        for half in (0, 1):
            trial = Trial(problem, [c for c in candidates if c.family == family], half)
            if outcome := trial.result(folder):
                yield trial, outcome
            else:
                pending.append(trial)
    if jobs == 1 or not pending:
        outcomes = launch.here(pending, folder)
    else:
        outcomes = (
            launch.on_ray(pending, folder, ray) if ray else launch.locally(pending, folder, jobs)
        )
    with closing(outcomes):
        for trial, outcome in outcomes:
            trial.keep(folder, outcome)
            yield trial, outcome


def _finished(
    problem: Problem, candidates: list[Candidate], halves: dict[str, list[Outcome]]
) -> Result:
    """Train the best candidate on all the logs. If that fails, the next best takes its place."""
    errors = {name: h["error"] for name, both in halves.items() for h in both if "error" in h}
    while left := [candidate for candidate in candidates if candidate.name not in errors]:
        scores = [_joined(problem, *halves[candidate.name]) for candidate in left]
        costs = [each[COST] for each in scores if COST in each]
        promises = [candidate.promise for candidate in left]
        choice = choose([each[REWARD] for each in scores], promises, costs, problem.budget)
        best = left[choice.order[0]]
        try:
            policy = best.trained(problem, problem.dataset)
        except Exception as error:
            errors[best.name] = f"{type(error).__name__}: {error}"
            continue
        # It has learned from a changed copy, but an evaluation must recognise the logs themselves.
        episodes = problem.dataset.episodes
        policy.seen_data.add(fingerprints(episodes))
        policy.seen_data.add_series(np.array([m for e in episodes for m in landmarks(e)], np.int64))
        return conclude(problem, policy, [c.name for c in left], scores, choice, errors)
    name, reason = next(iter(errors.items()))
    raise ValueError(f"Every candidate failed. The first was {name}. {reason}")


def _joined(problem: Problem, first: Outcome, second: Outcome) -> Scores:
    return {o: Score(**first[o]).joined(Score(**second[o])) for o in problem.outcomes}
