"""Choosing among policies, cautiously."""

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
from d3rl.ope.study import Findings, Options, Study
from d3rl.types import PathLike


def rank(
    policies: PathLike | Iterable[PolicyLike] | Mapping[str, PolicyLike],
    dataset: ReplayBufferBase,
    *,
    estimator: str | None = None,
    **options: Any,
) -> Ranking:
    """Order policies by a cautious estimate of their return; see ``Candidate.score``.

    Args:
        policies: A run's folder, for its checkpoints; a list of policies; or a dict by name.
        dataset: Episodes. Those that any of the policies was trained on are left out.
        estimator: By default ``wdr`` if it is reliable for every policy, and else ``fqe``.
        options: Those of ``evaluate``, from ``gamma`` to ``device``, but not ``estimators``.
    """
    settings, named = Options.of(options), _named(policies)
    keys = list(ESTIMATORS) if estimator is None else _keys_for(estimator)
    logs = _checked_logs(named, dataset, settings.device)
    study = Study(logs, settings)
    found = {
        name: study.examine(name, study.choices(opened(policy, settings.device)), keys)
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
    """An evaluator for ``keep_best`` and ``early_stopping``: a policy's score, as in ``rank``.

    Args:
        dataset: Episodes that the policy is not trained on. Any that it is are left out.
        estimator: ``fqe`` and the doubly robust ones fit models on each call.
        options: As in ``rank``.
    """

    def __init__(self, dataset: ReplayBufferBase, estimator: str = "fqe", **options: Any) -> None:
        self._keys, self._options = checked_keys([estimator]), Options.of(options)
        self._dataset, self._study = dataset, Study(Logs(dataset), self._options)
        self._warned = False

    def __call__(self, algo: Any, dataset: ReplayBufferBase | None = None) -> float:
        self.check_algo(algo)
        report = self._study.examine("", self._study.choices(algo), self._keys).report
        key = self._keys[0]
        if (reason := report[key].reason) and not self._warned:
            self._warned = True
            warn(f"An off-policy score is not reliable, and later ones may not be. {reason}")
        return _score(self._study, report, key)

    def check_algo(self, algo: Any) -> None:
        policy = opened(algo, self._options.device)
        logs, studied = Logs(self._dataset, is_continuous(policy), [policy]), self._study.logs
        if (logs.discrete, logs.n_seen) != (studied.discrete, studied.n_seen):
            self._study = Study(logs, self._options)
        check_spaces(policy, self._study.logs)


def _named(policies: Any) -> dict[str, PolicyLike]:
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
    """With the best and the final model, unless they are among them."""
    if not folder.is_dir():
        raise FileNotFoundError(f"{folder} is not a folder. Pass a run's log_dir, or a list.")
    run, found = RunFolder(folder), checkpoints(folder)
    for path in filter(Path.is_file, map(run.find, (BEST_FILE, FINAL_FILE))):
        if run.find(f"model_{load_learnable(path).training_state.progress.step}.d3") not in found:
            found.append(path)
    if not found:
        raise ValueError(f"{folder} has no checkpoints. Pass the log_dir of one run.")
    return found


def _checked_logs(named: Mapping[str, PolicyLike], dataset: Any, device: DeviceArg) -> Logs:
    """Each file is opened now and again later, so that only one is in memory at a time."""
    continuous = is_continuous(opened(next(iter(named.values())), device))
    logs = Logs(dataset, continuous, (opened(policy, device) for policy in named.values()))
    for name, policy in named.items():
        try:
            check_spaces(opened(policy, device), logs)
        except ValueError as error:
            raise ValueError(f"{name}: {error}") from error
    return logs


def _keys_for(estimator: str) -> list[str]:
    return checked_keys([estimator, "dice"] if estimator == "fqe" else [estimator])


def _score(study: Study, report: Report, key: str) -> float:
    if math.isnan(low := report[key].low):
        return -math.inf
    # With negative rewards, weight that is missing would look like a gain.
    doubt = report.uncovered_share if key in FROM_MODEL or report[key].reliable else 1
    return low - doubt * max(low - float(study.returns.per_episode.min()), 0)


def _is_beaten(study: Study, first: Findings, other: Findings, key: str, count: int) -> bool:
    """FQE's interval leaves out its own error, so its gap must be large, or DICE must agree."""
    # The first was picked from ``count``, so each comparison gets its share of the risk.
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
