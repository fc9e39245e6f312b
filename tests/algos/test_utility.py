import subprocess
import sys

import gym
import gymnasium
import pytest
from structlog.testing import capture_logs

from d3rl import constants
from d3rl import preprocessing as p
from d3rl.algos import utility
from tests.algos.test_model import OwnConfig
from tests.helpers import SamplingEnv, random_dataset, small

MISMATCHES = [
    ("sac", True, constants.DISCRETE_ACTION_SPACE_MISMATCH_ERROR, "DiscreteCQL"),
    ("dqn", False, constants.CONTINUOUS_ACTION_SPACE_MISMATCH_ERROR, "IQL"),
]


@pytest.mark.parametrize("library", [gym, gymnasium])
@pytest.mark.parametrize(("name", "discrete", "message", "suggestion"), MISMATCHES)
def test_a_mismatch_names_the_algorithms_that_fit(library, name, discrete, message, suggestion):
    envs = {True: library.make("CartPole-v1"), False: library.make("Pendulum-v1")}
    infos = {kind: random_dataset(kind).dataset_info for kind in (True, False)}
    for check, given in (
        (utility.assert_action_space_with_env, envs),
        (utility.assert_action_space_with_dataset, infos),
    ):
        check(small(name), given[not discrete])
        check(OwnConfig().create(), given[discrete])
        with pytest.raises(AssertionError, match=f"{message}.*{suggestion}") as caught:
            check(small(name), given[discrete])
        assert isinstance(caught.value, ValueError)


def test_a_mismatch_is_raised_without_asserts_and_gym_is_never_imported():
    code = """
import sys, d3rl, gymnasium
try:
    d3rl.algos.SACConfig().create().collect(gymnasium.make("CartPole-v1"))
except AssertionError:
    print("raised", "gym" in sys.modules)
"""
    assert (
        subprocess.check_output([sys.executable, "-O", "-c", code], text=True) == "raised False\n"
    )


def test_other_spaces_name_the_way_out():
    box = gymnasium.spaces.Box(0, 1, (1,))
    cases = {
        "ActionWrapper": SamplingEnv(box, gymnasium.spaces.Tuple([box, box])),
        "65,536 combinations": SamplingEnv(box, gymnasium.spaces.MultiBinary(17)),
        "FlattenObservation": SamplingEnv(gymnasium.spaces.Text(3), gymnasium.spaces.Discrete(2)),
    }
    for advice, env in cases.items():
        with pytest.raises(ValueError, match=advice):
            small("dqn").fit_online(env, n_steps=1)


def scaled():
    return small(
        "sac",
        observation_scaler=p.MinMaxObservationScaler(),
        action_scaler=p.MinMaxActionScaler([-9, -9], [9, 9]),
        reward_scaler=p.StandardRewardScaler(),
    )


def fitted_types(logs):
    return [{k: v for k, v in entry.items() if k.endswith("_scaler")} for entry in logs]


@pytest.mark.parametrize(
    "build",
    [utility.build_scalers_with_transition_picker, utility.build_scalers_with_trajectory_slicer],
)
def test_only_unbuilt_scalers_are_fitted_and_each_is_logged(build):
    algo = scaled()
    with capture_logs() as logs:
        build(algo, random_dataset())
        build(algo, random_dataset())
    assert fitted_types(logs) == [{"observation_scaler": "min_max"}, {"reward_scaler": "standard"}]
    assert algo.observation_scaler.built and algo.reward_scaler.built
    assert algo.action_scaler.maximum.tolist() == [9, 9]


@pytest.mark.parametrize("library", [gym, gymnasium])
def test_an_env_does_not_fit_the_reward_scaler(library):
    algo = scaled()
    with capture_logs() as logs:
        utility.build_scalers_with_env(algo, library.make("Pendulum-v1"))
    assert fitted_types(logs) == [{"observation_scaler": "min_max"}]
    assert algo.observation_scaler.maximum.tolist() == [1, 1, 8]
    assert not algo.reward_scaler.built
