"""The tutorial is short, and the policy that it serves is good."""

import runpy
from pathlib import Path

import onnxruntime
import pytest

from tests.conftest import ROOT
from tests.test_docs import BLOCK

BLOCKS = BLOCK.findall((ROOT / "docs/tutorial.md").read_text())
PROGRAM = "".join(text for language, text in BLOCKS if language == "python")
BEST_RETURN = 17.75  # the mean of 15 and 21 on the free plan, and 14 and 20 on the paid one


def test_the_program_has_at_most_twenty_lines():
    lines = [line for line in PROGRAM.splitlines() if line.strip() and not line.startswith("#")]
    assert 0 < len(lines) <= 20
    assert not [line for line in lines if ";" in line or len(line) > 100]


def test_the_served_policy_is_the_best_one_and_its_estimate_is_right(capsys):
    ((_, script),) = (text.split() for language, text in BLOCKS if language == "sh")
    world, scope = runpy.run_path(str(ROOT / script), run_name="__main__"), {}
    exec(compile(PROGRAM, "tutorial.md", "exec"), scope)
    assert capsys.readouterr().out.endswith("\ntip\n")

    session = onnxruntime.InferenceSession("policy.onnx")

    def served(plan, skill, week):
        return session.run(["message"], {"plan": [plan], "skill": [skill], "week": [week]})[0][0]

    assert world["true_return"](world["best_message"]) == BEST_RETURN
    truth = world["true_return"](served)
    assert truth >= BEST_RETURN - 0.5
    assert scope["report"].estimate.value == pytest.approx(truth, abs=1)
    assert "The policy looks better" in Path("report.html").read_text()
