"""Each example of an extension point runs, and its own part decides what happens."""

import ast
import copy
import functools
import inspect
import json
import pkgutil
import runpy
from types import SimpleNamespace

import numpy as np
import pytest
import torch

import d3rl
from tests.conftest import ROOT
from tests.helpers import QUIET, assert_same_state, greedy_actions, state_of

EXAMPLES = {
    path.stem.removeprefix("custom_"): path for path in sorted(ROOT.glob("examples/custom_*.py"))
}
PARTS_OF_A_MODEL = ["algorithm", "encoder", "optimizer", "q_head", "scaler"]


@pytest.fixture(scope="module")
def example(tmp_path_factory):
    """Runs an example once, and gives its globals and the ``folder`` in which it ran."""
    logs = functools.cache(lambda name: d3rl.datasets.get_dataset(name))

    def get(name, **readers):  # recording the data again would take most of the time
        dataset, env = logs(name)
        episodes = dataset.episodes[:30]
        return d3rl.dataset.create_infinite_replay_buffer(episodes, env=env, **readers), env

    @functools.cache
    def run(name):
        folder = tmp_path_factory.mktemp(name)
        with pytest.MonkeyPatch.context() as patch:
            patch.chdir(folder)
            for task in ("cartpole", "pendulum"):
                patch.setattr(d3rl.datasets, f"get_{task}", functools.partial(get, task))
            made = runpy.run_path(str(EXAMPLES[name]), run_name="example")
        return SimpleNamespace(**made, folder=folder)

    return run


def d3rl_names(path):
    """Each dotted name that starts with ``d3rl``, in imports and in expressions."""
    for node in ast.walk(ast.parse(path.read_text())):
        if isinstance(node, ast.ImportFrom):
            yield from (f"{node.module}.{alias.name}".split(".") for alias in node.names)
        elif isinstance(node, ast.Attribute):
            yield ast.unparse(node).partition("(")[0].split(".")


@pytest.mark.parametrize("name", EXAMPLES)
def test_an_example_uses_only_public_names(name):
    used = [parts for parts in d3rl_names(EXAMPLES[name]) if parts[0] == "d3rl" and parts[2:]]
    assert used
    for *path, member in used:
        if inspect.ismodule(owner := pkgutil.resolve_name(".".join(path))):
            assert member in getattr(owner, "__all__", ())


@pytest.mark.parametrize("name", EXAMPLES)
def test_the_model_saves_and_loads(example, name):
    made = example(name)
    made.algo.save("model.d3")
    loaded = d3rl.load_learnable("model.d3")
    assert loaded.grad_step == made.algo.grad_step > 0
    assert loaded.config.serialize() == made.algo.config.serialize()
    assert_same_state(loaded, made.algo)
    x = made.dataset.episodes[0].observations[:8]
    np.testing.assert_array_equal(greedy_actions(loaded, x), greedy_actions(made.algo, x))


@pytest.mark.parametrize("name", PARTS_OF_A_MODEL)
def test_the_exported_policy_predicts_the_same(example, name):
    made = example(name)
    made.algo.save_policy("policy.pt")
    x = np.concatenate([episode.observations for episode in made.dataset.episodes])
    exported = torch.jit.load("policy.pt")(torch.tensor(x))
    np.testing.assert_allclose(exported.detach(), made.algo.predict(x), atol=1e-5)


def test_the_algorithm_learns_by_its_own_update(example):
    made = example("algorithm")
    assert [metrics["action_gap"] > 0 for _, metrics in made.history] == [True, True]
    trained = []
    for gap_weight in (0.0, 0.9):
        trained.append(made.AdvantageLearningConfig(gap_weight=gap_weight).create())
        trained[-1].fit(made.dataset, 5, seed=0, **QUIET)
    plain, widened = map(state_of, trained)
    assert not plain["q", "0.weight"].equal(widened["q", "0.weight"])


def test_the_encoder_is_in_the_actor_and_in_each_critic(example):
    made = example("encoder")

    def sizes(network):
        encoders = [layer for layer in network.modules() if isinstance(layer, made.SineEncoder)]
        return [tuple(encoder.linear.weight.shape) for encoder in encoders]

    assert sizes(made.algo.impl.policy) == [(64, 3)]
    assert sizes(made.algo.impl.q_function) == [(128, 4)] * 2


