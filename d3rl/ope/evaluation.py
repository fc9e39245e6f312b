"""One policy's return, estimated from logs."""

import os
from collections.abc import Sequence

from d3rl.core.devices import DeviceArg
from d3rl.core.rules import one_of
from d3rl.dataset import ReplayBufferBase
from d3rl.ope.choices import PolicyLike, check_spaces, is_continuous, opened
from d3rl.ope.logs import Logs
from d3rl.ope.report import Report
from d3rl.ope.results import ESTIMATORS
from d3rl.ope.study import Options, Study


def evaluate(
    policy: PolicyLike,
    dataset: ReplayBufferBase,
    *,
    gamma: float = 1.0,
    estimators: Sequence[str] | None = None,
    soften: float = 0.0,
    sample: bool = False,
    bandwidth: float | Sequence[float] | None = None,
    interval: str = "bootstrap",
    confidence: float = 0.95,
    seed: int = 0,
    device: DeviceArg = False,
) -> Report:
    """Estimate the return of an episode under ``policy``, in the units of the logged rewards.

    Args:
        policy: An algorithm or the path of one, which acts by ``predict``. Or a function from
            raw observations (B, ...) to probabilities (B, A), or to actions (B,) or (B, A). It
            gets the dataset's masks (B, A) if it has a parameter ``action_mask``.
        dataset: Whole episodes. Those that the policy was trained on are left out; if there are
            no others, no estimate is reliable. Its extra column ``"propensity"``
            is the probability, or density, of each logged action.
        gamma: The discount. The algorithm's own plays no part.
        estimators: Some of ``fqe``, ``is``, ``wis``, ``pdis``, ``wpdis``, ``dr``, ``wdr`` and
            ``dice``; by default all. The four of importance sampling are much quicker.
        soften: Evaluate the policy with noise: this rate of random allowed actions, or Gaussian
            noise whose standard deviation is this share of half the logged actions' range.
        sample: Evaluate an algorithm's own distribution, that of ``log_prob``.
        bandwidth: For a continuous policy without noise, the width of the kernel that stands in
            for its density, in raw action units. By default it follows Scott's rule.
        interval: ``"bootstrap"``, ``"t"``, ``"hoeffding"`` or ``"bernstein"``.
        confidence: The level of the intervals.
        seed: Decides the folds, the models and the resamples.
        device: Where the models are fitted.
    """
    options = Options(gamma, soften, sample, bandwidth, interval, confidence, seed, device)
    keys = checked_keys(list(ESTIMATORS) if estimators is None else estimators)
    actor = opened(policy, device)
    logs = Logs(dataset, is_continuous(actor), [actor])
    check_spaces(actor, logs)
    study = Study(logs, options)
    return study.examine(name_of(policy), study.choices(actor), keys).report


def checked_keys(keys: Sequence[str]) -> list[str]:
    listed = [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))
    for key in listed or [""]:
        one_of(*ESTIMATORS).check("An estimator", key)
    return listed


def name_of(policy: PolicyLike) -> str:
    if isinstance(policy, (str, os.PathLike)):
        return os.fspath(policy)
    return getattr(policy, "__name__", type(policy).__name__)
