"""Every example in the docs runs."""

import re
import shlex
import subprocess
import sys

import pytest

from d3rl.core import limits
from tests.conftest import ROOT
from tests.helpers import download_or_skip

PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").rglob("*.md"))]
BLOCK = re.compile(r"^```(python|sh|toml|yaml)\n(.*?)^```", re.MULTILINE | re.DOTALL)
# test_tutorial.py runs that page.
WITH_EXAMPLES = [p for p in PAGES if BLOCK.search(p.read_text()) and p.name != "tutorial.md"]


@pytest.mark.parametrize("page", WITH_EXAMPLES, ids=lambda p: p.name)
def test_the_examples_of_a_page_run_in_order(page, tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    monkeypatch.setattr(limits, "MAX_LAYER_WEIGHTS", limits.MAX_LAYER_WEIGHTS)  # a page raises it
    for model in re.findall(r"--encoder (\w+/\S+)", page.read_text()):
        download_or_skip(model)
    scope, targets = {"__name__": "example"}, (ROOT / "Makefile").read_text()
    for language, text in BLOCK.findall(page.read_text()):
        if name := re.match(r"# (\w+\.\w+)\n", text):  # a file for a later command
            (tmp_path / name[1]).write_text(text)
        elif language == "python":
            exec(compile(text, str(page), "exec"), scope)
        else:
            for program, *arguments in (
                shlex.split(line, comments=True) for line in text.splitlines()
            ):
                if program == "make":
                    assert f"\n{arguments[0]}:" in targets
                elif program == "python":  # a script of this repository
                    script, *options = arguments
                    subprocess.run([sys.executable, ROOT / script, *options], check=True)
                else:
                    module = "torch.distributed.run" if program == "torchrun" else program
                    subprocess.run([sys.executable, "-m", module, *arguments], check=True)


@pytest.mark.parametrize("page", PAGES, ids=lambda p: p.name)
def test_links_lead_somewhere(page):
    links = re.findall(r"\]\((?!https?:)([^)#]+)", page.read_text())
    assert [link for link in links if not (page.parent / link).exists()] == []


def test_the_demo_beats_its_logs_several_times_over():
    output = subprocess.check_output([sys.executable, ROOT / "examples/demo.py"], text=True)
    logged, learned = map(int, re.findall(r"return: +(\d+)", output))
    assert learned > 4 * logged
