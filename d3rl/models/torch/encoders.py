"""Encoders turn observations, and perhaps actions, into features."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from functools import partial
from typing import Any, NamedTuple, TypeGuard, cast

import torch
from torch import Tensor, nn

from d3rl.core import trees
from d3rl.types import Shape, TorchObservation


class Encoder(nn.Module, ABC):
    """Observations (B, ...) -> features (B, F)."""

    @abstractmethod
    def forward(self, x: TorchObservation) -> Tensor: ...


class EncoderWithAction(nn.Module, ABC):
    """Observations (B, ...) and actions (B, A) -> features (B, F)."""

    @abstractmethod
    def forward(self, x: TorchObservation, action: Tensor) -> Tensor: ...


class ActionInput(NamedTuple):
    """The action that an encoder takes; a size of 0 means none."""

    size: int = 0
    discrete: bool = False


class StagedEncoder(Encoder, EncoderWithAction):
    """The built-in encoders: perceive the observation, append the action, then mix.

    Given M actions (B, M, A) in each state, it perceives each state once, and gives B * M rows.
    """

    def __init__(self, action: ActionInput) -> None:
        super().__init__()
        self._action = action

    @abstractmethod
    def perceive(self, x: TorchObservation) -> Tensor: ...

    @property
    @abstractmethod
    def mix(self) -> nn.Module: ...

    def forward(self, x: TorchObservation, action: Tensor | None = None) -> Tensor:
        return self.combine(self.perceive(x), action)

    def combine(self, features: Tensor, action: Tensor | None) -> Tensor:
        if action is not None:
            if self._action.discrete:
                action = nn.functional.one_hot(action.flatten().long(), self._action.size)
            if action.dim() == 3 and _starts_linearly(self.mix):
                return _mix_each(self.mix, features, action)
            if action.dim() == 3:
                features, action = repeat_rows(features, action.shape[1]), action.flatten(0, 1)
            features = torch.cat([features, action], dim=1)
        mixed: Tensor = self.mix(features)
        return mixed


class VectorEncoder(StagedEncoder):
    """``layers`` over all arrays, flattened and joined, each after its own encoder if given."""

    def __init__(
        self, layers: nn.Sequential, action: ActionInput, parts: Sequence[nn.Module] = ()
    ) -> None:
        super().__init__(action)
        self._parts = nn.ModuleList(parts) if parts else None
        self._layers = layers

    def perceive(self, x: TorchObservation) -> Tensor:
        arrays: list[Tensor] = trees.leaves(x)
        if self._parts is not None:
            arrays = [encode(array) for encode, array in zip(self._parts, arrays, strict=True)]
        return flat(arrays)

    @property
    def mix(self) -> nn.Module:
        return self._layers


class PixelEncoder(StagedEncoder):
    """Convolutions over one image, then dense layers."""

    def __init__(self, cnn: nn.Sequential, last: nn.Sequential, action: ActionInput) -> None:
        super().__init__(action)
        self._cnn_layers, self._last_layers = cnn, last

    def perceive(self, x: TorchObservation) -> Tensor:
        maps: Tensor = self._cnn_layers(_channels_last(x))
        return maps.flatten(1)

    @property
    def mix(self) -> nn.Module:
        return self._last_layers


def _starts_linearly(mix: nn.Module) -> TypeGuard[nn.Sequential]:
    """Whether its first layer can be taken apart without anything being skipped."""
    if type(mix) is not nn.Sequential or len(mix) == 0 or type(mix[0]) is not nn.Linear:
        return False
    return not any(part._forward_hooks or part._forward_pre_hooks for part in (mix, mix[0]))


def _mix_each(mix: nn.Sequential, features: Tensor, actions: Tensor) -> Tensor:
    """The states' share of the first layer is worked out once, and not for each of M actions."""
    first, *rest = cast(Any, mix)
    of_states, of_actions = first.weight.tensor_split([first.in_features - actions.shape[2]], 1)
    shared = nn.functional.linear(features, of_states, first.bias)
    x: Tensor = nn.functional.linear(actions.flatten(0, 1), of_actions)
    x = (x.unflatten(0, (-1, actions.shape[1])) + shared[:, None]).flatten(0, 1)
    for layer in rest:
        x = layer(x)
    return x


def _channels_last(images: Any) -> Tensor:
    """The layout in which convolutions are quickest."""
    arranged: Tensor = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    return arranged


def flat(x: Any) -> Tensor:
    """All the tensors (B, ...) of a tree, flattened and joined as (B, F)."""
    rows: list[Tensor] = [part.flatten(1) for part in trees.leaves(x)]
    return rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)


def repeat_rows(x: Tensor, times: int) -> Tensor:
    """(B, ...) -> (B * times, ...), with the copies of each row together."""
    return x.unsqueeze(1).expand(-1, times, *x.shape[1:]).flatten(0, 1)


def pair_up(encoder: object, x: TorchObservation, actions: Tensor) -> tuple[Any, Tensor]:
    """The inputs for which ``encoder`` gives a row for each action, (B, A) or (B, M, A)."""
    if actions.dim() == 2 or isinstance(encoder, StagedEncoder):
        return x, actions
    return trees.apply(lambda part: repeat_rows(part, actions.shape[1]), x), actions.flatten(0, 1)


def in_states(encoder: nn.Module, x: TorchObservation) -> Callable[[Tensor], Tensor]:
    """``encoder`` as a function of the actions alone. A built-in one perceives ``x`` only once."""
    if type(encoder).forward is StagedEncoder.forward and isinstance(encoder, StagedEncoder):
        return partial(encoder.combine, encoder.perceive(x))
    return partial(encoder, x)


@contextmanager
def outputs_of(module: nn.Module) -> Iterator[list[Tensor]]:
    """Collect what ``module`` returns while a larger network runs."""
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda _, __, output: outputs.append(output)):
        yield outputs


def feature_size(
    encoder: nn.Module, observation_shape: Shape, action_size: int = 0, device: str = "cpu"
) -> int:
    """The number of values that ``encoder`` gives for one row, found by running it."""
    inputs: list[Any] = [trees.map_shape(lambda shape: torch.zeros(2, *shape), observation_shape)]
    if action_size:
        inputs.append(torch.zeros(2, action_size))
    inputs = trees.apply(lambda tensor: tensor.to(device), inputs)
    with torch.no_grad():
        features: Tensor = encoder.eval()(*inputs)
    encoder.train()
    return features[0].numel()
