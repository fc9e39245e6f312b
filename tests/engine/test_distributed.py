"""Two real gloo processes on loopback. ranks.py is their program."""

import json
import os
import pickle
import signal
import socket
import subprocess
import sys

import numpy as np
import pytest
import torch

import d3rl
from d3rl.dataset.batches import join_transitions
from tests.conftest import ROOT
from tests.engine.ranks import PLAIN, PLAIN_MEANS
from tests.helpers import LEARNERS, QUIET, dataset_for, small, state_of

pytestmark = pytest.mark.xdist_group("distributed")
SCENES = [
    *("every_algorithm", "batches", "own_loop", "own_algorithm", "files_and_stopping"),
    *("a_callback_on_one_rank", "online", "mistakes", "whole", "killed"),
]
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo"}


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as server:
        return str(server.getsockname()[1])


def launch(folder, *scenes):
    """Returns the exit status of each rank."""
    group = {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": free_port(), "WORLD_SIZE": "2"}
    environment = os.environ | LOOPBACK | group | {"PYTHONPATH": str(ROOT)}
    command = [sys.executable, "-m", "tests.engine.ranks", *scenes]
    ranks = [subprocess.Popen(command, cwd=folder, env=environment | {"RANK": r}) for r in "01"]
    try:
        return [rank.wait(300) for rank in ranks]
    finally:
        for rank in ranks:
            rank.kill()


def shown(folder, scene):
    return [pickle.loads((folder / f"{scene}.{rank}").read_bytes()) for rank in range(2)]


def assert_equal(a, b):
    torch.testing.assert_close(a, b, rtol=0, atol=0)


@pytest.fixture(scope="module")
def run(tmp_path_factory):
    folder = tmp_path_factory.mktemp("ranks")
    assert launch(folder, *SCENES) == [1, -signal.SIGKILL]
    return folder


@pytest.mark.parametrize("name", LEARNERS)
def test_ranks_with_other_data_and_seeds_agree_on_scalers_and_weights(run, name):
    first, second = (found[name] for found in shown(run, "every_algorithm"))
    assert_equal(first, second)


@pytest.mark.parametrize("name", PLAIN_MEANS)
def test_two_ranks_match_one_process_with_both_batches(run, name):
    (first, state), (second, _) = (found[name] for found in shown(run, "batches"))
    alone = small(name, tau=0.05, **PLAIN)
    alone.fit(dataset_for(name), 0, seed=3, **QUIET)
    assert len(first) == 5
    for a, b in zip(first, second, strict=True):
        assert not np.array_equal(a.observations, b.observations)
        alone.update(join_transitions(a, b))
    torch.testing.assert_close(state, state_of(alone), rtol=1e-4, atol=1e-6)


@pytest.mark.parametrize("scene", ["own_loop", "own_algorithm"])
def test_a_users_own_code_stays_in_step(run, scene):
    assert_equal(*shown(run, scene))


def test_only_the_leader_writes_and_decides_when_to_stop(run):
    (folder,) = (run / "logs").iterdir()
    assert shown(run, "files_and_stopping") == [(3, folder.relative_to(run))] * 2
    assert len((folder / "loss.csv").read_text().splitlines()) == 3


def test_any_rank_can_stop_them_all(run):
    assert shown(run, "a_callback_on_one_rank") == [3, 3]


def test_online_ranks_explore_apart_and_begin_to_learn_together(run):
    first, second = shown(run, "online")
    assert_equal(first[0], second[0])
    assert first[1] == second[1] == 11  # the long episode has its ninth transition at step 10
    assert first[2] != second[2]


def test_a_mistake_on_one_rank_reaches_both(run):
    for steps, settings, data, compiling, drift in shown(run, "mistakes"):
        assert "same numbers of steps" in steps
        assert "gamma is 0.5 here and 0.0 there" in settings
        assert "discrete" in data.lower()
        assert "same compile_graph" in compiling
        assert "drifted apart" in drift


def test_after_a_rank_is_killed_the_run_resumes_to_the_same_weights(run):
    assert launch(run, "resumed") == [0, 0]
    for (_, expected), (n_epochs, found) in zip(
        shown(run, "whole"), shown(run, "resumed"), strict=True
    ):
        assert n_epochs == 2
        assert_equal(found, expected)


@pytest.mark.exhaustive
def test_compiled_ranks_equal_eager_ones(tmp_path):
    assert launch(tmp_path, "compiled") == [0, 0]
    first, second = shown(tmp_path, "compiled")
    assert first[0] and second[0]
    assert_equal(first[2], second[2])
    torch.testing.assert_close(first[1], first[2], rtol=1e-4, atol=1e-5)


def test_the_command_under_torchrun(tmp_path):
    torchrun = f"-m torch.distributed.run --nproc-per-node 2 --master-port {free_port()}"
    train = "-m d3rl train discrete_cql cartpole --env CartPole-v1 --steps 5 --out run --json"
    command = [sys.executable, *torchrun.split(), *train.split()]
    result = json.loads(subprocess.check_output(command, env=os.environ | LOOPBACK, timeout=300))
    assert [path.name for path in tmp_path.iterdir()] == ["run"]
    assert d3rl.load_learnable(result["model"]).grad_step == 5 and result["return"] > 0


def test_without_torchrun_it_says_how_to_start():
    with pytest.raises(ValueError, match="init_process_group first"):
        d3rl.algos.BCConfig().create(enable_ddp=True)
    with pytest.raises(ValueError, match="torchrun --nproc-per-node"):
        d3rl.distributed.init_process_group("gloo")
