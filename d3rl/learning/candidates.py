"""The policies that ``learn`` tries, from the cheapest up."""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from functools import partial
from typing import Any

from d3rl import algos
from d3rl.agent import LearnableConfig
from d3rl.dataset import ReplayBuffer
from d3rl.dynamics import DynamicsConfig
from d3rl.learning.problem import Problem
from d3rl.logging import NoopAdapterFactory
from d3rl.logging.console import hushed
from d3rl.models import VectorEncoderFactory

FITTED = "fqi"  # the family of the cheap candidates

# How much a kind of candidate is expected to gain, before its estimate is known.
_NO_GAIN, _LITTLE_GAIN, _SOME_GAIN, _FAVOURITE = 0.0, 0.25, 0.5, 1.0
_UPDATES = {"quick": 500, "normal": 2500, "thorough": 20_000}
_CLONING_SHARE, _MOST_PASSES = 0.5, 100
# Prices of a cost, in standard deviations of the rewards for one of the costs.
_PRICES = {"quick": (1 / 4, 1, 4), "normal": (1 / 16, 1 / 4, 1, 4, 16)}
_PRICES["thorough"] = (1 / 64, *_PRICES["normal"], 64)
_PRICE_RATIO, _FINER_PRICES = 4, {"quick": 3, "normal": 3, "thorough": 7}


@dataclass(frozen=True)
class Candidate:
    """One way to train a policy.

    Attributes:
        family: Candidates of one family are trained in one process.
        promise: From 0 to 1, how much it is favoured where the estimates are too noisy to decide.
        price: What is taken off the reward for each unit of the cost.
    """

    method: str
    family: str
    config: LearnableConfig
    n_steps: int = 1
    promise: float = _SOME_GAIN
    price: float = 0.0

    @property
    def name(self) -> str:
        price = f", cost priced at {float(f'{self.price:.3g}'):g}"
        return self.method + price * bool(self.price)

    def trained(self, problem: Problem, dataset: ReplayBuffer) -> Any:
        """Return the policy that this candidate learns from ``dataset``."""
        policy, data = self.config.create(), problem.for_training(dataset, self.price)
        quiet: Any = {"logger_adapter": NoopAdapterFactory(), "show_progress": False}
        with hushed():
            policy.fit(data, self.n_steps, seed=problem.seed, **quiet)
        return policy


def candidates_for(problem: Problem) -> list[Candidate]:
    """Return the candidates that suit the problem and its effort."""
    logs = problem.logs
    n_steps = min(_UPDATES[problem.effort], _MOST_PASSES * (1 + len(logs) // 256))
    cloning = algos.DiscreteBCConfig if logs.discrete else algos.BCConfig
    config = cloning(batch_size=256, encoder_factory=_network(problem))
    clone = Candidate("cloning", FITTED, config, round(_CLONING_SHARE * n_steps), _NO_GAIN)
    fitted = list(_fitted(problem))
    neural = [] if problem.effort == "quick" else list(_neural(problem, n_steps))
    if problem.budget is None:
        return [clone, *fitted, *neural]
    unit = float(logs.rewards.std() / (problem.costs.rewards.std() or 1)) or 1.0
    recipes = fitted[: 1 if problem.effort == "quick" else 2]
    priced = [replace(c, price=unit * price) for c in recipes for price in _PRICES[problem.effort]]
    return [clone, *recipes, *priced, *(replace(c, price=unit) for c in neural[::2])]


def cheaper_than(problem: Problem, thrifty: Candidate) -> list[Candidate]:
    """Return ``thrifty`` at prices between its own and the next lower one that was tried."""
    count = _FINER_PRICES[problem.effort]
    prices = (thrifty.price / _PRICE_RATIO ** (n / (count + 1)) for n in range(1, count + 1))
    return [replace(thrifty, family="finer", price=price) for price in prices]


def _fitted(problem: Problem) -> Iterator[Candidate]:
    """Yield the kinds of fitted Q-iteration, with the favourite first."""
    make: Any = algos.DiscreteFQIConfig if problem.logs.discrete else algos.FQIConfig
    far_sighted = partial(make, gamma=0.995, trace_decay=0.9, n_features=80, n_iterations=24)
    kinds = {"bold": make(caution=0.0), "cautious": make(caution=0.3)}
    if problem.logs.steps.horizon == 1:
        kinds["very cautious"] = make(caution=1.0)
    elif problem.state.needs_history:
        kinds = {
            "far-sighted": far_sighted(caution=1.0, history="critic", n_draws=1),
            "cautious": kinds["cautious"],
            "with memory": make(caution=0.3, trace_decay=0.5, history="policy"),
            "far-sighted with memory": far_sighted(caution=1.0, history="policy", n_draws=1),
        }
    else:
        kinds["far-sighted"] = far_sighted(caution=0.3)
    for place, (kind, config) in enumerate(kinds.items()):
        promise = _LITTLE_GAIN if _is_robot(problem) else _SOME_GAIN if place else _FAVOURITE
        if place < 2 or problem.effort != "quick":
            yield Candidate(f"FQI, {kind}", FITTED, config, 1, promise)


def _neural(problem: Problem, n_steps: int) -> Iterator[Candidate]:
    """Yield two methods, each at two degrees of caution, and a third with a learned model."""
    net, rate = _network(problem), 3e-4 if problem.effort == "thorough" else 1e-3
    shared: Any = {"batch_size": 256, "gamma": 0.99 if problem.logs.steps.horizon > 50 else 0.95}
    two: Any = shared | {"actor_encoder_factory": net, "actor_learning_rate": rate}
    two |= {"critic_encoder_factory": net, "critic_learning_rate": rate, "tau": 0.02}
    configs: dict[tuple[str, str], LearnableConfig] = {}
    for degree, boldness in (("cautious", 1), ("bold", 5)):
        if problem.logs.discrete:
            cql = algos.DiscreteCQLConfig(alpha=0.5 / boldness, encoder_factory=net, **shared)
            configs["CQL", degree] = cql
        else:
            configs["TD3+BC", degree] = algos.TD3PlusBCConfig(alpha=2.5 * boldness, **two)
    iql: Any = algos.DiscreteIQLConfig if problem.logs.discrete else algos.IQLConfig
    for degree, sharpness in (("cautious", 3.0), ("bold", 10.0))[problem.effort != "thorough" :]:
        configs["IQL", degree] = iql(weight_temp=sharpness, value_encoder_factory=net, **two)
    if problem.effort == "thorough" and problem.state.is_mechanical and not problem.logs.discrete:
        dynamics = DynamicsConfig(hidden_units=[128] * 3, max_epochs=20)
        configs["MOPO", "with a learned model"] = algos.MOPOConfig(dynamics=dynamics, **two)
    for (method, degree), config in configs.items():
        is_usual = _is_robot(problem) and (method, degree) == ("TD3+BC", "cautious")
        promise = _FAVOURITE if is_usual else _LITTLE_GAIN
        yield Candidate(f"{method}, {degree}", method, config, n_steps, promise)


def _is_robot(problem: Problem) -> bool:
    """Return whether several continuous actions must work together, which FQI takes one by one."""
    logs = problem.logs
    return not logs.discrete and logs.action_size > 2 and logs.steps.horizon > 1


def _network(problem: Problem) -> VectorEncoderFactory:
    return VectorEncoderFactory([256 if problem.effort == "thorough" else 128] * 2)
