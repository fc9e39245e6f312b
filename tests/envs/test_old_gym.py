import numpy as np
import pytest
from gymnasium import spaces

import d3rl
from tests.helpers import small


class OldEnv:
    """As in gym 0.23. Its two numbers could be taken for an observation and an info."""

    observation_space, action_space = spaces.Box(-1, 1, (2,)), spaces.Discrete(2)

    def reset(self, seed=None):
        return np.zeros(2, np.float32)

    def step(self, action):
        return self.reset(), 1.0, True, {}


class OlderEnv(OldEnv):
    def reset(self):
        return super().reset()


class HalfPortedEnv(OldEnv):
    def reset(self, seed=None):
        return super().reset(), {}


@pytest.mark.parametrize("wrap", [lambda env: env, lambda env: d3rl.envs.FrameStack(env, 2)])
@pytest.mark.parametrize(
    ("kind", "fault"), [(OldEnv, "reset"), (OlderEnv, "reset"), (HalfPortedEnv, "step")]
)
def test_an_old_env_is_refused_with_the_way_out(kind, fault, wrap):
    env = wrap(kind())
    with pytest.raises(ValueError, match=f"env's {fault} must.*GymV21CompatibilityV0"):
        small("dqn").collect(env, n_steps=2, show_progress=False)


def test_seeding_an_old_env_is_refused_alike():
    with pytest.raises(ValueError, match="reset must take a seed.*GymV21CompatibilityV0"):
        d3rl.envs.seed_env(OlderEnv(), 0)
