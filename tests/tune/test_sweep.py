"""Most trials here run in this process. The last tests start real processes."""

import json
import pickle
import shutil
import signal
import subprocess
import sys
import time
from pathlib import Path
from types import SimpleNamespace
from unittest import mock

import gymnasium
import numpy as np
import pytest

import d3rl
from d3rl import tune
from d3rl.dataset import MDPDataset
from d3rl.logging.run_folder import held
from d3rl.tune import launch, plan, seeds, settings
from d3rl.tune import trial as trial_module
from d3rl.tune.summary import Table
from tests.conftest import ROOT
from tests.helpers import assert_same_state

SMALL = """
steps = 4
episodes = 1
[settings]
"*encoder_factory" = { type = "vector", hidden_units = [4] }
batch_size = 4
"""
POLE = 'datasets = ["pole.h5"]\nenv = "CartPole-v1"\n'
ONE = f'algorithms = ["discrete_bc"]\nseeds = [0]\n{POLE}'


def dump(name, seed=0):
    """Each episode has the return 100."""
    rng, discrete = np.random.default_rng(seed), name.startswith("pole")
    x = rng.normal(size=(100, 4 if discrete else 3))
    actions = np.arange(100) % 2 if discrete else rng.uniform(-2, 2, (100, 1))
    MDPDataset(x, actions, np.full(100, 20.0), np.arange(100) % 5 == 4).dump(name)


@pytest.fixture(autouse=True)
def _datasets(_own_folder_and_seed):
    dump("pole.h5")
    dump("swing.h5")


def write(text, name="s.toml"):
    Path(name).write_text(text)
    return Path(name)


@pytest.fixture
def sweep(command, monkeypatch):
    """Gives the exit status, the JSON result, and the names of the trials that ran."""

    def here(trials, out, _):
        for trial in trials:
            ran.append(trial.name)
            try:
                yield trial, pickle.loads(pickle.dumps(trial)).run(out)
            except RuntimeError as error:
                yield trial, {"error": str(error)}

    def run(text, options=""):
        ran.clear()
        status, out, err = command(f"sweep {write(text)} --jobs 1 --json {options}")
        assert out, err
        return status, json.loads(out), list(ran)

    ran = []
    monkeypatch.setattr(launch, "locally", here)
    return run


def configs(text, name="s.toml"):
    trials = plan.read(write(text, name)).trials
    return {t.name: settings.make_config(t.recipe.algorithm, t.recipe.settings) for t in trials}


def test_trials_are_algorithms_by_settings_by_datasets_by_seeds():
    found = configs("""
        datasets = ["pole.h5", "swing.h5"]
        seeds = [3, 5, 3]
        grid.expectile = [0.6, 0.9]
        algorithms.iql.grid.gamma = [0.5, 0.8]
        algorithms.copy.type = "discrete_bc"
    """)
    points = [(e, g) for e in (0.6, 0.9) for g in (0.5, 0.8)]
    labels = ["copy on pole", *(f"iql expectile={e} gamma={g} on swing" for e, g in points)]
    assert list(found) == [f"{label}, seed {seed}" for label in labels for seed in (3, 5)]
    assert [(c.expectile, c.gamma) for c in list(found.values())[2::2]] == points


def test_the_more_particular_setting_wins():
    (config,) = configs("""
        seeds = [0]
        settings = { gamma = 0.1, tau = 0.1, expectile = 0.1, "*_rate" = 0.1, weight_temp = 0.1 }
        datasets.a.source = "swing.h5"
        datasets.a.settings = { gamma = 0.2, tau = 0.2, expectile = 0.2, weight_temp = 0.2 }
        [algorithms.iql]
        gamma = 0.3
        tau = 0.3
        expectile = 0.3
        on.a = { gamma = 0.4, tau = 0.4 }
        grid.gamma = [0.5]
    """).values()
    assert (config.actor_learning_rate, config.critic_learning_rate) == (0.1, 0.1)
    assert (config.weight_temp, config.expectile, config.tau, config.gamma) == (0.2, 0.3, 0.4, 0.5)


