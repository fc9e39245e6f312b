"""Works out what a policy would have done at each logged step."""

import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import numpy as np

from d3rl.algos import DiscreteRandomPolicy, QLearningAlgoBase, RandomPolicy
from d3rl.base import LearnableBase, load_learnable
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.devices import DeviceArg
from d3rl.dataset import validation
from d3rl.dataset.action_parts import check_same_parts
from d3rl.dataset.action_space import check_indices
from d3rl.dataset.masks import takes, with_mask
from d3rl.dataset.schema import index_actions
from d3rl.dataset.table_schema import check_same
from d3rl.ope.estimators import log_kernel
from d3rl.ope.logs import Logs, in_chunks
from d3rl.ope.rule import Rule
from d3rl.types import NDArray, PathLike

Policy = QLearningAlgoBase[Any, Any] | Rule | Callable[[Any], Any]
PolicyLike = Policy | PathLike

_DRAWS = 4
_NARROWEST = 0.02
_SUM_TOLERANCE = 1e-3


@dataclass(frozen=True)
class Choices:
    """A policy's distribution over actions at each of N logged steps.

    Attributes:
        actions: M possible actions at each step: indices (N, M), or continuous ones (N, M, A).
        probabilities: The probability of each of those actions, (N, M).
        log_probs: The policy's log-probability, or log-density, of each logged action, (N,).
        smoothed: Whether the policy has no density, so that ``log_probs`` come from a Gaussian
            kernel around its actions.
    """

    actions: NDArray
    probabilities: NDArray
    log_probs: NDArray
    smoothed: bool = False

    def draw(self, rows: NDArray) -> NDArray:
        """Return one sampled action for each of ``rows``, (B,) or (B, A)."""
        limits = self.probabilities[rows].cumsum(1)
        picks = (limits <= np.random.random((len(rows), 1)) * limits[:, -1:]).sum(1)
        return np.asarray(self.actions[rows, picks])


def opened(policy: PolicyLike, device: DeviceArg) -> Policy:
    """Return ``policy`` as a built algorithm or a function, loading it first if it is a path."""
    found = load_learnable(policy, device) if isinstance(policy, (str, os.PathLike)) else policy
    if isinstance(found, QLearningAlgoBase):
        found.built_learner  # noqa: B018 (raises if there are no networks)
        return found
    if isinstance(found, LearnableBase) or not (callable(found) or isinstance(found, Rule)):
        raise ValueError(
            f"{type(found).__name__} is unsupported. A policy acts on the present observation "
            "alone: it is an algorithm such as IQL or DQN, the path of one, a Rule or a function."
        )
    return found


def is_continuous(policy: Policy) -> bool:
    """Return whether ``policy`` is an algorithm for continuous actions. A function never is."""
    return isinstance(policy, LearnableBase) and policy.get_action_type() == ActionSpace.CONTINUOUS


def check_spaces(policy: Policy, logs: Logs) -> None:
    """Raise ``ValueError`` unless the policy's spaces and masks match those of the logs."""
    if not isinstance(policy, QLearningAlgoBase):
        return
    check_same(policy.data_schema.table, logs.table, "The policy")
    check_same_parts(policy=policy.data_schema.action_parts, dataset=logs.action_parts)
    kind = ActionSpace.DISCRETE if logs.discrete else ActionSpace.CONTINUOUS
    space = kind if policy.get_action_type() == ActionSpace.BOTH else policy.get_action_type()
    theirs = _spaces(policy.observation_shape, space, policy.action_size)
    ours = _spaces(logs.observation_shape, kind, logs.action_size)
    if theirs != ours:
        raise ValueError(
            f"The policy takes {theirs}, but the dataset has {ours}. Use logs of the same task, "
            "with the same picker. If they only lack some actions, give the dataset action_size."
        )
    if policy.data_schema.has_masks and logs.masks is None:
        raise ValueError("The policy was trained with action masks. Give the dataset its masks.")


def _spaces(shape: Any, space: ActionSpace, size: int | None) -> str:
    kind = space.name.lower()
    return f"observations of shape {trees.as_shape(shape)} and {kind} actions of size {size}"


def choose(
    policy: Policy, logs: Logs, sample: bool, soften: float, bandwidth: NDArray | None
) -> Choices:
    """Return the policy's ``Choices`` in the logged states. ``evaluate`` describes the options."""
    sample = sample or isinstance(policy, (RandomPolicy, DiscreteRandomPolicy))
    if logs.discrete:
        return _discrete(policy, logs, sample, soften)
    return _continuous(policy, logs, sample, soften, bandwidth)


