"""What a user holds: a model with ``fit``, ``predict`` and ``save``, around a learner."""

from d3rl.agent.config import LearnableConfig as LearnableConfig
from d3rl.agent.q_learning import QLearningAlgoBase as QLearningAlgoBase
from d3rl.core.devices import DeviceArg as DeviceArg
