"""Works out what a policy would have done at each logged step."""

from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from d3rl.algos import DiscreteRandomPolicy, QLearningAlgoBase, RandomPolicy, TransformerAlgoBase
from d3rl.base import LearnableBase
from d3rl.core.rules import POSITIVE
from d3rl.dataset import validation
from d3rl.dataset.action_space import check_indices
from d3rl.ope.estimators import log_kernel
from d3rl.ope.logs import Logs, in_chunks
from d3rl.ope.options import Options
from d3rl.ope.policies import Policy, has_memory, outputs
from d3rl.types import NDArray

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
        has_memory: Whether the policy also acts on the episode's earlier rows.
    """

    actions: NDArray
    probabilities: NDArray
    log_probs: NDArray
    smoothed: bool = False
    has_memory: bool = False


def choose(policy: Policy, logs: Logs, options: Options, bandwidth: NDArray | None) -> Choices:
    """Return the policy's ``Choices`` in the logged states."""
    if options.target_return is not None and not isinstance(policy, TransformerAlgoBase):
        raise ValueError("target_return is for a transformer, and this policy is none.")
    if (
        options.sample
        and isinstance(policy, LearnableBase)
        and not isinstance(policy, QLearningAlgoBase)
    ):
        raise ValueError(_cannot_sample(policy))
    sample = options.sample or isinstance(policy, (RandomPolicy, DiscreteRandomPolicy))
    if logs.discrete:
        choices = _discrete(policy, logs, options, sample)
    else:
        choices = _continuous(policy, logs, options, sample, bandwidth)
    return replace(choices, has_memory=has_memory(policy))


def checked_bandwidth(given: Any, logs: Logs) -> NDArray | None:
    """Check the user's bandwidth, and return one width for each action dimension, (A,)."""
    if given is None:
        return None
    if logs.discrete:
        raise ValueError("A bandwidth is for continuous actions, and these are discrete.")
    widths = np.ravel(given)
    if len(widths) not in (1, logs.action_size) or not all(map(POSITIVE.holds, widths)):
        raise ValueError(
            f"bandwidth must be a number above 0, or {logs.action_size} of them, not {given!r}."
        )
    return np.resize(widths.astype(float), logs.action_size)


def _discrete(policy: Policy, logs: Logs, options: Options, sample: bool) -> Choices:
    table = np.empty((len(logs), logs.action_size))
    for rows, output in outputs(policy, logs, options, sample):
        allowed = logs.allowed(rows)
        kept = _as_probabilities(output, *allowed.shape) * allowed
        if (stuck := rows[kept.sum(1) == 0]).size:
            raise ValueError(
                f"The policy takes only forbidden actions at {logs.where(stuck[0])}. "
                "Give the function a parameter action_mask, and obey it."
            )
        own, uniform = (part / part.sum(1, keepdims=True) for part in (kept, allowed))
        table[rows] = (1 - options.soften) * own + options.soften * uniform
    with np.errstate(divide="ignore"):
        log_probs = np.log(table[np.arange(len(logs)), logs.actions])
    if (table.max(1) == 1).all():
        return Choices(table.argmax(1)[:, None], np.ones((len(logs), 1)), log_probs)
    return Choices(np.broadcast_to(np.arange(logs.action_size), table.shape), table, log_probs)


def _continuous(
    policy: Policy, logs: Logs, options: Options, sample: bool, bandwidth: NDArray | None
) -> Choices:
    soften = options.soften
    count = _DRAWS if sample or soften else 1
    actions = np.empty((len(logs), count, logs.action_size))
    for draw in range(count if sample else 1):
        for rows, output in outputs(policy, logs, options, sample):
            actions[rows, draw:] = _as_actions(output, len(rows), logs.action_size)[:, None]
    even = np.full(actions.shape[:2], 1 / count)
    if isinstance(policy, QLearningAlgoBase) and sample and not soften:
        return Choices(actions, even, _own_density(policy, logs))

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
    chunks = in_chunks(np.arange(len(logs)))
    try:
        return np.concatenate(
            [algo.log_prob(logs.observations(r), logs.actions[r]) for r in chunks]
        )
    except NotImplementedError as error:
        raise ValueError(_cannot_sample(algo)) from error


def _cannot_sample(algo: object) -> str:
    return f"{type(algo).__name__} has no distribution to sample. Drop sample, or use soften."


def _scotts_rule(logs: Logs, actions: NDArray) -> NDArray:
    """Return a kernel bandwidth (A,) by Scott's rule.

    It uses the spread of the logged actions around the policy's ``actions``, because a wider kernel
    would put weight on actions that the logs do not cover.
    """
    overall = logs.actions.std(0)
    spread = (logs.actions - actions).std(0).clip(_NARROWEST * overall, overall)
    return np.asarray(spread * len(logs.steps.lengths) ** (-1 / (logs.varied.sum() + 4)))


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
