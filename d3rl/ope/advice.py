"""Says what data would settle whether a policy beats the logged behaviour."""

import math

from d3rl.ope.checks import FEWEST_UNITS, Evidence
from d3rl.ope.intervals import Draws, Intervals

_NEGLIGIBLE = 1e-5
_POWER = 0.84  # the normal quantile for a chance of four in five
_MOST_TIMES_THE_LOGS = 50


def advice(evidence: Evidence, is_reliable: bool, gain: Draws, intervals: Intervals) -> str:
    """Return a sentence or two for the verdict "unknown"."""
    logs, estimand = evidence.logs, evidence.estimand
    if estimand.period:
        things, have = "steps", len(logs)
    else:
        things, have = "episodes", estimand.n_units
    if logs.is_in_sample:
        return f"To settle it, evaluate the policy on {things} that it was not trained on."
    if estimand.n_units < FEWEST_UNITS:
        needed = max(have, estimand.period_steps) * 3 * FEWEST_UNITS / estimand.n_units
        return f"To settle it, log at least {_about(needed)} {things}."
    if evidence.lacks_coverage:
        return (
            "To settle it, the logs need the policy's own actions: let it decide a random share "
            "of cases, where that is safe, and log the propensities. More logs of the present "
            "behaviour would not help."
        )
    if not is_reliable:
        return "To settle it, log more, or let the policy decide a random share of cases."

    z = intervals.quantile
    noise = intervals.around(Draws(gain.value, gain.spread))
    deviation = (noise.high - noise.low) / (2 * z)
    room = (gain.value / (z + _POWER)) ** 2 - gain.error**2
    if room * _MOST_TIMES_THE_LOGS > deviation**2:
        return (
            f"If the estimate is right, about {_about(have * max(deviation**2 / room, 1.5))} "
            f"{things} of the same kind would settle it. These logs have {have:,}."
        )
    doubt = max(abs(gain.value), z * math.hypot(deviation, gain.error) / 2)
    if doubt <= _NEGLIGIBLE * abs(estimand.logged.per_episode.mean()):
        return "The policy does as well as the logs do, so there is no difference to find."
    units = 2 * ((z + _POWER) * estimand.logged.per_episode.std() / doubt) ** 2
    each = _about(max(units, FEWEST_UNITS) * have / estimand.n_units)
    return (
        "More logs of the same kind are unlikely to settle it. A trial would tell more: about "
        f"{each} {things} under the policy, and as many under the present behaviour, would show a "
        f"difference of {float(f'{doubt:.2g}'):,g}."
    )


def _about(count: float) -> str:
    """Return ``count`` rounded up to two digits."""
    unit = 10 ** max(math.floor(math.log10(count)) - 1, 0)
    return f"{math.ceil(count / unit) * unit:,}"
