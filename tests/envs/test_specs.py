import gymnasium
import numpy as np
import pytest
from gymnasium import spaces
from gymnasium.vector import AutoresetMode, SyncVectorEnv

from d3rl.envs import check_env_specs, describe_specs, rollout
from tests.helpers import QUIET, CountingEnv, SamplingEnv, dataset_for, small

GOOD = {"eye": np.zeros((1, 2, 2), np.uint8), "arm": np.float32([0, 1])}


class Liar(gymnasium.Env):
    """An env that keeps to its spaces, except that its third step returns the values in ``lie``."""

    observation_space = spaces.Dict(
        eye=spaces.Box(0, 255, (1, 2, 2), np.uint8), arm=spaces.Box(-1, 1, (2,))
    )
    action_space, reward_range = spaces.Discrete(3), (0, 1)

    def __init__(self, **lie):
        self.lie, self.t = lie, 0

    def reset(self, *, seed=None, options=None):
        return self.lie.get("restart", GOOD) if self.t else GOOD, {}

    def step(self, action):
        self.t += 1
        result = {"x": GOOD, "reward": 1, "terminated": self.t == 4, "late": False, "info": {}}
        return tuple(self.lie.get(k, v) if self.t == 3 else v for k, v in result.items())


@pytest.mark.parametrize(
    ("lie", "message"),
    [
        ({"x": {"eye": GOOD["eye"]}}, r"observation\['arm'\] is missing"),
        ({"x": GOOD | {"leg": 1}}, r"observation\['leg'\] is not declared"),
        ({"x": GOOD["arm"]}, "observation is a ndarray, not a dict"),
        ({"x": GOOD | {"arm": [0, 1]}}, r"\['arm'\] is a list"),
        ({"x": GOOD | {"arm": np.zeros(2)}}, r"\['arm'\] has dtype float64, not float32"),
        ({"x": GOOD | {"eye": GOOD["eye"].T}}, r"\['eye'\] has shape \(2, 2, 1\), not \(1, 2, 2\)"),
        ({"x": GOOD | {"arm": np.float32([0, 2])}}, r"2.0 at \[1\], outside .* \[-1.0, 1.0\]"),
        ({"x": GOOD | {"arm": np.float32([np.nan, 0])}}, r"nan at \[0\], which is not finite"),
        ({"reward": 2}, r"reward has 2, outside the bounds \[0, 1\]"),
        ({"reward": np.ones(1)}, r"reward has shape \(1,\), not \(\)"),
        ({"reward": None}, "reward is NoneType, not a number"),
        ({"terminated": 0, "late": 0.0}, "terminated is int, not a bool; truncated is float"),
        ({"info": None}, "info is a NoneType"),
    ],
)
def test_a_lie_is_named_with_its_key_and_step(lie, message):
    check_env_specs(Liar(**lie), 2)
    with pytest.raises(ValueError, match=f"at step 3: .*{message}"):
        check_env_specs(Liar(**lie))


def test_resets_results_and_refused_actions_are_checked():
    with pytest.raises(ValueError, match=r"reset after step 4: observation\['arm'\] is missing"):
        check_env_specs(Liar(restart={"eye": GOOD["eye"]}))
    env = Liar()
    env.step = lambda action: (GOOD, 0.0, False, {})
    with pytest.raises(ValueError, match="step 1: step must give the tuple"):
        check_env_specs(env)
    env.step = lambda action: [(GOOD, 0.0, False, False, {})][action]
    with pytest.raises(ValueError, match="from its own action space: IndexError"):
        check_env_specs(env, seed=0)
    with pytest.raises(ValueError, match="Expected an env"):
        check_env_specs("pusht")


@pytest.mark.parametrize("mode", AutoresetMode)
def test_vector_envs_are_checked(mode):
    check_env_specs(SyncVectorEnv([Liar, Liar], autoreset_mode=mode))
    liars = [Liar, lambda: Liar(x=GOOD | {"arm": np.float32([0, 2])})]
    with pytest.raises(ValueError, match=r"step 3: observation\['arm'\] has 2.0 at \[1, 1\]"):
        check_env_specs(SyncVectorEnv(liars, autoreset_mode=mode))


