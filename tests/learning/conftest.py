import pytest

from d3rl.dynamics import DynamicsConfig
from d3rl.learning import candidates
from tests.ope.conftest import hasty as hasty


@pytest.fixture(autouse=True)
def briefly(hasty, monkeypatch):
    """The networks make few updates. That reaches only the trials that run in this process."""
    monkeypatch.setattr(candidates, "_UPDATES", dict.fromkeys(["quick", "normal", "thorough"], 20))
    small = DynamicsConfig(hidden_units=[8], max_epochs=1)
    monkeypatch.setattr(candidates, "DynamicsConfig", lambda **_: small)
