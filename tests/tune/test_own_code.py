"""An algorithm that is written outside the package, in the commands and in sweeps from Python."""

import importlib
import importlib.util
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch

import d3rl
from d3rl import tune
from d3rl.core import configs
from tests.conftest import ROOT
from tests.helpers import assert_same_state
from tests.tune.ray_head import LOCAL_ONLY

SOURCE = Path(__file__).with_name("own_algorithm.py").read_text()
SWEEP = {"datasets": ["cartpole"], "env": "CartPole-v1", "seeds": [0], "steps": 2, "episodes": 1}
SWEEP |= {"algorithms": {"my_algo": {"width": 5}}}
ONE_STEP_ENV = """import gymnasium
gymnasium.register("Short-v0", gymnasium.spec("CartPole-v1").entry_point, max_episode_steps=1)"""


def forget():
    """Undo the import of the user's code, as if a new command began."""
    configs.members(d3rl.base.LearnableConfig).pop("my_algo", None)
    for name in ("mine", "bad"):
        sys.modules.pop(name, None)


@pytest.fixture(autouse=True)
def _users_code(_own_folder_and_seed, monkeypatch):
    monkeypatch.setattr(sys, "path", [str(ROOT / entry) for entry in sys.path])
    monkeypatch.delenv("D3RL_IMPORT", raising=False)
    Path("code").mkdir()
    Path("code/mine.py").write_text(SOURCE)
    yield
    forget()


def trained_width(folder, trial):
    saved = json.loads(Path(folder, trial["path"], "params.json").read_text())["config"]
    assert (saved["type"], trial["error"]) == ("my_algo", None)
    return saved["params"]["width"]


def test_it_is_trained_resumed_evaluated_and_exported(command, mistake):
    def run(line):
        forget()
        status, out, err = command(f"--import code/mine.py {line}")
        assert status == 0, err
        return out

    train = "train my_algo cartpole --set width=5 --json"
    assert "d3rl --import FILE.py" in mistake(train)
    assert json.loads(run(f"{train} --steps 6 --out whole"))["steps"] == 6
    run(f"{train} --steps 3 --out parts")
    run(f"{train} --steps 6 --out parts --resume")
    played = json.loads(run("evaluate parts/model.d3 --env CartPole-v1 --episodes 2 --json"))
    assert len(played["policies"][0]["returns"]) == 2
    run("export parts/model.d3 policy.pt2")

    whole, parts = (d3rl.load_learnable(f"{name}/model.d3") for name in ("whole", "parts"))
    assert_same_state(whole, parts)
    assert parts.impl.q[0].weight.shape == (5, 4)
    x = np.random.default_rng(0).normal(0, 5, (40, 4)).astype(np.float32)
    actions = torch.export.load("policy.pt2").module()(torch.tensor(x)).tolist()
    assert actions == parts.predict(x).tolist() and set(actions) == {0, 1}
    forget()
    assert "d3rl --import FILE.py" in mistake("export parts/model.d3 other.pt2")


def test_the_variable_names_several_modules_and_the_working_directory_is_searched(
    command, monkeypatch
):
    shutil.move("code/mine.py", "mine.py")
    Path("code/bad.py").write_text("")
    monkeypatch.setenv("D3RL_IMPORT", os.pathsep.join(["", "code/bad.py", "mine"]))
    assert command("train my_algo cartpole --steps 1")[0] == 0
    assert "bad" in sys.modules


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("absent", "", "No module named 'absent'"),
        ("absent.py", "", "no such file"),
        ("bad", "x = (", "SyntaxError"),
        ("bad.py", "x = 1\nx.y", "bad.py, line 2)"),
        ("bad.py", "raise SystemExit('usage:\\nbad')", "SystemExit: usage: bad"),
        ("bad.py", SOURCE.replace("my_algo", "dqn").replace("print", "str"), "belongs to"),
        ("json.py", "", "Rename your file"),
        ("json", "", "Rename your file"),
    ],
)
def test_a_bad_module_gets_one_line(mistake, name, text, message):
    for file in ("bad.py", "json.py"):
        Path(file).write_text(text)
    assert message in mistake(f"--import {name} train dqn cartpole")


def test_the_trials_of_the_command_import_the_same_files():
    Path("short.py").write_text(ONE_STEP_ENV)
    Path("s.json").write_text(json.dumps(SWEEP | {"env": "Short-v0"}))
    line = ["--import", "code/mine.py", "--import", "short", "sweep", "s.json", "--json"]
    # Like the installed script, -c with this program does not search the working directory.
    program = "import sys; del sys.path[0]; from d3rl.cli import main; main()"
    (trial,) = json.loads(subprocess.check_output([sys.executable, "-c", program, *line]))["trials"]
    assert trained_width("s", trial) == 5 and trial["outcome"]["return"] == 1


def test_from_python_it_is_enough_to_have_imported_and_registered_the_class():
    named = 'width: int = 3\n    get_type = staticmethod(lambda: "my_algo")'
    unregistered = SOURCE.replace(', type_name="my_algo"', "").replace("width: int = 3", named)
    Path("code/mine.py").write_text(unregistered)
    sys.path.append(str(Path("code").resolve()))
    d3rl.base.register_learnable(importlib.import_module("mine").MyConfig)
    (trial,) = tune.sweep(SWEEP, "s").trials
    assert trained_width("s", trial) == 5 and trial["outcome"]["warnings"] == []


@pytest.mark.parametrize("name", ["__main__", "mine"])
def test_a_class_that_no_other_process_could_import_is_refused_at_once(name, monkeypatch):
    spec = importlib.util.spec_from_file_location(name, "code/mine.py")
    monkeypatch.setitem(sys.modules, name, importlib.util.module_from_spec(spec))
    spec.loader.exec_module(sys.modules[name])
    with pytest.raises(ValueError, match=f"cannot import MyConfig from {name}. Define the class"):
        tune.sweep(SWEEP, "s")
    assert not Path("s").exists()


def test_on_a_real_ray_cluster_that_was_started_without_the_code():
    pytest.importorskip("ray")
    algorithms = SWEEP["algorithms"] | {"dqn": {"learning_rate": 1e30}}
    Path("s.json").write_text(json.dumps(SWEEP | {"algorithms": algorithms, "steps": 4}))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(
        [sys.executable, Path(__file__).with_name("ray_head.py")], **pipes
    ) as head:
        address = head.stdout.readline().strip()
        assert address.startswith("127.0.0.1:")
        line = ["--import", "code/mine.py", "sweep", "s.json", "--ray", address, "--json"]
        done = subprocess.run(
            [sys.executable, "-m", "d3rl", *line], env=os.environ | LOCAL_ONLY, timeout=300, **pipes
        )
    good, bad = json.loads(done.stdout)["trials"]
    assert done.returncode == 1 and bad["error"].startswith("NonFiniteLossError")
    assert trained_width("s", good) == 5 and good["outcome"]["return"] > 0