def test_grids_in_one_table_of_settings_multiply():
    found = configs(f"""{POLE}seeds = [0]
        settings.encoder_factory = "vector"
        grid.encoder_factory.hidden_units = [[2], [3]]
        algorithms.dqn.grid.encoder_factory.activation = ["relu", "tanh"]""")
    assert len(found) == 4


def test_other_extra_columns_are_other_data():
    def plan_with(propensity):
        arrays = np.eye(4), np.arange(4) % 2, np.ones(4), np.ones(4)
        MDPDataset(*arrays, extras={"propensity": np.full(4, propensity)}).dump("pole.h5")
        return plan.read(write(ONE)).trials[0]

    first, second = plan_with(0.5), plan_with(0.25)
    assert first.path != second.path
    with pytest.raises(ValueError, match="has changed since"):
        first.run(Path("s"))


def test_a_file_of_the_users_is_not_taken_for_the_index(mistake):
    path = write(json.dumps({"algorithms": ["dqn"], "datasets": ["pole.h5"]}), "sweep.json")
    for line in ("sweep sweep.json --out .", "report ."):
        assert "not the index" in mistake(line)
    assert "algorithms" in path.read_text()


def test_yaml_and_toml_mean_the_same():
    yaml = (
        "datasets: [swing.h5]\nalgorithms:\n  bc:\n    on: {swing: {learning_rate: 3e-4}}\n  iql:"
    )
    toml = 'datasets = ["swing.h5"]\nalgorithms = { bc.on.swing.learning_rate = 3e-4, iql = {} }'
    assert configs(yaml, "s.YML") == configs(toml)
    assert configs(toml)["bc on swing, seed 2"].learning_rate == 0.0003


def test_a_result_is_the_models_return_in_the_env(sweep, command):
    text = 'algorithms = ["bc"]\ndatasets = ["swing.h5"]\nenv = "Pendulum-v1"' + SMALL
    status, result, _ = sweep(text, "--plot s.png")
    play = d3rl.metrics.EnvironmentEvaluator(gymnasium.make("Pendulum-v1"), 1, seed=0)
    returns = [play(d3rl.load_learnable(f"s/{t['path']}/model_4.d3")) for t in result["trials"]]
    assert status == 0 and len(set(returns)) == 3
    assert [t["outcome"]["return"] for t in result["trials"]] == returns
    (mean,) = result["iqm"]
    expected = [min(returns), np.mean(returns), max(returns)]
    assert [mean[key] for key in ("low", "value", "high")] == pytest.approx(expected)
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")

    assert command("report s")[1].startswith(Path("s/summary.md").read_text())
    assert f"{np.mean(returns):.0f}" in Path("report.html").read_text()
    assert json.loads(command("report s --json")[1])["sweep"] == result


def test_without_an_env_it_is_an_estimate_from_episodes_that_were_held_out(sweep):
    _, result, _ = sweep(
        'algorithms = ["discrete_bc"]\ndatasets = ["pole.h5"]\nseeds = [2]\n'
        'estimator = "dice"\ngamma = 0.5' + SMALL
    )
    (trial,) = result["trials"]
    model = d3rl.load_learnable(f"s/{trial['path']}/model_4.d3")
    train, held_out = d3rl.datasets.load("pole.h5").split(0.2)
    seen = np.concatenate([episode.observations for episode in train.episodes])
    assert model.observation_scaler.mean.ravel() == pytest.approx(seen.mean(0), abs=1e-6)
    expected = d3rl.ope.evaluate(model, held_out, gamma=0.5, estimators=["dice"], seed=2)["dice"]
    assert trial["outcome"]["return"] == expected.value
    assert trial["outcome"]["reliable"] == expected.reliable
    assert result["datasets"]["pole"]["logged"] == 20 + 10 + 5 + 2.5 + 1.25


