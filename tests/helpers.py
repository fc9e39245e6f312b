"""Small datasets, envs and models for the tests."""

import dataclasses

import gymnasium
import numpy as np
import optree
import pytest
import torch

import d3rl
from d3rl.agent.goals.learner import GoalConfig
from d3rl.core import configs, trees
from d3rl.dataset import Episode, MDPDataset
from d3rl.dynamics import DynamicsConfig
from d3rl.models import VectorEncoderFactory

ALGORITHMS = {
    name: config
    for name, config in configs.members(d3rl.base.LearnableConfig).items()
    # Fitted Q-iteration has no networks, losses or updates. test_fqi.py has its contract.
    if config.__module__.startswith("d3rl.") and not name.endswith("fqi")
    if not issubclass(config, GoalConfig)  # and tests/algos/goals has theirs
} | {"discrete_fqe": d3rl.ope.FQEConfig}
GOAL_REACHERS = {
    name: config
    for name, config in configs.members(d3rl.base.LearnableConfig).items()
    if issubclass(config, GoalConfig)
}
MODELS = ALGORITHMS | {"chunked_fql": d3rl.algos.FQLConfig}  # a config may create another class
LEARNERS = [name for name in MODELS if "random" not in name]
MODEL_BASED = [n for n, c in ALGORITHMS.items() if hasattr(c, "rollout_length")]
TRANSFORMERS = [n for n, c in ALGORITHMS.items() if issubclass(c, d3rl.algos.TransformerConfig)]
QUIET = {"logger_adapter": d3rl.logging.NoopAdapterFactory(), "show_progress": False}
RAW = {"observation_scaler": None, "action_scaler": None, "reward_scaler": None}
KINDS = ["vector", "image", "tuple", "dict"]
_SETTINGS = {field.name for config in MODELS.values() for field in dataclasses.fields(config)}
_SMALL = {
    "batch_size": 8,
    "target_update_interval": 3,
    "n_action_samples": 2,
    "warmup_steps": 1,
    "warmup_tokens": 50,
    "context_size": 3,
    "chunk_size": 3,
    "hidden_units": [32],
    "max_timestep": 10,
    "num_layers": 1,
    "num_heads": 2,
    "utd_ratio": 2,
    "dynamics": DynamicsConfig(3, 2, [8], batch_size=8, max_epochs=1, n_steps_per_epoch=2),
    # So that even a short run starts new rounds and drops old ones.
    "rollout_interval": 2,
    "n_kept_rounds": 2,
    "n_rollouts": 6,
    "rollout_length": 2,
}


def is_discrete(name):
    if name.endswith("fqe"):
        return name == "discrete_fqe"
    return MODELS[name]().create().get_action_type() == d3rl.ActionSpace.DISCRETE


def small(name, hidden=(8,), device=False, encoder=None, kind="vector", algo=None, **settings):
    """Return the algorithm with tiny networks.

    A setting that only other algorithms have is dropped, so that one test can serve them all. A
    setting that no algorithm has is refused.

    FQE evaluates ``algo``, or else always the same untrained policy for that ``kind`` of data.
    """
    if unknown := settings.keys() - _SETTINGS:
        raise TypeError(f"No algorithm has these settings: {', '.join(sorted(unknown))}.")
    names = [field.name for field in dataclasses.fields(MODELS[name])]
    encoder = encoder or VectorEncoderFactory(list(hidden))
    chosen = _SMALL | {key: encoder for key in names if key.endswith("encoder_factory")}
    if name == "fql":
        chosen["chunk_size"] = 1
    for common in ("learning_rate", "optim_factory"):
        if common in settings:
            chosen |= {key: settings[common] for key in names if key.endswith(common)}
    config = MODELS[name](**{k: v for k, v in (chosen | settings).items() if k in names})
    if not name.endswith("fqe"):
        return config.create(device)
    if algo is None:
        algo = small("dqn" if is_discrete(name) else "td3")
        algo.fit(dataset_for(name, kind=kind), 0, seed=0, **QUIET)
    return (d3rl.ope.DiscreteFQE if is_discrete(name) else d3rl.ope.FQE)(algo, config, device)


