"""The page's geometry, and the page itself in a browser."""

import shutil
from pathlib import Path

import numpy as np
import pytest

from d3rl.ope.report import page
from d3rl.ope.report.page.axis import Axis
from d3rl.ope.report.page.bars import BarChart
from d3rl.ope.report.page.lines import LineChart
from d3rl.ope.results import Interval
from tests.ope.results import FEW, NAN, estimate, ranking, report

MARKUP = '"><script>document.title = 1</script><img src=x> &amp; {{ 1 }}'
LONG = "long_name" * 20
STEPS = np.arange(1.0, 6)
OFFLINE = "--disable-gpu --disable-quic --no-first-run --disable-background-networking"
OFFLINE += " --disable-component-update --disable-sync"


@pytest.mark.parametrize(
    "values, labels",
    [
        ([0, 100], ["0", "50", "100"]),
        ([-0.3, 0.3], ["-0.2", "0", "0.2"]),
        ([0, 4000], ["0", "1k", "2k", "3k", "4k"]),
        ([3, 3, NAN, np.inf], ["2.8", "3", "3.2"]),
        ([1e-9, 4e-9], ["1e-9", "2e-9", "3e-9", "4e-9"]),
        ([1, 1e4], ["1", "10", "100", "1k", "10k"]),
        ([NAN], ["-1", "-0.5", "0", "0.5", "1"]),
    ],
)
def test_an_axis_has_round_labels(values, labels):
    assert [tick.label for tick in Axis(np.array(values), may_be_log=True).ticks()] == labels


def test_a_wild_interval_runs_off_the_chart_but_a_distant_firm_one_does_not():
    usual, distant = estimate(11, 1), estimate(30, 1)
    wild, wide = estimate(1e9, 2e9, FEW), estimate(12, 1e6)
    chart = BarChart(Interval(10, 9, 11), [usual, usual, usual, distant, wild, wide])
    # The axis goes from 9 to 31, and 4% further at each end.
    assert chart.bar(usual)[:3] == pytest.approx(np.array([1.88, 3.88, 2.88]) / 0.2376, abs=0.01)
    assert chart.bar(distant)[3:] == (False, False)
    assert chart.bar(wild) == (0, 100, None, True, True)
    assert chart.bar(wide)[3:] == (True, True)
    assert chart.bar(estimate(NAN, NAN, FEW)) is None


def test_a_long_curve_is_thinned_but_keeps_its_spike_and_its_gap():
    y = np.zeros(100_000)
    y[12_345], y[50_000:60_000] = 1, NAN
    (line,) = LineChart({"run": (np.arange(100_000), y)}, ["run"]).lines
    assert line.path.count(",") < 600
    assert line.path.count("M") == 2
    assert " 15.13,3.7 " in line.path


def test_a_point_between_gaps_is_a_dot():
    (line,) = LineChart({"run": (STEPS, np.array([0, 0, NAN, 1, np.inf]))}, ["run"]).lines
    assert (line.path, line.dots, line.last) == (
        "M3.7,96.3 26.85,96.3",
        "M73.15,3.7h0",
        "not finite",
    )


@pytest.fixture(scope="module")
def browser():
    if (program := shutil.which("chromium")) is None:
        pytest.skip("there is no chromium on PATH")
    with pytest.importorskip("playwright.sync_api").sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=program, args=OFFLINE.split())


@pytest.fixture
def show(browser):
    """Opens page.html, which must ask for no other file and give the browser no complaint."""
    tab, events, address = browser.new_page(), [], Path("page.html").resolve().as_uri()
    tab.on("request", lambda request: events.append(request.url))
    tab.on("console", lambda message: events.append(message.text))

    def opened(width):
        tab.set_viewport_size({"width": width, "height": 700})
        tab.goto(address)
        return tab

    yield opened
    tab.close()
    assert set(events) == {address}


def middle(element):
    box = element.bounding_box()
    return box["x"] + box["width"] / 2


@pytest.mark.parametrize("width", [360, 1200])
def test_a_reader_sees_the_verdict_first_and_each_estimate_at_its_place(show, width):
    report(warnings=["Mind this."]).to_html("page.html")
    tab = show(width)
    assert tab.get_by_text("The policy looks better").bounding_box()["y"] < 200
    assert tab.get_by_role("listitem").all_inner_texts() == ["Mind this."]
    assert "12.50" in tab.get_by_role("row", name="The policy").inner_text()
    tab.get_by_text("Details").click()
    assert tab.get_by_role("listitem").all_inner_texts() == ["Mind this.", f"is, wis: {FEW}"]

    logged, _, wild, missing, wpdis, dice = tab.locator("details tbody tr").all()
    ten, twelve = (
        middle(tab.locator("details thead").get_by_text(label, exact=True))
        for label in ("10", "12")
    )
    for row, value in ((logged, 10), (wpdis, 11), (dice, 12.5)):
        place = ten + (twelve - ten) * (value - 10) / 2
        assert middle(row.locator("circle")) == pytest.approx(place, abs=1)
    assert twelve - ten > 100
    assert wild.locator(".arrow").count() == 2
    assert "unreliable" in wild.inner_text() and "unreliable" not in dice.inner_text()
    assert "no estimate" in missing.inner_text()
    assert tab.get_by_role("img", name="from 900 at the first step to 4.2 at the last").is_visible()


@pytest.mark.parametrize("width", [320, 780])
def test_awkward_names_and_numbers_stay_text_and_stay_on_the_page(show, width):
    curves = {
        MARKUP: np.array([1e308, -1e308, np.inf, 1, NAN]),
        LONG: np.full(5, 3.0),
        "close": 1e6 + STEPS / 100,
        "lost": np.full(5, NAN),
    }
    many = np.arange(100_000.0)
    runs = {
        MARKUP: {metric: (STEPS, values) for metric, values in curves.items()},
        LONG: {"close": (STEPS[:1], np.array([1e6])), "noise\udcff": (many, np.sin(many))},
    }
    rows = {MARKUP: (True, 14, 1), LONG: (True, np.inf, NAN, MARKUP), "c": (False, NAN, NAN, FEW)}
    page.write("page.html", ranking(rows, [MARKUP]), runs)
    assert Path("page.html").stat().st_size < 100_000

    tab = show(width)
    for summary in tab.locator("summary").all():
        summary.press("Enter")
    assert tab.locator("details[open]").count() == 6
    assert tab.locator("script, img").count() == 0
    assert tab.locator("summary").all_inner_texts()[::2] == [MARKUP, LONG, "c"]
    assert tab.evaluate("document.documentElement.scrollWidth") == width
    collisions = """() => [...document.querySelectorAll("svg")].flatMap(svg => {
        const labels = [...svg.querySelectorAll(":scope > text")];
        const boxes = labels.map(label => label.getBoundingClientRect());
        const meet = (a, b) => a !== b
            && a.left < b.right && b.left < a.right && a.top < b.bottom && b.top < a.bottom;
        const bad = a => a.left < 0 || a.right > innerWidth || boxes.some(b => meet(a, b));
        return labels.filter((_, i) => bad(boxes[i])).map(label => label.textContent);
    })"""
    assert tab.evaluate(collisions) == []
    # Runs are told apart by number, and keep it in a chart that lacks the other.
    assert tab.locator("figure", has_text="noise").locator(".marker text").text_content() == "2"
    assert "not drawn: 5 of the values" in tab.locator("figure", has_text="lost").inner_text()
