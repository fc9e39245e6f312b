"""What a reader should know before using a report."""

from collections.abc import Mapping

import numpy as np

from d3rl.ope.checks import Evidence
from d3rl.ope.estimand import Estimand
from d3rl.ope.logs import Logs

CANNOT_TELL = "These logs cannot tell how good the policy is."
_LONG_SERIES = 1000


def warnings(
    evidence: Evidence, reasons: Mapping[str, list[str]], soften: float
) -> tuple[str, ...]:
    """Return a report's warnings: first the general ones, then each estimate's reasons, once."""
    logs = evidence.logs
    notes = [CANNOT_TELL] * all(reasons.values())
    if logs.n_seen and not logs.is_in_sample:
        notes.append(f"The {logs.n_seen:,} episodes that were used in training are left out.")
    if logs.may_have_seen:
        notes.append(
            "The model has no record of its training episodes, so they could not be left out. "
            "If any of these are among them, it looks better than it is."
        )
    notes += about_the_ends(logs, evidence.estimand)
    if soften:
        notes.append(f"The policy was softened by {soften:g}. The estimates are of that policy.")
    notes += [reason for some in reasons.values() for reason in some]
    return tuple(dict.fromkeys(notes))


def about_the_ends(logs: Logs, estimand: Estimand) -> list[str]:
    """Return a warning if the episodes do not end as the estimand takes them to."""
    notes = []
    if not estimand.period and _looks_endless(logs):
        notes.append(
            "These episodes look like pieces of a series without end. The estimates are of one "
            "piece that starts where the logged behaviour left off. For the long run, pass per=."
        )
    if estimand.period and logs.any_terminated:
        notes.append(
            "Some of these episodes terminate, but per= treats every end as a gap in the logs. "
            "The estimates are of a task that never ends."
        )
    return notes


def _looks_endless(logs: Logs) -> bool:
    """Return whether no episode terminates, and they are very long or follow each other in time."""
    steps = logs.steps
    if logs.any_terminated or logs.times is None or logs.step_seconds is None:
        return not logs.any_terminated and steps.horizon > _LONG_SERIES
    ticks = np.round(logs.times / logs.step_seconds)
    continues = np.isin(ticks[steps.first], ticks[steps.last] + 1)
    return bool(steps.horizon > _LONG_SERIES or continues.mean() > 0.5)
