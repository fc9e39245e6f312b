"""Wraps an ONNX policy in its table's encoding, so that it takes raw columns and gives labels."""

from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np
from onnx import compose, helper

from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.table_schema import TableSchema
from d3rl.dataset.tabular.calendar import DAY, FIRST_WEEKDAY
from d3rl.dataset.tabular.features import Number, Text, Time
from d3rl.dataset.validation import FLOAT32_MAX
from d3rl.export import onnx_dates
from d3rl.export.onnx_graph import (
    BOOL,
    DOUBLE,
    FLOAT,
    INT,
    ML_DOMAIN,
    ML_VERSION,
    TEXT,
    Graph,
    Value,
)

_PREFIX = "policy/"  # keeps the names inside the policy apart from those of the columns
_EMPTY = ("", "nan", "None", "<NA>", "NaT")  # what str() gives for a missing cell
_FLAGS = {
    spelling: value
    for value, words in enumerate(("false no 0 0.0", "true yes 1 1.0"))
    for word in words.split()
    for spelling in (word, word.title(), word.upper())
}


def with_raw_columns(model: Any, table: TableSchema) -> Any:
    """Return ``model``, whose first input is the encoded observation, with the table's columns."""
    model = compose.add_prefix(model, _PREFIX)
    policy, graph = model.graph, Graph()
    observations, *others = policy.input
    history = [axis.dim_value for axis in observations.type.tensor_type.shape.dim][1:-1]
    columns = _Columns(graph, ["rows", *history], table.options.get("dates"))
    pairs = [getattr(columns, feature.kind)(feature) for feature in table.features]
    encoded, unusual = zip(*pairs or [columns.nothing()], strict=True)
    width = max(len(table.names()["feature_names"]), 1)
    _name(graph.concat(encoded).reshape(-1, *history, width), observations.name)
    for other in others:
        name = other.name.removeprefix(_PREFIX)
        if name == ACTION_MASK and table.masks:
            _name(columns.mask(table.masks), other.name)
        else:  # a transformer's earlier steps, or a mask that the table did not have
            _name(
                _same_input(graph, other, name if name == ACTION_MASK else f"history.{name}"),
                other.name,
            )

    graph.nodes += policy.node
    outputs, shape = dict(_outputs(graph, policy.output[0], table)), [*history, len(unusual)]
    outputs["unusual"] = graph.concat(unusual).reshape(-1, *shape), ["rows", *shape]
    taken, declared = {entry.name for entry in graph.inputs}, []
    for name, (value, shape) in outputs.items():
        name += "_" * (name in taken)
        _name(value, name)
        declared.append(helper.make_tensor_value_info(name, value.kind, shape))
    constants = [*policy.initializer, *graph.constants]
    policy.CopyFrom(helper.make_graph(graph.nodes, "policy", graph.inputs, declared, constants))
    model.opset_import.append(helper.make_opsetid(ML_DOMAIN, ML_VERSION))
    return model