def greedy_actions(algo, observations, target_return=1.0):
    """One action for each row, with the same noise each time. A transformer sees an episode."""
    with torch.random.fork_rng():
        torch.manual_seed(0)
        if not isinstance(algo, d3rl.algos.TransformerAlgoBase):
            return algo.predict(observations)
    discrete = algo.get_action_type() == d3rl.ActionSpace.DISCRETE
    actor = algo.as_stateful_wrapper(target_return, np.argmax if discrete else None)
    steps = range(len(optree.tree_leaves(observations)[0]))
    return np.array([actor.predict(trees.take(observations, t), 0.0) for t in steps])


def observations(kind, n, rng):
    vector = rng.normal(size=(n, 3)).astype(np.float32)
    image = rng.integers(256, size=(n, 1, 8, 8), dtype=np.uint8)
    return {
        "vector": vector,
        "image": image,
        "tuple": (vector, vector[:, :2] * 5),
        "dict": {"state": vector, "eyes": (image, vector[:, :1] + 1)},
    }[kind]


def random_dataset(discrete=False, kind="vector", n=60, **options):
    """Episodes of 10 steps, terminated and truncated in turn."""
    rng, step = np.random.default_rng(0), np.arange(n)
    actions = rng.permutation(step % 3) if discrete else rng.uniform(-1, 1, (n, 2))
    rows = (observations(kind, n, rng), actions, rng.normal(size=n))
    return MDPDataset(*rows, step % 20 == 9, step % 20 == 19, **options)


def dataset_for(name, **options):
    return random_dataset(is_discrete(name), **options)


def episode(rewards, terminated=True, observations=None, **options):
    """Unless they are given, the observation of step t is t + 1."""
    steps = np.arange(1.0, len(rewards) + 1)[:, None]
    seen = steps if observations is None else observations
    return Episode(seen, steps / 100, np.reshape(rewards, (-1, 1)), terminated, **options)


def all_transitions(dataset):
    return [dataset.transition_picker(*dataset.buffer[i]) for i in range(dataset.transition_count)]


def state_of(algo):
    """Every tensor of the networks and optimisers, by path."""
    state = algo.impl.modules.create_checkpointer("cpu").state_dict()
    paths, leaves, _ = optree.tree_flatten_with_path(state)
    return {p: x.cpu().clone() for p, x in zip(paths, leaves, strict=True) if torch.is_tensor(x)}


def assert_same_state(a, b, tolerance=0):
    torch.testing.assert_close(state_of(a), state_of(b), rtol=tolerance, atol=tolerance)


def assert_trees_equal(a, b):
    assert optree.tree_structure(a) == optree.tree_structure(b)
    optree.tree_map(np.testing.assert_array_equal, a, b)


def losses(metrics):
    return {name: value for name, value in metrics.items() if not name.startswith("time_")}


class CountingEnv(gymnasium.Env):
    """Step t pays t and shows t, in an array that the env keeps overwriting."""

    def __init__(self, length=3, terminates=False, action_space=None):
        self.observation_space = gymnasium.spaces.Box(0, 100, (1,))
        self.action_space = action_space or gymnasium.spaces.Discrete(2)
        self.length, self.terminates, self.actions = length, terminates, []
        self.state = np.zeros(1, np.float32)

    def reset(self, *, seed=None, options=None):
        super().reset(seed=seed)
        self.state[:] = 0
        return self.state, {}

    def step(self, action):
        self.actions.append(action)
        self.state += 1
        over = self.state[0] == self.length
        ends = (over and self.terminates, over and not self.terminates)
        return self.state, float(self.state[0]), *ends, {}


class SamplingEnv(gymnasium.Env):
    """Shows random values of any space, for five steps."""

    def __init__(self, observation_space, action_space):
        self.observation_space, self.action_space, self.t = observation_space, action_space, 0

    def reset(self, *, seed=None, options=None):
        self.t = 0
        return self.observation_space.sample(), {}

    def step(self, action):
        assert self.action_space.contains(action)
        self.t += 1
        return self.observation_space.sample(), 1.0, False, self.t == 5, {}


def assert_close(actual, expected, **tolerances):
    """In shape and dtype too, which NumPy 1 cannot check by itself."""
    actual, expected = np.asarray(actual), np.asarray(expected)
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    np.testing.assert_allclose(actual, expected, **tolerances)


def download_or_skip(model):
    """Return the real pretrained ``model``, unless the hub is out of reach."""
    try:
        return pytest.importorskip("transformers").AutoModel.from_pretrained(model).eval()
    except OSError:
        pytest.skip(f"{model} cannot be downloaded")


needs_torchscript = pytest.mark.skipif(not hasattr(torch.jit, "trace"), reason="no TorchScript")
