"""Jobs in other processes: which of them share one, and what a crash costs."""

import os
from contextlib import closing
from dataclasses import dataclass
from pathlib import Path

import pytest

from d3rl.tune import launch
from d3rl.tune.job import Job


@dataclass
class Visit(Job):
    name: str
    side: object
    guests: list
    device: str = "cpu"
    threads: int = 1

    @property
    def team(self):
        return self.side

    @property
    def path(self):
        return Path(self.name)

    def run(self, out):
        print("done")
        print(f"this is {self.name}")
        if self.name == "crash":
            os._exit(7)
        self.guests.append(self.name)
        return {"guests": self.guests, "process": os.getpid()}


def test_a_team_shares_its_process_and_objects_between_rounds_until_it_crashes(tmp_path):
    guests = []
    rounds = [{"a": 0, "b": 1}, {"d": 1, "c": 0}, {"crash": 0, "e": 0}, {"f": None, "g": None}]
    found = {}
    with closing(launch.Pool(tmp_path, 2)) as pool:
        for teams in rounds:
            jobs = [Visit(name, team, guests) for name, team in teams.items()]
            found |= {job.name: outcome for job, outcome in pool.outcomes(jobs)}
    assert "ended with status 7" in found.pop("crash")["error"]
    seen = {name: "".join(outcome["guests"]) for name, outcome in found.items()}
    assert seen == {"a": "a", "b": "b", "c": "ac", "d": "bd", "e": "e", "f": "f", "g": "g"}
    assert all((tmp_path / n / "log.txt").read_text() == f"done\nthis is {n}\n" for n in found)
    for outcome in found.values():
        with pytest.raises(ProcessLookupError):
            os.kill(outcome["process"], 0)
