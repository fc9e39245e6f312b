"""Summarises a result in plain sentences, for both the terminal and the HTML page."""

import re
from collections import defaultdict
from collections.abc import Iterable, Mapping
from typing import NamedTuple

from d3rl.ope.notes import CANNOT_TELL
from d3rl.ope.report.digits import Digits
from d3rl.ope.results import DOUBLY_ROBUST, FROM_RATIOS, Candidate, RankingData, ReportData, Result
from d3rl.ope.sensitivity import STRONGEST

_SCORE = (
    "The score, which sets the order, is the estimate with penalties for a wide interval and for "
    "actions that the logs hardly cover. Tied means that the logs cannot tell a policy from the "
    "first."
)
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


def of_report(report: ReportData) -> Verdict:
    """Return the verdict on whether a policy beats the logged behaviour."""
    if not report.estimate.reliable:
        details = [report.estimate.reason, "Do not act on the estimates.", report.advice]
        return Verdict("unknown", CANNOT_TELL, details)
    details = [_figures(report, digits_of(report)), report.advice or _assumption(report)]
    return Verdict(report.verdict, _HEADLINES[report.verdict], details)


def of_ranking(ranking: RankingData[ReportData]) -> Verdict:
    """Return the verdict on whether a ranking has a clear winner."""
    first, *others = ranking
    if not first.estimate.reliable:
        details = ["Do not act on this order.", first.report.advice]
        return Verdict("unknown", "These logs cannot tell which policy is best.", details)
    tone, against_logs, details = of_report(first.report)
    details = [against_logs.replace("The policy", "It", 1), *details]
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
    discount = "" if report.gamma == 1 else f", discounted by {report.gamma:g}"
    things = "episodes" if report.per == "episode" else "series"
    return (
        f"{report.n_episodes:,} {things}, {report.n_steps:,} steps; "
        f"{measure(report)}{discount}; {report.propensities} propensities; "
        f"{report.interval} intervals{'; models with history' * report.uses_history}."
    )


def heading(report: ReportData) -> str:
    """Return the name of the column of estimates."""
    return {"reward": "Return", "cost": "Cost"}.get(report.outcome, "Outcome")


def score(report: ReportData) -> str:
    """Return the sentences that explain a ranking's scores."""
    return (
        _SCORE + " Since lower is better, the score has the opposite sign." * report.lower_is_better
    )


def measure(report: ReportData) -> str:
    """Return what the numbers are, such as "reward per episode"."""
    return f"{report.outcome} per {report.per}"


def warnings(result: Result) -> list[str]:
    """Return the warnings to show, with each sentence only once.

    A sentence that applies to only some estimators or policies is prefixed with their names.
    """
    if isinstance(result, ReportData):
        return [*general_warnings(result), *reasons(result)]
    remarks = {
        c.name: [*_sentences(c.estimate.reason), *general_warnings(c.report)] for c in result
    }
    said = [sentence for sentences in remarks.values() for sentence in sentences]
    return [*_without(result.warnings, [*said, CANNOT_TELL]), *_grouped(remarks)]


def reasons(report: ReportData) -> list[str]:
    """Return each reason for which estimates are unreliable, after their keys."""
    return _grouped({key: _sentences(estimate.reason) for key, estimate in report.items()})


def _figures(report: ReportData, digits: Digits) -> str:
    """Return sentences with the estimate, the logged value and their difference."""
    estimate, its = report.estimate, "Its" if report.per == "episode" else "In the long run, its"
    return (
        f"{its} {measure(report)} would be about {digits.number(estimate.value)} "
        f"({digits.ends(estimate)}), against {digits.number(report.logged_return)} in the logs. "
        f"With {level(report.confidence)} confidence, the change is "
        f"{digits.ends(estimate.difference, '+')}."
    )


def _assumption(report: ReportData) -> str:
    """Return sentences on the one thing that no interval counts."""
    if report.estimator in (*FROM_RATIOS, *DOUBLY_ROBUST):
        return "This assumes that the logged propensities are right."
    assumed = (
        "This assumes that nothing unrecorded swayed both the logged actions and their results."
    )
    if (factor := report.hidden_cause) is None:
        return assumed
    if factor < 2:
        size = f"by {factor - 1:.0%}" if factor >= 1.01 else "only very slightly"
    else:
        size = f"by a factor of {factor:.2g}" if factor < STRONGEST - 1 else "a hundredfold or more"
    reading = "fragile" if factor < 1.25 else "uncertain" if factor < 3 else "fairly safe"
    return (
        f"{assumed} If something did, the verdict is {reading}: to overturn it, that cause would "
        f"have to change the odds of each logged action {size}."
    )


def general_warnings(report: ReportData) -> list[str]:
    """Return the report's warnings that are not the reason of any single estimate."""
    said = [sentence for e in report.values() for sentence in _sentences(e.reason)]
    return _without(report.warnings, [*said, CANNOT_TELL])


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
