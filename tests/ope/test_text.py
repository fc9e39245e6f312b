"""What the terminal shows, and the words that it shares with the page."""

import math

import pytest

from d3rl.ope.report import text, verdict
from d3rl.ope.report.digits import Digits, percent
from d3rl.ope.results import Interval
from tests.ope.results import FEW, NAN, ranking, report


def flat(result):
    return " ".join(str(result).split())


def test_the_table_of_a_report():
    assert str(report()).split("\n\n")[2].splitlines() == [
        "Estimator       Return         95% interval                Change",
        "(logged)         10.00        9.50 to 10.50",
        "fqe              12.10       11.85 to 12.35        +1.85 to +2.35",
        "is             3.2e+09  -2.8e+09 to 9.2e+09  -2.8e+09 to +9.2e+09  unreliable",
        "wis        no estimate                                             unreliable",
        "wpdis            11.00        9.50 to 12.50        -0.50 to +2.50",
        "dice             12.50       11.75 to 13.25        +1.75 to +3.25  the answer",
    ]
    assert "4.2 of 1,200 episodes" in flat(report())
    assert "hardly cover: 3.1%" in flat(report())


def test_each_remark_is_made_once():
    other = "It did not converge."
    rows = {"wis": (9, 1, FEW), "dr": (9, 1, f"{other} {FEW}"), "dice": (9, 1)}
    shown = flat(report(warnings=[FEW, "Mind this.", "Mind this."], **rows))
    assert [shown.count(remark) for remark in (FEW, other, "Mind this.")] == [1] * 3
    assert f"- wis, dr: {FEW}" in shown
    assert f"- dr: {other}" in shown


@pytest.mark.parametrize(
    "value, margin, expected",
    [
        (1234.5678, 12.3, "1,235"),
        (1234.5678, 0.5, "1,234.57"),
        (0.00421, 0.0009, "0.00421"),
        (4.217e-9, 3e-10, "4.22e-09"),
        (-4.217e12, 3e11, "-4.22e+12"),
        (-0.001, 2, "0.0"),
        (200, 0, "200.0"),
        (1 / 3, 1e-16, "0.333333"),
        (0, 0, "0.000"),
        (math.inf, NAN, "inf"),
        (NAN, NAN, "no estimate"),
    ],
)
def test_a_number_has_the_digits_that_its_interval_justifies(value, margin, expected):
    assert Digits([Interval(value, value - margin, value + margin)]).number(value) == expected


def test_a_share_is_not_rounded_to_none_or_all():
    shown = list(map(percent, (0, 1e-5, 0.25, 0.99999, 1)))
    assert shown == ["0%", "under 0.1%", "25%", "over 99.9%", "100%"]


@pytest.mark.parametrize("scale", [1e-200, 1e-7, 1, 123456.789, 1e200])
def test_no_line_is_wider_than_the_terminal(scale):
    name = "x" * 150
    results = [
        report(name, scale, ["word " * 50], dr=(-9.87654321, 1e-6), dice=(-9.87654321, 1e-6)),
        report(name, scale),
        ranking({name: (True, -scale, scale / 1e6), "b": (True, -1e9, 1e9, FEW)}),
    ]
    assert max(len(line) for result in results for line in str(result).splitlines()) <= 100


def test_names_stay_whole_aligned_and_harmless():
    rows = [("模型", "1", ""), ("a\x1b\n", "22", "note"), ("b" * 92, "3", "")]
    assert text.table(rows).splitlines() == [
        "模型" + " " * 89 + "1",
        "a\\x1b\\n" + " " * 85 + "22  note",
        "b" * 90 + "   3",
        "bb",
    ]


@pytest.mark.parametrize(
    "rows, tone, words",
    [
        ({"dice": (12, 1)}, "better", "looks better"),
        ({"dice": (8, 1)}, "worse", "looks worse"),
        ({"dice": (12, 3), "is": (20, 1)}, "unknown", "do not show whether"),
        (
            {"dice": (20, 1, FEW), "wdr": (8, 1)},
            "worse",
            "reward per episode would be about 8.00 (7.00 to 9.00), against 10.00 in the logs",
        ),
        ({"dice": (12, 1, FEW)}, "unknown", "cannot tell how good"),
    ],
)
def test_the_verdict_rests_on_the_reliable_estimates(rows, tone, words):
    assert report(**rows).verdict == tone
    assert words in flat(report(**rows))


def test_the_verdict_leads_the_text_and_the_json():
    assert str(report()).startswith("The policy looks better than the logged behaviour.\n")
    shown = report().to_dict()
    assert (shown["verdict"], shown["estimator"], shown["estimate"]["low"]) == (
        "better",
        "dice",
        11.75,
    )


@pytest.mark.parametrize(
    "first, tied, tone, words",
    [
        ((14, 1), False, "better", "a looks the best of 2"),
        ((8, 1), False, "worse", "looks worse than the logged"),
        ((14, 1), True, "unknown", "no clear winner"),
        ((14, 1, FEW), False, "unknown", "cannot tell which policy is best"),
    ],
)
def test_a_ranking_says_when_it_cannot_choose(first, tied, tone, words):
    result = ranking({"a": (True, *first), "b": (tied, 7, 2)})
    assert verdict.of_ranking(result).tone == tone
    assert words in flat(result)
    rows = str(result).split("\n\n")[2].splitlines()
    assert ["tied" in row for row in rows] == [False, False, tied, False]


def test_a_ranking_passes_on_what_its_reports_warn_of_once():
    guess = "45% of the actions are guesses."
    rows = {"a": (True, 14, 1, guess), "b": (True, 7, 2)}
    result = ranking(rows, [f"It is not reliable. {guess}"], shared=["It was softened."])
    assert verdict.warnings(result) == ["It is not reliable.", f"a: {guess}", "It was softened."]
