"""The PushT script, from end to end at the smallest size."""

import re
import runpy
import sys
from pathlib import Path

import numpy as np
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
    arguments += " --pretrained-steps 0"
    script["main"](arguments.split())

    scores = dict(re.findall(r"\| (.+) \| ([\d.]+) ±", capsys.readouterr().out))
    assert list(scores) == ["random", "demonstrator", "FlowBC from state"]
    assert float(scores["demonstrator"]) > 0.9 > float(scores["random"])
    assert any(Path("run/demonstrations").glob("videos/observation.image/*/*.mp4"))
    (episode,) = d3rl.datasets.load("run/demonstrations").episodes
    assert episode.terminated and episode.observations["observation.image"].shape[1:] == (3, 96, 96)
    with av.open("run/state.mp4") as video:
        assert video.streams.video[0].frames > 100


@pytest.fixture
def human(monkeypatch):
    monkeypatch.syspath_prepend(folder := ROOT / "reproductions" / "robots")
    return runpy.run_path(str(folder / "pusht_human.py"))


@needs("pusht")
def test_the_papers_starts_are_drawn_as_it_draws_them(human):
    rng = np.random.RandomState(100_003)
    x, y, _, _ = (rng.randint(*bounds) for bounds in [(50, 450)] * 2 + [(100, 400)] * 2)
    angle = rng.randn() * 2 * np.pi - np.pi
    seen, info = human["PapersPushT"]().reset(seed=100_003)
    assert seen[-2:].tolist() == [x, y]
    assert info["block_pose"][2] == pytest.approx(angle)


@needs("pusht")
def test_the_env_shows_what_the_human_logs_show(human):
    if not (path := ROOT.parent / "shared" / "published" / "pusht_human.npz").exists():
        pytest.skip("the human demonstrations are not beside this checkout")
    (logged, env), original = human["demonstrations"](path), np.load(path)
    observations, actions = logged[0]
    assert len(logged) == 206
    assert (
        abs(observations[:, :18] - original["keypoint"][: len(actions)].reshape(-1, 18)).max() < 5
    )
    env.reset(seed=0)
    agent, block, state = env.unwrapped.agent, env.unwrapped.block, original["state"][0].tolist()
    agent.position, block.angle, block.position = state[:2], state[4], state[2:4]
    replayed = [env.step(action.astype(float))[0] for action in actions[:-1]]
    np.testing.assert_allclose(replayed, observations[1:], atol=0.1)


@needs("pusht")
def test_the_authors_zarr_gives_what_its_arrays_give(human):
    zarr, rng = pytest.importorskip("zarr", minversion="3"), np.random.default_rng(0)
    shapes = {"state": [5], "keypoint": [9, 2], "action": [2], "img": [4, 4, 3]}
    arrays = {name: rng.random((40, *shape), np.float32) for name, shape in shapes.items()}
    np.savez("demos.npz", **arrays, episode_ends=[15, 40])
    group = zarr.open_group("demos.zarr", mode="w", zarr_format=2)
    for name, array in arrays.items():
        group.create_array(f"data/{name}", data=array)
    group.create_array("meta/episode_ends", data=np.array([15, 40]))
    found, expected = (human["demonstrations"](f"demos.{kind}")[0] for kind in ("zarr", "npz"))
    assert [len(actions) for _, actions in found] == [15, 25]
    np.testing.assert_equal(found, expected)


@needs("pusht")
@pytest.mark.parametrize("source", ["demos.npz", "demos"])
def test_the_human_table_trains_scores_and_keeps_its_results(human, source, monkeypatch, capsys):
    rng, ends = np.random.default_rng(0), np.arange(40) % 20 == 19
    state, keypoint, action = (rng.uniform(0, 512, (40, *shape)) for shape in ([5], [9, 2], [2]))
    np.savez("demos.npz", state=state, keypoint=keypoint, action=action, episode_ends=[20, 40])
    seen = {
        "observation.environment_state": keypoint[:, :8].reshape(40, 16),
        "observation.state": state[:, :2],
    }
    d3rl.datasets.save(
        d3rl.dataset.MDPDataset(seen, action, np.zeros(40), ends), "demos", "lerobot"
    )
    monkeypatch.setattr(
        sys, "argv", ["script", source, *["--seeds", "4", "--n-steps", "1", "--n-trials", "1"]]
    )
    human["main"]()
    (path,) = Path("pusht_results").glob("*/flow_bc-4.json")
    path.write_text('{"score": 0.125}')
    capsys.readouterr()
    human["main"]()
    assert "| FlowBC | 0.12 | 0.12 |" in capsys.readouterr().out
