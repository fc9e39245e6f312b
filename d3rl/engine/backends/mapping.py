"""Runs the same update of many models as one graph, by applying ``torch.vmap`` to its record.

The record already holds the backward passes and the optimiser, so no loss needs to know. Where
the members' records differ in a number, such as gamma, that number becomes an input.
"""

import re
from collections import defaultdict
from collections.abc import Hashable, Sequence
from functools import cache
from typing import Any

import torch
from torch import Tensor
from torch.fx import GraphModule, Interpreter, Node

from d3rl.core.notices import first_line, warn
from d3rl.engine.backends import inductor
from d3rl.engine.backends.calls import Calls
from d3rl.engine.backends.inductor import Program

_aten = torch.ops.aten
_FRACTION = re.compile(r"-?\d+(\.\d+(e[-+]\d+)?|e[-+]\d+)")


class Mapper:
    """Collects the members' calls, and runs those that are alike together."""

    def __init__(self) -> None:
        self._waiting: dict[Hashable, list[Calls]] = defaultdict(list)
        self._groups: list[_Group] = []
        self._outline = cache(_outline)

    def add(self, calls: Calls) -> None:
        self._waiting[tuple(map(self._outline, calls.functions))].append(calls)

    def run(self) -> None:
        while self._waiting:
            _, alike = self._waiting.popitem()
            if len(alike) > 1 and (group := self._group_for(alike)):
                group.run(alike)
            else:
                for calls in alike:
                    calls.run(1)

    def _group_for(self, alike: list[Calls]) -> "_Group | None":
        """Return a group with all these members. Losing a member thus costs no compiling."""
        owners = [_owner(calls) for calls in alike]
        group = next((known for known in self._groups if {*owners} <= {*known.owners}), None)
        if group is None:
            self._groups.append(group := _Group(owners))
        return group if group.prepare(alike) else None


class _Group:
    """M members, whose state is stacked while a series of calls runs."""

    def __init__(self, owners: list[int]) -> None:
        self.owners, self._has_failed = owners, False
        self._mapped: dict[Program, Program] = {}  # by each member's own program
        self._stacks: dict[Tensor, Tensor] = {}  # by each member's own tensor

    def prepare(self, alike: list[Calls]) -> bool:
        """Map the programs that are new, and return whether that has worked."""
        members = self._in_places(alike)
        for k, programs in enumerate(zip(*(calls.functions for calls in members), strict=True)):
            if self._has_failed or all(program in self._mapped for program in programs):
                continue
            examples = [[*(x[k] for x in calls.batches), *calls.others[k]] for calls in members]
            try:
                self._mapped |= dict.fromkeys(programs, _mapped(programs, examples))
            except Exception as error:
                self._has_failed = True
                warn(f"The members cannot share a graph, so they take turns: {first_line(error)}")
        return not self._has_failed

    @torch.no_grad()
    def run(self, alike: list[Calls]) -> None:
        members = self._in_places(alike)
        steps = list(zip(*(calls.functions for calls in members), strict=True))
        state = self._stack({*steps})
        batches = [
            torch.stack(parts, 1) for parts in zip(*(c.batches for c in members), strict=True)
        ]
        others = [_stacked(each) for each in zip(*(c.others for c in members), strict=True)]
        mapped = Calls([self._mapped[programs[0]] for programs in steps], batches, others)
        mapped.run(1)

        places = {members.index(calls): calls for calls in alike}
        for place, calls in places.items():
            calls.results = [result[place] for result in mapped.results]
            for program in dict.fromkeys(calls.functions):
                program.latest = [output[place] for output in self._mapped[program].outputs()]
        targets = [tensors[place] for tensors in state for place in places]
        sources = [self._stacks[tensors[0]][place] for tensors in state for place in places]
        torch._foreach_copy_(targets, sources)

    def _in_places(self, alike: list[Calls]) -> list[Calls]:
        """Return the calls in the members' order. The first stands in for those that have ended."""
        by_owner = {_owner(calls): calls for calls in alike}
        return [by_owner.get(owner, alike[0]) for owner in self.owners]

    def _stack(self, steps: set[tuple[Program, ...]]) -> list[tuple[Tensor, ...]]:
        """Copy the members' state into stacks that keep their addresses. Return what was copied."""
        state: dict[Tensor, tuple[Tensor, ...]] = {}
        for programs in steps:
            for tensors in zip(*(program.state for program in programs), strict=True):
                if tensors[0] not in state:
                    state[tensors[0]] = tensors
                    stack = torch.stack(tensors, out=self._stacks.get(tensors[0]))
                    self._stacks[tensors[0]] = stack
            self._mapped[programs[0]].bind([self._stacks[x] for x in programs[0].state])
        return list(state.values())


