"""Made-up results, so that the tests of text and HTML output need to fit no model."""

import math

from d3rl.ope.answer import chosen
from d3rl.ope.report import Ranking, Report
from d3rl.ope.results import Candidate, Estimate, Interval

FEW = "The weights rest on too few episodes."
NAN = math.nan


def estimate(value, margin, reason="", logged=10.0):
    gain = Interval(value - logged, value - logged - margin, value - logged + margin)
    return Estimate(value, value - margin, value + margin, gain, reason)


def report(policy="model.d3", scale=1.0, warnings=(), **rows):
    """``rows`` holds the arguments of ``estimate``, by key. The logs returned 10, within 0.5."""
    rows = rows or {
        "fqe": (12.1, 0.25),
        "is": (3.2e9, 6e9, FEW),
        "wis": (NAN, NAN, FEW),
        "wpdis": (11.0, 1.5),
        "dice": (12.5, 0.75),
    }
    estimates = {
        key: estimate(value * scale, margin * scale, *rest, logged=10 * scale)
        for key, (value, margin, *rest) in rows.items()
    }
    return Report(
        policy=policy,
        estimates=estimates,
        estimator=chosen(estimates),
        outcome="reward",
        lower_is_better=False,
        per="episode",
        uses_history=False,
        logged_interval=Interval(10 * scale, 9.5 * scale, 10.5 * scale),
        effective_sample_sizes=(900.0, 410.0, 95.0, 21.0, 4.25),
        uncovered_share=0.031,
        propensities="logged",
        n_episodes=1200,
        n_steps=6000,
        gamma=1.0,
        interval="bootstrap",
        confidence=0.95,
        warnings=tuple(warnings),
    )


def ranking(rows, warnings=(), shared=()):
    """``rows`` holds whether it is tied, and the arguments of ``estimate``, by name.

    Each policy's own report has the warnings ``shared``.
    """
    candidates = []
    for name, (tied, *numbers) in rows.items():
        own = report(name, warnings=shared, dice=numbers)
        gap = Interval(0.0, -1.0, 1.0)
        candidates.append(Candidate(name, own, own["dice"], own["dice"].low, gap, tied))
    return Ranking(tuple(candidates), "dice", tuple(warnings))
