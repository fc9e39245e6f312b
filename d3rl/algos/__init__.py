"""The algorithms. ``XConfig(...).create()`` makes an ``X``."""

from d3rl.algos.base import QLearningAlgoBase
from d3rl.algos.bc import BC, BCConfig
from d3rl.algos.cql import CQL, CQLConfig
from d3rl.algos.discrete_bc import DiscreteBC, DiscreteBCConfig
from d3rl.algos.discrete_cql import DiscreteCQL, DiscreteCQLConfig
from d3rl.algos.dqn import DQN, DoubleDQN, DoubleDQNConfig, DQNConfig
from d3rl.algos.explorers import (
    ConstantEpsilonGreedy,
    Explorer,
    LinearDecayEpsilonGreedy,
    NormalNoise,
)
from d3rl.algos.impl import QLearningAlgoImplBase
from d3rl.algos.iql import IQL, IQLConfig
from d3rl.algos.sac import SAC, SACConfig
from d3rl.algos.td3 import TD3, TD3Config
from d3rl.algos.td3_plus_bc import TD3PlusBC, TD3PlusBCConfig
from d3rl.algos.utility import assert_action_space_with_dataset, assert_action_space_with_env
from d3rl.engine.control import EarlyStopping, NonFiniteLossError, StopTraining

__all__ = [
    "BC",
    "CQL",
    "DQN",
    "IQL",
    "SAC",
    "TD3",
    "BCConfig",
    "CQLConfig",
    "ConstantEpsilonGreedy",
    "DQNConfig",
    "DiscreteBC",
    "DiscreteBCConfig",
    "DiscreteCQL",
    "DiscreteCQLConfig",
    "DoubleDQN",
    "DoubleDQNConfig",
    "EarlyStopping",
    "Explorer",
    "IQLConfig",
    "LinearDecayEpsilonGreedy",
    "NonFiniteLossError",
    "NormalNoise",
    "QLearningAlgoBase",
    "QLearningAlgoImplBase",
    "SACConfig",
    "StopTraining",
    "TD3Config",
    "TD3PlusBC",
    "TD3PlusBCConfig",
    "assert_action_space_with_dataset",
    "assert_action_space_with_env",
]
