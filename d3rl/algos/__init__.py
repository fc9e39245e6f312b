"""The algorithms. Each has a config class: ``IQLConfig(...).create()`` makes an ``IQL``.

An algorithm's file has three parts. The config holds the settings, and its docstring states the
method. The learner, ``IQLImpl``, builds the networks and defines the losses. The algorithm class,
``IQL``, is what a user holds, and inherits ``fit``, ``predict`` and ``save``.

In the learners, ``b`` is a batch, ``c`` the config and ``x`` a batch of observations, all after
scaling. In shapes, B is the batch size, A the action size, N the number of critics, M the number of
actions tried in each state, and K the number of quantiles (1 for a mean Q-function). In formulas,
s' is the next state, and Q' and pi' are target networks.
"""

from d3rl.agent import QLearningAlgoBase
from d3rl.agent.chunked.stateful import StatefulChunkWrapper
from d3rl.agent.explorers import (
    ConstantEpsilonGreedy,
    Explorer,
    LinearDecayEpsilonGreedy,
    NormalNoise,
)
from d3rl.agent.together import fit_together
from d3rl.agent.transformer.base import TransformerAlgoBase
from d3rl.agent.transformer.impl import TransformerAlgoImplBase, TransformerConfig
from d3rl.agent.transformer.inputs import TransformerInput
from d3rl.agent.transformer.stateful import (
    GreedyTransformerActionSampler,
    IdentityTransformerActionSampler,
    SoftmaxTransformerActionSampler,
    StatefulTransformerWrapper,
    TransformerActionSampler,
)
from d3rl.algos.awac import AWAC, AWACConfig
from d3rl.algos.bc import BC, BCConfig
from d3rl.algos.bcq import BCQ, BCQConfig
from d3rl.algos.bear import BEAR, BEARConfig
from d3rl.algos.cal_ql import CalQL, CalQLConfig
from d3rl.algos.cql import CQL, CQLConfig
from d3rl.algos.crr import CRR, CRRConfig
from d3rl.algos.ddpg import DDPG, DDPGConfig
from d3rl.algos.discrete_bc import DiscreteBC, DiscreteBCConfig
from d3rl.algos.discrete_bcq import DiscreteBCQ, DiscreteBCQConfig
from d3rl.algos.discrete_cql import DiscreteCQL, DiscreteCQLConfig
from d3rl.algos.discrete_iql import DiscreteIQL, DiscreteIQLConfig
from d3rl.algos.discrete_sac import DiscreteSAC, DiscreteSACConfig
from d3rl.algos.dqn import DQN, DoubleDQN, DoubleDQNConfig, DQNConfig
from d3rl.algos.fitted_q.fqi import FQI, DiscreteFQI, DiscreteFQIConfig, FQIConfig
from d3rl.algos.flow_bc import FlowBC, FlowBCConfig
from d3rl.algos.fql import FQL, ChunkedFQL, FQLConfig
from d3rl.algos.goals.crl import CRL, CRLConfig
from d3rl.algos.goals.gcbc import GCBC, GCBCConfig
from d3rl.algos.goals.gciql import GCIQL, GCIQLConfig
from d3rl.algos.goals.gcivl import GCIVL, GCIVLConfig
from d3rl.algos.goals.hiql import HIQL, HIQLConfig
from d3rl.algos.iql import IQL, IQLConfig
from d3rl.algos.model_based.combo import COMBO, COMBOConfig
from d3rl.algos.model_based.mopo import MOPO, MOPOConfig
from d3rl.algos.nfq import NFQ, NFQConfig
from d3rl.algos.plas import PLAS, PLASConfig, PLASWithPerturbation, PLASWithPerturbationConfig
from d3rl.algos.prdc import PRDC, PRDCConfig
from d3rl.algos.random_policy import (
    DiscreteRandomPolicy,
    DiscreteRandomPolicyConfig,
    RandomPolicy,
    RandomPolicyConfig,
)
from d3rl.algos.rebrac import ReBRAC, ReBRACConfig
from d3rl.algos.rlpd import RLPD, RLPDConfig
from d3rl.algos.sac import SAC, SACConfig
from d3rl.algos.sac_n import EDAC, SACN, EDACConfig, SACNConfig
from d3rl.algos.td3 import TD3, TD3Config
from d3rl.algos.td3_plus_bc import TD3PlusBC, TD3PlusBCConfig
from d3rl.algos.transformer.decision_transformer import (
    DecisionTransformer,
    DecisionTransformerConfig,
)
from d3rl.algos.transformer.discrete_decision_transformer import (
    DiscreteDecisionTransformer,
    DiscreteDecisionTransformerConfig,
)
from d3rl.algos.transformer.qdt import relabel_returns
from d3rl.algos.transformer.tacr import TACR, TACRConfig
from d3rl.algos.utility import assert_action_space_with_dataset, assert_action_space_with_env
from d3rl.algos.xql import XQL, XQLConfig
from d3rl.engine.control import EarlyStopping, NonFiniteLossError, StopTraining
from d3rl.engine.policy_impl import QLearningAlgoImplBase

