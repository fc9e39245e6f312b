"""Converts a policy into the bytes of a TorchScript, torch.export or ONNX file.

Each file is built in memory, because torch's own writers abort the process when the disk is full.
The functions take the policy, example inputs by name, and text notes to store in the file.
"""

import io
from collections.abc import Callable, Mapping
from typing import Any

import torch
from torch import Tensor, nn

from d3rl.core.notices import first_line
from d3rl.core.randomness import RandomStreams
from d3rl.dataset.table_schema import TableSchema

Inputs = Mapping[str, Tensor]

_OPSET_WITH_TEXT = 20
_ADVICE = "A network must not branch on values in Python, and must write x.shape[0] for len(x)."


def as_torchscript(policy: nn.Module, inputs: Inputs, notes: dict[str, str]) -> bytes:
    """Return a .pt file of the traced policy, after checking the trace on other inputs."""
    arrays, content = tuple(inputs.values()), io.BytesIO()
    traced = torch.jit.trace(policy, arrays, check_trace=False)
    # A trace silently fixes each branch and batch size that Python code saw, so try others.
    for others in ([torch.cat([x.flip(0), x[:2]]) for x in arrays], [x[:1] for x in arrays]):
        if not _agree(policy, traced, others):
            raise ValueError(f"The trace differs from the policy on new inputs. {_ADVICE}")
    torch.jit.save(traced, content, notes)
    return content.getvalue()


def as_program(policy: nn.Module, inputs: Inputs, notes: dict[str, str]) -> bytes:
    """Return a .pt2 file of the policy, made by ``torch.export``."""
    content = io.BytesIO()
    torch.export.save(_program(policy, inputs), content, extra_files=notes)
    return content.getvalue()


def as_onnx(
    policy: nn.Module, inputs: Inputs, notes: dict[str, str], table: TableSchema | None = None
) -> bytes:
    """Return an ONNX file of the policy, with the ``notes`` as its metadata.

    With a ``table``, the file takes that table's raw columns and gives its labels.
    """
    program, names = _program(policy, inputs), list(inputs)
    options: Any = {"opset_version": _OPSET_WITH_TEXT if table else None, "verbose": False}
    model = torch.onnx.export(program, input_names=names, output_names=["output_0"], **options)
    proto = model.model_proto  # type: ignore[union-attr]
    if table is not None:
        from d3rl.export.raw_columns import with_raw_columns  # it imports onnx

        proto = with_raw_columns(proto, table)
    for key, value in notes.items():
        proto.metadata_props.add(key=key, value=value)
    return bytes(proto.SerializeToString())


FORMATS: dict[str, Callable[[nn.Module, Inputs, dict[str, str]], bytes]] = {
    ".onnx": as_onnx,
    ".pt": as_torchscript,
    ".pt2": as_program,
}


def _program(policy: nn.Module, inputs: Inputs) -> torch.export.ExportedProgram:
    """Export ``policy`` with a batch size that may vary."""
    rows = torch.export.Dim("rows", min=1)
    shapes = (tuple({0: rows} for _ in inputs),)
    try:
        return torch.export.export(policy, tuple(inputs.values()), dynamic_shapes=shapes)
    except (RuntimeError, ValueError) as error:
        raise ValueError(
            f"The policy cannot be exported. {_ADVICE} torch says: {first_line(error)}"
        ) from error


def _agree(a: Callable[..., Tensor], b: Callable[..., Tensor], arrays: list[Tensor]) -> bool:
    """Return whether ``a`` and ``b`` give the same output on ``arrays``, with the same seed."""
    outputs = []
    for function in (a, b):
        try:
            with RandomStreams(str(arrays[0].device), seed=0).torch("comparison"):
                outputs.append(function(*arrays))
        except RuntimeError:
            return False
    first, second = outputs
    return first.shape == second.shape and torch.allclose(first, second, rtol=1e-3, atol=1e-4)
