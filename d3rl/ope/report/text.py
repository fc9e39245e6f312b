"""Formats results as text and tables for a terminal."""

import textwrap
import unicodedata
from collections.abc import Sequence
from itertools import zip_longest

from d3rl.ope.report import verdict
from d3rl.ope.report.digits import count, percent
from d3rl.ope.report.verdict import Verdict
from d3rl.ope.results import RankingData, ReportData, Result

WIDTH = 100
_GAP = "  "
_NARROWEST_NAME = 8


def report(result: ReportData) -> str:
    """Return the text that printing a ``Report`` shows."""
    digits, logged = verdict.digits_of(result), result.logged_interval
    rows = [
        (
            "Estimator",
            verdict.heading(result),
            f"{verdict.level(result.confidence)} interval",
            "Change",
            "",
        ),
        ("(logged)", digits.number(logged.value), digits.ends(logged), "", ""),
    ]
    for key, estimate in result.items():
        numbers = digits.number(estimate.value), digits.ends(estimate)
        note = (
            ("the answer" if key == result.estimator else "") if estimate.reliable else "unreliable"
        )
        rows.append((key, *numbers, digits.ends(estimate.difference, "+"), note))
    key_to_table = "Change is the interval of the estimate minus the logged value. "
    if result.per == "episode":
        size = count(result.effective_sample_size)
        key_to_table += f"Effective sample size: {size} of {result.n_episodes:,} episodes. "
    key_to_table += f"Actions that the logs hardly cover: {percent(result.uncovered_share)}."
    title = f"Details for {result.policy}: {verdict.setting(result)}"
    return _sections(result, title, verdict.of_report(result), table(rows), key_to_table)


def ranking(result: RankingData[ReportData]) -> str:
    """Return the text that printing a ``Ranking`` shows."""
    digits, first = verdict.digits_of(result), result.candidates[0]
    logged, level = first.report.logged_interval, verdict.level(first.report.confidence)
    rows = [("Policy", verdict.heading(first.report), f"{level} interval", "Score", "")]
    for candidate in result:
        estimate = candidate.estimate
        numbers = digits.number(estimate.value), digits.ends(estimate)
        note = ", ".join(verdict.notes(result, candidate))
        rows.append((candidate.name, *numbers, digits.number(candidate.score), note))
    rows.append(("(logged)", digits.number(logged.value), digits.ends(logged), "", ""))
    basis = f"the estimator {result.estimator}" if result.estimator else "each policy's answer"
    title = f"Ranked by {basis}: {verdict.setting(first.report)}"
    return _sections(
        result, title, verdict.of_ranking(result), table(rows), verdict.score(first.report)
    )


def table(rows: Sequence[Sequence[str]]) -> str:
    """Return ``rows`` as aligned columns. Each row has a name, some numbers and a note.

    A name that is too long continues on the next line.
    """
    rows = [list(map(_printable, row)) for row in rows]
    widths = [max(map(_width, column)) for column in zip(*rows, strict=True)]
    room = WIDTH - sum(widths[1:]) - len(_GAP) * (len(widths) - 1)
    widths[0] = min(widths[0], max(room, _NARROWEST_NAME))
    lines = []
    for name, *numbers, note in rows:
        rest = _GAP.join([*map(str.rjust, numbers, widths[1:]), note])
        for part, cells in zip_longest(_cut(name, widths[0]), [rest], fillvalue=""):
            lines.append(f"{part}{' ' * (widths[0] - _width(part))}{_GAP}{cells}".rstrip())
    return "\n".join(lines)


def paragraph(text: str, bullet: str = "") -> str:
    """Return ``text`` wrapped to ``WIDTH`` columns, with a hanging indent after ``bullet``."""
    wrapper = textwrap.TextWrapper(WIDTH, bullet, " " * len(bullet), break_on_hyphens=False)
    return wrapper.fill(_printable(text))


def _sections(result: Result, title: str, said: Verdict, numbers: str, key_to_table: str) -> str:
    summary = f"{paragraph(said.headline)}\n{paragraph(' '.join(said.details))}"
    sections = [summary, paragraph(title), numbers, paragraph(key_to_table)]
    if warnings := verdict.warnings(result):
        sections.append("\n".join(["Warnings:", *(paragraph(item, "- ") for item in warnings)]))
    return "\n\n".join(sections)


def _printable(text: str) -> str:
    """Return ``text`` with control characters escaped, so that a name cannot move the cursor."""
    return "".join(c if c.isprintable() else ascii(c)[1:-1] for c in text)


def _width(text: str) -> int:
    """Return the number of terminal columns that ``text`` takes."""
    wide = sum(unicodedata.east_asian_width(c) in "WF" for c in text)
    return len(text) + wide - sum(unicodedata.combining(c) > 0 for c in text)


def _cut(name: str, width: int) -> list[str]:
    """Split ``name`` into pieces of at most ``width`` terminal columns."""
    parts = [""]
    for character in name:
        if _width(parts[-1] + character) > width:
            parts.append("")
        parts[-1] += character
    return parts