@pytest.mark.parametrize(
    "space",
    [
        spaces.Discrete(3, start=2),
        spaces.MultiDiscrete([[2, 3], [4, 5]]),
        spaces.Box(-1, 1, (2, 2)),
        spaces.Dict(a=spaces.MultiBinary(2), b=spaces.Tuple([spaces.Box(0, 1, (2,))])),
        spaces.Text(4),
    ],
    ids=lambda space: type(space).__name__,
)
def test_any_space_can_be_checked_described_and_rolled_out(space, capsys):
    env = SamplingEnv(space, space)
    check_env_specs(env, 6)
    describe_specs(env)
    assert "\naction" in capsys.readouterr().out
    assert rollout(env, n_steps=6).timeouts.tolist() == [False] * 4 + [True, False]


def test_the_description_has_each_key(capsys):
    describe_specs(Liar())
    assert capsys.readouterr().out.splitlines() == [
        "observation['eye']  uint8 (1, 2, 2) in [0, 255]",
        "observation['arm']  float32 (2,) in [-1, 1]",
        "action              int64 () in Discrete(3)",
        "reward              float () in [0, 1]",
        "done['terminated']  bool ()",
        "done['truncated']   bool ()",
    ]


def test_a_rollout_pairs_each_action_with_what_the_policy_saw():
    steps = rollout(CountingEnv(3, terminates=True), lambda x: int(x[0] == 1), n_steps=5)
    assert steps.observations.tolist() == [[0], [1], [2], [0], [1]]
    assert steps.actions.tolist() == [0, 1, 0, 0, 1]
    assert steps.rewards.tolist() == [1, 2, 3, 1, 2]
    assert steps.terminals.tolist() == [False, False, True, False, False]
    assert not steps.timeouts.any()


class Summing:
    """A stateful policy whose action is the episode's return so far."""

    def reset(self):
        self.total = 0

    def predict(self, x, reward):
        self.total += reward
        return int(self.total)


@pytest.mark.parametrize("mode", AutoresetMode)
def test_each_copy_takes_all_its_steps_with_a_wrapper_of_its_own(mode):
    makers = [lambda n=n: CountingEnv(n, action_space=spaces.Discrete(9)) for n in (2, 3)]
    steps = rollout(SyncVectorEnv(makers, autoreset_mode=mode), Summing(), n_steps=5)
    assert steps.observations[..., 0].T.tolist() == [[0, 1, 0, 1, 0], [0, 1, 2, 0, 1]]
    assert steps.actions.T.tolist() == [[0, 1, 0, 1, 0], [0, 1, 3, 0, 1]]
    assert steps.timeouts.T.tolist() == [[0, 1, 0, 1, 0], [0, 0, 1, 0, 0]]


def test_algorithms_can_be_rolled_out():
    env = SamplingEnv(spaces.Box(-1, 1, (3,)), spaces.Box(-1, 1, (2,)))
    bc, flow, transformer = algos = [small(n) for n in ("bc", "flow_bc", "decision_transformer")]
    for algo in algos:
        algo.fit(dataset_for("bc"), 0, **QUIET)
    steps = rollout(env, bc, 6)
    np.testing.assert_allclose(steps.actions, bc.predict(steps.observations), atol=1e-6)
    assert rollout(env, flow, 6).actions.shape == (6, 2)
    assert rollout(env, transformer.as_stateful_wrapper(1.0), 6).actions.shape == (6, 2)
    for policy, message in [(transformer, "target_return"), ("bc", "policy must be")]:
        with pytest.raises(ValueError, match=message):
            rollout(env, policy)
    with pytest.raises(ValueError, match="continuous actions of size 2"):
        rollout(CountingEnv(), bc)
