"""As in ``test_stored_formats``: these files must open for ever, so never write them again."""

import numpy as np
import pytest

import d3rl
from tests.helpers import QUIET, random_dataset
from tests.test_stored_formats import FILES

X, ACTION = [[0.5, -1, 2]], [[0.25, -0.5]]


def test_a_version_1_dynamics_model_by_itself_and_within_mopo():
    expected = ([[-0.7070695, -0.3565896, 0.9604446]], [-0.6826086], [0.2012146], [1.9807049])
    alone = d3rl.dynamics.load(FILES / "v1/dynamics.d3")
    for model in (alone, d3rl.load_learnable(FILES / "v1/mopo.d3").dynamics):
        for found, values in zip(model.predict(X, ACTION), expected, strict=True):
            np.testing.assert_allclose(found, values, atol=1e-5)


@pytest.mark.parametrize(
    ("name", "action", "value"),
    [("edac", [-0.5727446, 0.0103948], -0.4039787), ("mopo", [-0.5551623, -0.0600512], -0.5330524)],
)
def test_version_1_models_with_stacked_critics_and_with_dynamics(name, action, value):
    algo = d3rl.load_learnable(FILES / f"v1/{name}.d3")
    assert algo.predict(X)[0] == pytest.approx(action, abs=1e-5)
    assert algo.predict_value(X, ACTION) == pytest.approx([value], abs=1e-5)


def test_a_version_1_mopo_remembers_that_it_had_a_rule_and_trains_on():
    algo = d3rl.load_learnable(FILES / "v1/mopo.d3")
    with pytest.raises(ValueError, match="termination rule"):
        algo.fit(random_dataset(), 1, **QUIET)
    algo.termination = None
    algo.fit(random_dataset(), 1, **QUIET)
    assert algo.grad_step == 6
