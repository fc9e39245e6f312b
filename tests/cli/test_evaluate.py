"""``d3rl evaluate`` and ``d3rl report``. Fitting takes seconds, so most tests spy on ``ope``."""

import json
from pathlib import Path
from types import SimpleNamespace

import gymnasium
import numpy as np
import pandas as pd
import pytest

import d3rl
from tests.helpers import CountingEnv, small
from tests.ope import results

COLUMNS = "--episode-column id --read ending=terminal"


class Lottery(CountingEnv):
    """One step, which pays the seed, and 10 more for action 1."""

    def __init__(self):
        super().__init__(length=1, terminates=True)

    def reset(self, *, seed=None, options=None):
        print("a simulator's chatter")
        self.prize = seed
        return super().reset(seed=seed)

    def step(self, action):
        observation, _, *rest = super().step(action)
        return observation, self.prize + 10.0 * action, *rest


@pytest.fixture
def lottery():
    """A run whose checkpoint 1 takes action 0, and whose checkpoint 2 takes action 1."""
    gymnasium.register("Lottery-v0", Lottery)
    Path("lucky").mkdir()
    for action in (0, 1):
        algo = small("discrete_bc")
        algo.build_with_env(Lottery())
        algo.impl.policy._fc.bias.data[action] = 1e4
        algo.save(f"lucky/model_{action + 1}.d3")
    yield
    del gymnasium.registry["Lottery-v0"]


@pytest.fixture
def run():
    """A model that always gives ice, which pays 3. held.csv lacks one ward and one drug."""
    n = np.arange(240)
    drug, ward = np.array(["aspirin", "ice", "rest"])[n % 3], np.where(n < 40, "east", "north")
    table = pd.DataFrame({"id": n, "ward": ward, "drug": drug, "reward": 3.0 * (drug == "ice")})
    held = table.query("ward == 'north' and drug != 'aspirin'")
    held.assign(propensity=0.5, note=1).to_csv("held.csv", index=False)
    names = {"episode": "id", "observations": "ward", "action": "drug", "ending": "terminal"}
    algo = small("discrete_bc")
    algo.build_with_dataset(d3rl.datasets.from_table(table, **names))
    algo.impl.policy._fc.bias.data[1] = 1e4
    for name in ("run/model_2.d3", "run/model_10.d3", "other/model_5.d3", "other/best.d3"):
        Path(name).parent.mkdir(exist_ok=True)
        algo.save(name)
    Path("run/loss.csv").write_text("1,2,4.0\n2,10,0.5\n3,1200,1.5\n")
    Path("other/loss.csv").write_text("1,5,2.0\n")
    Path("other/a%2Fb.csv").write_text("1,5,7\n2,6,nan\n")


@pytest.fixture
def asked(monkeypatch):
    """What ``ope`` was last called with."""
    call = SimpleNamespace()

    def answering(result):
        def spy(policy, dataset, **options):
            vars(call).update(policy=policy, dataset=dataset, options=options)
            return result

        return spy

    ranking = results.ranking({"a": (True, 14, 1), "b": (False, 9, 1)})
    monkeypatch.setattr(d3rl.ope, "evaluate", answering(results.report()))
    monkeypatch.setattr(d3rl.ope, "rank", answering(ranking))
    return call


def strict(text):
    return json.loads(text, parse_constant=pytest.fail)


# These tables lack an action on purpose, and a command shows such notices instead of raising them.
pytestmark = pytest.mark.filterwarnings("default::UserWarning")


def test_a_table_is_encoded_as_the_models_own(command, run):
    line = f"evaluate run/model_2.d3 --dataset held.csv {COLUMNS} --estimator wis --json"
    status, out, err = command(f"{line} --html page.html")
    assert status == 0, err
    result = strict(out)
    assert result["estimates"]["wis"]["value"] == pytest.approx(3)
    assert result["logged_return"] == pytest.approx(3 * 67 / 134)
    assert "The policy looks better" in Path("page.html").read_text()


def test_the_options_reach_the_estimators(command, run, asked):
    options = "--gamma 0.5 --soften 0.1 --sample --bandwidth 2 --interval t --confidence 0.8"
    options += " --outcome wear --lower-is-better --per 1D --target-return 9"
    line = f"evaluate run/model_2.d3 --dataset held.csv {COLUMNS} {options} --seed 7"
    assert command(f"{line} --estimator dr --estimator is")[1] == f"{results.report()}\n"
    assert asked.options == {
        **{"estimators": ["dr", "is"], "gamma": 0.5, "soften": 0.1, "sample": True},
        **{"bandwidth": 2, "interval": "t", "confidence": 0.8, "seed": 7, "device": "cpu"},
        **{"outcome": "wear", "lower_is_better": True, "per": "1D", "target_return": 9},
    }
    assert strict(command(f"{line} --json")[1])["estimates"]["wis"]["value"] is None


