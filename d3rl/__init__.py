"""d3rl: offline reinforcement learning in PyTorch, with d3rlpy's API."""

from d3rl import (
    algos,
    base,
    compat,
    constants,
    dataset,
    datasets,
    distributed,
    dynamics,
    engine,
    envs,
    learning,
    logging,
    metrics,
    models,
    notebook_utils,
    ope,
    optimizers,
    preprocessing,
    tokenizers,
    torch_utility,
    tune,
    types,
)
from d3rl.base import load_learnable
from d3rl.constants import ActionSpace, LoggingStrategy, PositionEncodingType
from d3rl.core.randomness import seed
from d3rl.core.version import __version__
from d3rl.learning import learn
from d3rl.torch_utility import Modules, TorchMiniBatch

__all__ = [
    "ActionSpace",
    "LoggingStrategy",
    "Modules",
    "PositionEncodingType",
    "TorchMiniBatch",
    "__version__",
    "algos",
    "base",
    "compat",
    "constants",
    "dataset",
    "datasets",
    "distributed",
    "dynamics",
    "engine",
    "envs",
    "learn",
    "learning",
    "load_learnable",
    "logging",
    "metrics",
    "models",
    "notebook_utils",
    "ope",
    "optimizers",
    "preprocessing",
    "seed",
    "tokenizers",
    "torch_utility",
    "tune",
    "types",
]

compat.imports.install()
