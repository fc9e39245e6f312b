"""The scripts in reproductions run, with each task's settings, and say what their scores mean."""

import importlib
import math
import re
import runpy
import sys
from dataclasses import replace
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete
from torch.nn import Linear

import d3rl
from d3rl.algos import COMBOConfig, FQLConfig, MOPOConfig, RLPDConfig, SACNConfig
from d3rl.dataset import ReplayBuffer
from d3rl.dataset.slicers import RELABELLED_RETURN
from tests.conftest import ROOT
from tests.helpers import ALGORITHMS, SamplingEnv, random_dataset

FOLDER = ROOT / "reproductions"
SCRIPTS = sorted(
    f"{path.parent.name}/{path.stem}"
    for path in FOLDER.glob("*/*.py")
    if path.stem != "common" and path.parent.name not in ("robots", "scores")
)
# Each episode of these has the return 5.
ENVS = {
    "Steering-v0": Box(-1, 1, (2,)),
    "WideSteering-v0": Box(-3, 3, (2,)),
    "Choosing-v0": Discrete(3),
}
FOR_CONTINUOUS = "--dataset hopper-medium.h5 --env Steering-v0"
FOR_DISCRETE = "--dataset choices.h5 --env Choosing-v0"


@pytest.fixture(autouse=True)
def common(monkeypatch, _own_folder_and_seed):
    """The scripts' helper module, beside small datasets and envs."""
    for env_id, actions in ENVS.items():
        spaces = {"observation_space": Box(-1, 1, (3,)), "action_space": actions}
        monkeypatch.setitem(gymnasium.registry, env_id, EnvSpec(env_id, SamplingEnv, kwargs=spaces))
    for name in ("hopper-medium", "antmaze-umaze-v2", "logs", "choices"):
        random_dataset(discrete=name == "choices").dump(f"{name}.h5")
    monkeypatch.syspath_prepend(FOLDER)
    yield importlib.import_module("common")
    del sys.modules["common"]


@pytest.fixture
def run(common, monkeypatch, capsys):
    """Runs a script for two steps, and gives its globals and what it printed."""
    create = common.Run.create

    def create_cheaply(run, config):
        if not isinstance(config, RLPDConfig):  # it refuses a buffer whose sampling is patched
            for name in ("sample_transition_batch", "sample_trajectory_batch"):
                monkeypatch.setattr(ReplayBuffer, name, with_two_rows(getattr(ReplayBuffer, name)))
        return create(run, cheap(config))

    monkeypatch.setattr(common.Run, "create", create_cheaply)

    def run(script, arguments):
        path, short = str(FOLDER / f"{script}.py"), ["--n-steps", "2", "--n-trials", "1"]
        monkeypatch.setattr(sys, "argv", [path, *short, *arguments.split()])
        made = runpy.run_path(path, run_name="__main__")
        return SimpleNamespace(**made, out=capsys.readouterr().out)

    return run


@pytest.fixture
def configure(common):
    def configure(script, dataset="hopper-medium-v2", n_steps=1_000_000):
        config = common.offline_settings(script)(common.identify(dataset), n_steps)
        return config.with_d3rlpy_defaults()  # as `Run.create` does

    return configure


def with_two_rows(sample):
    """The published batches take seconds each on a CPU."""
    return lambda buffer, _, *length: sample(buffer, 2, *length)


def cheap(config):
    """At their published sizes, dynamics models and ensembles take minutes on a CPU."""
    if isinstance(config, (MOPOConfig, COMBOConfig)):
        model = replace(config.dynamics, hidden_units=[8], max_epochs=1, n_steps_per_epoch=2)
        return replace(config, dynamics=model, batch_size=4)
    if isinstance(config, (SACNConfig, FQLConfig, RLPDConfig)):
        narrow = {
            name: replace(getattr(config, name), hidden_units=[4])
            for name in ("actor_encoder_factory", "critic_encoder_factory")
        }
        return replace(config, batch_size=4, **narrow)
    return config


def saved(pattern="*"):
    (path,) = Path("d3rlpy_logs").glob(f"{pattern}/model_*.d3")
    return d3rl.load_learnable(path)


