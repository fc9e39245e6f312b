import shlex
import sys

import pytest

from d3rl.cli import main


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
