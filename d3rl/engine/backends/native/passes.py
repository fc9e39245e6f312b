"""Turns a graph's operations into fewer steps that give the same results."""

from collections.abc import Iterable
from dataclasses import replace
from typing import cast

from d3rl.engine.backends.native.formulas import RELU, RELU_BACKWARD
from d3rl.engine.backends.native.graph import (
    Assignment,
    Buffer,
    Call,
    Graph,
    Loop,
    Operation,
    Origin,
    Product,
    Step,
    View,
)


def steps_of(graph: Graph) -> list[Step]:
    """Return the graph's operations, pruned and fused."""
    operations = _needed(graph)
    return _in_loops(_with_activations_in_products(operations, _buffers(graph.outputs)))


def last_uses(steps: Iterable[Step | Operation]) -> dict[Buffer, int]:
    """Return the place of the last step that reads or writes each buffer."""
    return {view.buffer: i for i, step in enumerate(steps) for view in (*step.reads, *step.writes)}


def _needed(graph: Graph) -> list[Operation]:
    """Leave out the operations whose results nothing reads."""
    wanted, kept = _buffers(graph.outputs), []
    for operation in reversed(graph.operations):
        written = _buffers(operation.writes)
        has_effects = isinstance(operation, Call) and operation.has_effects
        if has_effects or written & wanted or any(buffer.outlives_update for buffer in written):
            wanted |= _buffers(operation.reads)
            kept.append(operation)
    return kept[::-1]


def _with_activations_in_products(
    operations: list[Operation], outputs: set[Buffer]
) -> list[Operation]:
    """Move each ReLU, and each ReLU's gradient, into the product that makes its input."""
    last, kept = last_uses(operations), list[Operation]()
    writers: dict[Buffer, int] = {}  # the place of the last step that has changed a buffer
    users: dict[Buffer, int] = {}

    def takes_over(out: View, source: View, gate: View | None, number: int) -> bool:
        place = writers.get(source.buffer, -1)
        if place != users.get(source.buffer) or not isinstance(product := kept[place], Product):
            return False  # another step has seen the plain product, or there is none
        is_last_reader = last[source.buffer] == number and source.buffer not in outputs
        can_write_early = out == source or (is_last_reader and out.buffer not in users)
        is_gate_ready = gate is None or writers.get(gate.buffer, -1) < place
        return product.out.fills_buffer and not product.gate and can_write_early and is_gate_ready

    for number, operation in enumerate(operations):
        found = isinstance(operation, Assignment) and _activation(operation)
        if found and takes_over(operation.writes[0], *found, number):
            place = writers[found[0].buffer]
            kept[place] = _activated(cast(Product, kept[place]), operation.writes[0], gate=found[1])
        else:
            place = len(kept)
            kept.append(operation)
        _note(kept[place], place, writers, users)
    return kept


def _activated(product: Product, out: View, gate: View | None) -> Product:
    moved = replace(product, out=replace(product.out, buffer=out.buffer))
    if gate is None:
        return replace(moved, relu=True)
    return replace(moved, gate=replace(product.out, buffer=gate.buffer))


def _activation(assignment: Assignment) -> tuple[View, View | None] | None:
    """Return the input and the gate of a ReLU or its gradient, if all have the same layout."""
    views, out = assignment.reads, assignment.out
    is_plain = all(v.fills_buffer and v.dtype == out.dtype for v in (out, *views))
    if not is_plain or any(v.buffer.origin != Origin.SCRATCH for v in (out, *views[:1])):
        return None
    if assignment.formula == RELU:
        return views[0], None
    if assignment.formula == RELU_BACKWARD and assignment.operands["threshold"] == 0:
        return views[0], views[1]
    return None


def _in_loops(operations: list[Operation]) -> list[Step]:
    """Put each assignment into the loop that it has to wait for, or else into the latest one."""
    steps: list[Step] = []
    writers: dict[Buffer, int] = {}
    users: dict[Buffer, int] = {}
    for operation in operations:
        place = len(steps)
        if isinstance(operation, Assignment):
            waits = [writers.get(view.buffer, -1) for view in operation.reads]
            awaited = max([users.get(operation.out.buffer, -1), *waits])
            options = (i for i in (awaited, place - 1) if i >= 0 and _fits(operation, steps[i]))
            if (place := next(options, place)) == len(steps):
                steps.append(Loop())
            steps[place].assignments.append(operation)  # type: ignore[union-attr]
        else:
            steps.append(operation)
        _note(operation, place, writers, users)
    return steps


def _fits(new: Assignment, loop: Step) -> bool:
    """Whether ``new`` needs, of what ``loop`` changes or reads, only the element that it is at."""
    if not isinstance(loop, Loop) or loop.assignments[0].out.shape != new.out.shape:
        return False
    return not any(
        view.buffer is writer.out.buffer and (view != writer.out or writer.reduction)
        for old in loop.assignments
        for writer, other in ((old, new), (new, old))
        for view in (*other.reads, other.out)
    )


def _note(
    operation: Operation, place: int, writers: dict[Buffer, int], users: dict[Buffer, int]
) -> None:
    for views, places in ((operation.writes, writers), (operation.reads + operation.writes, users)):
        for view in views:
            places[view.buffer] = max(places.get(view.buffer, -1), place)


def _buffers(views: Iterable[View]) -> set[Buffer]:
    return {view.buffer for view in views}
