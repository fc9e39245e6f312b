"""What ``learn`` returns, and the sentences in which it says so."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

from d3rl.learning.explanation import Explanation
from d3rl.ope.logs import Logs
from d3rl.ope.report import Report, text, verdict
from d3rl.ope.report.digits import Digits
from d3rl.ope.report.verdict import Verdict
from d3rl.ope.results import Estimate
from d3rl.types import PathLike

_NO_GAIN = "These logs do not show a gain. Keep the logged behaviour."
_OVER_BUDGET = (
    "These logs do not show that any candidate keeps the budget. Keep the logged behaviour."
)
_LOGS_OVER_BUDGET = (
    "The logged behaviour exceeds the budget. This policy keeps it, but may earn less."
)
_ORDER = (
    "The first candidate was chosen. The order also weighs each estimate's error, and how well "
    "that method usually does. The best of several estimates is too high by chance, so the "
    "figure in the verdict has been lowered for that."
)


@dataclass(frozen=True)
class Entry:
    """One candidate on the leaderboard.

    Attributes:
        estimate: Its cross-fitted return, which is not corrected for the choice among candidates.
        cost: The same for the cost, if there is a budget.
        keeps_budget: Whether the logs show that it stays within the budget. True without one.
    """

    name: str
    estimate: Estimate
    cost: Estimate | None
    keeps_budget: bool

    @property
    def notes(self) -> list[str]:
        """The labels beside its row."""
        return ["unreliable"] * (not self.estimate.reliable) + ["may exceed the budget"] * (
            not self.keeps_budget
        )


@dataclass(frozen=True)
class Result:
    """The policy that ``learn`` has found, and what the logs say about it.

    Attributes:
        policy: The chosen candidate, trained on all the logs. It is there whatever the verdict is.
        report: The estimate of its return, corrected for the choice among the candidates.
        cost: The estimate of its cost, if there is a ``budget``.
        leaderboard: The candidates, with the chosen one first.
        failures: Why each of the other candidates could not be trained or judged, by name.
    """

    policy: Any
    report: Report
    cost: Report | None
    budget: float | None
    leaderboard: tuple[Entry, ...]
    failures: dict[str, str]
    _logs: Logs = field(repr=False, compare=False)

    @property
    def verdict(self) -> str:
        """``"better"``, ``"worse"`` or ``"unknown"``. It is unknown unless the budget is kept."""
        return self.report.verdict

    @cached_property
    def explanation(self) -> Explanation:
        """How the policy acts in the logged rows, as the page shows it."""
        return Explanation(self.policy, self._logs)

    @property
    def summary(self) -> Verdict:
        """The conclusion in sentences, as the text and the page begin."""
        said, details = (
            verdict.of_report(self.report),
            [f"The best candidate is {self.report.policy}."],
        )
        if not self.leaderboard[0].keeps_budget:
            return Verdict(
                "unknown", _OVER_BUDGET, [*details, *self._about_cost, self.report.advice]
            )
        details += [said.details[0], *self._about_cost, *said.details[1:]]
        if self.verdict == "better":
            return Verdict("better", said.headline, details)
        if self._logs_exceed_budget:
            return Verdict(said.tone, _LOGS_OVER_BUDGET, details)
        return Verdict(said.tone, _NO_GAIN, details)

    def to_html(self, path: PathLike) -> None:
        """Write one page that needs no other file. It shows ids and values from the logs."""
        from d3rl.learning import page  # imported late, because it loads jinja2

        page.write(path, self, _ORDER)

    def to_dict(self) -> dict[str, Any]:
        """Return everything but the policy as plain JSON values."""
        return {
            "verdict": self.verdict,
            "summary": " ".join([self.summary.headline, *self.summary.details]),
            "report": self.report.to_dict(),
            "cost": self.cost.to_dict() if self.cost else None,
            "budget": self.budget,
            "leaderboard": [
                vars(e) | {"estimate": e.estimate.to_dict(), "cost": e.cost and e.cost.to_dict()}
                for e in self.leaderboard
            ],
            "failures": self.failures,
        }

    def __str__(self) -> str:
        said = self.summary
        parts = [f"{text.paragraph(said.headline)}\n{text.paragraph(' '.join(said.details))}"]
        parts += [self._table, text.paragraph(_ORDER)]
        notes = [
            *self.report.warnings,
            *(f"{name} failed. {why}" for name, why in self.failures.items()),
        ]
        return "\n\n".join([*parts, *(text.paragraph(note, "- ") for note in notes)])

    @property
    def _logs_exceed_budget(self) -> bool:
        return bool(self.cost and self.budget is not None and self.cost.logged_return > self.budget)

    @property
    def _table(self) -> str:
        digits, logged = verdict.digits_of(self.report), self.report.logged_interval
        rows = [["Candidate", "Return", f"{verdict.level(self.report.confidence)} interval"]]
        rows += [
            [e.name, digits.number(e.estimate.value), digits.ends(e.estimate)]
            for e in self.leaderboard
        ]
        rows.append(["(logged)", digits.number(logged.value), digits.ends(logged)])
        if self.cost:
            costs = [*(e.cost for e in self.leaderboard if e.cost), self.cost.logged_interval]
            cells = ["Cost", *(Digits(costs).number(cost.value) for cost in costs)]
            rows = [[*row, cell] for row, cell in zip(rows, cells, strict=True)]
        notes = ["", *(", ".join(entry.notes[-1:]) for entry in self.leaderboard), ""]
        return text.table([[*row, note] for row, note in zip(rows, notes, strict=True)])

    @property
    def _about_cost(self) -> list[str]:
        if not self.cost:
            return []
        digits, estimate = verdict.digits_of(self.cost), self.cost.estimate
        return [
            f"Its {verdict.measure(self.cost)} would be about {digits.number(estimate.value)} "
            f"({digits.ends(estimate)}), against a budget of {self.budget:g}, and "
            f"{digits.number(self.cost.logged_return)} in the logs. {estimate.reason}".strip()
        ]
