"""Evaluators score a model during training."""

from d3rl.metrics.actions import (
    CompareContinuousActionDiffEvaluator,
    CompareDiscreteActionMatchEvaluator,
    ContinuousActionDiffEvaluator,
    DiscreteActionMatchEvaluator,
)
from d3rl.metrics.environment import (
    EnvironmentEvaluator,
    evaluate_qlearning_with_environment,
    evaluate_transformer_with_environment,
)
from d3rl.metrics.evaluation import Evaluation
from d3rl.metrics.protocols import EvaluatorProtocol
from d3rl.metrics.values import (
    AverageValueEstimationEvaluator,
    DiscountedSumOfAdvantageEvaluator,
    InitialStateValueEstimationEvaluator,
    SoftOPCEvaluator,
    TDErrorEvaluator,
)

__all__ = [
    "AverageValueEstimationEvaluator",
    "CompareContinuousActionDiffEvaluator",
    "CompareDiscreteActionMatchEvaluator",
    "ContinuousActionDiffEvaluator",
    "DiscountedSumOfAdvantageEvaluator",
    "DiscreteActionMatchEvaluator",
    "EnvironmentEvaluator",
    "Evaluation",
    "EvaluatorProtocol",
    "InitialStateValueEstimationEvaluator",
    "SoftOPCEvaluator",
    "TDErrorEvaluator",
    "evaluate_qlearning_with_environment",
    "evaluate_transformer_with_environment",
]
