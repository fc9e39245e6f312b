"""The result objects that a user gets, which print as text and save as an HTML page."""

from dataclasses import dataclass

from d3rl.ope.report import text
from d3rl.ope.results import RankingData, ReportData
from d3rl.types import PathLike


@dataclass(frozen=True)
class Report(ReportData):
    """The evaluation of one policy. ``verdict`` and ``estimate`` are the answer.

    It is also a mapping from each estimator's key to its estimate, as in ``report["dr"]``.

    Attributes:
        policy: The policy's name.
        estimator: The key of ``estimate``.
        advice: What data would settle the verdict, if that is ``"unknown"``.
        hidden_cause: For any other verdict, the factor by which something unrecorded would have to
            change the odds of the logged actions to overturn it. It is at most 100, and ``None``
            unless ``fqe`` or ``dice`` was run.
        outcome: What is added up: ``"reward"``, or the name of an extra column.
        per: What it is added up over: ``"episode"``, or a period such as ``"day"``.
        uses_history: Whether the models needed the episode's history besides the present row.
        logged_return: The mean return of the logged episodes, discounted by ``gamma``.
        logged_interval: The logged return with its interval.
        effective_sample_sizes: The effective sample size of the cumulative importance weights at
            each time step, in episodes.
        uncovered_share: The fraction of the policy's actions, in the logged states, that the logs
            hardly ever take there.
        propensities: ``"logged"``, or ``"estimated"`` by a model of the logged behaviour.
        interval: The method of the intervals, whose level is ``confidence``.
        warnings: Sentences with everything that a reader should know before using the estimates.
    """

    def __str__(self) -> str:
        return text.report(self)

    def to_html(self, path: PathLike) -> None:
        """Write the report to ``path``, as an HTML page that needs no other file."""
        from d3rl.ope.report import page  # imported late, because it loads jinja2

        page.write(path, self)


@dataclass(frozen=True)
class Ranking(RankingData[Report]):
    """The result of ``rank``. Iterating over it gives the candidates.

    Attributes:
        candidates: One ``Candidate`` for each policy, from the highest score down.
        estimator: The key of the estimator that was asked for, if any.
        warnings: Sentences that say where the order is in doubt.
    """

    def __str__(self) -> str:
        return text.ranking(self)

    def to_html(self, path: PathLike) -> None:
        """Write the ranking to ``path``, as an HTML page that needs no other file."""
        from d3rl.ope.report import page

        page.write(path, self)
