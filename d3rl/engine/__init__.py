"""What an algorithm is written with: a ``Learner`` declares networks, losses and a plan.

The engine runs the plan, eagerly or compiled, and logs, saves and resumes the training.
"""

from d3rl.engine.learner import BaseLearner, Builder
from d3rl.engine.plan import Clamp, Loss, Minimize, Plan, Together, Track, once_per_update
from d3rl.engine.policy_learners import Batch, CategoricalLearner, GreedyLearner, Learner

__all__ = [
    "BaseLearner",
    "Batch",
    "Builder",
    "CategoricalLearner",
    "Clamp",
    "GreedyLearner",
    "Learner",
    "Loss",
    "Minimize",
    "Plan",
    "Together",
    "Track",
    "once_per_update",
]