def test_a_score_by_the_earlier_default_is_replaced_without_training_again(sweep):
    text = 'algorithms = ["discrete_bc"]\ndatasets = ["pole.h5"]\nseeds = [2]\n' + SMALL
    (old,) = sweep('estimator = "fqe"\n' + text)[1]["trials"]
    folder = Path("s", old["path"])
    del old["outcome"]["estimator"]
    (folder / "result.json").write_text(json.dumps(old["outcome"]))
    written = (folder / "model_4.d3").stat().st_mtime_ns

    (new,) = sweep(text)[1]["trials"]
    held_out = d3rl.datasets.load("pole.h5").split(0.2)[1]
    expected = d3rl.ope.evaluate(folder / "model_4.d3", held_out, seed=2).estimate
    assert (new["path"], new["outcome"]["return"]) == (old["path"], expected.value)
    assert (folder / "model_4.d3").stat().st_mtime_ns == written


def test_a_transformer_can_learn_from_a_critics_returns(sweep):
    text = f"""seeds = [0]\n{POLE}{SMALL}context_size = 2\nnum_layers = 1\nnum_heads = 1
        [algorithms]
        discrete_cql = {{}}
        qdt = {{ type = "discrete_decision_transformer", relabel = "discrete_cql" }}"""
    with mock.patch.object(
        trial_module, "relabel_returns", wraps=d3rl.algos.relabel_returns
    ) as spy:
        status, result, _ = sweep(text)
    assert status == 0
    alone = d3rl.load_learnable(f"s/{result['trials'][0]['path']}/model_4.d3")
    assert_same_state(spy.call_args.args[1], alone)


def test_started_again_it_does_only_what_is_new(sweep):
    _, first, ran = sweep(ONE + SMALL)
    assert ran == ["discrete_bc on pole, seed 0"]
    assert sweep(ONE + SMALL) == (0, first, [])
    assert sweep(f"score_range = [0, 1]\n{ONE}{SMALL}")[2] == []
    assert sweep(ONE.replace("[0]", "[0, 1]") + SMALL)[2] == ["discrete_bc on pole, seed 1"]
    assert sweep(f"{ONE}{SMALL}gamma = 0.5")[2] == ran
    dump("pole.h5", seed=1)
    assert sweep(ONE + SMALL)[2] == ran


def test_a_dict_in_python_is_the_same_sweep_as_its_file(sweep, capsys):
    encoder = {"type": "vector", "hidden_units": (4,)}
    same = {"algorithms": ("discrete_bc",), "datasets": [Path("pole.h5")], "env": "CartPole-v1"}
    same |= {"seeds": [0, 1], "steps": 4, "episodes": 1}
    same["settings"] = {"*encoder_factory": encoder, "batch_size": 4}
    (first,) = sweep(ONE + SMALL)[1]["trials"]
    names = [f"discrete_bc on pole, seed {seed}" for seed in (0, 1)]
    assert tune.dry_run(same, "s") == {names[0]: False, names[1]: True}

    summary = tune.sweep(same, "s", show_progress=False)
    assert summary.trials[0] == first and summary.trials[1]["outcome"]["return"] > 0
    assert summary == tune.Summary.of("s") and names[1] not in "".join(capsys.readouterr())
    summary.plot("s.png")
    assert Path("s.png").read_bytes().startswith(b"\x89PNG")


@pytest.mark.parametrize(
    ("content", "options", "message"),
    [
        ({}, {"jobs": 0}, "jobs must be a whole number"),
        ({}, {"imports": "mine"}, "takes a list"),
        ({"step": 1}, {}, "In the sweep: Unknown name 'step'"),
        ({"seeds": {1, 2}}, {}, "only text, numbers, lists and tables"),
    ],
)
def test_a_mistake_in_python_is_a_value_error(content, options, message):
    with pytest.raises(ValueError, match=message):
        tune.sweep({"algorithms": ["dqn"], "datasets": ["pole.h5"]} | content, "s", **options)
    assert not Path("s").exists()


def test_options_that_cannot_work_are_refused_first(mistake):
    assert "Leave jobs out" in mistake(f"sweep {write('')} --ray local --jobs 2")
    assert "such as scores.png" in mistake(f"sweep {write(ONE)} --plot s.word")


