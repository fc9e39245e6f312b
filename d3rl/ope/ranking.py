"""Ranks policies by a pessimistic estimate of their return."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.base import load_learnable
from d3rl.core.notices import warn
from d3rl.dataset import ReplayBufferBase
from d3rl.logging.run_folder import BEST_FILE, FINAL_FILE, RunFolder, checkpoints
from d3rl.ope.evaluation import checked_keys
from d3rl.ope.intervals import Draws
from d3rl.ope.logs import Logs
from d3rl.ope.options import Options
from d3rl.ope.policies import PolicyLike, check_spaces, logs_for, name_of, opened
from d3rl.ope.report import Ranking, Report
from d3rl.ope.results import Candidate, Interval
from d3rl.ope.study import Findings, Study
from d3rl.types import PathLike

# The share of the way to the interval's worse end. The end itself favours policies that resemble
# the logs, and picked worse ones on the tasks in benchmarks/off_policy.
_CAUTION = 0.25


def rank(
    policies: PathLike | Iterable[PolicyLike] | Mapping[str, PolicyLike],
    dataset: ReplayBufferBase,
    *,
    estimator: str | None = None,
    **options: Any,
) -> Ranking:
    """Return the policies ordered by a cautious estimate of their return, ``Candidate.score``.

    Args:
        policies: A list of policies, a dict of them by name, or the folder of a run, whose
            checkpoints are then ranked. ``evaluate`` says what a policy may be.
        dataset: Whole episodes. Any episode that one of the policies was trained on is left out.
        estimator: The estimator to rank by. By default, each policy has its ``report.estimate``.
        options: The keyword arguments of ``evaluate``, except ``estimators``.
    """
    settings, named = Options.of(options), _named(policies)
    keys = checked_keys(estimator, settings)
    study = Study(_checked_logs(named, dataset, settings), settings)
    found = {
        name: study.examine(name, opened(named[name], settings.device), keys)
        for name in settings.progress(list(named), "Policies")
    }
    scores = {name: _score(study, findings) for name, findings in found.items()}
    order = sorted(found, key=lambda name: -scores[name])
    first = found[order[0]]
    candidates = tuple(
        Candidate(
            policy=named[name],
            report=found[name].report,
            estimate=found[name].report.estimate,
            score=scores[name],
            shortfall=_shortfall(study, first, found[name]),
            tied=not _is_beaten(study, first, found[name], len(order)),
        )
        for name in order
    )
    return Ranking(candidates, estimator, _warnings(candidates))


class OffPolicyEvaluator:
    """An evaluator that returns the score of ``rank``, for ``keep_best`` and ``early_stopping``.

    The models that do not depend on the policy are fitted at the first call, and then kept.

    Args:
        dataset: Held-out episodes. Any episode that the policy was trained on is left out.
        estimator: An estimator's key. By default the score comes from ``report.estimate``.
        options: The same options as in ``rank``.
    """

    def __init__(
        self, dataset: ReplayBufferBase, estimator: str | None = None, **options: Any
    ) -> None:
        self._options = settings = Options.of(options)
        self._keys, self._dataset = checked_keys(estimator, settings), dataset
        self._study = Study(logs_for(dataset, lambda: iter(()), settings), settings)
        self._warned = False

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        self.check_algo(algo)
        findings = self._study.examine("", algo, self._keys)
        if (reason := findings.report.estimate.reason) and not self._warned:
            self._warned = True
            warn(f"An off-policy score is not reliable, and later ones may not be. {reason}")
        return _score(self._study, findings)

    def check_algo(self, algo: Any) -> None:
        """Check that ``algo`` suits the dataset, and leave out its training episodes."""
        policy, studied = opened(algo, self._options.device), self._study.logs
        logs = logs_for(self._dataset, lambda: iter([policy]), self._options)
        facts = [
            (each.discrete, each.table, each.n_seen, each.kept.tolist()) for each in (logs, studied)
        ]
        if facts[0] != facts[1]:
            self._study = Study(logs, self._options)
        check_spaces(policy, self._study.logs)


def _named(policies: Any) -> dict[str, PolicyLike]:
    """Return the policies by name. Policies of the same name get their index appended."""
    if isinstance(policies, (str, os.PathLike)):
        return {path.name: path for path in checkpoints_of(Path(policies))}
    if isinstance(policies, Mapping):
        named = {str(name): policy for name, policy in policies.items()}
    elif isinstance(policies, Iterable):
        listed = list(policies)
        names = [name_of(policy) for policy in listed]
        named = {
            f"{name} #{i}" if names.count(name) > 1 else name: policy
            for i, (name, policy) in enumerate(zip(names, listed, strict=True))
        }
    else:
        raise ValueError(
            "rank takes a run's folder, or a list or dict. For one policy, use evaluate."
        )
    if not named:
        raise ValueError("There are no policies to rank.")
    return named


def checkpoints_of(folder: Path) -> list[Path]:
    """Return a run's checkpoints, plus its best and final models if those are of other steps."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Pass a run's log_dir, or a list.")
    run, found = RunFolder(folder), checkpoints(folder)
    for path in filter(Path.is_file, map(run.find, (BEST_FILE, FINAL_FILE))):
        if run.find(f"model_{load_learnable(path).engine_state.progress.step}.d3") not in found:
            found.append(path)
    if not found:
        raise ValueError(f"{folder} has no checkpoints. Pass the log_dir of one run.")
    return found