class _Member(Interpreter):
    """Runs a record with the given tensors in place of some numbers, by ``(node, argument)``."""

    def __init__(self, graph: GraphModule, numbers: dict[tuple[Node, int], Tensor]) -> None:
        super().__init__(graph)
        self._numbers = numbers

    def run_node(self, node: Node) -> Any:
        if node.op != "call_function":
            return super().run_node(node)
        given, kwargs = self.fetch_args_kwargs_from_env(node)
        args = [self._numbers.get((node, i), value) for i, value in enumerate(given)]
        operation: Any = node.target
        if operation is _aten.lerp_.Scalar:
            return _lerp(*args)
        if operation is _aten._foreach_lerp_.Scalar:
            return [_lerp(start, end, args[2]) for start, end in zip(*args[:2], strict=True)]
        if operation is _aten.scalar_tensor.default and isinstance(args[0], Tensor):
            return args[0].to(kwargs["dtype"], copy=True)
        if any(ours is not theirs for ours, theirs in zip(args, given, strict=True)):
            operation = operation.overloadpacket  # which finds the form that takes tensors
            args = [self._as_tensor(x) for x in args] if operation is _aten.clamp else args
        return operation(*args, **kwargs)

    def _as_tensor(self, bound: Any) -> Any:
        like = next(iter(self._numbers.values()))
        return torch.full_like(like, bound) if isinstance(bound, int | float) else bound


def _lerp(start: Tensor, end: Tensor, weight: Any) -> Tensor:
    return start.copy_(torch.lerp(start, end, weight))  # vmap has no rule for the form in place


def _mapped(programs: Sequence[Program], examples: list[list[Tensor]]) -> Program:
    """Return one program that does what ``programs`` do, on stacks of their arguments."""
    graph, device = programs[0].graph, programs[0].state[0].device
    numbers = {}
    for nodes in zip(*(program.graph.graph.nodes for program in programs), strict=True):
        for i, values in enumerate(zip(*(node.args for node in nodes), strict=True)):
            if isinstance(values[0], float) and len({*values}) > 1:
                numbers[nodes[0], i] = torch.tensor(values, device=device)
            elif len({*map(repr, values)}) > 1:
                raise ValueError(f"they differ in the arguments of {nodes[0].target}")
        if len({repr(node.kwargs) for node in nodes}) > 1:
            raise ValueError(f"they differ in the options of {nodes[0].target}")
    constants = _stacked([program.constants for program in programs])

    def one(arguments: Sequence[Tensor], own: list[Tensor]) -> Any:
        return _Member(graph, dict(zip(numbers, own, strict=True))).run(*arguments)

    def many(*arguments: Tensor) -> list[Tensor]:
        return list(torch.vmap(one)([*arguments, *constants], list(numbers.values())))

    with torch.no_grad():
        stacks = _stacked([[*p.state, *x] for p, x in zip(programs, examples, strict=True)])
        return Program(inductor.trace(many, stacks), may_replay=True)


def _stacked(members: Sequence[Sequence[Tensor]]) -> list[Tensor]:
    return [torch.stack(tensors) for tensors in zip(*members, strict=True)]


def _owner(calls: Calls) -> int:
    return id(calls.functions[0].state[0])  # the first weight, which all its programs share


def _outline(program: Program) -> Hashable:
    """Return a value that is equal for programs that differ at most in their fractions."""
    layout = tuple((x.shape, x.dtype, x.device) for x in (*program.state, *program.constants))
    return hash((_FRACTION.sub("", program.graph.code), layout))
