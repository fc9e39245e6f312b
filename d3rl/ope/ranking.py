"""Ranks policies by a pessimistic estimate of their return."""

import math
import os
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from d3rl.base import load_learnable
from d3rl.core.devices import DeviceArg
from d3rl.core.notices import warn
from d3rl.dataset import ReplayBufferBase
from d3rl.logging.run_folder import BEST_FILE, FINAL_FILE, RunFolder, checkpoints
from d3rl.ope.checks import FROM_MODEL
from d3rl.ope.choices import PolicyLike, check_spaces, is_continuous, opened
from d3rl.ope.evaluation import checked_keys, name_of
from d3rl.ope.logs import Logs
from d3rl.ope.report import Ranking, Report
from d3rl.ope.results import ESTIMATORS, Candidate
from d3rl.ope.rule import Rule
from d3rl.ope.study import Findings, Options, Study
from d3rl.types import PathLike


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
        estimator: The estimator to rank by. By default it is ``wdr`` if that is reliable for every
            policy, and otherwise ``fqe``.
        options: The keyword arguments of ``evaluate``, except ``estimators``.
    """
    settings, named = Options.of(options), _named(policies)
    keys = list(ESTIMATORS) if estimator is None else checked_keys([estimator])
    if estimator == "fqe":
        keys.append("dice")  # ``_is_beaten`` consults DICE before it believes FQE
    study = Study(_checked_logs(named, dataset, settings.device), settings)
    found = {
        name: study.examine(name, opened(policy, settings.device), keys)
        for name, policy in named.items()
    }
    key = estimator or ("wdr" if all(f.report["wdr"].reliable for f in found.values()) else "fqe")

    scores = {name: _score(study, findings.report, key) for name, findings in found.items()}
    order = sorted(found, key=lambda name: -scores[name])
    first = found[order[0]]
    candidates = tuple(
        Candidate(
            policy=named[name],
            report=found[name].report,
            estimate=found[name].report[key],
            score=scores[name],
            shortfall=study.intervals.around(first.draws[key] - found[name].draws[key]),
            tied=not _is_beaten(study, first, found[name], key, len(order)),
        )
        for name in order
    )
    return Ranking(candidates, key, _warnings(candidates))


class OffPolicyEvaluator:
    """An evaluator that returns the score of ``rank``, for ``keep_best`` and ``early_stopping``.

    Args:
        dataset: Held-out episodes. Any episode that the policy was trained on is left out.
        estimator: The estimator's key. ``fqe``, ``dice`` and the doubly robust estimators fit new
            models on each call, so they are slow.
        options: The same options as in ``rank``.
    """

    def __init__(self, dataset: ReplayBufferBase, estimator: str = "fqe", **options: Any) -> None:
        self._keys, self._options = checked_keys([estimator]), Options.of(options)
        self._dataset, self._study = dataset, Study(Logs(dataset), self._options)
        self._warned = False

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        self.check_algo(algo)
        report = self._study.examine("", algo, self._keys).report
        key = self._keys[0]
        if (reason := report[key].reason) and not self._warned:
            self._warned = True
            warn(f"An off-policy score is not reliable, and later ones may not be. {reason}")
        return _score(self._study, report, key)

    def check_algo(self, algo: Any) -> None:
        """Check that ``algo`` suits the dataset, and leave out its training episodes."""
        policy = opened(algo, self._options.device)
        logs, studied = Logs(self._dataset, is_continuous(policy), [policy]), self._study.logs
        if any(getattr(logs, n) != getattr(studied, n) for n in ("discrete", "n_seen", "table")):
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


def _checked_logs(named: Mapping[str, PolicyLike], dataset: Any, device: DeviceArg) -> Logs:
    """Return the ``Logs`` for all policies, after checking that each one suits them.

    A policy's file is opened anew for each use, so that only one model is in memory at a time.
    """
    # The first policy decides how the table is encoded, and a Rule is content with any encoding.
    policies = sorted(named.values(), key=lambda policy: isinstance(policy, Rule))
    continuous = is_continuous(opened(policies[0], device))
    logs = Logs(dataset, continuous, (opened(policy, device) for policy in policies))
    for name, policy in named.items():
        try:
            check_spaces(opened(policy, device), logs)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    return logs


def _score(study: Study, report: Report, key: str) -> float:
    """Return ``Candidate.score``: the interval's lower end, pulled towards the worst return."""
    if math.isnan(low := report[key].low):
        return -math.inf
    # Unreliable weights get full doubt: with negative rewards, missing weight looks like a gain.
    doubt = report.uncovered_share if key in FROM_MODEL or report[key].reliable else 1
    return low - doubt * max(low - float(study.returns.per_episode.min()), 0)


def _is_beaten(study: Study, first: Findings, other: Findings, key: str, count: int) -> bool:
    """Return whether the logs show that ``first`` is better than ``other``.

    FQE's interval leaves out the model's own error. So with FQE, the gap must also be larger than
    that error may be, or DICE must agree.
    """
    # The first policy is the best of ``count``, so the level gets a Bonferroni correction.
    confidence = 1 - (1 - study.intervals.confidence) / max(count - 1, 1)
    strict = replace(study.intervals, confidence=confidence)

    def shows(each: str) -> bool:
        reliable = first.report[each].reliable and other.report[each].reliable
        return reliable and strict.around(first.draws[each] - other.draws[each]).low > 0

    if not shows(key):
        return False
    if key != "fqe":
        return True
    gap = first.report[key].value - other.report[key].value
    return gap > max(first.model_error, other.model_error) or shows("dice")


def _warnings(candidates: Sequence[Candidate[Report]]) -> tuple[str, ...]:
    first, notes = candidates[0], []
    if tied := [candidate.name for candidate in candidates[1:] if candidate.tied]:
        notes.append(f"These logs cannot tell {first.name} apart from {', '.join(tied)}.")
    if not first.estimate.reliable:
        notes.append(f"The estimate for {first.name} is not reliable. {first.estimate.reason}")
    elif not first.estimate.difference.low > 0:
        notes.append(f"These logs do not show that {first.name} beats the logged behaviour.")
    return tuple(notes)
