"""Acting with a policy that remembers running averages of its episode."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d3rl import export
from d3rl.agent import QLearningAlgoBase
from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.dataset import raw_inputs
from d3rl.dataset.flat_steps import Steps
from d3rl.engine.batches import scale
from d3rl.functional import if_any_allowed
from d3rl.models.torch.encoders import flat
from d3rl.types import NDArray, Observation, PathLike


class Remembering(QLearningAlgoBase[Any, Any]):
    """A model whose action depends on a memory (B, ``memory_size``), which starts at 0.

    ``actor`` and ``as_stateful_wrapper`` keep that memory for you. ``q_values`` and
    ``predict_value`` take each row for an episode's first.
    """

    @property
    def memory_size(self) -> int:
        return int(self._policy.memory.size)

    def predict(
        self, x: Observation, action_mask: NDArray | None = None, *, memory: NDArray | None = None
    ) -> NDArray:
        """Return the actions, (B,) or (B, A), for raw observations (B, ...) and their memory."""
        if memory is None:
            raise ValueError(
                "This policy remembers each episode, so it cannot act on single observations. Use "
                "actor(), as_stateful_wrapper() or d3rl.ope.evaluate, or give predict a memory=."
            )
        rows = self._rows(x)
        return self._actions(rows, self._checked(memory, len(rows)), action_mask)

    def sample_action(self, x: Observation, action_mask: NDArray | None = None) -> NDArray:
        return self.predict(x, action_mask)

    def next_memory(self, memory: NDArray, x: Observation, action: NDArray) -> NDArray:
        """Return the memory after the raw observations ``x`` and the actions that were taken."""
        rows = self._rows(x)
        vectors, before = self._vectors(action, len(rows)), self._checked(memory, len(rows))
        return np.asarray(self._policy.memory.after(before, rows, vectors).cpu())

    def predict_episodes(
        self, x: Observation, action: NDArray, lengths: NDArray, action_mask: NDArray | None = None
    ) -> NDArray:
        """Return the policy's action in each of N logged rows, given the earlier logged ones.

        The episodes lie end to end, and ``lengths`` has the number of rows in each.
        """
        rows = self._rows(x)
        memory = self._policy.memory.along(rows, self._vectors(action, len(rows)), Steps(lengths))
        return self._actions(rows, memory, action_mask)

    def as_stateful_wrapper(self) -> "StatefulMemoryWrapper":
        """Return a policy that acts in one episode, step by step."""
        return StatefulMemoryWrapper(self)

    def wrapper_for_rows(self, is_live: bool, **options: Any) -> Callable[[], Any]:
        if options:
            raise ValueError(f"Fitted Q-iteration takes no {min(options)}.")
        return partial(StatefulMemoryWrapper, self)

    def save_policy(
        self, fname: PathLike, action_mask: bool | None = None, *, raw_columns: bool | None = None
    ) -> None:
        """Export the policy like a transformer, as a function of an episode's L steps so far.

        The file takes the raw observations (L, ...), the actions (L, A) or (L, 1), whose last
        is ignored, and any masks (L, A). It gives one action, (A,) or an index.
        """
        interface, parts = self.data_interface, self.data_schema.action_parts
        inputs, structure = interface.example_inputs(interface.observation_shape, "observation")
        mask, size = interface.example_mask(action_mask), self._policy.action_size

        def policy(*arrays: Tensor) -> Tensor:
            x, actions = structure.unflatten(arrays[: structure.num_leaves]), arrays[-1 - len(mask)]
            rows = self._policy.rows(flat(scale(self.observation_scaler, x)))
            if self._takes_indices:
                indices = parts.encode(actions)[:, None] if parts else actions
                vectors = (indices == torch.arange(size, device=rows.device)).float()
            else:
                vectors = scale(self.action_scaler, actions)
            states = self._policy.states(rows[-1:], self._policy.memory.at_last(rows, vectors))
            allowed = arrays[-1][-1:] > 0 if mask else None
            chosen = self._policy(states, allowed)
            chosen = chosen if allowed is None else if_any_allowed(chosen, allowed)
            return interface.raw_actions(chosen)[0]

        actions = 0 * export.example((1 if self._takes_indices else size,), self._device)
        inputs["action"] = parts.decode(actions[:, 0].long()).float() if parts else actions
        interface.export(fname, policy, inputs | mask, raw_columns)

    @property
    def _takes_indices(self) -> bool:
        return self.action_type == ActionSpace.DISCRETE

    @property
    def _policy(self) -> Any:
        return self.built_learner.policy

    def _rows(self, x: Observation) -> Tensor:
        rows: Tensor = self._policy.rows(flat(self.data_interface.observations(x)))
        return rows

    def _vectors(self, action: NDArray, count: int) -> Tensor:
        actions = self.data_interface.actions(action, count, self._takes_indices)
        vectors: Tensor = self._policy.vectors(actions)
        return vectors

    def _checked(self, memory: NDArray, count: int) -> Tensor:
        if np.shape(memory) != (shape := (count, self.memory_size)):
            raise ValueError(f"memory must have the shape {shape}, not {np.shape(memory)}.")
        return torch.tensor(memory, dtype=torch.float32, device=self._device)

    def _actions(self, rows: Tensor, memory: Tensor, action_mask: NDArray | None) -> NDArray:
        allowed = self.data_interface.mask(action_mask, len(rows))
        chosen = self._policy(self._policy.states(rows, memory), allowed)
        return self.data_interface.raw_actions(chosen).cpu().numpy()


class StatefulMemoryWrapper:
    """Keeps the memory of one episode. Reset it for the next."""

    def __init__(self, algo: Remembering) -> None:
        self.algo = algo
        self.reset()

    def reset(self) -> None:
        """Start a new episode."""
        self._memory: NDArray = np.zeros((1, self.algo.memory_size), np.float32)
        self._latest: list[Any] = []  # the observation and the action, each as a batch of one

    def predict(
        self, x: Observation, reward: float = 0.0, action_mask: NDArray | None = None
    ) -> Any:
        """Return the action for one raw observation. ``reward`` is ignored."""
        shape = self.algo.data_interface.observation_shape
        x = trees.take(raw_inputs.one_observation(x, shape), np.newaxis)
        memory = (
            self.algo.next_memory(self._memory, *self._latest) if self._latest else self._memory
        )
        mask = None if action_mask is None else np.asarray(action_mask)[None]
        actions = self.algo.predict(x, mask, memory=memory)
        self._memory, self._latest = memory, [trees.apply(np.copy, x), actions.copy()]
        return actions[0]

    def note_action(self, action: NDArray) -> None:
        """Remember ``action`` as the one that was taken, in place of the one that was proposed."""
        self._latest[1] = np.reshape(action, (1, -1))
