import json
from pathlib import Path

import h5py
import numpy as np
import pytest
from click.testing import CliRunner

from d3rl import ActionSpace
from d3rl.cli.inspect import inspect
from d3rl.dataset import Episode
from d3rl.datasets import save
from d3rl.datasets.formats import flat
from d3rl.datasets.formats.interface import Log
from d3rl.datasets.summary import Summary, Thinned
from d3rl.datasets.summary_findings import findings
from tests.helpers import episode, random_dataset


def run(*arguments, status=0):
    result = CliRunner().invoke(inspect, list(map(str, arguments)), catch_exceptions=False)
    assert result.exit_code == status, result.output
    return result.stderr if status else result.stdout


def facts(*arguments):
    return json.loads(run(*arguments, "--json"), parse_constant=pytest.fail)


def by_kind(found):
    return {finding["kind"]: finding for finding in found}


def acting(actions, **description):
    steps = np.arange(len(actions), dtype=float)[:, None]
    return Summary(Log([[Episode(steps, np.array(actions), steps, True)]], **description))


@pytest.mark.parametrize(("discrete", "kind"), [(True, "vector"), (False, "dict")])
def test_the_figures_are_those_of_the_loaded_dataset(discrete, kind):
    (dataset := random_dataset(discrete, kind)).dump("data.h5")
    found, returns = facts("data.h5"), [e.compute_return() for e in dataset.episodes]
    counts = [found[key] for key in ("episodes", "terminated", "steps", "transitions")]
    assert counts == [6, 3, 60, dataset.transition_count]
    assert found["returns"]["mean"] == pytest.approx(np.mean(returns))
    assert (found["action_size"], found["findings"]) == (dataset.dataset_info.action_size, [])
    assert ("DQN (dqn)" in found["algorithms"]) == discrete != ("IQL (iql)" in found["algorithms"])
    assert "6 (3 terminated, 3 truncated)" in run("data.h5")


@pytest.fixture
def faulty():
    """Episodes of 1, 1, 4 and 4 steps."""
    rows = np.c_[np.arange(10.0), np.ones(10)]
    with h5py.File("faulty.hdf5", "w") as file:
        file["observations"] = np.where(rows == 7, np.nan, rows)
        file["next_observations"], file["actions"] = (
            np.roll(file["observations"], -1, 0),
            rows[:, ::-1] * [0.5, 0.25],
        )
        file["rewards"] = np.r_[np.inf, np.arange(9.0)]
        file["terminals"], file["timeouts"] = np.isin(range(10), [0, 5]), np.isin(range(10), [1, 9])
    return "faulty.hdf5"


@pytest.mark.parametrize("block_bytes", [1, 1 << 20])
def test_faults_are_reported_and_do_not_stop_it(faulty, block_bytes, monkeypatch):
    monkeypatch.setattr(flat, "_BLOCK_BYTES", block_bytes)
    found = facts(faulty)
    assert found["returns"]["max"] == 26
    brief = [[v for key, v in f.items() if key != "message"] for f in found["findings"]]
    assert brief == [
        ["non_finite", "observations", 1, 3, 1],
        ["non_finite", "rewards", 1, 0, 0],
        ["constant", "observations", [1]],
        ["constant", "actions", [0]],
        ["one_step_episodes", 2, 0.5],
    ]
    assert facts(faulty, "--read", "episodes=[3]")["findings"][0]["episode"] == 3
    frame = facts(faulty, "--episode-index", 3, "--frame-index", 1)
    assert frame["vectors"]["observations"]["values"] == ["nan", 1]


def test_a_final_observation_is_checked_too():
    log = Log([[episode([1, 2]), episode([1, 3], final_observation=np.array([1e300]))]])
    finding = by_kind(findings(Summary(log)))["non_finite"]
    assert (finding["episode"], finding["step"]) == (1, 2)


def test_indices_are_checked_against_their_number():
    found = by_kind(
        findings(acting([0, -1, 5, 5], action_space=ActionSpace.DISCRETE, action_size=3))
    )
    assert (found["actions_out_of_range"]["actions"], found["actions_out_of_range"]["count"]) == (
        [-1, 5],
        3,
    )
    assert found["actions_without_data"]["actions"] == [1, 2]
    assert by_kind(findings(acting([0, 10**12])))["actions_without_data"]["count"] == 10**12 - 1


@pytest.mark.parametrize(
    ("actions", "expected"),
    [
        ([0.0, 1.0], (ActionSpace.DISCRETE, 2, False)),
        ([0.0, 3.0], (ActionSpace.DISCRETE, 4, True)),
        ([0.0, -1.0], (ActionSpace.CONTINUOUS, 1, False)),
        ([0.0, 0.5], (ActionSpace.CONTINUOUS, 1, False)),
    ],
)
def test_an_action_space_that_is_not_stated_is_guessed_as_in_loading(actions, expected):
    assert acting(actions).actions == expected