def test_every_algorithm_that_learns_has_a_script():
    learners = {name for name in ALGORITHMS if not name.endswith(("random_policy", "discrete_fqe"))}
    assert learners <= {script.partition("/")[2] for script in SCRIPTS}


@pytest.mark.parametrize("folder", ["offline", "online", "finetuning", "scores"])
def test_each_folder_links_to_the_one_helper(folder):
    assert (FOLDER / folder / "common.py").resolve() == FOLDER / "common.py"


@pytest.mark.parametrize("script", SCRIPTS)
def test_a_script_trains_and_prints_its_return_and_score(run, script):
    stage, name = script.split("/")
    discrete = re.search("discrete|dqn|iqn|nfq", name)
    # Online, updates start once the buffer holds more than a batch.
    n_steps = (70 if discrete else 260) if stage == "online" and name != "rlpd" else 2
    out = run(script, f"{FOR_DISCRETE if discrete else FOR_CONTINUOUS} --n-steps {n_steps}").out

    assert "return: 5.0\n" in out
    score = "none, as no reference scores" if discrete else "0.8 (Steering-v0 is not D4RL's own"
    assert f"normalised score: {score}" in out
    kind = {"qdt": "decision_transformer", "qr_dqn": "dqn", "iqn": "dqn"}.get(name, name)
    models = [d3rl.load_learnable(path) for path in Path().glob("d3rlpy_logs/*/model_*.d3")]
    assert max(model.grad_step for model in models if model.config.get_type() == kind) > 0


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("hopper-medium.hdf5", ("hopper", "medium", "Hopper-v5", False)),
        ("hopper_medium-v2.hdf5", ("hopper", "medium", "Hopper-v5", True)),
        ("hopper-medium-replay-v2", ("hopper", "medium-replay", "Hopper-v5", True)),
        ("hopper-medium-v0", ("hopper", "medium", "Hopper-v5", False)),
        ("hopper-medium.mine.h5", ("hopper", "medium.mine", "Hopper-v5", False)),
        ("ant/walker2d_medium_expert-v2.hdf5", ("walker2d", "medium-expert", "Walker2d-v5", True)),
        ("mujoco/hopper/medium-v0", ("hopper", "medium", "Hopper-v5", False)),
        ("D4RL/antmaze/umaze-diverse-v2", ("antmaze", "umaze-diverse", None, False)),
        ("antmaze-medium-play-v2", ("antmaze", "medium-play", None, True)),
        ("Ant_maze_big-maze.hdf5", ("antmaze", "big-maze", None, False)),
        ("ant-expert-v2", ("ant", "expert", "Ant-v5", True)),
        ("cartpole_v1.1.0.h5", ("cartpole", "", "CartPole-v1", False)),
        ("pendulum-random", ("pendulum", "random", "Pendulum-v1", False)),
        ("HalfCheetah-v4", ("halfcheetah", "", "HalfCheetah-v4", False)),
        ("Acrobot-v1", (None, "", "Acrobot-v1", False)),
        ("bullet-hopper-medium-v0", (None, "", None, False)),
        ("grasshopper-medium.hdf5", (None, "", None, False)),
        ("hopper/logs.h5", (None, "", None, False)),
    ],
)
def test_a_name_gives_its_task_quality_and_env(common, source, expected):
    assert common.identify(source) == common.Task(*expected)


@pytest.mark.parametrize(
    ("dataset", "betas"),
    [
        ("halfcheetah-medium-v2", (0.001, 0.01)),
        ("halfcheetah-medium-replay-v2", (0.01, 0.001)),
        ("halfcheetah-medium-expert-v2", (0.01, 0.1)),
        ("hopper-medium.hdf5", (0.01, 0.01)),
        ("hopper_medium_replay-v2.hdf5", (0.05, 0.5)),
        ("hopper-medium-expert-v2", (0.1, 0.01)),
        ("mujoco/walker2d/medium-v0", (0.05, 0.1)),
        ("walker2d-medium-replay-v2", (0.05, 0.01)),
        ("walker2d-medium-expert-v2", (0.01, 0.01)),
        ("antmaze-umaze-v2", (0.003, 0.002)),
        ("antmaze-umaze-diverse-v2", (0.003, 0.001)),
        ("antmaze-medium-play-v2", (0.001, 0.0005)),
        ("antmaze-medium-diverse-v2", (0.001, 0.0)),
        ("antmaze-large-play-v2", (0.002, 0.001)),
        ("antmaze-large-diverse-v2", (0.002, 0.002)),
    ],
)
def test_rebrac_takes_the_row_of_exactly_its_dataset(configure, capsys, dataset, betas):
    config = configure("rebrac", dataset)
    assert (config.actor_beta, config.critic_beta) == betas
    assert capsys.readouterr().err == ""