def test_the_order_of_lines_changes_no_trial():
    lines = ["settings.gamma = 0.9", "settings.batch_size = 8", "grid.n_critics = [1]"]
    lines += ["grid.learning_rate = [0.1]", "settings.encoder_factory = 'vector'", ONE]
    texts = ("\n".join(order).replace("discrete_bc", "dqn") for order in (lines, lines[::-1]))
    (first,), (second,) = (plan.read(write(text)).trials for text in texts)
    assert first.path == second.path


def test_a_type_that_is_set_again_drops_the_earlier_ones_settings():
    (config,) = configs(f"""{POLE}seeds = [0]
        settings.encoder_factory = {{ type = "vector", hidden_units = [4] }}
        algorithms.dqn.encoder_factory = "default"
    """).values()
    assert config.encoder_factory == d3rl.models.DefaultEncoderFactory()


def test_results_do_not_hide_the_built_in_dataset_that_they_are_named_after(sweep):
    text = ONE.replace("pole.h5", "cartpole") + SMALL
    assert sweep(text, "--out cartpole")[::2] == (0, ["discrete_bc on cartpole, seed 0"])
    assert sweep(text, "--out cartpole")[::2] == (0, [])
    Path("pendulum").mkdir()
    Path("pendulum/mine.txt").touch()
    with pytest.raises(ValueError, match="in none of the formats"):
        d3rl.datasets.load("pendulum")


def test_a_failed_trial_stops_no_other_and_is_tried_again(sweep):
    text = f'algorithms = ["nfq", "discrete_bc"]\nseeds = [0]\n{POLE}{SMALL}'
    with mock.patch.object(d3rl.algos.NFQ, "update", side_effect=RuntimeError("out of <luck>")):
        status, result, _ = sweep(text, "--plot s.svg")
    assert status == 1
    assert [mean["label"] for mean in result["iqm"]] == ["discrete_bc"]
    assert r"- nfq on pole, seed 0: out of \<luck>" in Path("s/summary.md").read_text()
    status, result, ran = sweep(text)
    assert (status, ran, result["trials"][0]["error"]) == (0, ["nfq on pole, seed 0"], None)


def test_a_change_within_the_episodes_makes_the_trials_run_again(sweep):
    (before,) = plan.read(write(ONE + SMALL)).trials
    before.keep(Path("s"), before.run(Path("s")))
    data = d3rl.datasets.load("pole.h5")
    for episode in data.episodes:
        episode.observations[1:] += 1
    data.dump("pole.h5")
    (after,) = plan.read(Path("s.toml")).trials
    assert after.result(Path("s")) is None
    sweep(ONE + SMALL)
    assert after.result(Path("s")) and (Path("s", before.path.parent) / "seed0.1").is_dir()


def test_a_trials_warnings_are_in_the_summary(sweep, command):
    head = 'algorithms = ["plas"]\nseeds = [0, 1]\ndatasets = ["swing.h5"]\nenv = "Pendulum-v1"'
    sweep(f"{head}{SMALL}warmup_steps = 9")
    warning = "Warning from plas on swing: This run ends within the warm-up of 9"
    assert Path("s/summary.md").read_text().count(warning) == 1
    command("report s")
    assert warning in Path("report.html").read_text()


def test_an_interrupted_trial_goes_on_to_the_same_weights():
    (trial,) = plan.read(write(ONE + SMALL)).trials
    trial.run(Path("whole"))
    steps, update = [], d3rl.algos.DiscreteBC.update

    def interrupted_once(algo, batch):
        steps.append(algo.grad_step)
        if len(steps) == 4:
            raise KeyboardInterrupt
        return update(algo, batch)

    with (
        mock.patch.object(d3rl.algos.DiscreteBC, "update", interrupted_once),
        mock.patch.object(trial_module, "STEPS_PER_EPOCH", 2),
    ):
        with pytest.raises(KeyboardInterrupt):
            trial.run(Path("parts"))
        trial.run(Path("parts"))
    assert steps == [0, 1, 2, 3, 2, 3]
    assert_same_state(
        *(d3rl.load_learnable(out / trial.path / "model_4.d3") for out in ("whole", "parts"))
    )


