"""Encoders, which turn observations, and for some networks also actions, into features."""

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
    """The base class of encoders that map observations (B, ...) to features (B, F)."""

    @abstractmethod
    def forward(self, x: TorchObservation) -> Tensor: ...


class EncoderWithAction(nn.Module, ABC):
    """The base class of encoders that map observations and actions (B, A) to features (B, F)."""

    @abstractmethod
    def forward(self, x: TorchObservation, action: Tensor) -> Tensor: ...


class ActionInput(NamedTuple):
    """Describes the action that an encoder takes. A ``size`` of 0 means that it takes none.

    A ``discrete`` action arrives as an index, and the encoder makes it one-hot.
    """

    size: int = 0
    discrete: bool = False


class StagedEncoder(Encoder, EncoderWithAction):
    """The base of the built-in encoders, which work in two stages.

    ``perceive`` encodes the observation alone. The action is then appended, and ``mix`` processes
    both. So with M actions (B, M, A) in each state, the first stage runs only once for each state.
    The output then has B * M rows.
    """

    def __init__(self, action: ActionInput) -> None:
        super().__init__()
        self._action = action

    @abstractmethod
    def perceive(self, x: TorchObservation) -> Tensor:
        """Return the features (B, F) of the observations alone."""

    @property
    @abstractmethod
    def mix(self) -> nn.Module:
        """The layers that come after the action is appended."""

    def forward(self, x: TorchObservation, action: Tensor | None = None) -> Tensor:
        return self.combine(self.perceive(x), action)

    def combine(self, features: Tensor, action: Tensor | None) -> Tensor:
        """Append ``action``, if there is one, to the perceived ``features``, and apply ``mix``."""
        if action is not None:
            if self._action.discrete:
                action = nn.functional.one_hot(action.flatten().long(), self._action.size)
            if action.dim() == 3 and _starts_linearly(self.mix):
                return _mix_each(self.mix, features, action)
            features = torch.cat(pair_up(None, features, action), dim=1)
        mixed: Tensor = self.mix(features)
        return mixed


class VectorEncoder(StagedEncoder):
    """Flattens and joins all arrays of an observation, and applies ``layers`` to the result.

    If ``parts`` is given, each array first goes through its own encoder from that list.
    """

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
    """Applies convolutions to one image (B, C, H, W), and then dense layers."""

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
    """Return whether ``mix`` starts with a linear layer that can be split, skipping no hook."""
    if type(mix) is not nn.Sequential or len(mix) == 0 or type(mix[0]) is not nn.Linear:
        return False
    return not any(part._forward_hooks or part._forward_pre_hooks for part in (mix, mix[0]))


def _mix_each(mix: nn.Sequential, features: Tensor, actions: Tensor) -> Tensor:
    """Apply ``mix`` to each state's ``features`` (B, F) with each of its ``actions`` (B, M, A).

    The first layer's weight is split, so that the part for the state is multiplied only once, and
    not M times. The result has B * M rows.
    """
    first, *rest = cast(Any, mix)
    of_states, of_actions = first.weight.tensor_split([first.in_features - actions.shape[2]], 1)
    shared = nn.functional.linear(features, of_states, first.bias)
    x: Tensor = nn.functional.linear(actions.flatten(0, 1), of_actions)
    x = (x.unflatten(0, (-1, actions.shape[1])) + shared[:, None]).flatten(0, 1)
    for layer in rest:
        x = layer(x)
    return x


def _channels_last(images: Any) -> Tensor:
    """Return ``images`` in the channels-last memory layout, in which convolutions are fastest."""
    arranged: Tensor = images.permute(0, 2, 3, 1).contiguous().permute(0, 3, 1, 2)
    return arranged


def flat(x: Any) -> Tensor:
    """Return all tensors (B, ...) of a tree, flattened and joined as (B, F)."""
    rows: list[Tensor] = [part.flatten(1) for part in trees.leaves(x)]
    return rows[0] if len(rows) == 1 else torch.cat(rows, dim=1)


def repeat_rows(x: Tensor, times: int) -> Tensor:
    """Repeat each row, with its copies next to it: (B, ...) -> (B * times, ...)."""
    return x.unsqueeze(1).expand(-1, times, *x.shape[1:]).flatten(0, 1)


def pair_up(encoder: object, x: TorchObservation, actions: Tensor) -> tuple[Any, Tensor]:
    """Return observations and actions for which ``encoder`` gives one row for each action.

    ``actions`` is (B, A) or (B, M, A). A built-in encoder takes either as it is. For any other
    encoder, or ``None``, each observation is repeated M times, and the actions become (B * M, A).
    """
    if actions.dim() == 2 or isinstance(encoder, StagedEncoder):
        return x, actions
    return trees.apply(lambda part: repeat_rows(part, actions.shape[1]), x), actions.flatten(0, 1)


def in_states(encoder: nn.Module, x: TorchObservation) -> Callable[[Tensor], Tensor]:
    """Return a function that applies ``encoder`` to ``x`` and the actions that it is given.

    A built-in encoder perceives ``x`` only once, however often the function is called.
    """
    if type(encoder).forward is StagedEncoder.forward and isinstance(encoder, StagedEncoder):
        return partial(encoder.combine, encoder.perceive(x))
    return partial(encoder, x)


@contextmanager
def outputs_of(module: nn.Module) -> Iterator[list[Tensor]]:
    """Yield a list that collects the outputs of ``module`` while a larger network runs."""
    outputs: list[Tensor] = []
    with module.register_forward_hook(lambda _, __, output: outputs.append(output)):
        yield outputs


def feature_size(
    encoder: nn.Module, observation_shape: Shape, action_size: int = 0, device: str = "cpu"
) -> int:
    """Return the number of features that ``encoder`` gives for one row, by running it on zeros."""
    x = trees.map_shape(lambda shape: torch.zeros(2, *shape, device=device), observation_shape)
    inputs = (x, torch.zeros(2, action_size, device=device)) if action_size else (x,)
    with torch.no_grad():
        features: Tensor = encoder.eval()(*inputs)
    encoder.train()
    return features[0].numel()
