"""Writing an ONNX graph as Python expressions."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from onnx import TensorProto, helper, numpy_helper

TEXT, FLOAT, DOUBLE = TensorProto.STRING, TensorProto.FLOAT, TensorProto.DOUBLE
INT, BOOL = TensorProto.INT64, TensorProto.BOOL
ML_DOMAIN, ML_VERSION = "ai.onnx.ml", 2
_TO_BOOL = {"And", "Or", "Not", "Equal", "Less", "Greater", "IsNaN", "RegexFullMatch"}


@dataclass
class Graph:
    """The parts of a graph that is being written."""

    inputs: list[Any] = field(default_factory=list)
    nodes: list[Any] = field(default_factory=list)
    constants: list[Any] = field(default_factory=list)

    def input(
        self, name: str, kind: int, shape: Sequence[int | str], default: Any = None
    ) -> "Value":
        """Add an input. The caller may leave out one that has a ``default``."""
        self.inputs.append(helper.make_tensor_value_info(name, kind, shape))
        if default is not None:
            self.constants.append(numpy_helper.from_array(_array(default, kind), name))
        return Value(self, name, kind)

    def constant(self, values: Any, kind: int) -> "Value":
        name = f"table/constant {len(self.constants)}"
        self.constants.append(numpy_helper.from_array(_array(values, kind), name))
        return Value(self, name, kind)

    def concat(self, columns: Sequence["Value"]) -> "Value":
        """Join matrices (B, ...) side by side."""
        return columns[0].apply("Concat", *columns[1:], axis=1)


def _unary(operator: str) -> Callable[["Value"], "Value"]:
    return lambda value: value.apply(operator)


def _binary(operator: str) -> Callable[["Value", Any], "Value"]:
    return lambda value, other: value.apply(operator, other)


@dataclass(frozen=True)
class Value:
    """A tensor of a graph. A plain operand becomes a constant of the same type."""

    graph: Graph
    name: str
    kind: int

    def apply(
        self, operator: str, *others: Any, to: int | None = None, **attributes: Any
    ) -> "Value":
        """Add a node whose first input is this value. ``to`` is the type of its result."""
        inputs = [self.name, *(self._like(other).name for other in others)]
        name = f"table/{operator} {len(self.graph.nodes)}"
        outputs = [name, f"{name} counts"] if operator == "StringSplit" else [name]
        attributes |= {"to": to} if operator == "Cast" else {}
        self.graph.nodes.append(helper.make_node(operator, inputs, outputs, **attributes))
        return Value(self.graph, name, BOOL if operator in _TO_BOOL else to or self.kind)

    __add__, __sub__, __mul__, __truediv__ = map(_binary, ("Add", "Sub", "Mul", "Div"))
    __and__, __or__, __lt__, __gt__, equals = map(
        _binary, ("And", "Or", "Less", "Greater", "Equal")
    )
    __invert__, is_nan, floor = map(_unary, ("Not", "IsNaN", "Floor"))

    def cast(self, kind: int) -> "Value":
        return self.apply("Cast", to=kind)

    def reshape(self, *shape: int) -> "Value":
        """Return the value in another shape, where 0 keeps an axis and -1 takes the rest."""
        return self.apply("Reshape", self.graph.constant(shape, INT))

    def take(self, indices: Any, axis: int) -> "Value":
        indices = indices if isinstance(indices, Value) else self.graph.constant(indices, INT)
        return self.apply("Gather", indices, axis=axis)

    def sum(self) -> "Value":
        """Return the sums (B, 1) of the rows of a matrix."""
        return self.apply("ReduceSum", self.graph.constant([1], INT))

    def any(self) -> "Value":
        """Return (B, 1), whether each row of a boolean matrix has a true element."""
        return self.cast(FLOAT).sum() > 0

    def unless(self, condition: "Value", other: Any) -> "Value":
        """Return ``other`` where ``condition`` is true, and this value elsewhere."""
        return condition.apply("Where", self._like(other), self, to=self.kind)

    def matches(self, pattern: str) -> "Value":
        """Return whether each whole text matches a regular expression."""
        return self.apply("RegexFullMatch", pattern=f"(?s){pattern}")

    def split(self, delimiter: str) -> "Value":
        """Return the pieces of the texts (B, K) as (B, more). Shorter rows get empty texts."""
        return self.apply("StringSplit", delimiter=delimiter).reshape(0, -1)

    def look_up(self, table: Mapping[str, float], default: float) -> "Value":
        """Return the float32 that ``table`` has for each text."""
        table = table or {"": default}  # ONNX refuses an empty one
        entries: Any = {"keys_strings": [*table], "values_floats": [*map(float, table.values())]}
        entries |= {"default_float": float(default), "domain": ML_DOMAIN}
        return self.apply("LabelEncoder", to=FLOAT, **entries)

    def _like(self, other: Any) -> "Value":
        return other if isinstance(other, Value) else self.graph.constant(other, self.kind)


def _array(values: Any, kind: int) -> Any:
    return np.array(values, helper.tensor_dtype_to_np_dtype(kind))
