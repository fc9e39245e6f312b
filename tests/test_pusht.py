"""The PushT script, from end to end at the smallest size."""

import re
import runpy
from pathlib import Path

import pytest

import d3rl
from tests.conftest import ROOT
from tests.envs.simulators import needs


@needs("pusht")
def test_it_records_trains_scores_and_films(monkeypatch, capsys):
    av, folder = pytest.importorskip("av"), ROOT / "reproductions" / "robots"
    monkeypatch.syspath_prepend(folder)
    script = runpy.run_path(str(folder / "pusht.py"))
    arguments = "--out run --episodes 1 --trials 2 --state-steps 2 --pixel-steps 0"
    script["main"](arguments.split())

    scores = dict(re.findall(r"\| (.+) \| ([\d.]+) ±", capsys.readouterr().out))
    assert list(scores) == ["random", "demonstrator", "FlowBC from state"]
    assert float(scores["demonstrator"]) > 0.9 > float(scores["random"])
    assert any(Path("run/demonstrations").glob("videos/observation.image/*/*.mp4"))
    (episode,) = d3rl.datasets.load("run/demonstrations").episodes
    assert episode.terminated and episode.observations["observation.image"].shape[1:] == (3, 96, 96)
    with av.open("run/state.mp4") as video:
        assert video.streams.video[0].frames > 100
