import pytest

from d3rl.ope import behaviour
from d3rl.ope.model import features, forecaster, simulator


@pytest.fixture
def hasty(monkeypatch):
    """The networks stop almost at once, and the features are few. Simple tasks need no more."""
    monkeypatch.setattr(forecaster, "_MOST_STEPS", 0)
    monkeypatch.setattr(features, "_MOST_UNITS", 40)
    monkeypatch.setattr(simulator, "_STEPS_FOR_DYNAMICS", 100)
    monkeypatch.setattr(simulator, "_STEPS_FOR_A_POLICY", 60)
    monkeypatch.setattr(simulator, "_EPISODES", 32)
    monkeypatch.setattr(behaviour, "_MOST_CHECKS", 0)