class _Columns:
    """Adds each column as an input. A feature gives its numbers (B, parts), and (B, 1) flags for
    the cells that are unusual. The methods mirror those of ``Number``, ``Text`` and ``Time``.
    """

    def __init__(self, graph: Graph, shape: list[Any], date_order: str | None) -> None:
        self._graph, self._shape, self._date_order = graph, shape, date_order

    def number(self, feature: Number) -> tuple[Value, Value]:
        values = self._numbers(feature)
        is_far = (values < (feature.low or -FLOAT32_MAX)) | (values > (feature.high or FLOAT32_MAX))
        missing = values.is_nan() | is_far
        filled = values.unless(missing, feature.fill or np.nan)
        if not feature.marks_empty:
            return filled, missing.any()
        return self._graph.concat([filled, missing.any().cast(FLOAT)]), is_far.any()

    def text(self, feature: Text) -> tuple[Value, Value]:
        cells = self._input(feature.name, TEXT)
        known = {word: i for i, word in enumerate(feature.categories) if word is not None}
        spelled = {spelling: i for word, i in known.items() for spelling in _spellings(word)}
        index = cells.look_up(spelled | known, -1)
        flags = [index.equals(np.arange(len(feature.categories)))] if feature.categories else []
        texts = cells.unless(cells.look_up(dict.fromkeys({*_EMPTY} - {*known}, 1), 0) > 0, "")
        for prefix in feature.prefixes or ():
            flags.append(texts.matches(f"{_escaped(prefix)}.*") if prefix else index < -1)
        is_new = index < (0 if feature.prefixes is None else -1)
        return self._graph.concat(flags or [index.take([], axis=1) < 0]).cast(FLOAT), is_new

    def time(self, feature: Time) -> tuple[Value, Value]:
        kind, nothing = (DOUBLE, np.nan) if feature.per_second else (TEXT, "")
        cells = self._input(feature.name, kind)
        shape = ["rows or 1", *["steps or 1"] * len(self._shape[1:])]
        default = np.full([1] * len(shape), nothing, object)
        earlier = self._graph.input(f"previous.{feature.name}", kind, shape, default).reshape(-1, 1)
        if feature.per_second:
            now, before = cells / feature.per_second, earlier / feature.per_second
            is_empty = cells.is_nan()
        else:
            now, before = (onnx_dates.seconds(x, self._date_order) for x in (cells, earlier))
            is_empty = cells.look_up(dict.fromkeys(_EMPTY, 1), 0) > 0
        missing, days, interval = now.is_nan(), (now / DAY).floor(), now - before
        angle = ((now - days * DAY) * (2 * np.pi / DAY)).cast(FLOAT)
        weekday = (days + FIRST_WEEKDAY) - ((days + FIRST_WEEKDAY) / 7).floor() * 7
        interval = interval.unless(interval.is_nan(), feature.fill)
        parts = [
            *(angle.apply(wave).unless(missing, 0) for wave in ("Sin", "Cos")),
            weekday.equals(np.arange(7)).cast(FLOAT),
            (interval.unless(interval < 0, 0) + 1).apply("Log").cast(FLOAT),
            *[missing.cast(FLOAT)] * feature.marks_empty,
        ]
        return self._graph.concat(parts), missing & ~is_empty if feature.marks_empty else missing

    def nothing(self) -> tuple[Value, Value]:
        """Return the one row of a policy that observes nothing."""
        return self._graph.constant([[0]], FLOAT), self._graph.constant([[False]], BOOL)

    def mask(self, columns: Sequence[Number | Text]) -> Value:
        """Return the action mask (B, A), from flags or from text such as ``a|b``."""
        parts = []
        for column in columns:
            if isinstance(column, Number):
                parts.append(self._numbers(column).equals(1))
                continue
            cells = self._input(column.name, TEXT)
            for label in map(str, column.categories):
                escaped = _escaped(label)
                parts.append(cells.matches(rf"(.*[|;])?\s*{escaped}\s*([|;].*)?"))
        return self._graph.concat(parts).cast(FLOAT)

    def _numbers(self, feature: Number) -> Value:
        if feature.is_flag:  # any other word is far outside the logs
            return self._input(feature.name, TEXT).look_up(
                _FLAGS | dict.fromkeys(_EMPTY, np.nan), np.inf
            )
        return self._input(feature.name, FLOAT, feature.width)

    def _input(self, name: str, kind: int, width: int | None = None) -> Value:
        if all(entry.name != name for entry in self._graph.inputs):  # a mask may be observed too
            self._graph.input(name, kind, [*self._shape, *([width] if width else [])])
        return Value(self._graph, name, kind).reshape(-1, width or 1)


def _escaped(text: str) -> str:
    return "".join(rf"\x{{{ord(letter):x}}}" for letter in text)


def _spellings(word: str) -> Sequence[str]:
    """Return the other texts that ``str`` gives for a cell that the table reader calls ``word``."""
    if word in ("true", "false"):
        return word.title(), word.upper()
    return (
        _EMPTY if not word else [f"{word}.0", f"{word}.00"] if word.lstrip("-").isdecimal() else []
    )


def _outputs(
    graph: Graph, output: Any, table: TableSchema
) -> Iterator[tuple[str, tuple[Value, list[Any]]]]:
    """Yield the name, the value and the shape of each action column, then of a discrete index."""
    axes = output.type.tensor_type.shape.dim
    shape: list[Any] = [axis.dim_value or "rows" for axis in axes]
    if table.labels is None:
        actions, start = Value(graph, output.name, FLOAT), 0
        for column in table.actions:
            places = start + np.arange(column.width) if column.width else start
            yield column.name, (actions.take(places, axis=-1), [*shape[:-1], *np.shape(places)])
            start += column.width or 1
        return
    index = Value(graph, output.name, INT)
    # Where a mask allows nothing the index is -1, which must fail and not give the last label.
    checked = index.unless(index < 0, len(table.labels))
    for column, labels in zip(table.actions, zip(*table.labels, strict=True), strict=True):
        types = set(map(type, labels))
        kind = (
            BOOL if types == {bool} else INT if types == {int} else TEXT if str in types else DOUBLE
        )
        values = graph.constant([*map(str, labels)] if kind == TEXT else labels, kind)
        yield column.name, (values.take(checked, axis=0), shape)
    yield "action_index", (index, shape)


def _same_input(graph: Graph, declared: Any, name: str) -> Value:
    tensor = declared.type.tensor_type
    return graph.input(
        name, tensor.elem_type, [axis.dim_value or "rows" for axis in tensor.shape.dim]
    )


def _name(value: Value, name: str) -> None:
    value.graph.nodes.append(helper.make_node("Identity", [value.name], [name]))
