"""Short rollouts of a policy in a dynamics model, and batches that mix them with logged steps."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np
import torch

from d3rl.core import trees
from d3rl.dataset import Transition, TransitionMiniBatch
from d3rl.dataset.batches import LazySequence, join_transitions
from d3rl.dataset.samplers.base import Sampler
from d3rl.dynamics import Dynamics
from d3rl.dynamics.rows import flattened
from d3rl.types import NDArray, Observation

# From raw observations (B, ...), actions (B, A) and next observations to B booleans.
Termination = Callable[[Any, NDArray, Any], NDArray]

# The extra columns of a mixed batch, each (B, 1).
IMAGINED, UNCERTAINTY = "imagined", "uncertainty"

_FARTHEST = 100  # standard deviations from the logs' mean


class Steps(NamedTuple):
    """Raw imagined steps. The last three are (B, 1)."""

    observations: Any
    actions: NDArray
    next_observations: Any
    rewards: NDArray
    terminals: NDArray
    uncertainties: NDArray


@dataclass
class MixedSampler(Sampler[TransitionMiniBatch]):
    """The share ``real_ratio`` of a batch is ``logged``, and the rest is from ``rounds``."""

    logged: Sampler[TransitionMiniBatch]
    rounds: Callable[[], list[Steps]]
    real_ratio: float

    def draw(self, size: int) -> tuple[Any, list[NDArray]]:
        n_logged = max(math.ceil(round(self.real_ratio * size, 6)), 1)
        counts = np.array([len(steps.actions) for steps in self.rounds()])
        shares = np.random.multinomial(size - n_logged, counts / counts.sum())
        rows = [np.random.randint(max(n, 1), size=k) for n, k in zip(counts, shares, strict=True)]
        return self.logged.draw(n_logged), rows

    def gather(self, drawn: tuple[Any, list[NDArray]]) -> TransitionMiniBatch:
        imagined = joined(list(map(trees.take, self.rounds(), drawn[1])))
        return mixed_batch(self.logged.gather(drawn[0]), imagined)


def imagine(
    model: Dynamics,
    policy: Callable[[Observation], NDArray],
    starts: Observation,
    length: int,
    termination: Termination | None,
) -> Steps:
    """Roll ``policy`` out from ``starts``. A step that lands far from the data is left out."""
    x, parts = starts, []
    for _ in range(length):
        actions = policy(x)
        following, rewards, ends, uncertainties = model.sample(x, actions)
        if termination is not None:
            ends = ends_by(termination, x, actions, following)
        columns = (column[:, None].astype(np.float32) for column in (rewards, ends, uncertainties))
        steps = Steps(x, actions, following, *columns)
        parts.append(trees.take(steps, _is_plausible(model, steps)))
        if not (going_on := parts[-1].terminals[:, 0] == 0).any():
            break
        x = trees.take(parts[-1].next_observations, going_on)
    return joined(parts)


def joined(parts: Sequence[Steps]) -> Steps:
    steps: Steps = trees.concatenate(parts)
    return steps


def mixed_batch(logged: TransitionMiniBatch, steps: Steps) -> TransitionMiniBatch:
    """Return one batch with the ``logged`` rows, and then the imagined ``steps``."""
    zeros, ones = np.zeros_like(logged.rewards), np.ones_like(steps.rewards)

    def transition(i: int) -> Transition:
        x, action, following, reward, terminal, _ = trees.take(steps, i)
        no_action = np.zeros_like(action)
        return Transition(x, action, reward, following, no_action, terminal.item(), 1, reward[None])

    imagined = TransitionMiniBatch(
        observations=steps.observations,
        actions=steps.actions,
        rewards=steps.rewards,
        next_observations=steps.next_observations,
        next_actions=np.zeros_like(steps.actions),
        terminals=steps.terminals,
        intervals=ones,
        transitions=LazySequence(len(ones), transition),
        extras={IMAGINED: ones, UNCERTAINTY: steps.uncertainties},
    )
    return join_transitions(replace(logged, extras={IMAGINED: zeros, UNCERTAINTY: zeros}), imagined)


def _is_plausible(model: Dynamics, steps: Steps) -> NDArray:
    units = model.ensemble.input_units
    inputs = np.column_stack([flattened(steps.next_observations), steps.actions])
    distances = units(torch.as_tensor(inputs, device=units.mean.device)).abs().cpu().numpy()
    is_near = (distances[:, : -steps.actions.shape[1]] < _FARTHEST).all(1)
    return np.asarray(is_near & np.isfinite(steps.rewards[:, 0]))


def ends_by(rule: Termination, x: Any, actions: NDArray, following: Any) -> NDArray:
    """Return a user's termination flags for B steps, checked, (B,)."""
    flags, count = np.asarray(rule(x, actions, following)), len(actions)
    if flags.shape not in ((count,), (count, 1)) or not np.isin(flags, (0, 1)).all():
        raise ValueError(
            f"termination must give a boolean for each of its {count} rows, "
            f"but it gave {flags.dtype} values of shape {flags.shape}."
        )
    return flags.reshape(count)
