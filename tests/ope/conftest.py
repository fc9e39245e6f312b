import pytest

from d3rl.ope import behaviour, critic


@pytest.fixture
def hasty(monkeypatch):
    """For tests of the plumbing: the models stop almost at once."""
    for name, value in {"_SHORTEST_STAGE": 1, "_LONGEST_STAGE": 1, "_BUDGET": 1}.items():
        monkeypatch.setattr(critic, name, value)
    monkeypatch.setattr(behaviour, "_MOST_CHECKS", 0)