def test_the_mean_q_of_the_dueling_head_is_its_state_value(example):
    made = example("q_head")
    x = made.dataset.episodes[0].observations
    (critic,), unit = made.algo.impl.q_function, made.algo.config.reward_unit
    scaled = made.algo.observation_scaler.transform(torch.tensor(x))
    with torch.no_grad():
        outputs = made.QHead.head(critic, critic.encoder(scaled)).q_value
    values = [made.algo.predict_value(x, np.full(len(x), action)) for action in (0, 1)]
    np.testing.assert_allclose(np.mean(values, axis=0), unit * outputs[:, 0], atol=1e-5)


def test_the_optimizer_takes_every_step_on_its_schedule(example):
    optimizer = example("optimizer").algo.impl.q_function_optim
    assert type(optimizer) is torch.optim.RAdam
    assert {int(state["step"]) for state in optimizer.state.values()} == {20}
    (group,) = optimizer.param_groups
    assert (group["lr"], group["weight_decay"]) == pytest.approx((1e-5, 1e-4))


def test_the_scaler_is_fitted_and_applied(example):
    made = example("scaler")
    x = np.concatenate([e.observations[: e.transition_count] for e in made.dataset.episodes])
    scaler = made.algo.observation_scaler
    np.testing.assert_allclose(scaler.sizes, np.abs(x).max(axis=0))
    with torch.no_grad():
        q = made.algo.impl.q_function(torch.tensor(scaler.transform_numpy(x)).float())
    values = made.algo.predict_value(x, np.zeros(len(x), int))
    np.testing.assert_allclose(values, made.algo.config.reward_unit * q[0, :, 0], atol=1e-5)

    other = made.MaxAbsScaler()
    other.fit_with_trajectory_slicer(made.dataset.episodes, made.dataset.trajectory_slicer)
    assert np.all(np.array(other.sizes) >= scaler.sizes)


def batches_of_fit(made):
    """The batches that a copy of the example's model gets in two more updates."""
    algo, batches = copy.copy(made.algo), []
    algo.update = lambda batch: batches.append(batch) or {"loss": 0.0}
    algo.fit(made.dataset, 2, **QUIET)
    assert len(batches) == 2
    return batches


def test_training_gets_the_pickers_rewards(example):
    for batch in batches_of_fit(example("picker")):
        expected = 1 - 0.5 * np.abs(batch.observations[:, :1])
        np.testing.assert_allclose(batch.rewards, expected, atol=1e-6)


def test_training_gets_the_slicers_windows(example):
    for batch in batches_of_fit(example("slicer")):
        n_available = np.minimum(batch.timesteps[:, -1], 8)
        assert np.any(batch.masks.sum(axis=1) < n_available)
        assert batch.masks[:, -1].all()
        assert not batch.observations[batch.masks == 0].any()


def test_training_gets_the_transitions_that_the_buffer_kept(example):
    made = example("buffer")
    buffer = made.dataset.buffer
    assert buffer.n_seen == 150
    assert made.dataset.transition_count == 50
    kept = {tuple(episode.observations[index]) for episode, index in buffer.kept}
    assert len(kept) == 50
    for batch in batches_of_fit(made):
        assert set(map(tuple, batch.observations)) <= kept


def test_the_evaluators_score_is_logged(example):
    made = example("evaluator")
    score = made.evaluators["action_gap"](made.algo, made.dataset)
    assert made.history[-1][1]["action_gap"] == score > 0
    rows = np.loadtxt(made.folder / made.algo.log_dir / "action_gap.csv", delimiter=",")
    assert rows[-1].tolist() == pytest.approx([2, 20, score])


def test_the_logger_writes_each_epoch(example):
    made = example("logger")
    (path,) = made.folder.glob("d3rlpy_logs/*.jsonl")
    lines = [json.loads(line) for line in path.read_text().splitlines()]
    assert lines == [{"step": 10 * epoch, **metrics} for epoch, metrics in made.history]
