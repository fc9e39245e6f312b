"""A compiled graph with its memory. It runs its library's functions, and torch in between."""

import ctypes
import math
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d3rl.engine.backends.native import library, passes
from d3rl.engine.backends.native.graph import Buffer, Call, Graph, Origin, Step, View
from d3rl.engine.backends.native.recording import tensors_in
from d3rl.engine.backends.native.source import Source


class Program:
    """Does what ``graph`` does. Each call overwrites the outputs of the last."""

    def __init__(self, graph: Graph) -> None:
        steps = passes.steps_of(graph)
        last_uses: dict[Buffer, float] = {**passes.last_uses(steps)}
        buffers = [
            *dict.fromkeys([*graph.arguments, *last_uses, *(v.buffer for v in graph.outputs)])
        ]
        last_uses |= {b: math.inf for b in buffers if b.outlives_update}
        last_uses |= {view.buffer: math.inf for view in graph.outputs}
        self._slots = {buffer: slot for slot, buffer in enumerate(buffers)}
        self.source = Source(steps, self._slots, last_uses)

        self._tensors: list[Any] = [None] * len(buffers)
        self._addresses = np.zeros(len(buffers), np.int64)
        self._numbers = np.array(self.source.numbers, np.float64)
        constants = {b: b.tensor for b in buffers if b.tensor is not None}
        for buffer, tensor in (
            _scratch_memory(steps, graph.outputs, last_uses) | constants
        ).items():
            self._place(self._slots[buffer], tensor)
        self._outputs = self._getter(graph.outputs)
        self._stages = self._stages_of(steps, last_uses)

    def bind(self, state: Sequence[Tensor]) -> Callable[..., list[Tensor]]:
        """Take ``state`` as the first arguments, and return a function of the others."""
        self._n_state = len(state)
        self._take(0, state)
        return self._run

    def _run(self, *inputs: Tensor) -> list[Tensor]:
        self._take(self._n_state, inputs)
        for stage in self._stages:
            stage()
        return self._outputs()

    def _take(self, first: int, tensors: Sequence[Tensor]) -> None:
        slots = slice(first, first + len(tensors))
        self._tensors[slots], self._addresses[slots] = tensors, [t.data_ptr() for t in tensors]

    def _place(self, slot: int, tensor: Tensor) -> None:
        self._tensors[slot], self._addresses[slot] = tensor, tensor.data_ptr()

    def _stages_of(
        self, steps: Sequence[Step], last_uses: dict[Buffer, float]
    ) -> list[Callable[[], None]]:
        compiled = library.load(self.source.text)
        tables = [ctypes.c_void_p(a.ctypes.data) for a in (self._addresses, self._numbers)]
        multiply = library.load(library.own_file("product.cpp")).multiply

        def run(function: Any) -> None:
            function(*tables, multiply, torch.get_num_threads())

        stages: list[Callable[[], None]] = []
        alive: list[Buffer] = []
        for place, step in enumerate(steps):
            if isinstance(step, Call):
                finished = [self._slots[b] for b in alive if last_uses[b] < place]
                alive = [b for b in (*alive, *step.results) if b and last_uses.get(b, 0) >= place]
                stages.append(self._calling(step, finished))
            elif place == 0 or isinstance(steps[place - 1], Call):
                stages.append(partial(run, compiled[f"run_{place}"]))
        return stages

    def _calling(self, call: Call, finished: list[int]) -> Callable[[], None]:
        """Return a function that frees the slots ``finished``, and then makes the ``call``."""
        arguments, slots = self._getter(call.arguments), [*map(self._slots.get, call.results)]

        def run() -> None:
            for slot in finished:
                self._tensors[slot] = None
            args, kwargs = call.structure.unflatten(arguments())
            for slot, tensor in zip(slots, tensors_in(call.function(*args, **kwargs)), strict=True):
                if slot is not None:
                    self._place(slot, tensor)

        return run

    def _getter(self, values: Sequence[Any]) -> Callable[[], list[Any]]:
        """Return a function that gives ``values`` with a tensor for each view."""
        known, moving = list(values), {}
        for i, view in enumerate(values):
            if isinstance(view, View) and view.buffer.origin in (Origin.ARGUMENT, Origin.RESULT):
                moving[i] = view
            elif isinstance(view, View):
                known[i] = self._tensor(view)

        def get() -> list[Any]:
            found = known.copy()
            for i, view in moving.items():
                found[i] = self._tensor(view)
            return found

        return get

    def _tensor(self, view: View) -> Tensor:
        base: Tensor = self._tensors[self._slots[view.buffer]]
        start = (base.storage_offset() * base.itemsize + view.offset) // view.dtype.itemsize
        tensor = torch.empty(0, dtype=view.dtype)
        return tensor.set_(base.untyped_storage(), int(start), view.shape, view.strides)


def _scratch_memory(
    steps: Sequence[Step], outputs: Sequence[View], last_uses: dict[Buffer, float]
) -> dict[Buffer, Tensor]:
    """Give each intermediate result a block of memory: if possible the one that was freed last,
    which is still in the cache."""
    blocks: dict[Buffer, Tensor] = {}
    free: dict[int, list[Tensor]] = {}
    for place, views in enumerate([*(step.reads + step.writes for step in steps), outputs]):
        buffers = dict.fromkeys(v.buffer for v in views if v.buffer.origin == Origin.SCRATCH)
        for buffer in (buffer for buffer in buffers if buffer not in blocks):
            alike = free.setdefault(buffer.n_bytes, [])
            may_share = alike and last_uses[buffer] < math.inf
            blocks[buffer] = (
                alike.pop() if may_share else torch.empty(buffer.n_bytes, dtype=torch.uint8)
            )
        for buffer in (buffer for buffer in buffers if last_uses[buffer] == place):
            free[buffer.n_bytes].append(blocks[buffer])
    return blocks
