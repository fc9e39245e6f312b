"""Estimates the return of one policy from logged episodes."""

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
        policy: An algorithm or the path of one, which acts by ``predict``. It may also be a
            ``Rule``, or a function from raw observations (B, ...) to probabilities (B, A), or to
            actions (B,) or (B, A). A function that has a parameter ``action_mask`` gets the
            dataset's masks (B, A).
        dataset: Whole episodes. The episodes that the policy was trained on are left out; if there
            are no others, no estimate is reliable. The extra column ``"propensity"`` holds the
            logging policy's probability, or density, of each logged action. Without that column,
            the propensities are estimated.
        gamma: The discount factor. The algorithm's own ``gamma`` is not used.
        estimators: Any of ``fqe``, ``is``, ``wis``, ``pdis``, ``wpdis``, ``dr``, ``wdr`` and
            ``dice``. The default is all of them. The four importance sampling estimators are much
            quicker than the others.
        soften: Evaluate the policy with noise added. For discrete actions, this is the probability
            of a random allowed action. For continuous actions, it is the standard deviation of
            Gaussian noise, as a fraction of half the range of the logged actions.
        sample: Whether to evaluate the algorithm's own distribution, which ``log_prob`` describes,
            instead of its greedy action.
        bandwidth: For a continuous policy without noise, the width of the kernel that stands in for
            its density, in raw action units. By default it follows Scott's rule.
        interval: The method of the intervals: ``"bootstrap"``, ``"t"``, ``"hoeffding"`` or
            ``"bernstein"``.
        confidence: The confidence level of the intervals.
        seed: The seed for the folds, the fitted models and the resamples.
        device: The device on which the models are fitted.

    Returns:
        A ``Report`` with an ``Estimate`` for each estimator. Print it to read the verdict.
    """
    options = Options(gamma, soften, sample, bandwidth, interval, confidence, seed, device)
    keys = checked_keys(list(ESTIMATORS) if estimators is None else estimators)
    actor = opened(policy, device)
    logs = Logs(dataset, is_continuous(actor), [actor])
    check_spaces(actor, logs)
    return Study(logs, options).examine(name_of(policy), actor, keys).report


def checked_keys(keys: Sequence[str]) -> list[str]:
    """Return the estimators' keys without repeats. An unknown key, or no key, is an error."""
    listed = [keys] if isinstance(keys, str) else list(dict.fromkeys(keys))
    for key in listed or [""]:
        one_of(*ESTIMATORS).check("An estimator", key)
    return listed


def name_of(policy: PolicyLike) -> str:
    """Return the name of ``policy`` in a report: its path, or its function's or class's name."""
    if isinstance(policy, (str, os.PathLike)):
        return os.fspath(policy)
    return getattr(policy, "__name__", type(policy).__name__)
