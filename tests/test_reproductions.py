"""The scripts in reproductions run, with each task's settings, and say what their scores mean."""

import importlib
import re
import runpy
import sys
from contextlib import ExitStack
from dataclasses import replace
from functools import cache
from operator import attrgetter
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import optree
import pytest
from gymnasium.envs.registration import EnvSpec
from gymnasium.spaces import Box, Discrete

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
    if path.stem != "common" and path.parent.name not in ("goals", "robots", "scores")
)
# The scripts whose settings come from a function of the task and the run's length.
CONFIGURED = [s for s in SCRIPTS if "def configure(" in (FOLDER / f"{s}.py").read_text()]
LOCOMOTION = [
    (task, quality)
    for task in ("halfcheetah", "hopper", "walker2d")
    for quality in ("medium", "medium-replay", "medium-expert")
]
MAZE2D = [("maze2d", maze) for maze in ("umaze", "medium", "large")]
ANTMAZE = [("antmaze", maze) for maze in ("umaze", "umaze-diverse")] + [
    ("antmaze", f"{size}-{goals}") for size in ("medium", "large") for goals in ("play", "diverse")
]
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
def load(common):
    """Gives a script's globals, without running it."""
    return cache(lambda script: runpy.run_path(str(FOLDER / f"{script}.py")))


@pytest.fixture
def configure(common, load):
    def configure(script, dataset="hopper-medium-v2", n_steps=1_000_000):
        config = load(script)["configure"](common.identify(dataset), n_steps)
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


@pytest.mark.parametrize("folder", ["offline", "online", "finetuning", "goals", "robots", "scores"])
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


def test_every_script_has_a_valid_config_of_its_own_algorithm_for_every_dataset(configure):
    for script in CONFIGURED:
        for task, quality in [*LOCOMOTION, *ANTMAZE, ("pendulum", "random")]:
            algo = configure(script, f"{task}-{quality}-v2").create()
            assert algo.config.get_type() == script.partition("/")[2], (script, task, quality)


@pytest.mark.parametrize("name", ["rebrac", "sac_n", "edac", "xql", "mopo", "combo"])
def test_each_dataset_gets_its_own_row_and_any_other_a_note(load, configure, capsys, name):
    script = f"offline/{name}"
    table = load(script)["SETTINGS"]
    assert table.keys() == {*LOCOMOTION, *([*ANTMAZE, *MAZE2D] if name == "rebrac" else [])}
    (columns,) = {tuple(row) for row in table.values()}
    for (task, quality), row in table.items():
        config = configure(script, f"{task}-{quality}-v2")
        assert {column: getattr(config, column) for column in columns} == row, (task, quality)
    assert capsys.readouterr().err == ""

    # This name starts like that of a listed dataset.
    unlisted, read = configure(script, "hopper-medium-small.hdf5"), attrgetter(*columns)
    assert read(unlisted) == read(ALGORITHMS[name]().with_d3rlpy_defaults())
    assert "defaults" in capsys.readouterr().err


@pytest.mark.parametrize(
    ("script", "dataset", "published"),
    [
        ("offline/iql", "hopper-medium", {"expectile": 0.7, "weight_temp": 3}),
        ("offline/iql", "antmaze-umaze", {"expectile": 0.9, "weight_temp": 10}),
        ("offline/rebrac", "hopper-medium-replay", {"actor_beta": 0.05, "critic_beta": 0.5}),
        ("offline/rebrac", "antmaze-large-play", {"gamma": 0.999, "batch_size": 256}),
        ("offline/sac_n", "hopper-medium", {"n_critics": 500}),
        ("offline/edac", "halfcheetah-medium-expert", {"n_critics": 10, "eta": 5}),
        ("offline/xql", "walker2d-medium-replay", {"beta": 5, "batch_size": 1024}),
        ("offline/mopo", "walker2d-medium-replay", {"rollout_length": 1, "real_ratio": 0.05}),
        ("offline/combo", "hopper-medium-replay", {"conservative_weight": 0.5, "real_ratio": 0.5}),
        ("offline/fql", "antmaze-medium-play", {"alpha": 10, "flow_steps": 10}),
        ("offline/fql", "antmaze-large-play", {"alpha": 3, "normalize_q": False}),
        ("offline/plas", "hopper-medium", {"warmup_steps": 500_000}),
        ("online/rlpd", "hopper-medium", {"n_critics": 10, "utd_ratio": 20, "offline_ratio": 0.5}),
        ("online/rlpd", "antmaze-umaze", {"n_target_critics": 1, "soft_q_backup": False}),
    ],
)
def test_a_sample_of_the_published_settings(configure, script, dataset, published):
    config = configure(script, f"{dataset}-v2")
    assert {name: getattr(config, name) for name in published} == published


def test_the_rewards_of_antmaze(configure):
    expected = {"offline/rebrac": [0, 100], "offline/cal_ql": [-5, 5]}
    for script in ("offline/iql", "offline/xql", "offline/fql", "online/rlpd"):
        expected[script] = [-1, 0]
    for script, rewards in expected.items():
        scaler = configure(script, "antmaze-umaze-v2").reward_scaler
        assert scaler.transform_numpy(np.array([0.0, 1.0])).tolist() == rewards, script


def test_the_length_of_a_run_scales_every_schedule_and_changes_nothing_else(configure):
    def settings(script, n_steps):
        config = configure(script, n_steps=n_steps).serialize_to_dict()
        return dict(zip(*optree.tree_flatten_with_path(config)[:2], strict=True))

    seen, lengths = set(), {"T_max", "warmup_steps", "warmup_tokens", "final_tokens"}
    for script in CONFIGURED:
        full, half, shortest = (settings(script, n) for n in (1_000_000, 500_000, 1))
        for path, value in full.items():
            if path[-1] in lengths:
                assert half[path] == value // 2 and shortest[path] >= 1, (script, path)
                assert path[-1] != "T_max" or value == 1_000_000, (script, path)
                seen.add(path[-1])
            else:
                assert half[path] == value, (script, path)
    assert seen == lengths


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


def test_a_maze_that_goes_on_at_the_goal_gets_no_score(run, monkeypatch):
    monkeypatch.setattr(SamplingEnv, "continuing_task", True, raising=False)
    out = run("offline/bc", "--dataset antmaze-umaze-v2.h5 --env Steering-v0").out
    assert "normalised score: none, as Steering-v0 goes on at the goal" in out


@pytest.mark.parametrize(
    ("name", "friction"), [("walker2d-medium-v2", 0.9), ("mujoco/walker2d/medium-v0", 1.9)]
)
def test_the_walker_has_the_feet_of_its_data(common, name, friction):
    pytest.importorskip("mujoco")
    with ExitStack() as cleanup:
        env = common.Run(SimpleNamespace(dataset=name, env=None, n_steps=1), None, cleanup).eval_env
        assert env.unwrapped.model.geom("foot_geom").friction[0] == friction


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