def test_rebrac_says_when_a_dataset_has_no_row(configure, capsys):
    config = configure("rebrac", "walker2d-medium-small.hdf5")
    assert (config.actor_beta, config.critic_beta) == (0.001, 0.01)
    assert "defaults" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "setting", "on_hopper", "on_antmaze"),
    [
        ("iql", "expectile", 0.7, 0.9),
        ("iql", "weight_temp", 3, 10),
        ("rebrac", "gamma", 0.99, 0.999),
        ("rebrac", "batch_size", 1024, 256),
        ("rebrac", "actor_learning_rate", 1e-3, 3e-4),
        ("rebrac", "critic_learning_rate", 1e-3, 5e-5),
        ("rebrac", "observation_scaler", None, None),
        ("cql", "alpha_learning_rate", 0, 0),
        ("cal_ql", "alpha_threshold", 10, 0.8),
        ("cal_ql", "initial_alpha", 1, math.e),
        ("cal_ql", "alpha_learning_rate", 1e-4, 3e-4),
        ("cal_ql", "max_q_backup", False, True),
        ("sac_n", "n_critics", 500, 25),
        ("edac", "n_critics", 50, 10),
        ("edac", "eta", 1, 1),
        ("xql", "beta", 5, 0.6),
        ("xql", "max_clip", 7, 7),
        ("xql", "batch_size", 1024, 256),
        ("xql", "weight_temp", 3, 10),
        ("fql", "normalize_q", True, False),
    ],
)
def test_settings_follow_the_task(configure, script, setting, on_hopper, on_antmaze):
    assert getattr(configure(script), setting) == on_hopper
    assert getattr(configure(script, "antmaze-umaze-v2"), setting) == on_antmaze


@pytest.mark.parametrize(
    ("script", "expected"),
    [
        ("iql", [-1, 0]),
        ("rebrac", [0, 100]),
        ("cal_ql", [-5, 5]),
        ("xql", [-1, 0]),
        ("fql", [-1, 0]),
    ],
)
def test_the_rewards_of_antmaze(configure, script, expected):
    scaler = configure(script, "antmaze-umaze-v2").reward_scaler
    assert scaler.transform_numpy(np.array([0.0, 1.0])).tolist() == expected


