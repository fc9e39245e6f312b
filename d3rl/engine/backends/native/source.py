"""Prints a graph's steps as C++. All sizes are constants, so the compiler vectorises the loops."""

import math
import re
from collections.abc import Callable, Mapping, Sequence
from itertools import groupby

import torch

from d3rl.engine.backends.native.graph import Assignment, Buffer, Call, Loop, Product, Step, View

TYPES = {
    torch.float32: "float",
    torch.float64: "double",
    torch.int16: "int16_t",
    torch.int32: "int32_t",
    torch.int64: "int64_t",
    torch.uint8: "uint8_t",
    torch.bool: "uint8_t",  # compilers do not vectorise bool
}

# Less work than this is done before other threads could start.
_ELEMENTS_FOR_THREADS, _MULTIPLICATIONS_FOR_THREADS = 1 << 15, 1 << 21
_SHORTEST_VECTOR = 8


class Source:
    """The ``text`` of a library, with the function ``run_i`` for the steps from place i on.

    Such a function ends at the next call of torch. It finds each buffer's address in ``buffers``,
    at the index that ``slots`` gives. Fractions are not in the text but in ``numbers``, so that
    models which differ in a setting such as gamma share their library.

    Args:
        last_uses: The place of the last step that needs each buffer. A loop keeps in its registers
            what no later step needs.
    """

    def __init__(
        self, steps: Sequence[Step], slots: Mapping[Buffer, int], last_uses: Mapping[Buffer, float]
    ) -> None:
        self._slots, self._last_uses = slots, last_uses
        self.numbers: list[float] = []
        self._kernels: dict[str, str] = {}  # loops with the same text are compiled once
        runs = []
        for is_call, run in groupby(enumerate(steps), lambda pair: isinstance(pair[1], Call)):
            if not is_call:
                lines = {place: self._statement(step, place) for place, step in run}
                parameters = "char** buffers, const double* numbers, Multiply multiply, int threads"
                runs += [f'extern "C" void run_{min(lines)}({parameters}) {{', *lines.values(), "}"]
        start = "static __attribute__((noinline)) void"
        kernels = [f"{start} {name}{text}" for text, name in self._kernels.items()]
        self.text = "\n".join([*kernels, *runs])

    def _statement(self, step: Step, place: int) -> str:
        if isinstance(step, Loop):
            kernel = _Kernel(step, lambda buffer: self._last_uses[buffer] > place)
            name = self._kernels.setdefault(kernel.text, f"loop_{len(self._kernels)}")
            arguments = [f"numbers + {len(self.numbers)}", *map(self._pointer, kernel.pointers)]
            self.numbers += kernel.numbers
            return f"{name}(threads, {', '.join(arguments)});"
        return self._multiplication(step)  # type: ignore[arg-type]

    def _multiplication(self, p: Product) -> str:
        sizes = (*p.out.shape, p.a.shape[2])
        matrices = (
            "{" + (", ".join([self._pointer(x), *map(str, x.strides)]) if x else "") + "}"
            for x in (p.out, p.a, p.b, p.bias, p.gate)
        )
        fields = ", ".join([*map(str, sizes), str(int(p.relu)), *matrices])
        threads = "threads" if math.prod(sizes) >= _MULTIPLICATIONS_FOR_THREADS else "1"
        return f"multiply({{{fields}}}, {threads});"

    def _pointer(self, view: View) -> str:
        return f"({TYPES[view.dtype]}*)(buffers[{self._slots[view.buffer]}] + {view.offset})"


