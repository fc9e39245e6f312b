"""The results of an evaluation as a user gets them: they print as text, and save as a page."""

from dataclasses import dataclass

from d3rl.ope.report import text
from d3rl.ope.results import RankingData, ReportData
from d3rl.types import PathLike


@dataclass(frozen=True)
class Report(ReportData):
    """The estimates of one policy, by key: ``report["dr"]``.

    Attributes:
        policy: Its name.
        logged_return: The mean return of the logged episodes, discounted by ``gamma``.
        logged_interval: The same with its interval.
        effective_sample_sizes: For each step, the number of episodes that the importance
            weights up to it are worth.
        uncovered_share: The share of the policy's actions, in the logged states, that the logs
            hardly ever take there.
        propensities: ``"logged"``, or ``"estimated"`` by a model of the logged behaviour.
        interval: The method of the intervals, whose level is ``confidence``.
        warnings: All that a reader should know, in sentences.
    """

    def __str__(self) -> str:
        return text.report(self)

    def to_html(self, path: PathLike) -> None:
        """Write one page that needs no other file."""
        from d3rl.ope.report import page  # it imports jinja2

        page.write(path, reports=[self])


@dataclass(frozen=True)
class Ranking(RankingData[Report]):
    """``candidates`` from the highest score down. ``warnings`` are sentences on the order."""

    def __str__(self) -> str:
        return text.ranking(self)

    def to_html(self, path: PathLike) -> None:
        """Write one page that needs no other file."""
        from d3rl.ope.report import page

        page.write(path, ranking=self)