@pytest.mark.parametrize(
    ("script", "setting", "full_length", "published"),
    [
        ("plas", "warmup_steps", 1_000_000, 500_000),
        ("plas_with_perturbation", "warmup_steps", 1_000_000, 500_000),
        ("bear", "warmup_steps", 1_000_000, 40_000),
        ("iql", "actor_optim_factory.lr_scheduler_factory.T_max", 1_000_000, 1_000_000),
        ("xql", "actor_optim_factory.lr_scheduler_factory.T_max", 1_000_000, 1_000_000),
        ("mopo", "actor_optim_factory.lr_scheduler_factory.T_max", 3_000_000, 3_000_000),
        ("combo", "actor_optim_factory.lr_scheduler_factory.T_max", 1_000_000, 1_000_000),
        (
            "decision_transformer",
            "optim_factory.lr_scheduler_factory.warmup_steps",
            100_000,
            10_000,
        ),
        ("discrete_decision_transformer", "warmup_tokens", 11_718, 10_240),
        ("discrete_decision_transformer", "final_tokens", 11_718, 30_000_000),
    ],
)
def test_schedules_scale_with_the_run(configure, script, setting, full_length, published):
    read = attrgetter(setting)
    assert read(configure(script, n_steps=full_length)) == published
    assert read(configure(script, n_steps=full_length // 2)) == published // 2
    assert read(configure(script, n_steps=1)) >= 1


# For halfcheetah, hopper and walker2d, each as medium, medium-replay and medium-expert.
@pytest.mark.parametrize(
    ("script", "setting", "published"),
    [
        ("sac_n", "n_critics", [10, 10, 10, 500, 200, 200, 20, 20, 20]),
        ("edac", "n_critics", [10, 10, 10, 50, 50, 50, 10, 10, 10]),
        ("edac", "eta", [1, 1, 5, 1, 1, 1, 1, 1, 5]),
        ("xql", "beta", [1, 1, 1, 5, 2, 2, 10, 5, 2]),
        ("xql", "max_clip", [7, 5, 5, 7, 7, 7, 7, 5, 5]),
        ("xql", "batch_size", [1024, 256, 1024, 1024, 256, 1024, 1024, 1024, 256]),
        ("xql", "action_noise", [0.1, 0, 0, 0, 0, 0, 0, 0, 0]),
        ("xql", "n_uniform_actions", [0, 0, 0, 0, 0, 1, 0, 0, 0]),
        ("mopo", "rollout_length", [5, 5, 5, 5, 5, 5, 5, 1, 1]),
        ("mopo", "lam", [0.5, 0.5, 2.5, 5, 2.5, 5, 0.5, 2.5, 2.5]),
        ("combo", "rollout_length", [5, 5, 5, 5, 5, 5, 1, 1, 1]),
        ("combo", "conservative_weight", [0.5, 0.5, 5, 5, 0.5, 5, 5, 0.5, 5]),
    ],
)
def test_the_published_settings_of_each_dataset(configure, script, setting, published):
    datasets = [
        f"{task}-medium{kind}-v2"
        for task in ("halfcheetah", "hopper", "walker2d")
        for kind in ("", "-replay", "-expert")
    ]
    assert [getattr(configure(script, name), setting) for name in datasets] == published


MODEL_BASED = {
    "actor_learning_rate": 1e-4,
    "critic_learning_rate": 3e-4,
    "temp_learning_rate": 1e-4,
    "n_critics": 2,
    "n_rollouts": 50_000,
    "rollout_interval": 1000,
    "n_kept_rounds": 5,
    "dynamics.standardize_targets": False,
}
RLPD = {
    "n_critics": 10,
    "utd_ratio": 20,
    "offline_ratio": 0.5,
    "critic_encoder_factory.use_layer_norm": True,
    "critic_encoder_factory.norm_first": True,
    "critic_encoder_factory.xavier": True,
    "actor_encoder_factory.use_layer_norm": False,
}
FQL = {
    "flow_steps": 10,
    "q_aggregation": "mean",
    "critic_encoder_factory.activation": "gelu",
    "critic_encoder_factory.use_layer_norm": True,
    "critic_encoder_factory.norm_first": False,
    "actor_encoder_factory.use_layer_norm": False,
}
RLPD_ON_ANTMAZE = {"n_target_critics": 1, "soft_q_backup": False, "reward_scaler.shift": -1}


@pytest.mark.parametrize(
    ("script", "dataset", "widths", "published"),
    [
        ("offline/sac_n", "hopper-medium-v2", [256] * 3, {"actor_learning_rate": 3e-4}),
        ("offline/mopo", "hopper-medium-v2", [256] * 2, MODEL_BASED | {"real_ratio": 0.05}),
        ("offline/combo", "hopper-medium-v2", [256] * 3, MODEL_BASED | {"real_ratio": 0.5}),
        ("offline/fql", "antmaze-medium-play-v2", [512] * 4, FQL | {"alpha": 10}),
        ("offline/fql", "antmaze-large-play-v2", [512] * 4, FQL | {"alpha": 3}),
        ("online/rlpd", "hopper-v2", [256] * 2, RLPD | {"n_target_critics": 2, "soft_q_backup": 1}),
        ("online/rlpd", "antmaze-umaze-v2", [256] * 3, RLPD | RLPD_ON_ANTMAZE),
    ],
)
def test_the_published_networks_and_other_settings(common, script, dataset, widths, published):
    configure = runpy.run_path(str(FOLDER / f"{script}.py"))["configure"]
    config = configure(common.identify(dataset), 1000)
    assert {name: attrgetter(name)(config) for name in published} == published
    assert config.batch_size == 256
    for factory in (config.actor_encoder_factory, config.critic_encoder_factory):
        layers = factory.create((3,)).mix
        assert [layer.out_features for layer in layers if isinstance(layer, Linear)] == widths


def test_xql_keeps_its_actors_rate_on_antmaze(configure):
    assert configure("xql", "antmaze-umaze-v2").actor_optim_factory.lr_scheduler_factory is None


@pytest.mark.parametrize(
    ("task", "alive", "fallen"),
    [
        ("hopper", [[0.71, 0.19], [9, -0.19]], [[0.69, 0], [1, 0.21], [1, -0.21]]),
        ("walker2d", [[0.81, 0.9], [1.99, -0.9]], [[0.79, 0], [2.01, 0], [1, 1.1], [1, -1.1]]),
    ],
)
def test_the_published_rules_of_termination(common, task, alive, fallen):
    ends = common.TERMINATIONS[task](None, None, np.array(alive + fallen))
    assert ends.tolist() == [False] * len(alive) + [True] * len(fallen)


@pytest.mark.parametrize(("dataset", "has_rule"), [("hopper-medium.h5", True), ("logs.h5", False)])
def test_termination_is_learned_where_the_task_has_no_rule(run, dataset, has_rule):
    made = run("offline/mopo", f"--dataset {dataset} --env Steering-v0")
    assert (made.run.create(MOPOConfig()).termination is not None) == has_rule


def test_fql_takes_the_options_of_q_chunking(run):
    run("offline/fql", f"{FOR_CONTINUOUS} --chunk-size 5 --alpha 100 --raw-q")
    config = saved().config
    assert (config.chunk_size, config.alpha, config.normalize_q) == (5, 100, False)


def test_rlpd_replays_its_dataset_from_the_first_step(run):
    run("online/rlpd", FOR_CONTINUOUS)
    assert saved().grad_step == 2 * 20


def test_finetuning_goes_on_with_the_model_and_its_schedule(run):
    made = run("finetuning/iql", "--dataset logs.h5 --env Steering-v0 --n-online-steps 200")
    assert "offline return: 5.0\n" in made.out
    assert "fine-tuned return: 5.0\n" in made.out
    assert made.iql.config.actor_optim_factory.lr_scheduler_factory.T_max == 202
    # 57 logged transitions and 200 new ones are just more than a batch.
    assert made.iql.grad_step > 2


def test_cal_ql_learns_online_only_from_episodes_that_have_ended(run, monkeypatch):
    random_dataset(n=300).dump("logs.h5")
    counts, sample = [], ReplayBuffer.sample_transition_batch

    def counted(buffer, batch_size):
        counts.append(buffer.transition_count)
        return sample(buffer, batch_size)

    monkeypatch.setattr(ReplayBuffer, "sample_transition_batch", counted)
    run("finetuning/cal_ql", "--dataset logs.h5 --env Steering-v0 --n-online-steps 6")
    assert [count - counts[0] for count in counts[2:]] == [0, 0, 0, 0, 5, 5]


def test_qdt_trains_its_transformer_on_relabelled_returns(run, monkeypatch):
    datasets, sample = [], ReplayBuffer.sample_trajectory_batch

    def recorded(buffer, *sizes):
        datasets.append(buffer)
        return sample(buffer, *sizes)

    monkeypatch.setattr(ReplayBuffer, "sample_trajectory_batch", recorded)
    run("offline/qdt", "--dataset antmaze-umaze-v2.h5 --env Steering-v0 --critic iql")
    assert RELABELLED_RETURN in datasets[0].episodes[0].extras
    assert saved("IQL*").config.expectile == 0.9


def test_fqe_evaluates_a_saved_discrete_policy(run):
    run("offline/discrete_cql", FOR_DISCRETE)
    (model,) = Path().glob("d3rlpy_logs/*/model_2.d3")
    made = run("offline/fqe", f"{FOR_DISCRETE} --model {model}")
    assert (type(made.fqe), type(made.fqe.algo)) == (d3rl.ope.DiscreteFQE, d3rl.algos.DiscreteCQL)
    assert "estimated value: " in made.out


def test_a_transformer_is_asked_for_the_published_return_or_else_the_best_logged(run):
    script = "offline/decision_transformer"
    assert "target return: 3600.0 (published)" in run(script, FOR_CONTINUOUS).out
    best = max(episode.compute_return() for episode in random_dataset().episodes)
    out = run(script, "--dataset logs.h5 --env Steering-v0").out
    assert f"target return: {best:.1f} (the best in the logs)" in out


def test_the_score_says_whose_data_it_is(run):
    assert "the data is not D4RL's v2" in run("offline/bc", FOR_CONTINUOUS).out
    out = run("offline/bc", "--dataset antmaze-umaze-v2.h5 --env Steering-v0").out
    assert out.endswith("normalised score: 500.0 (Steering-v0 is not D4RL's own simulator)\n")


def test_actions_are_scaled_to_the_envs_range(run):
    run("offline/bc", "--dataset logs.h5 --env WideSteering-v0")
    assert saved().action_scaler.reverse_transform_numpy(np.ones((1, 2))).tolist() == [[3, 3]]


def test_the_seed_decides_the_weights(run):
    for seed in (1, 1, 2):
        run("offline/bc", f"{FOR_CONTINUOUS} --seed {seed}")
    paths = sorted(Path().glob("d3rlpy_logs/*/model_2.d3"))
    first, again, other = (d3rl.load_learnable(p).predict(np.ones((1, 3))).tolist() for p in paths)
    assert first == again != other


@pytest.mark.parametrize(
    ("script", "arguments", "message"),
    [
        ("offline/iql", "", "--dataset"),
        ("offline/iql", "--dataset hopper-missing.hdf5", "hopper-missing.hdf5"),
        ("offline/iql", "--dataset logs.h5", "Give a gymnasium id with --env"),
        ("offline/iql", "--dataset logs.h5 --env Missing-v0", "Cannot make the env"),
        ("offline/iql", "--dataset logs.h5 --env MountainCarContinuous-v0", "shape (2,)"),
        ("offline/iql", "--dataset hopper-medium.h5 --env Walker2d-v5", "is of hopper"),
        ("offline/iql", FOR_DISCRETE, "discrete"),
        ("offline/iql", f"{FOR_CONTINUOUS} --n-steps 0", "--n-steps"),
        ("offline/iql", f"{FOR_CONTINUOUS} --seed -1", "seed"),
        ("offline/iql", f"{FOR_CONTINUOUS} --device abacus", "abacus"),
        ("offline/bc", f"{FOR_CONTINUOUS} --device cuda:99", "cuda:99"),
        ("offline/fqe", f"{FOR_CONTINUOUS} --model logs.h5", "logs.h5"),
        ("offline/fql", f"{FOR_CONTINUOUS} --alpha -1", "alpha"),
        ("offline/fql", f"{FOR_CONTINUOUS} --chunk-size 11", "chunk_size is 11"),
        ("online/rlpd", "--env Steering-v0", "--dataset"),
        ("online/sac", "", "--env or --dataset"),
        ("online/dqn", "--dataset pendulum", "continuous"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(run, capsys, script, arguments, message):
    with pytest.raises(SystemExit) as stop:
        run(script, arguments)
    (line,) = capsys.readouterr().err.splitlines()
    assert stop.value.code == 2
    assert line.startswith("Error: ")
    assert message in line
    assert not Path("d3rlpy_logs").exists()


def test_short_runs_finds_the_env_of_each_file(monkeypatch, capsys):
    main = runpy.run_path(str(FOLDER / "short_runs.py"))["main"]
    # Its own score would compile, which takes half a minute.
    main.__globals__["score"] = lambda name, dataset, env, *_: env.spec.max_episode_steps
    random_dataset().dump("pendulum-small.h5")
    monkeypatch.setattr(sys, "argv", ["short_runs.py", "pendulum-small.h5", "--algorithms", "BC"])
    main()
    assert capsys.readouterr().out == "pendulum-small BC 200, 200, 200\n"
