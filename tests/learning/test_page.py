"""What the page says about a policy whose rule is known, and how it looks in a browser."""

import numpy as np
import pytest

import d3rl
from d3rl.learning.columns import columns_of
from d3rl.learning.plain_rules import leaves
from d3rl.ope.logs import Logs
from tests.learning.tables import learned, visits
from tests.ope.test_page import browser as browser
from tests.ope.test_page import show as show


def test_the_explanation_finds_the_rule():
    said = learned(visits(2000)).explanation
    assert next(iter(said.importances)) == "temp" and said.importances.get("ward", 0) < 0.05
    assert said.importances["temp"] == pytest.approx(0.5, abs=0.05)
    rules = {rule.action: rule.conditions for rule in said.rules[:2]}
    assert rules["aspirin"][0].startswith("temp ≥ 3") and said.agreement > 0.93
    assert float(rules["rest"][0].removeprefix("temp < ")) == pytest.approx(38, abs=0.25)
    everyone, coldest, *_ = said.subgroups
    assert everyone.changed == pytest.approx(0.5, abs=0.05) and everyone.uncovered == 0
    assert coldest.proposed == "rest 100%" and coldest.share == pytest.approx(0.25, abs=0.02)


def test_the_rules_speak_of_codes_times_and_empty_cells_as_the_table_does():
    hours = np.arange(480) % 24
    table = {
        "at": [f"2024-01-{1 + i // 24:02} {i % 24}:00" for i in range(480)],
        "ward": ["north", "south", "east"] * 160,
        "age": [None, 30, 40, 50, 60] * 96,
        "action": ["a", "b"] * 240,
        "reward": hours,
    }
    logs = Logs(
        d3rl.datasets.from_table(
            table, episode=False, step=False, observations=["at", "ward", "age"]
        )
    )
    at, ward, age = columns = columns_of(logs.observations(np.arange(480)), logs.table)
    assert (at.groups["at from 6:00 to 12:00"] == (hours // 6 == 1)).all()
    assert (ward.groups["ward is east"].sum(), age.groups["age is empty"].sum()) == (160, 96)
    questions = {text: rows for column in columns for text, rows in column.questions.items()}
    target = (hours >= 9) & (np.array(table["ward"]) == "east")
    found = {
        tuple(sorted(c)): rows for c, rows in leaves(questions, 1.0 * target[:, None], hours >= 0)
    }
    assert (found["at from 9:00", "ward is east"] == target).all()


def test_the_page_fits_a_phone_and_shows_the_users_text_as_text(show):
    odd = "<script>alert(1)</script>"
    table = visits().replace("aspirin", odd).assign(patient=[f"<b>{i // 2}" for i in range(800)])
    learned(table, episode="patient", cost="price", budget=0.6).to_html("page.html")
    for width in (360, 1200):
        tab = show(width)
        assert tab.evaluate("document.documentElement.scrollWidth") <= width
    text = tab.inner_text("main")
    assert odd in text and "Episode <b>" in text and tab.locator("script").count() == 0
    assert tab.locator(".trade-off .marker").count() == tab.locator(".intervals tbody tr").count()
