"""A compiled graph with its memory. It runs its library's functions, and torch in between."""

import ctypes
import math
from array import array
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, partial
from typing import Any

import numpy as np
import torch
from torch import Tensor

from d3rl.engine.backends.calls import Calls
from d3rl.engine.backends.native import library, passes
from d3rl.engine.backends.native.builder import tensors_in
from d3rl.engine.backends.native.graph import Buffer, Call, Graph, Origin, Product, Step, View
from d3rl.engine.backends.native.source import Source

# A series of calls ends after about a tenth of a second, so that Ctrl-C need not wait longer.
_MULTIPLICATIONS_IN_A_SERIES, _MULTIPLICATIONS_PER_ELEMENT = 10**10, 20


@dataclass(eq=False)
class Series(Calls):
    """Runs all its calls in one call of C++, so any thread may run it."""

    def __post_init__(self) -> None:
        starts = np.array([(x.data_ptr(), x.stride(0) * x.itemsize) for x in self.batches])
        rows = starts[:, 0] + starts[:, 1] * np.arange(len(self.functions))[:, None]
        self._tables, updates = [], []
        for program, row, others in zip(self.functions, rows.tolist(), self.others, strict=True):
            table, result = program.table_for([*row, *map(Tensor.data_ptr, others)])
            self._tables.append(table)
            self.results.append(result)
            updates.append(
                (program.entry, table.buffer_info()[0], program.numbers.buffer_info()[0])
            )
        self._updates = np.array(updates, np.int64)

    def run(self, threads: int) -> None:
        runtime = _runtime()
        runtime.run_series(self._updates.ctypes, len(self._updates), runtime.multiply, threads)


class Program:
    """Does what ``graph`` does. It is a ``Compiled`` function."""

    calls = Series

    def __init__(self, graph: Graph) -> None:
        steps, outputs = passes.steps_of(graph), [view.buffer for view in graph.outputs]
        last_uses: dict[Buffer, float] = {**passes.last_uses(steps)}
        buffers = [*dict.fromkeys([*graph.arguments, *last_uses, *outputs])]
        # What is needed after the last step counts as used for ever.
        last_uses |= {b: math.inf for b in buffers if b.outlives_update or b in outputs}
        self._slots = {buffer: slot for slot, buffer in enumerate(buffers)}
        self.source = Source(steps, self._slots, last_uses)
        self._library = library.load(self.source.text)

        self._tensors: list[Any] = [None] * len(buffers)
        self._addresses = array("q", [0] * len(buffers))
        self.numbers, self.draws = array("d", self.source.numbers), graph.draws
        memory = _scratch_memory(steps, graph.outputs, last_uses)
        for buffer, tensor in (
            memory | {b: b.tensor for b in buffers if b.tensor is not None}
        ).items():
            self._place(self._slots[buffer], tensor)
        self.outputs = self._getter(graph.outputs)
        self._first_output = self._slots[outputs[0]]
        self._stages = self._stages_of(steps, last_uses)

        self.most_calls = self._n_state = 0
        if steps and not any(isinstance(step, Call) for step in steps):
            self.entry = ctypes.cast(self._library.run_0, ctypes.c_void_p).value
            self._example = self.outputs()[0]
            self.most_calls = math.ceil(_MULTIPLICATIONS_IN_A_SERIES / sum(map(_work, steps)))

    def bind(self, state: Sequence[Tensor]) -> None:
        self._n_state = len(state)
        self._take(0, state)

    def __call__(self, *inputs: Tensor) -> None:
        self._take(self._n_state, inputs)
        for stage in self._stages:
            stage()

    def table_for(self, inputs: list[int]) -> tuple["array[int]", Tensor]:
        """Return the buffers' addresses for one call of a series, and its own first output."""
        table, result = self._addresses[:], torch.empty_like(self._example)
        table[self._n_state : self._n_state + len(inputs)] = array("q", inputs)
        table[self._first_output] = result.data_ptr()
        return table, result

    def _take(self, first: int, tensors: Sequence[Tensor]) -> None:
        slots = slice(first, first + len(tensors))
        self._tensors[slots] = tensors
        self._addresses[slots] = array("q", map(Tensor.data_ptr, tensors))

    def _place(self, slot: int, tensor: Tensor) -> None:
        self._tensors[slot], self._addresses[slot] = tensor, tensor.data_ptr()

    def _stages_of(
        self, steps: Sequence[Step], last_uses: dict[Buffer, float]
    ) -> list[Callable[[], None]]:
        tables = [ctypes.c_void_p(a.buffer_info()[0]) for a in (self._addresses, self.numbers)]
        multiply = _runtime().multiply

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
                stages.append(partial(run, self._library[f"run_{place}"]))
        return stages

    def _calling(self, call: Call, finished: list[int]) -> Callable[[], None]:
        """Return a function that frees the slots ``finished``, and then makes the ``call``."""
        arguments = self._getter(call.arguments)
        slots = [self._slots.get(buffer) if buffer else None for buffer in call.results]

        def run() -> None:
            for unused in finished:
                self._tensors[unused] = None
            args, kwargs = call.structure.unflatten(arguments())
            with torch.set_grad_enabled(call.tracks_gradients):
                results = tensors_in(call.function(*args, **kwargs))
            for slot, tensor in zip(slots, results, strict=True):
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


@cache
def _runtime() -> ctypes.CDLL:
    return library.load(library.own_file("product.cpp") + library.own_file("series.cpp"))


def _work(step: Step) -> int:
    size = math.prod(step.writes[0].shape)
    return size * (step.a.shape[2] if isinstance(step, Product) else _MULTIPLICATIONS_PER_ELEMENT)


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