def test_a_declared_space_bounds_the_actions():
    metadata = {"minari": {"action_space": {"type": "Box", "low": [0, "-inf"], "high": "inf"}}}
    (finding,) = findings(acting([[-0.5, -9], [0.5, 9]], metadata=metadata))
    assert (finding["range"], finding["elements"]) == ("their declared space", [0])


def test_kept_rows_are_evenly_spaced():
    kept = Thinned(8)
    for rows in np.split(np.arange(100), [3, 4, 50]):
        kept.add(rows)
    assert kept.rows == list(range(0, 100, 16))


def test_a_table_is_described_in_its_own_words():
    rows = "".join(f"{i // 3},{i},40,{'ab'[i % 2]}$x$,{i},{i % 3 // 2}\n" for i in range(6))
    Path("log.csv").write_text("id,pulse,age,drug,r,end\n" + rows)
    arguments = "log.csv --episode-column id --observation-columns pulse,age --action-columns drug"
    arguments = f"{arguments} --reward-column r --terminal-column end".split()
    found = facts(*arguments, "--plot", "plot.svg")
    assert found["action_labels"] == ["a$x$", "b$x$"]
    assert by_kind(found["findings"])["constant"]["elements"] == ["age"]
    assert "a$x$" in Path("plot.svg").read_text()
    frame = facts(*arguments, "--episode-index", 1)
    assert frame["vectors"]["observations"] == {"names": ["pulse", "age"], "values": [3, 40]}
    assert frame["scalars"] == {"label": "b$x$", "reward": 3, "terminal": False, "timeout": False}


def test_a_table_needs_no_options_and_the_report_says_how_to_settle_each_guess():
    rows = "".join(f"{i // 2},{i},2024-01-0{i + 1},{i % 2},{i}\n" for i in range(6))
    Path("log.csv").write_text("episode,heart rate,seen,action,reward\n" + rows)
    found = facts("log.csv")
    assert (found["episodes"], found["columns"]["observations"]["shape"]) == (3, [11])
    observations, ending, _constant = (finding["message"] for finding in found["findings"])
    assert observations.endswith("--observation-columns 'heart rate,seen'")
    assert "--read ending=terminal" in ending and "--read ending=timeout" in ending


def test_rewards_that_no_transition_has_are_a_finding():
    episodes = [episode([0, 0, 1], False), episode([0, 0], False), episode([0, 1], False)]
    assert by_kind(findings(Summary(Log([episodes]))))["unsampled_rewards"]["count"] == 2
    assert not findings(Summary(Log([[*episodes, episode([0, 1])]])))


def test_without_rewards_only_imitation_fits_and_the_plot_has_frames():
    images = np.random.randint(256, size=(6, 8, 8, 3), dtype=np.uint8)
    actions = np.linspace(-1, 1, 12).reshape(6, 2)
    np.savez("maze.npz", observations=images, actions=actions, terminals=np.arange(6) == 5)
    found = facts("maze.npz", "--plot", "plot.svg")
    assert found["returns"] is None
    assert "BC (bc)" in found["algorithms"] and "IQL (iql)" not in found["algorithms"]
    assert Path("plot.svg").read_text().count("<image") == 6


@pytest.mark.filterwarnings("ignore::UserWarning")
@pytest.mark.parametrize("format", ["d3rlpy", "lerobot"])
def test_a_frame_is_counted_within_its_episode(format):
    save(dataset := random_dataset(), "data", format)
    frame = facts("data", "--episode-index", 2, "--frame-index", 9)
    state, action = (vector["values"] for vector in frame["vectors"].values())
    assert state == dataset.episodes[2].observations[9].tolist()
    assert action == pytest.approx(dataset.episodes[2].actions[9])
    assert list(frame["keys"]) == sorted(frame["keys"])
    for index in (10, -1):
        assert f"no frame {index}, only 0 to 9" in run("data", "--frame-index", index, status=2)
    with pytest.raises(ValueError, match="no episode 6, only 0 to 5"):
        run("data", "--episode-index", 6)


@pytest.mark.parametrize("name", ["v21_arm_gripper", "v30_arm_gripper"])
def test_a_robots_frame_has_named_vectors_and_exact_times(samples, name):
    where = ("--repo-id", "a/b", "--root", samples / "lerobot" / name, "--video-backend", "pyav")
    frame = facts(*where, "--frame-index", 0)
    order = ["observation.state", "action", "observation.state_gripper", "action_gripper"]
    assert list(frame["vectors"]) == order
    assert frame["vectors"]["action"]["names"] == [f"joint_{i}" for i in range(6)]
    assert frame["keys"]["observation.images.top"] == {"shape": [3, 64, 96], "dtype": "float32"}
    assert "1700000000.123456" in run(*where[2:], "--episode-index", 0)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("", "Name the dataset"),
        ("a --repo-id b/c", "not both"),
        ("a --frame-index 0 --plot a.png", "whole dataset"),
        ("a --video-backend other", "pyav"),
    ],
)
def test_mistakes_are_explained(arguments, message):
    assert message in run(*arguments.split(), status=2)
