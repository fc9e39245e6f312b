"""The commands that run a policy in an env: success rates, stateful policies and robots."""

import json
from pathlib import Path

import gymnasium
import numpy as np
import pytest

from d3rl.dataset import MDPDataset
from d3rl.tune.environment import make_env
from tests.envs.named import Seeded


def test_a_policy_with_a_plan_goes_through_every_command(command, mistake, monkeypatch):
    spec = gymnasium.envs.registration.EnvSpec("Seeded-v0", Seeded, disable_env_checker=True)
    monkeypatch.setitem(gymnasium.registry, spec.id, spec)
    monkeypatch.setitem(Seeded.metadata, "render_modes", ["rgb_array", "human"])
    MDPDataset(np.eye(2), [[0.1], [0.2]], [0, 1], [0, 1]).dump("data.h5")
    line = "train flow_bc data.h5 --env Seeded-v0 --episodes 4 --steps 1 --set batch_size=2"
    for _ in range(2):  # the second finds the run complete
        status, out, err = command(f"{line} --out run --resume")
        assert (status, out.splitlines()[-1:]) == (0, ["success rate: 50%"]), err

    line = "evaluate run/model.d3 --env Seeded-v0 --episodes 4 --seed 3"
    (result,) = json.loads(command(f"{line} --json")[1])["policies"]
    assert (result["lengths"], result["successes"]) == ([4, 5, 1, 2], [True, True, False, True])
    assert result["success_rate"] == 0.75 and "75% (3 of 4)" in command(line)[1]
    assert "Only a transformer" in mistake(f"{line} --target-return 1")

    for name in ("play", "record"):
        _, out, _ = command(f"{name} run/model.d3 --env-id Seeded-v0 --n-episodes 1 --json")
        assert 12 * 3 * 0.0999 <= json.loads(out)["score"] <= 12 * 3 * 0.2001  # the logged range
    assert Path("videos/rl-video-episode-0.mp4").exists()


@pytest.mark.parametrize(
    "shape",
    [
        {"observation.image": (3, 24, 32)},
        {"observation.image": (3, 24, 24), "observation.state": (2,)},
        {"observation.environment_state": (16,), "observation.state": (2,)},
    ],
)
def test_a_robot_shows_what_the_model_takes(shape):
    pytest.importorskip("gym_pusht")
    observation, _ = make_env("pusht", shape).reset(seed=0)
    assert {key: part.shape for key, part in observation.items()} == shape