def test_the_table_by_hand():
    def outcomes(*returns):
        return [{"return": r, "minutes": r / 100, "reliable": r != 30} for r in returns]

    facts = {
        "a": {"measure": "m", "logged": 100, "extremes": [0, 1], "score_range": [-100, 100]},
        "b": {"measure": "n", "logged": 15, "extremes": [10, 20], "score_range": None},
    }
    results = {
        "whole": {"a": outcomes(200), "b": outcomes(10, 10)},
        "unfinished": {"a": [None], "b": [*outcomes(30), None]},
    }
    assert Table(facts, results).rows[1:] == [
        ["the logs", "100", "15", "", ""],
        ["whole", "200", "10, 10", "75 (75 to 75)", "2.0, 0.1"],
        ["unfinished", "none", "30?, none", "", "0.0, 0.3"],
    ]


def test_names_stay_text_in_paths_tables_pages_and_plots(sweep, command):
    name = "../<b>$x^$|"
    text = f'seeds = [0]\n{POLE}{SMALL}[algorithms."{name}"]\ntype = "discrete_bc"'
    _, result, _ = sweep(text, "--plot s.png")
    assert ".." not in result["trials"][0]["path"]
    assert r"| ../\<b>$x^$\| |" in command("report s")[1]
    assert "<b>$" not in Path("report.html").read_text()


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "datasets must be a list"),
        (POLE, "algorithms must be a list"),
        (f"{ONE}step = 3", "Did you mean 'steps'"),
        (f"{ONE}steps = 0", "steps"),
        (f"{ONE}steps = ", "must be TOML"),
        (f"{ONE}score_range = [1, 0]", "in order"),
        (f"{ONE}estimator = 'magic'", "estimator"),
        (f"{ONE}settings.expectile = 0.5", "None of the algorithms has"),
        (f"{ONE}gamma = 0.5", "go under settings"),
        (f"{ONE}read.source = 'x'", "beside read"),
        (ONE.replace('env = "CartPole-v1"', "held_out = 0.01"), "only one episode"),
        (
            f"{POLE}[algorithms]\ndiscrete_bc = {{}}\n"
            "discrete_decision_transformer.relabel = 'discrete_bc'",
            "no critics",
        ),
        (f"{ONE}settings.gamma = 7", "gamma"),
        (f"{ONE}grid.gamma = 0.5", "grid.gamma"),
        (f"{ONE}grid.gamma = [0.5, 7]", "gamma=7"),
        (ONE.replace("[0]", "[-1]"), "seed"),
        (ONE.replace("[0]", "3"), "seeds"),
        (ONE.replace("pole.h5", "absent.h5"), "absent.h5"),
        (ONE.replace("CartPole-v1", "Acrobot-v1"), "shape"),
        (ONE.replace("discrete_bc", "abacus"), "abacus"),
        (ONE.replace("discrete_bc", "bc"), "its kind of action"),
        (ONE.replace('"discrete_bc"', '"dqn", "bc"'), "that bc takes"),
        (f"{ONE}settings.encoder_factory = 'pixel'", "ixel"),
        (f"{ONE}device = 'cuda:99'", "cuda:99"),
        ('datasets = ["swing.h5"]\nalgorithms.fql.chunk_size = 500', "no chunk is ever whole"),
        (f"{POLE}algorithms.dqn.gama = 1", "gama"),
        (f"{POLE}algorithms.dqn.on.pol.gamma = 1", "Did you mean 'pole'"),
        (f"{POLE}algorithms.dqn.relabel = 'dqn'", "Only a transformer"),
    ],
)
def test_a_mistake_gets_one_line_before_any_training(mistake, text, message):
    assert message in mistake(f"sweep {write(text)}")
    assert not Path("s").exists()


