"""``d3rl learn``."""

import json
from pathlib import Path

import d3rl
from tests.learning.conftest import briefly as briefly
from tests.learning.tables import visits
from tests.ope.conftest import hasty as hasty

LEARN = "learn visits.csv --read episode=false --observation-columns temp --action-columns drug"


def test_it_writes_a_policy_and_a_page_and_replaces_neither(command, mistake):
    visits(400).to_csv("visits.csv", index=False)
    line = f"{LEARN} --reward-column gain --effort quick --jobs 1 --json"
    status, out, _ = command(line)
    assert (status, json.loads(out)["verdict"]) == (0, "better")
    assert sorted(path.name for path in Path("learned").iterdir()) == ["policy.d3", "report.html"]
    policy = d3rl.load_learnable("learned/policy.d3")
    assert policy.predict_table({"temp": [36.5, 39.5]}).tolist() == ["rest", "aspirin"]
    assert "exists already" in mistake(line)