__all__ = [
    "AWAC",
    "BC",
    "BCQ",
    "BEAR",
    "COMBO",
    "CQL",
    "CRL",
    "CRR",
    "DDPG",
    "DQN",
    "EDAC",
    "FQI",
    "FQL",
    "GCBC",
    "GCIQL",
    "GCIVL",
    "HIQL",
    "IQL",
    "MOPO",
    "NFQ",
    "PLAS",
    "PRDC",
    "RLPD",
    "SAC",
    "SACN",
    "TACR",
    "TD3",
    "XQL",
    "AWACConfig",
    "BCConfig",
    "BCQConfig",
    "BEARConfig",
    "COMBOConfig",
    "CQLConfig",
    "CRLConfig",
    "CRRConfig",
    "CalQL",
    "CalQLConfig",
    "ChunkedFQL",
    "ConstantEpsilonGreedy",
    "DDPGConfig",
    "DQNConfig",
    "DecisionTransformer",
    "DecisionTransformerConfig",
    "DiscreteBC",
    "DiscreteBCConfig",
    "DiscreteBCQ",
    "DiscreteBCQConfig",
    "DiscreteCQL",
    "DiscreteCQLConfig",
    "DiscreteDecisionTransformer",
    "DiscreteDecisionTransformerConfig",
    "DiscreteFQI",
    "DiscreteFQIConfig",
    "DiscreteIQL",
    "DiscreteIQLConfig",
    "DiscreteRandomPolicy",
    "DiscreteRandomPolicyConfig",
    "DiscreteSAC",
    "DiscreteSACConfig",
    "DoubleDQN",
    "DoubleDQNConfig",
    "EDACConfig",
    "EarlyStopping",
    "Explorer",
    "FQIConfig",
    "FQLConfig",
    "FlowBC",
    "FlowBCConfig",
    "GCBCConfig",
    "GCIQLConfig",
    "GCIVLConfig",
    "GreedyTransformerActionSampler",
    "HIQLConfig",
    "IQLConfig",
    "IdentityTransformerActionSampler",
    "LinearDecayEpsilonGreedy",
    "MOPOConfig",
    "NFQConfig",
    "NonFiniteLossError",
    "NormalNoise",
    "PLASConfig",
    "PLASWithPerturbation",
    "PLASWithPerturbationConfig",
    "PRDCConfig",
    "QLearningAlgoBase",
    "QLearningAlgoImplBase",
    "RLPDConfig",
    "RandomPolicy",
    "RandomPolicyConfig",
    "ReBRAC",
    "ReBRACConfig",
    "SACConfig",
    "SACNConfig",
    "SoftmaxTransformerActionSampler",
    "StatefulChunkWrapper",
    "StatefulTransformerWrapper",
    "StopTraining",
    "TACRConfig",
    "TD3Config",
    "TD3PlusBC",
    "TD3PlusBCConfig",
    "TransformerActionSampler",
    "TransformerAlgoBase",
    "TransformerAlgoImplBase",
    "TransformerConfig",
    "TransformerInput",
    "XQLConfig",
    "assert_action_space_with_dataset",
    "assert_action_space_with_env",
    "fit_together",
    "relabel_returns",
]
