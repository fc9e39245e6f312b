"""Evaluators score a model during training."""

from d3rl.metrics.environment import EnvironmentEvaluator, evaluate_qlearning_with_environment
from d3rl.metrics.protocols import EvaluatorProtocol

__all__ = ["EnvironmentEvaluator", "EvaluatorProtocol", "evaluate_qlearning_with_environment"]
