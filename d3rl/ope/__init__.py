"""Off-policy evaluation, which estimates a policy's return from logged episodes alone.

``evaluate`` examines one policy, and ``rank`` compares several. ``OffPolicyEvaluator`` scores
checkpoints during training, and ``FQE`` is d3rlpy's fitted Q evaluation.
"""

from d3rl.ope.evaluation import evaluate
from d3rl.ope.fqe import FQE, DiscreteFQE, FQEConfig
from d3rl.ope.ranking import OffPolicyEvaluator, rank
from d3rl.ope.report import Ranking, Report
from d3rl.ope.results import Candidate, Estimate, Interval
from d3rl.ope.rule import Rule

__all__ = [
    "FQE",
    "Candidate",
    "DiscreteFQE",
    "Estimate",
    "FQEConfig",
    "Interval",
    "OffPolicyEvaluator",
    "Ranking",
    "Report",
    "Rule",
    "evaluate",
    "rank",
]
