"""Wraps a function of tensors as a torch module, and saves it in the format of the file's name."""

import logging
import warnings
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.core.extras import require
from d3rl.core.files import atomic_path
from d3rl.core.randomness import preserved_torch_generators
from d3rl.dataset.table_schema import TableSchema
from d3rl.export.formats import FORMATS, as_onnx
from d3rl.types import PathLike, Shape

_EXAMPLE_ROWS = 3  # with 0 or 1 rows, a tracer would treat the batch size as fixed


class Policy(nn.Module):
    """A module that calls ``function``, and owns the ``networks`` so that they are exported too."""

    def __init__(self, function: Callable[..., Tensor], networks: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self._function = function
        # The suffix stops a name such as "values" from clashing with a method of ModuleDict.
        self.networks = nn.ModuleDict({f"{name}_": net for name, net in networks.items()})

    def forward(self, *arrays: Tensor) -> Tensor:
        # TorchScript does not check dtypes, so a caller may pass uint8 images unconverted.
        return self._function(*(x if x.dtype == torch.long else x.float() for x in arrays))


def example(shape: Shape, device: str) -> Any:
    """Return a small batch of random inputs whose rows have ``shape``, for tracing."""
    generator = torch.Generator().manual_seed(0)
    return trees.map_shape(
        lambda row: torch.rand(_EXAMPLE_ROWS, *row, generator=generator).to(device), shape
    )


def check_format(path: PathLike) -> str:
    """Return the suffix of ``path``. Raise unless it names a format that can be written here."""
    if (suffix := Path(path).suffix.lower()) not in FORMATS:
        raise ValueError(
            f"Cannot export to {path}. End the name in .onnx, .pt (TorchScript) or .pt2."
        )
    if suffix == ".onnx":
        require("onnxscript", "export")
    if suffix == ".pt" and not hasattr(torch.jit, "trace"):
        raise ValueError(
            f"torch {torch.__version__} has no TorchScript any more. End the name in .pt2 or .onnx,"
            " or install torch 2.13 to write a .pt file."
        )
    return suffix


def save(
    path: PathLike,
    function: Callable[..., Tensor],
    inputs: Mapping[str, Tensor],
    networks: Mapping[str, nn.Module],
    notes: Mapping[str, str],
    table: TableSchema | None = None,
) -> None:
    """Write ``function(*inputs.values())`` to ``path``, as a policy for any batch size.

    Saving changes neither the networks nor any random number generator.

    Args:
        path: The file to write. Its suffix chooses the format: .onnx, .pt or .pt2.
        function: The policy, which takes tensors and returns one tensor.
        inputs: Example inputs by name. The first axis of each is the batch.
        networks: The model's networks by name. Only those that ``function`` calls are stored.
        notes: Text to store in the file, by key.
        table: For an ONNX file, the encoding whose raw columns replace the first input.
    """
    suffix, arrays = check_format(path), tuple(inputs.values())
    with atomic_path(path) as temporary, preserved_torch_generators(arrays[0].device):
        policy = Policy(function, _used(function, arrays, networks)).eval()
        with _exporting(networks):
            write = FORMATS[suffix] if table is None else partial(as_onnx, table=table)
            temporary.write_bytes(write(policy, inputs, dict(notes)))


@contextmanager
def _exporting(networks: Mapping[str, nn.Module]) -> Iterator[None]:
    """Freeze ``networks`` and silence the exporters, until the block ends.

    The exporters warn about their own deprecations and optional packages.
    """
    logger = logging.getLogger("torch.onnx")
    with warnings.catch_warnings(), ExitStack() as undo:
        warnings.simplefilter("ignore")
        undo.callback(logger.setLevel, logger.level)
        logger.setLevel(logging.ERROR)
        for parameter in nn.ModuleList(networks.values()).parameters():
            undo.callback(parameter.requires_grad_, parameter.requires_grad)
            parameter.requires_grad_(False)
        yield


def _used(
    function: Callable[..., Tensor], arrays: tuple[Tensor, ...], networks: Mapping[str, nn.Module]
) -> dict[str, nn.Module]:
    """Return the ``networks`` of which any layer runs when ``function`` is called on ``arrays``."""
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for layer in nn.ModuleList(networks.values()).modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: called.add(m)))
        function(*arrays)
    return {name: net for name, net in networks.items() if not called.isdisjoint(net.modules())}