def _discrete(policy: Policy, logs: Logs, sample: bool, soften: float) -> Choices:
    def probabilities(rows: NDArray) -> NDArray:
        allowed = logs.allowed(rows)
        if isinstance(policy, Rule):
            output = policy.act(*logs.cells(rows), allowed)
        elif isinstance(policy, QLearningAlgoBase):
            act = policy.action_probabilities if sample else policy.predict
            output = with_mask(act, None if logs.masks is None else allowed)(
                logs.observations(rows)
            )
            output = output if sample else index_actions(policy, output)
        else:
            output = with_mask(policy, allowed if takes(policy) else None)(logs.observations(rows))
        kept = _as_probabilities(output, *allowed.shape) * allowed
        if (stuck := rows[kept.sum(1) == 0]).size:
            raise ValueError(
                f"The policy takes only forbidden actions at {logs.where(stuck[0])}. "
                "Give the function a parameter action_mask, and obey it."
            )
        own, uniform = (part / part.sum(1, keepdims=True) for part in (kept, allowed))
        return np.asarray((1 - soften) * own + soften * uniform)

    table = _over_rows(probabilities, logs)
    with np.errstate(divide="ignore"):
        log_probs = np.log(table[np.arange(len(logs)), logs.actions])
    if (table.max(1) == 1).all():
        return Choices(table.argmax(1)[:, None], np.ones((len(logs), 1)), log_probs)
    return Choices(np.broadcast_to(np.arange(logs.action_size), table.shape), table, log_probs)


def _continuous(
    policy: Policy, logs: Logs, sample: bool, soften: float, bandwidth: NDArray | None
) -> Choices:
    algo = policy if isinstance(policy, QLearningAlgoBase) else None
    act: Any = policy if algo is None else algo.sample_action if sample else algo.predict
    count = _DRAWS if sample or soften else 1

    def output(rows: NDArray) -> Any:
        if isinstance(policy, Rule):
            return policy.act(*logs.cells(rows), allowed=None)
        return act(logs.observations(rows))

    def draws(rows: NDArray) -> NDArray:
        outputs = (output(rows) for _ in range(count))
        return np.stack([_as_actions(out, len(rows), logs.action_size) for out in outputs], 1)

    actions = _over_rows(draws, logs)
    even = np.full(actions.shape[:2], 1 / count)
    if algo is not None and sample and not soften:
        return Choices(actions, even, _own_density(algo, logs))

    low, high, varied = logs.actions.min(0), logs.actions.max(0), logs.varied
    if soften:
        bandwidth = soften * (high - low) / 2
    elif bandwidth is None:
        bandwidth = _scotts_rule(logs, actions[:, 0])
    kernels = log_kernel(actions[..., varied], logs.actions[:, None, varied], bandwidth[varied])
    kernels = np.where(logs.strays(actions), -np.inf, kernels)
    log_probs = np.logaddexp.reduce(kernels, 1) - np.log(count)
    if soften:  # the noise must not push an action beyond the logged range
        noisy = actions + bandwidth * np.random.standard_normal(actions.shape)
        actions = noisy.clip(np.minimum(low, actions), np.maximum(high, actions))
    return Choices(actions, even, log_probs, smoothed=not soften)


def _own_density(algo: QLearningAlgoBase[Any, Any], logs: Logs) -> NDArray:
    """Return the algorithm's log-density (N,) of each logged action."""
    try:
        return _over_rows(lambda r: algo.log_prob(logs.observations(r), logs.actions[r]), logs)
    except NotImplementedError as error:
        raise ValueError(
            f"{type(algo).__name__} has no distribution to sample. Drop sample, or use soften."
        ) from error


def _scotts_rule(logs: Logs, actions: NDArray) -> NDArray:
    """Return a kernel bandwidth (A,) by Scott's rule.

    It uses the spread of the logged actions around the policy's ``actions``, because a wider kernel
    would put weight on actions that the logs do not cover.
    """
    overall = logs.actions.std(0)
    spread = (logs.actions - actions).std(0).clip(_NARROWEST * overall, overall)
    return np.asarray(spread * len(logs.steps.lengths) ** (-1 / (logs.varied.sum() + 4)))


def _over_rows(function: Callable[[NDArray], NDArray], logs: Logs) -> NDArray:
    return np.concatenate([function(rows) for rows in in_chunks(np.arange(len(logs)))])


def _as_probabilities(output: Any, count: int, size: int) -> NDArray:
    """Check a discrete policy's output, and return it as probabilities (count, size)."""
    values = _as_finite(output)
    if values.shape == (count,) or (values.shape == (count, 1) and size > 1):
        check_indices(values.reshape(-1, 1), size, "In what the policy gives, ")
        return np.asarray(values.reshape(-1, 1) == np.arange(size))
    if values.shape != (count, size):
        raise ValueError(
            f"The dataset has {size} discrete actions, so for {count} observations the policy must "
            f"give probabilities {(count, size)} or actions {(count,)}, not {values.shape}."
        )
    if (bad := (values < 0).any(1) | (abs(values.sum(1) - 1) > _SUM_TOLERANCE)).any():
        raise ValueError(
            f"The policy gave {values[bad][0].tolist()!s:.200}, which are not probabilities: "
            "none may be negative, and they must sum to 1."
        )
    return values


def _as_actions(output: Any, count: int, size: int) -> NDArray:
    """Check a policy's continuous actions, and return them as (count, size)."""
    values = _as_finite(output)
    if values.shape != (count, size) and (values.shape, size) != ((count,), 1):
        raise ValueError(
            f"The dataset has continuous actions of size {size}, so for {count} observations the "
            f"policy must give actions {(count, size)}, not {values.shape}."
        )
    return values.reshape(count, size)


def _as_finite(output: Any) -> NDArray:
    values = validation.as_numbers(output, "policy's outputs").astype(float)
    if not np.isfinite(values).all():
        raise ValueError("The policy gave NaN or an infinite number for a logged observation.")
    return values
