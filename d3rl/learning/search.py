"""The call itself: run the trials, choose a candidate, and train it on all the logs."""

import shutil
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from tqdm import tqdm

from d3rl.core.extras import require
from d3rl.core.rules import COUNT, check, optional
from d3rl.dataset.fingerprints import fingerprints, landmarks
from d3rl.learning.candidates import FITTED, Candidate, candidates_for, cheaper_than
from d3rl.learning.choice import Choice, choose
from d3rl.learning.conclusion import Scores, conclude
from d3rl.learning.problem import COST, Problem, dataset_from
from d3rl.learning.result import Result
from d3rl.learning.scores import Score
from d3rl.learning.trial import Trial
from d3rl.logging.run_folder import held
from d3rl.ope.logs import REWARD
from d3rl.ope.periods import PeriodLike
from d3rl.tune import launch
from d3rl.tune.job import ERROR_FILE, Outcome
from d3rl.types import PathLike

Launcher = Callable[[list[Trial]], launch.Outcomes[Trial]]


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
    problem = Problem(dataset_from(logs, columns, per is not None), per, budget, effort, seed)
    folder = Path(work_dir, f"learn_{problem.digest}").resolve()
    folder.mkdir(parents=True, exist_ok=True)
    with held(folder), tqdm(desc="Trainings", total=1, disable=not show_progress) as bar:
        search = Search(problem, folder, bar)
        with _launcher(folder, jobs, ray) as run:
            search.try_out(candidates_for(problem), run)
            search.try_out(search.finer_prices(), run)
        result = search.finish()
    search.clear()
    return result


@contextmanager
def _launcher(folder: Path, jobs: int | None, ray: str | None) -> Iterator[Launcher]:
    if jobs == 1:
        yield partial(launch.here, out=folder)
    elif ray:
        yield partial(launch.on_ray, out=folder, address=ray)
    else:
        with closing(launch.Pool(folder, jobs)) as pool:
            yield pool.outcomes


@dataclass
class Search:
    """The ``scores`` of the candidates that were tried, and the ``errors`` of those that failed."""

    problem: Problem
    folder: Path
    bar: Any
    scores: list[tuple[Candidate, Scores]] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)

    def try_out(self, candidates: list[Candidate], run: Launcher) -> None:
        """Train and score ``candidates`` on both halves."""
        self.bar.total += 2 * len(candidates)
        self.bar.refresh()
        found = {}
        for trial, outcome in self._outcomes(candidates, run):
            for name in (candidate.name for candidate in trial.candidates):
                found[name, trial.half] = (
                    outcome["scores"][name] if "scores" in outcome else outcome
                )
            self.bar.update(len(trial.candidates))
        for candidate in candidates:
            first, second = found[candidate.name, 0], found[candidate.name, 1]
            if error := first.get("error") or second.get("error"):
                self.errors[candidate.name] = error
            else:
                joined = {o: Score(**first[o]).joined(Score(**second[o])) for o in first}
                self.scores.append((candidate, joined))

    def finer_prices(self) -> list[Candidate]:
        """Return the best method at prices just below the lowest at which it keeps the budget."""
        choice = self._choice()
        keeping = [self.scores[i][0] for i in choice.order if choice.keeps_budget[i]]
        method = next((c.method for c in keeping if c.family == FITTED and c.promise), None)
        alike = [c for c in keeping if c.method == method]
        cheapest = min(alike, key=lambda c: c.price, default=None)
        return cheaper_than(self.problem, cheapest) if cheapest and cheapest.price else []

    def finish(self) -> Result:
        """Train the best candidate on all the logs. If that fails, the next takes its place."""
        choice, problem = self._choice(), self.problem
        best, _ = self.scores[choice.order[0]]
        try:
            policy = best.trained(problem, problem.dataset)
        except Exception as error:
            self.errors[best.name] = f"{type(error).__name__}: {error}"
            del self.scores[choice.order[0]]
            return self.finish()
        self.bar.update()
        # It has learned from a changed copy, but an evaluation must recognise the logs themselves.
        episodes = problem.dataset.episodes
        policy.seen_data.add(fingerprints(episodes))
        policy.seen_data.add_series(np.array([m for e in episodes for m in landmarks(e)], np.int64))
        named = [(candidate.name, scores) for candidate, scores in self.scores]
        return conclude(problem, policy, named, choice, self.errors)

    def clear(self) -> None:
        """Delete the folder, unless it has the log of a process that died."""
        if not any(self.folder.glob(f"*/{ERROR_FILE}")):
            shutil.rmtree(self.folder)

    def _choice(self) -> Choice:
        if not self.scores:
            self.clear()  # another call should try again, and not recall the errors
            name, reason = next(iter(self.errors.items()))
            raise ValueError(f"Every candidate failed. The first was {name}. {reason}")
        rewards, costs = ([s[o] for _, s in self.scores if o in s] for o in (REWARD, COST))
        return choose(rewards, [c.promise for c, _ in self.scores], costs, self.problem.budget)

    def _outcomes(
        self, candidates: list[Candidate], run: Launcher
    ) -> Iterator[tuple[Trial, Outcome]]:
        """Yield each trial with its outcome. Those that have finished before do not run again."""
        pending, folder = [], self.folder
        for family in dict.fromkeys(candidate.family for candidate in candidates):
            for half in (0, 1):
                trial = Trial(self.problem, [c for c in candidates if c.family == family], half)
                if outcome := trial.result(folder):
                    yield trial, outcome
                else:
                    pending.append(trial)
        if not pending:
            return
        with closing(run(pending)) as outcomes:
            for trial, outcome in outcomes:
                trial.keep(folder, outcome)
                yield trial, outcome
