"""Turns the judge's records, with one row for each evaluation, into its measures."""

import numpy as np
from scipy.stats import spearmanr

# A verdict is expected for a covered policy with a large gain or loss, on logs of this size.
DECISIVE_EPISODES, LARGE_GAIN, COVERED_SHARE = 2000, 0.5, 0.9
TIE = 3  # standard errors within which two true values count as equal


def right_verdicts(records):
    """Return the true direction of each record. For a tie, only "unknown" is right."""
    margin = TIE * records.gain_error
    return np.select(
        [records.gain > margin, records.gain < -margin], ["better", "worse"], "unknown"
    )


def holds_the_truth(records):
    reliable = records[records.reliable]
    return reliable.truth.between(reliable.low, reliable.high)


def points_the_wrong_way(records):
    return (records.verdict != "unknown") & (records.verdict != right_verdicts(records))


def is_decided_rightly(records):
    is_large = abs(records.gain) >= LARGE_GAIN * records.logged_deviation
    is_due = is_large & (records.covered >= COVERED_SHARE) & (records.episodes == DECISIVE_EPISODES)
    return (records.verdict == right_verdicts(records))[is_due]


def rank_correlation(records):
    """Return the median over tasks of the mean over cases. A task of ties has no true order."""
    means = [
        np.mean([spearmanr(-c.place, c.truth)[0] for _, c in task.groupby(["episodes", "seed"])])
        for _, task in records.groupby("task")
        if (right_verdicts(task) != "unknown").any()
    ]
    return np.median(means) if means else np.nan


def table(records, by="task"):
    """Return the measures of each group, and of all tasks, in Markdown."""
    lines = [
        f"| {by.title()} | Reliable | Those hold the truth | Wrong verdicts | Right where due "
        "| Spearman | CPU s a policy |",
        "|---" * 7 + "|",
    ]
    groups = list(records.groupby(by, sort=False))
    if by == "task":
        groups += [("untuned", some) for _, some in records[records.untuned].groupby("untuned")]
        groups.append(("all", records))
    for name, some in groups:
        shares = (holds_the_truth, points_the_wrong_way, is_decided_rightly)
        counts = [some.reliable, *(measure(some) for measure in shares)]
        cells = [f"{flags.sum()} of {len(flags)}" for flags in counts]
        cells += [f"{rank_correlation(some):.2f}", f"{some.seconds.mean():.1f}"]
        lines.append(f"| {name} | {' | '.join(cells)} |")
    return "\n".join(lines)
