import json
from pathlib import Path

import av
import gymnasium
import numpy as np
import onnxruntime
import pytest
import torch

import d3rl
from tests.helpers import CountingEnv, needs_torchscript, small

HEADER = "--env-header 'from tests.cli.test_model_commands import Lamp; print(1); env = Lamp({})'"


class Lamp(CountingEnv):
    """Its picture, which has odd sides, gets redder with each step."""

    metadata = {"render_modes": ["rgb_array", "human"], "render_fps": 12.5}  # noqa: RUF012

    def __init__(self, render_mode="rgb_array"):
        super().__init__()
        self.render_mode = render_mode

    def render(self):
        return np.full((33, 47, 3), [60 * self.state[0], 0, 0], np.uint8)


@pytest.fixture(autouse=True)
def model(_own_folder_and_seed):
    model = small("dqn")
    model.build_with_env(Lamp())
    model.save("m.d3")
    return model


def test_record_films_each_episode(command):
    status, out, _ = command(f"record m.d3 {HEADER.format('')} --n-episodes 2 --out a/b --json")
    videos = ["a/b/rl-video-episode-0.mp4", "a/b/rl-video-episode-1.mp4"]
    assert (status, json.loads(out)) == (0, {"score": 6, "returns": [6, 6], "videos": videos})
    for path in videos:
        with av.open(path) as file:
            assert file.streams.video[0].average_rate == 12.5
            frames = np.array([frame.to_ndarray(format="rgb24") for frame in file.decode()])
        assert frames.shape == (4, 34, 48, 3)
        np.testing.assert_allclose(frames[:, 9, 9], [[60 * t, 0, 0] for t in range(4)], atol=6)


@pytest.mark.parametrize("name", ["record", "play"])
def test_an_env_is_made_from_its_id(command, monkeypatch, name):
    pytest.importorskip("pygame")
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    short = gymnasium.envs.registration.EnvSpec(
        "Short-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=3
    )
    monkeypatch.setitem(gymnasium.registry, short.id, short)
    model = small("dqn")
    model.build_with_env(short.make())
    model.save("m.d3")
    status, out, _ = command(f"{name} m.d3 --env-id Short-v0 --use-gymnasium --n-episodes 1")
    assert (status, out.splitlines()[-1]) == (0, "Score: 3.0")
    assert Path("videos/rl-video-episode-0.mp4").exists() == (name == "record")


def test_a_transformer_plays_for_a_target_return(command, mistake):
    config = d3rl.algos.DiscreteDecisionTransformerConfig(context_size=2, num_layers=1)
    model = config.create()
    model.build_with_env(Lamp())
    model.save("m.d3")
    line = "play m.d3 " + HEADER.format('"human"')
    assert "Add --target-return" in mistake(line)
    assert command(f"{line} --target-return 6")[:2] == (0, "Score: 6.0\n")


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("play m.d3", "either --env-id or --env-header"),
        ("play m.d3 --env-id Nowhere-v0", "doesn't exist"),
        ("play m.d3 --env-header 'env = ('", "SyntaxError"),
        ("play m.d3 --env-header 'x = 1'", "must set the variable env"),
        ("play m.d3 --env-header 'env = 1'", "Expected an env"),
        ("play m.d3 --env-id CartPole-v1 --target-return 5", "Only a transformer"),
        ("record m.d3 --env-header 'env = gym.make(\"CartPole-v1\")'", "rgb_array"),
        ("record m.d3 --env-id Pendulum-v1", "discrete actions of size 2"),
        ("record m.d3 --env-id CartPole-v1", "trained on: (1,)"),
        ("record nowhere.d3 --env-id CartPole-v1", "does not exist"),
        ("export m.d3 policy.txt", ".onnx"),
        ("export notes.txt policy.pt", "notes.txt"),
    ],
)
def test_mistakes(mistake, line, message):
    Path("notes.txt").write_text("no model")
    assert message in mistake(line)
    assert sorted(p.name for p in Path().rglob("*") if p.is_file()) == ["m.d3", "notes.txt"]


def run_onnx(path, x):
    session = onnxruntime.InferenceSession(path)
    return session.run(None, {session.get_inputs()[0].name: x})[0]


@pytest.mark.parametrize(
    ("path", "run"),
    [
        pytest.param(
            "p.pt", lambda path, x: torch.jit.load(path)(torch.tensor(x)), marks=needs_torchscript
        ),
        ("p.pt2", lambda path, x: torch.export.load(path).module()(torch.tensor(x))),
        ("p.onnx", run_onnx),
    ],
)
def test_an_exported_policy_acts_like_its_model(command, model, path, run):
    x = np.linspace(-50, 50, 9, dtype=np.float32)[:, None]
    assert command(f"export m.d3 {path}")[:2] == (0, "")
    np.testing.assert_array_equal(run(path, x), model.predict(x))