def test_a_run_is_ranked_on_a_dataset_in_any_format(command, run, asked):
    command(f"convert held.csv held.h5 --format d3rlpy {COLUMNS} --read like=run/model_2.d3")
    _, out, _ = command("evaluate run --dataset held.h5 --estimator wdr --json --html page.html")
    assert (asked.policy, asked.options["estimator"]) == (Path("run"), "wdr")
    assert strict(out)["best"] == "a"
    assert "a looks the best of 2" in Path("page.html").read_text()


def test_an_env_gives_the_mean_of_seeded_episodes_with_a_t_interval(command, lottery):
    line = "evaluate lucky --env Lottery-v0 --episodes 3 --seed 4"
    best, worst = strict(command(f"{line} --json")[1])["policies"]
    assert (Path(best["policy"]).name, best["returns"]) == ("model_2.d3", [14, 15, 16])
    margin = 4.302653 / 3**0.5  # Student's table, for 2 degrees of freedom
    assert [worst[key] for key in ("low", "value", "high")] == pytest.approx(
        [5 - margin, 5, 5 + margin]
    )
    rows = command(f"{line} --confidence 0.9")[1].splitlines()
    assert rows[-1].split()[1:] == ["5.0", "3.3", "to", "6.7"]


def test_a_transformer_needs_a_target(command, mistake, lottery):
    algo = small("discrete_decision_transformer")
    algo.build_with_env(Lottery())
    algo.save("dt.d3")
    line = "evaluate dt.d3 --env Lottery-v0 --episodes 3 --json"
    assert "Add --target-return" in mistake(line)
    _, out, _ = command(f"{line} --target-return 10")
    assert [paid % 10 for paid in strict(out)["policies"][0]["returns"]] == [0, 1, 2]
    assert command(f"{line} --target-return 10")[1] == out


def test_a_report_compares_the_curves_of_runs(command, run):
    status, out, _ = command("report run other")
    assert (status, out.splitlines()) == (
        0,
        [
            "Metric        Steps        Last  Lowest  Highest",
            "a/b (other)       6  not finite       7        7",
            "loss (run)    1,200         1.5     0.5        4",
            "loss (other)      5           2       2        2",
            "",
            "The page is report.html",
        ],
    )
    page = Path("report.html").read_text()
    assert page.count("<figure") == 2 and "No policy was evaluated" in page
    result = strict(command("report other --json")[1])
    assert result["runs"]["other"]["a/b"]["last_value"] is result["evaluation"] is None


def test_a_report_evaluates_the_model_that_each_run_chose(command, run, asked):
    _, out, _ = command(f"report run --dataset held.csv {COLUMNS} --out one.html")
    assert asked.policy == Path("run/model_10.d3")
    assert str(results.report()) in out
    assert all(words in Path("one.html").read_text() for words in ("looks better", "Learning"))
    _, out, _ = command(f"report run other --dataset held.csv {COLUMNS} --json")
    assert list(asked.policy.values()) == [Path("run/model_10.d3"), Path("other/best.d3")]
    assert strict(out)["evaluation"]["decisive"]


@pytest.mark.parametrize(
    "line, words",
    [
        ("evaluate run", "either --env or --dataset"),
        ("evaluate run --env CartPole-v1 --dataset held.csv", "either --env or --dataset"),
        ("evaluate run --env CartPole-v1 --gamma 0.9", "--gamma goes with --dataset"),
        ("evaluate run --env CartPole-v1 --html a.html", "--html goes with --dataset"),
        ("evaluate run --dataset held.csv --episodes 5", "--episodes goes with --env"),
        ("evaluate run --dataset held.csv --estimator is --estimator dr", "one --estimator"),
        ("evaluate run --dataset held.csv --html held.csv", "must end in .html"),
        ("evaluate run --dataset missing.csv", "missing.csv is neither"),
        ("evaluate run --env Nothing-v0", "Cannot make the env"),
        ("evaluate run --env MountainCarContinuous-v0", "needs discrete ones"),
        ("evaluate run --env Acrobot-v1", "has observations of shape (6,)"),
        ("evaluate . --dataset held.csv", "holds no model"),
        ("evaluate held.csv --dataset held.csv", "held.csv"),
        ("report run empty", "empty holds no metrics"),
        ("report run --out missing/a.html", "create the folder missing"),
        ("report run --soften 0.1", "--soften goes with --dataset"),
    ],
)
def test_a_mistake_gets_one_line(mistake, run, line, words):
    Path("empty").mkdir()
    assert words in mistake(line)
    assert not list(Path().glob("*.html"))
