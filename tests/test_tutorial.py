"""The tutorial is short, and the policy that it serves is good."""

import json
import re
import runpy
import shlex
import subprocess
import sys
from pathlib import Path
from urllib.request import ProxyHandler, Request, build_opener

import pytest

from tests.conftest import ROOT
from tests.test_docs import BLOCK

BLOCKS = BLOCK.findall((ROOT / "docs/tutorial.md").read_text())
PROGRAM = "".join(text for language, text in BLOCKS if language == "python")
MAKE, SERVE, ASK = (shlex.split(text) for language, text in BLOCKS if language == "sh")
BEST_RETURN = 17.75  # the mean of 15 and 21 on the free plan, and 14 and 20 on the paid one


def test_the_way_from_the_file_to_a_served_decision_has_at_most_ten_lines():
    lines = [line for line in PROGRAM.splitlines() if line.strip()]
    assert 0 < len(lines) + len([SERVE, ASK]) <= 10
    assert not [line for line in lines if ";" in line or len(line) > 100]


def test_the_served_policy_is_the_best_one_and_its_estimate_is_right():
    world, scope = runpy.run_path(str(ROOT / MAKE[1]), run_name="__main__"), {}
    exec(compile(PROGRAM, "tutorial.md", "exec"), scope)
    result = scope["result"]

    def learned(plan, skill, week):
        return result.policy.predict_table({"plan": plan, "skill": skill, "week": week})[0]

    assert world["true_return"](world["best_message"]) == BEST_RETURN
    assert world["true_return"](learned) == BEST_RETURN
    assert result.report.estimate.value == pytest.approx(BEST_RETURN, abs=0.6)
    assert "The policy looks better" in Path("report.html").read_text()

    command = [sys.executable, "-m", *SERVE, "--port", "0", "--seed", "1"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True) as server:
        try:
            address = re.search(r"http://127\.0\.0\.1:\d+/decide", server.stderr.readline())[0]
            request = Request(address, ASK[-1].encode(), dict([ASK[-3].split(": ")]))
            with build_opener(ProxyHandler({})).open(request, timeout=60) as response:
                answer = json.load(response)
        finally:
            server.terminate()
    assert (answer["message"], answer["propensity"]) == ("tip", pytest.approx(0.95 + 0.05 / 3))
    assert json.loads(Path("decisions.jsonl").read_text()) == json.loads(ASK[-1]) | answer
