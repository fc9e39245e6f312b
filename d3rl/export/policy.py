"""A function of tensors as a module, which any of the formats can record."""

from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.core.files import atomic_path
from d3rl.core.randomness import preserved_torch_generators
from d3rl.export.formats import FORMATS
from d3rl.types import PathLike, Shape

_EXAMPLE_ROWS = 3  # a tracer would take 0 or 1 for a fixed size


class Policy(nn.Module):
    """``function``, with the ``networks`` that it calls as the module's own."""

    def __init__(self, function: Callable[..., Tensor], networks: Mapping[str, nn.Module]) -> None:
        super().__init__()
        self._function = function
        # The suffix keeps a name such as "values" apart from the methods of a ModuleDict.
        self.networks = nn.ModuleDict({f"{name}_": net for name, net in networks.items()})

    def forward(self, *arrays: Tensor) -> Tensor:
        # TorchScript does not check types, so images may come as they are.
        return self._function(*(x if x.dtype == torch.long else x.float() for x in arrays))


def example(shape: Shape, device: str) -> Any:
    """A few made-up rows of ``shape``."""
    generator = torch.Generator().manual_seed(0)
    return trees.map_shape(
        lambda row: torch.rand(_EXAMPLE_ROWS, *row, generator=generator).to(device), shape
    )


def save(
    path: PathLike,
    function: Callable[..., Tensor],
    inputs: Mapping[str, Tensor],
    networks: Mapping[str, nn.Module],
    notes: Mapping[str, str],
) -> None:
    """Record ``function(*inputs.values())``, for any length of their first axis, and the ``notes``.

    Only the networks that it uses are stored. Nothing about them, or any generator, changes.
    """
    suffix = Path(path).suffix.lower()
    if suffix not in FORMATS:
        raise ValueError(
            f"Cannot export to {path}. End the name in .onnx, .pt (TorchScript) or .pt2."
        )
    arrays = tuple(inputs.values())
    with (
        atomic_path(path) as temporary,
        preserved_torch_generators(arrays[0].device),
        _frozen(nn.ModuleList(networks.values())),
    ):
        policy = Policy(function, _used(function, arrays, networks)).eval()
        temporary.write_bytes(FORMATS[suffix](policy, inputs, dict(notes)))


@contextmanager
def _frozen(networks: nn.Module) -> Iterator[None]:
    trained = [parameter for parameter in networks.parameters() if parameter.requires_grad]
    networks.requires_grad_(False)
    try:
        yield
    finally:
        for parameter in trained:
            parameter.requires_grad_(True)


def _used(
    function: Callable[..., Tensor], arrays: tuple[Tensor, ...], networks: Mapping[str, nn.Module]
) -> dict[str, nn.Module]:
    called: set[nn.Module] = set()
    with ExitStack() as hooks:
        for layer in nn.ModuleList(networks.values()).modules():
            hooks.enter_context(layer.register_forward_pre_hook(lambda m, _: called.add(m)))
        function(*arrays)
    return {name: net for name, net in networks.items() if not called.isdisjoint(net.modules())}
