"""Estimates the return of one policy from logged episodes."""

from collections.abc import Sequence

from d3rl.core.devices import DeviceArg
from d3rl.core.rules import one_of
from d3rl.dataset import ReplayBufferBase
from d3rl.ope.options import Options
from d3rl.ope.periods import PeriodLike
from d3rl.ope.policies import PolicyLike, check_spaces, logs_for, name_of, opened
from d3rl.ope.report import Report
from d3rl.ope.results import ESTIMATORS, FROM_MODEL
from d3rl.ope.study import Study


def evaluate(
    policy: PolicyLike,
    dataset: ReplayBufferBase,
    *,
    outcome: str = "reward",
    lower_is_better: bool | None = None,
    per: PeriodLike | None = None,
    gamma: float = 1.0,
    estimators: Sequence[str] | None = None,
    soften: float = 0.0,
    sample: bool = False,
    target_return: float | None = None,
    bandwidth: float | Sequence[float] | None = None,
    interval: str = "bootstrap",
    confidence: float = 0.95,
    seed: int = 0,
    device: DeviceArg = False,
    show_progress: bool = True,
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
        outcome: What to add up: ``"reward"``, or an extra column of the dataset such as ``"cost"``.
        lower_is_better: Whether less of the outcome is better. By default, only for ``"cost"``.
        per: For a task without end, estimate the long-run total of this period instead. It is a
            number of steps, or a length of time such as ``"1D"``.
        gamma: The discount factor. The algorithm's own ``gamma`` is not used.
        estimators: Any of ``fqe``, ``is``, ``wis``, ``pdis``, ``wpdis``, ``dr``, ``wdr``,
            ``dice`` and ``sim``. The default is all that apply. The answer is chosen among them.
        soften: Evaluate the policy with noise added. For discrete actions, this is the probability
            of a random allowed action. For continuous actions, it is the standard deviation of
            Gaussian noise, as a fraction of half the range of the logged actions.
        sample: Whether to evaluate the algorithm's own distribution, which ``log_prob`` describes,
            instead of its greedy action.
        target_return: What a transformer aims at. By default it is the best return in its training
            table, or else in these logs.
        bandwidth: For a continuous policy without noise, the width of the kernel that stands in for
            its density, in raw action units. By default it follows Scott's rule.
        interval: The method of the intervals: ``"bootstrap"``, ``"t"``, ``"hoeffding"`` or
            ``"bernstein"``.
        confidence: The confidence level of the intervals.
        seed: The seed for the folds, the fitted models and the resamples.
        device: The device on which the networks are fitted.
        show_progress: Whether long work shows a progress bar.

    Returns:
        A ``Report``, whose ``verdict`` and ``estimate`` are the answer. Print it to read them.
    """
    options = Options.of({n: v for n, v in locals().items() if n in Options.__dataclass_fields__})
    keys, actor = checked_keys(estimators, options), opened(policy, device)
    logs = logs_for(dataset, lambda: iter([actor]), options)
    check_spaces(actor, logs)
    return Study(logs, options).examine(name_of(policy), actor, keys).report


def checked_keys(keys: str | Sequence[str] | None, options: Options) -> list[str]:
    """Return the estimators' keys without repeats, or for ``None`` all that apply."""
    known = FROM_MODEL if options.period else tuple(ESTIMATORS)
    listed = (
        [keys] if isinstance(keys, str) else list(dict.fromkeys(known if keys is None else keys))
    )
    for key in listed or [""]:
        one_of(*known).check("With per=, an estimator" if options.period else "An estimator", key)
    return listed