def _checked_logs(named: Mapping[str, PolicyLike], dataset: Any, options: Options) -> Logs:
    """Return the ``Logs`` for all policies, after checking that each one suits them.

    A policy's file is opened anew for each use, so that only one model is in memory at a time.
    """
    device = options.device
    logs = logs_for(dataset, lambda: (opened(policy, device) for policy in named.values()), options)
    for name, policy in named.items():
        try:
            check_spaces(opened(policy, device), logs)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    return logs


def _score(study: Study, findings: Findings) -> float:
    """Return ``Candidate.score``: a cautious estimate, pulled towards the worst return."""
    estimate, direction = findings.report.estimate, study.options.direction
    worse_end = min(direction * estimate.low, direction * estimate.high)
    if math.isnan(low := (1 - _CAUTION) * direction * estimate.value + _CAUTION * worse_end):
        return -math.inf
    worst = float((direction * study.estimand.logged.per_episode).min())
    return low - findings.doubt * max(low - worst, 0)


def _shortfall(study: Study, first: Findings, other: Findings) -> Interval:
    """Return the gap between the two estimates, each of which was kept within the task's bounds."""
    gap = study.options.direction * (first.report.estimate.value - other.report.estimate.value)
    lead = study.intervals.around(_lead(study, first, other))
    return Interval(gap, min(lead.low, gap), max(lead.high, gap))


def _lead(study: Study, first: Findings, other: Findings) -> Draws:
    """Return by how much ``first`` is better than ``other``."""
    if first is other:
        return Draws(0.0, np.zeros_like(first.draws.spread))
    return first.draws - other.draws if study.options.direction > 0 else other.draws - first.draws


def _is_beaten(study: Study, first: Findings, other: Findings, count: int) -> bool:
    """Return whether the logs show that ``first`` is better than ``other``."""
    # The first policy is the best of ``count``, so the level gets a Bonferroni correction.
    confidence = 1 - (1 - study.intervals.confidence) / max(count - 1, 1)
    lead = replace(study.intervals, confidence=confidence).around(_lead(study, first, other))
    return first.report.estimate.reliable and other.report.estimate.reliable and lead.low > 0


def _warnings(candidates: Sequence[Candidate[Report]]) -> tuple[str, ...]:
    first, notes = candidates[0], []
    if tied := [candidate.name for candidate in candidates[1:] if candidate.tied]:
        notes.append(f"These logs cannot tell {first.name} apart from {', '.join(tied)}.")
    if not first.estimate.reliable:
        notes.append(f"The estimate for {first.name} is not reliable. {first.estimate.reason}")
    elif first.report.verdict != "better":
        notes.append(f"These logs do not show that {first.name} beats the logged behaviour.")
    return tuple(notes)
