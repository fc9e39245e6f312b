"""Summarises a result in plain sentences, for both the terminal and the HTML page."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from d3rl.ope.checks import CANNOT_TELL
from d3rl.ope.report.digits import Digits
from d3rl.ope.results import Candidate, Estimate, RankingData, ReportData, Result

SCORE = (
    "The score, which sets the order, is the interval's lower end, with a penalty for actions that "
    "the logs hardly cover. Tied means that the logs cannot tell a policy from the first."
)
# The first reliable estimator in this order gives the verdict. The order is fixed, so that the
# choice of estimator cannot depend on which one looks best.
_PREFERENCE = ("wdr", "dr", "dice", "wpdis", "pdis", "wis", "is", "fqe")
_HEADLINES = {
    "better": "The policy looks better than the logged behaviour.",
    "worse": "The policy looks worse than the logged behaviour.",
    "unknown": "These logs do not show whether the policy beats the logged behaviour.",
}


class Verdict(NamedTuple):
    """The conclusion at the top of a result.

    ``tone`` is ``"better"``, ``"worse"`` or ``"unknown"``, compared with the logged behaviour.
    ``headline`` is one sentence, and ``details`` are the sentences that support it.
    """

    tone: str
    headline: str
    details: list[str]


def leading(report: ReportData) -> str:
    """Return the key of the estimate that the verdict rests on."""
    keys = [key for key in _PREFERENCE if key in report]
    # Where none is reliable, the last one is a model's guess, which at least has a value.
    return next((key for key in keys if report[key].reliable), keys[-1])


def of_report(report: ReportData) -> Verdict:
    """Return the verdict on whether a policy beats the logged behaviour."""
    digits = digits_of(report)
    reliable = {key: report[key] for key in _PREFERENCE if key in report and report[key].reliable}
    if not reliable:
        advice = "No estimate passed the checks, so do not act on these numbers."
        logged = f"The logged episodes returned {digits.number(report.logged_return)} on average."
        return Verdict("unknown", CANNOT_TELL, [advice, logged])

    key, tones = leading(report), [_tone(estimate) for estimate in reliable.values()]
    details = [_figures(report, key, digits)]
    passed = f"{len(reliable)} of the {len(report)} estimates passed the checks"
    if {"better", "worse"} <= set(tones):
        split = f"{passed}: {tones.count('better')} say better, and {tones.count('worse')} worse."
        return Verdict("unknown", "The estimators contradict each other.", [*details, split])
    if list(reliable) == ["fqe"]:
        doubt = "That rests on a fitted model alone, whose own error the interval does not count."
        return Verdict("unknown", "Only a model can guess at this policy.", [*details, doubt])
    if len(report) > 1:
        agreeing = tones.count(tones[0])
        share = "each" if agreeing == len(tones) else agreeing
        agree = f", and {share} of those reach{'es' * (share in ('each', 1))} this verdict"
        details.append(f"{passed}{agree if len(tones) > 1 else ''}.")
    return Verdict(tones[0], _HEADLINES[tones[0]], details)


def of_ranking(ranking: RankingData[ReportData]) -> Verdict:
    """Return the verdict on whether a ranking has a clear winner."""
    first, *others = ranking
    if not first.estimate.reliable:
        advice = "Do not act on this order."
        return Verdict("unknown", "These logs cannot tell which policy is best.", [advice])
    # Whether the first policy beats the logs is judged from all of its estimates.
    tone, against_logs, _ = of_report(first.report)
    details = [_figures(first.report, ranking.estimator, digits_of(ranking))]
    if tone != "unknown" or _tone(first.estimate) == "better":  # else the ranking warns of it
        details.append(against_logs)
    if not others:
        return Verdict(tone, f"{first.name} is the only policy.", details)
    if ranking.decisive:
        return Verdict(tone, f"{first.name} looks the best of {len(ranking)} policies.", details)
    return Verdict("unknown", f"{first.name} is the cautious choice, but no clear winner.", details)


def notes(ranking: RankingData[ReportData], candidate: Candidate[ReportData]) -> list[str]:
    """Return the labels beside a candidate's row: "tied", "unreliable", both or neither."""
    tied = candidate.tied and candidate is not ranking.candidates[0]
    return ["tied"] * tied + ["unreliable"] * (not candidate.estimate.reliable)