class _Kernel:
    """The function for one loop. It takes its ``numbers``, and the views in ``pointers``."""

    def __init__(self, loop: Loop, is_needed: Callable[[Buffer], bool]) -> None:
        self.pointers: dict[View, str] = {}
        self.numbers: list[float] = []
        self._sizes, self._strides = _nest([*loop.reads, *loop.writes])
        self._values: dict[View, str] = {}  # the variable that has each view's current element
        # The lines before all loops, and those before, within and after the innermost one.
        self._first, self._before, self._body, self._after = (list[str]() for _ in range(4))
        self._clauses: list[str] = []
        for assignment in loop.assignments:
            self._add(assignment)
        for view in dict.fromkeys(a.out for a in loop.assignments if not a.reduction):
            if is_needed(view.buffer):
                self._body.append(f"{self._element(view)} = {self._values[view]};")

        *outer, inner = (self._for(dim) for dim in range(len(self._sizes)))
        threaded, vectorised = self._pragmas(loop, is_nested=bool(outer))
        pointers = (f"{TYPES[v.dtype]}* __restrict {name}" for v, name in self.pointers.items())
        parameters = ", ".join(["int threads", "const double* numbers", *pointers])
        innermost = [*self._before, vectorised, inner + " {", *self._body, "}", *self._after]
        self.text = "\n".join(
            [f"({parameters}) {{", *self._first, threaded, *outer, "{", *innermost, "}}"]
        )

    def _pragmas(self, loop: Loop, is_nested: bool) -> tuple[str, str]:
        """Return the lines that go before the outer loops, and before the innermost one."""
        reductions = {a.reduction for a in loop.assignments if not self._strides[a.out][-1]}
        # OpenMP's own max and min would drop a NaN, so such a loop stays scalar.
        simd = "" if reductions & {"max", "min"} else f"#pragma omp simd {' '.join(self._clauses)}"
        is_apart = all(self._strides[view][0] for view in loop.writes)  # no two threads share a sum
        if not is_apart or math.prod(self._sizes) < _ELEMENTS_FOR_THREADS:
            return "", simd
        if is_nested:
            return "#pragma omp parallel for num_threads(threads)", simd
        # With fixed chunks, the same elements fall outside the vectors for any number of threads.
        return "", "#pragma omp parallel for simd schedule(static, 16384) num_threads(threads)"

    def _for(self, dim: int) -> str:
        return f"for (long i{dim} = 0; i{dim} < {self._sizes[dim]}; i{dim}++)"

    def _add(self, assignment: Assignment) -> None:
        kind, out = TYPES[assignment.dtype], assignment.out
        names = {name: f"{kind}({self._read(x, kind)})" for name, x in assignment.operands.items()}
        names["T"] = kind
        formula = re.sub(r"\w+", lambda word: names.get(word[0], word[0]), assignment.formula)
        value = self._define(out.dtype, f"bool({formula})" if out.dtype == torch.bool else formula)
        if assignment.reduction:
            self._accumulate(out, assignment.reduction, value)
        else:
            self._values[out] = value

    def _accumulate(self, out: View, reduction: str, value: str) -> None:
        kind, element = TYPES[out.dtype], self._element(out)
        start = (
            "0"
            if reduction == "sum"
            else f"{'lowest' if reduction == 'max' else 'highest'}<{kind}>"
        )
        step = "{0} += {1};" if reduction == "sum" else f"{{0}} = {reduction}imum({{0}}, {{1}});"
        kept = [d for d, stride in enumerate(self._strides[out]) if stride]
        loops = " ".join(map(self._for, kept))
        self._first.append(f"{loops} {element} = {start};")
        if self._strides[out][-1]:
            self._body.append(step.format(element, value))
        else:  # the innermost loop gathers its part in a register
            self._before.append(f"{kind} all_{value} = {start};")
            self._body.append(step.format(f"all_{value}", value))
            self._after.append(step.format(element, f"all_{value}"))
            self._clauses.append(f"reduction(+:all_{value})")

    def _read(self, operand: View | float, kind: str) -> str:
        if isinstance(operand, View):
            if operand not in self._values:
                self._values[operand] = self._define(operand.dtype, self._element(operand))
            return self._values[operand]
        if not isinstance(operand, float):
            return str(int(operand))
        self._first.append(f"const {kind} c{len(self.numbers)} = numbers[{len(self.numbers)}];")
        self.numbers.append(operand)
        return f"c{len(self.numbers) - 1}"

    def _define(self, dtype: torch.dtype, expression: str) -> str:
        name = f"v{len(self._body)}"
        self._body.append(f"const {TYPES[dtype]} {name} = {expression};")
        return name

    def _element(self, view: View) -> str:
        pointer = self.pointers.setdefault(view, f"p{len(self.pointers)}")
        terms = [f"{stride} * i{d}" for d, stride in enumerate(self._strides[view]) if stride]
        return f"{pointer}[{' + '.join(terms) or 0}]"


def _nest(views: Sequence[View]) -> tuple[list[int], dict[View, list[int]]]:
    """Return the lengths of the nested loops, from the outermost, and each view's strides in them.

    The loops follow the memory. Two dimensions become one where no view has a gap between them.
    """
    dims = [(size, [view.strides[d] for view in views]) for d, size in enumerate(views[0].shape)]
    nest: list[tuple[int, list[int]]] = []
    for size, strides in sorted(dims, key=lambda dim: -max(dim[1])) or [(1, [0] * len(views))]:
        if nest and nest[-1][1] == [size * stride for stride in strides]:
            size *= nest.pop()[0]
        nest.append((size, strides))
    if len(nest) > 1 and nest[-1][0] < _SHORTEST_VECTOR <= nest[-2][0]:
        nest[-2:] = nest[-1], nest[-2]
    return [size for size, _ in nest], {v: [s[i] for _, s in nest] for i, v in enumerate(views)}