def test_a_dry_run_writes_nothing_and_a_folder_takes_one_sweep(command, mistake):
    line = f"sweep {write(ONE)}"
    assert command(f"{line} --dry-run")[1].startswith("discrete_bc on pole, seed 0\n1 of 1")
    Path("s").mkdir()
    with held(Path("s")):
        assert "Another run is writing" in mistake(line)


def test_a_stored_sweep_of_version_1_is_reported_and_not_run_again(command):
    shutil.copytree(ROOT / "tests/files/v1/sweep", ".", dirs_exist_ok=True)
    assert "| discrete_bc | 11, 8 |" in command("report stored")[1]
    assert command("sweep stored.toml --dry-run")[1] == "0 of 2 trials are to be done.\n"


def test_a_stored_row_is_not_mixed_with_trials_that_have_other_defaults(sweep):
    shutil.copytree(ROOT / "tests/files/v1/sweep", ".", dirs_exist_ok=True)
    Path("stored.toml").write_text(Path("stored.toml").read_text().replace("[0, 1]", "[0, 2]"))
    (old,) = Path("stored").glob("*/*/seed0/result.json")
    content = old.read_text()
    sweep(Path("stored.toml").read_text(), "--out stored")
    assert (old.parent.with_name("seed0.1") / "result.json").read_text() == content
    assert (old.parent / "model_2.d3").exists()


GOOD_AND_BAD = f"""seeds = [0]\n{POLE}{SMALL}[algorithms]
bad = {{ type = "dqn", learning_rate = 1e30 }}
discrete_bc = {{}}"""


def assert_one_failed(status, out):
    bad, good = json.loads(out)["trials"]
    assert status == 1
    assert bad["error"].startswith("NonFiniteLossError") and good["outcome"]["return"] > 0


def test_trials_have_processes_of_their_own_that_import_as_this_one_does(command, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / entry) for entry in sys.path])
    write("raise SystemExit('This is a script of the user.')", "random.py")
    assert_one_failed(*command(f"sweep {write(GOOD_AND_BAD)} --jobs 2 --json")[:2])


@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGINT])
def test_a_trial_ends_with_its_sweep(how):
    write(ONE + SMALL.replace("= 4", "= 100000000", 1) + "compile_graph = false")
    with subprocess.Popen([sys.executable, "-m", "d3rl", "sweep", "s.toml"]) as process:
        while process.poll() is None and not any(Path("s").rglob("params.json")):
            time.sleep(0.1)
        process.send_signal(how)
        try:
            process.wait(60)
        finally:
            process.kill()
    (folder,) = Path("s").glob("*/*/seed0")
    for _ in range(300):
        try:
            return held(folder).close()
        except ValueError:
            time.sleep(0.1)
    pytest.fail("The trial still holds its folder.")


def test_on_a_gpu_the_seeds_of_a_row_train_together_and_end_as_alone(monkeypatch):
    text = f'algorithms = ["discrete_bc"]\nseeds = [0, 1]\n{POLE}{SMALL}'
    d3rl.tune.sweep(write(text), "alone", show_progress=False)
    monkeypatch.setattr(seeds, "devices", SimpleNamespace(runs_ahead=lambda device: True))
    groups = seeds.populations(plan.read(write(text)).trials)
    assert [[trial.seed for trial in group.trials] for group in groups] == [[0, 1]]
    groups[0].run(Path("together").resolve())
    assert len(list(Path("together").glob("*/discrete_bc-*/seed*/model_4.d3"))) == 2
    assert not list(Path("together").rglob("result.json"))

    d3rl.tune.sweep(write(text), "together", show_progress=False)
    models = [sorted(Path(out).rglob("model_4.d3")) for out in ("alone", "together")]
    assert len(models[0]) == 2 == len(list(Path("together").rglob("result.json")))
    for pair in zip(*models, strict=True):
        assert_same_state(*map(d3rl.load_learnable, pair))


def test_ray_takes_no_gpu_by_its_number():
    with pytest.raises(ValueError, match='Write device = "cuda"'):
        d3rl.tune.dry_run(write(f'device = "cuda:1"\n{ONE}'), "out", ray="127.0.0.1:1")