def digits_of(result: Result) -> Digits:
    """Return the number format for ``result``, from its logged return and reliable estimates."""
    if isinstance(result, ReportData):
        logged, estimates = result.logged_interval, list(result.values())
    else:
        logged = result.candidates[0].report.logged_interval
        estimates = [candidate.estimate for candidate in result]
    return Digits([logged, *(estimate for estimate in estimates if estimate.reliable)])


def level(confidence: float) -> str:
    """Return a confidence level as text, such as "95%"."""
    return f"{100 * confidence:g}%"


def setting(report: ReportData) -> str:
    """Return one line that describes the data and the options behind ``report``."""
    discount = "not discounted" if report.gamma == 1 else f"discounted by {report.gamma:g}"
    return (
        f"{report.n_episodes:,} episodes, {report.n_steps:,} steps; returns {discount}; "
        f"{report.propensities} propensities; {report.interval} intervals."
    )


def warnings(result: Result) -> list[str]:
    """Return the warnings to show, with each sentence only once.

    A sentence that applies to only some estimators or policies is prefixed with their names.
    """
    if isinstance(result, ReportData):
        remarks = {key: _sentences(estimate.reason) for key, estimate in result.items()}
    else:
        remarks = {c.name: [*_sentences(c.estimate.reason), *_general(c.report)] for c in result}
    said = [sentence for sentences in remarks.values() for sentence in sentences]
    return [*_without(result.warnings, [*said, CANNOT_TELL]), *_grouped(remarks)]


def left_out(result: Result) -> list[str]:
    """Return the sources of error that the intervals do not count, grouped as in ``warnings``."""
    estimates = result if isinstance(result, ReportData) else {c.name: c.estimate for c in result}
    return _grouped({name: estimate.leaves_out for name, estimate in estimates.items()})


def _tone(estimate: Estimate) -> str:
    if estimate.difference.low > 0:
        return "better"
    return "worse" if estimate.difference.high < 0 else "unknown"


def _figures(report: ReportData, key: str, digits: Digits) -> str:
    """Return a sentence with the estimate ``key``, its interval and the logged return."""
    estimate = report[key]
    ends = digits.ends(estimate)
    interval = f"{level(report.confidence)} interval {ends}; " if ends else ""
    return (
        f"Its estimated return is {digits.number(estimate.value)} ({interval}estimator {key}), "
        f"against {digits.number(report.logged_return)} in the logs."
    )


def _general(report: ReportData) -> list[str]:
    """Return the report's warnings that are not the reason of any single estimate."""
    reasons = [sentence for e in report.values() for sentence in _sentences(e.reason)]
    return _without(report.warnings, [*reasons, CANNOT_TELL])


def _without(texts: Iterable[str], said: list[str]) -> list[str]:
    """Return ``texts`` without the sentences in ``said``, and without empty or repeated texts."""
    rests = (" ".join(s for s in _sentences(text) if s not in said) for text in texts)
    return [rest for rest in dict.fromkeys(rests) if rest]


def _sentences(text: str) -> list[str]:
    return re.split(r"(?<=\.)\s+(?=[A-Z0-9])", text) if text else []


def _grouped(remarks: Mapping[str, Iterable[str]]) -> list[str]:
    """Return each remark once, after the names that it applies to, unless it applies to all."""
    owners: dict[str, list[str]] = defaultdict(list)
    for name, texts in remarks.items():
        for text in dict.fromkeys(texts):
            owners[text].append(name)
    return [
        text if len(names) == len(remarks) else f"{', '.join(names)}: {text}"
        for text, names in owners.items()
    ]
