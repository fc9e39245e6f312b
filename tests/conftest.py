import os
import shlex
import signal
import sys
from pathlib import Path

import pytest
import structlog
import torch
from hypothesis import HealthCheck, settings

import d3rl
from d3rl.cli import main

ROOT = Path(__file__).resolve().parent.parent

os.environ["OMP_NUM_THREADS"] = "1"  # for the programs that tests start
signal.signal(signal.SIGINT, signal.default_int_handler)  # a background job inherits 'ignore'
torch.set_num_threads(1)
settings.register_profile(
    "seeded",
    derandomize=True,
    database=None,
    deadline=None,
    max_examples=60,
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True, scope="session")
def _own_cache(tmp_path_factory):
    os.environ["D3RL_CACHE"] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture(autouse=True)
def _own_folder_and_seed(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    structlog.reset_defaults()
    d3rl.seed(0)


@pytest.fixture
def samples():
    folder = ROOT.parent / "shared" / "samples"
    if not folder.is_dir():
        pytest.skip("the real sample files are not beside this checkout")
    return folder


@pytest.fixture
def command(monkeypatch, capsys):
    """Runs ``d3rl LINE``, and gives the exit status, the output and the error output."""

    def run(line):
        capsys.readouterr()
        monkeypatch.setattr(sys, "argv", ["d3rl", *shlex.split(line)])
        status = 0
        try:
            main()
        except SystemExit as exit:
            status = exit.code
        return (status, *capsys.readouterr())

    return run


@pytest.fixture
def mistake(command):
    """Runs a line that must be refused, and gives the one line of its error."""

    def run(line):
        status, out, err = command(line)
        assert (status, out, len(err.splitlines())) == (2, "", 1), err
        return err

    return run
