"""The layers that encoders are made of."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from itertools import pairwise
from typing import Annotated

from torch import Tensor, nn

from d3rl.core.rules import one_of
from d3rl.models import budget


class GEGLU(nn.Module):
    """Gates one half of the features with the other: (..., 2F) -> (..., F)."""

    def forward(self, x: Tensor) -> Tensor:
        values, gates = x.chunk(2, dim=-1)
        return values * nn.functional.gelu(gates)


ACTIVATIONS: dict[str, Callable[[], nn.Module]] = {
    # ReLU works in place, as the preceding layers' gradients never need their output.
    "relu": partial(nn.ReLU, inplace=True),
    "gelu": nn.GELU,
    "tanh": nn.Tanh,
    "swish": nn.SiLU,
    "geglu": GEGLU,
    "none": nn.Identity,
}
Activation = Annotated[str, one_of(*ACTIVATIONS)]


@dataclass(frozen=True)
class LayerStyle:
    """Builds stacks of layers, and describes what follows each linear layer or convolution.

    The order is activation, batch normalisation, layer normalisation, dropout. ``norm_first`` moves
    the layer normalisation before the activation.
    """

    activation: str = "relu"
    use_batch_norm: bool = False
    use_layer_norm: bool = False
    dropout_rate: float | None = None
    exclude_last_activation: bool = False
    last_activation: str | None = None
    norm_first: bool = False

    def dense(self, width: int, hidden_units: Sequence[int]) -> nn.Sequential:
        """Return an MLP with ``width`` inputs, and a layer for each of ``hidden_units``."""
        budget.expect(sum(a * b for a, b in pairwise(hidden_units)))
        layers = nn.Sequential()
        for i, units in enumerate(hidden_units):
            activation: str | None = self.activation
            if i == len(hidden_units) - 1:
                last = self.last_activation or activation
                activation = None if self.exclude_last_activation else last
            layers.append(nn.Linear(width, units))
            width = self._finish(layers, units, activation)
        return layers

    def convolutions(self, channels: int, filters: Sequence[Sequence[int]]) -> nn.Sequential:
        """Return a CNN with a layer for each (channels, kernel size, stride) in ``filters``."""
        layers = nn.Sequential()
        for out, kernel, stride in filters:
            layers.append(nn.Conv2d(channels, out, kernel, stride))
            channels = self._finish(layers, out, self.activation)
        return layers

    def _finish(self, layers: nn.Sequential, width: int, activation: str | None) -> int:
        """Append what follows the last weight layer to ``layers``, and return the new width."""
        is_dense = isinstance(layers[-1], nn.Linear)
        if self.use_layer_norm and self.norm_first:
            layers.append(nn.LayerNorm(width))
        if activation is not None:
            layers.append(ACTIVATIONS[activation]())
        width = width // 2 if activation == "geglu" else width
        if self.use_batch_norm:
            layers.append(nn.BatchNorm1d(width) if is_dense else nn.BatchNorm2d(width))
        if self.use_layer_norm and not self.norm_first:
            layers.append(nn.LayerNorm(width))
        if self.dropout_rate is not None:
            layers.append((nn.Dropout if is_dense else nn.Dropout2d)(self.dropout_rate))
        return width


class ResidualBlock(nn.Module):
    """The residual block of the SimBa architecture: x + MLP(LayerNorm(x))."""

    def __init__(self, width: int, hidden_size: int) -> None:
        super().__init__()
        self._layers = nn.Sequential(
            nn.LayerNorm(width),
            nn.Linear(width, hidden_size),
            nn.ReLU(),
            nn.Linear(hidden_size, width),
        )

    def forward(self, x: Tensor) -> Tensor:
        residual: Tensor = self._layers(x)
        return x + residual
