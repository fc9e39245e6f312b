"""The Decision Transformer's network: a causal transformer over (return, state, action) tokens.

In shapes, B is the batch size, L the number of steps, T the number of tokens, and F the width.
"""

from dataclasses import dataclass

import torch
from torch import Tensor, nn

from d3rl.constants import PositionEncodingType
from d3rl.core import trees
from d3rl.models.budget import repeated
from d3rl.models.torch.layers import ACTIVATIONS
from d3rl.types import TorchObservation

_TOKENS_PER_STEP = 3
_ALL, _STATES = slice(None), slice(1, None, _TOKENS_PER_STEP)
_NORM_EPS = 0.003


@dataclass(frozen=True)
class Architecture:
    """The fields of a transformer's config that shape its network."""

    context_size: int
    max_timestep: int
    num_heads: int
    num_layers: int
    attn_dropout: float
    resid_dropout: float
    embed_dropout: float
    activation_type: str
    position_encoding_type: PositionEncodingType
    embed_activation_type: str = "none"


class Attention(nn.Module):
    """Multi-head self-attention."""

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        self._k, self._q, self._v, self._proj = (nn.Linear(width, width) for _ in range(4))
        self._n_heads = a.num_heads
        self._attn_dropout, self._proj_dropout = map(nn.Dropout, (a.attn_dropout, a.resid_dropout))

    def forward(self, x: Tensor, visible: Tensor, wanted: slice = _ALL) -> Tensor:
        """Return the outputs at the positions ``wanted``, for tokens ``x`` (B, T, F).

        ``visible`` (B, 1, T, T) says which tokens each token may attend to.
        """
        q, k, v = (
            projected.unflatten(2, (self._n_heads, -1)).transpose(1, 2)
            for projected in (self._q(x[:, wanted]), self._k(x), self._v(x))
        )
        rate = self._attn_dropout.p if self.training else 0.0
        heads = nn.functional.scaled_dot_product_attention(q, k, v, visible[:, :, wanted], rate)
        mixed: Tensor = self._proj_dropout(self._proj(heads.transpose(1, 2).flatten(2)))
        return mixed


class MLP(nn.Sequential):
    """The feed-forward part of a block. Its layers run in the order in which they are set."""

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        self._l1 = nn.Linear(width, 4 * width)
        self._activation = ACTIVATIONS[a.activation_type]()
        self._l2 = nn.Linear((2 if a.activation_type == "geglu" else 4) * width, width)
        self._dropout = nn.Dropout(a.resid_dropout)


class Block(nn.Module):
    """A pre-norm transformer block, which returns only the positions ``wanted``."""

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        self._attention, self._mlp = Attention(width, a), MLP(width, a)
        self._layer_norm1, self._layer_norm2 = (nn.LayerNorm(width, _NORM_EPS) for _ in range(2))

    def forward(self, x: Tensor, visible: Tensor, wanted: slice = _ALL) -> Tensor:
        x = x[:, wanted] + self._attention(self._layer_norm1(x), visible, wanted)
        return torch.add(x, self._mlp(self._layer_norm2(x)))


class GPT(nn.Module):
    """A stack of blocks in which each token sees itself and the earlier real tokens."""

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        self._transformer = nn.ModuleList(repeated(lambda: Block(width, a), a.num_layers))
        self._layer_norm = nn.LayerNorm(width, _NORM_EPS)
        self._dropout = nn.Dropout(a.embed_dropout)

    def forward(self, x: Tensor, real: Tensor, wanted: slice = _ALL) -> Tensor:
        """Return the outputs at the positions ``wanted``, for tokens ``x`` (B, T, F).

        ``real`` (B, T) is false for padding. The last block computes only the wanted positions.
        """
        order = torch.arange(x.shape[1], device=x.device)
        earlier, itself = order < order[:, None], order == order[:, None]
        visible = (earlier & real[:, None, None]) | itself
        x = self._dropout(x)
        *blocks, last = self._transformer
        for block in blocks:
            x = block(x, visible)
        normalised: Tensor = self._layer_norm(last(x, visible, wanted))
        return normalised


class StepPositions(nn.Sequential):
    """Embeds each step's time in its episode: (B, L) -> (B, L, F)."""

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        self._embed = nn.Embedding(last_timestep(a.max_timestep) + 1, width)


class WindowPositions(nn.Module):
    """Embeds the window's last time, and adds an embedding of each place: (B, L) -> (B, L, F)."""

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        self._global_position_embedding = nn.Embedding(last_timestep(a.max_timestep) + 1, width)
        places = torch.zeros(1, _TOKENS_PER_STEP * a.context_size, width)
        self._block_position_embedding = nn.ParameterDict({"_parameter": places})

    def forward(self, timesteps: Tensor) -> Tensor:
        places: Tensor = self._block_position_embedding["_parameter"][:, : timesteps.shape[1]]
        window: Tensor = self._global_position_embedding(timesteps[:, -1:])
        return window + places


class _Sequencer(nn.Module):
    """What the continuous and the discrete transformer share.

    Subclasses must create their layers in d3rlpy's order, because a stored optimiser state refers
    to the parameters by their position.
    """

    _gpt2: GPT
    _encoder: nn.Module
    _rtg_embed: nn.Linear

    def __init__(self, width: int, a: Architecture) -> None:
        super().__init__()
        simple = PositionEncodingType(a.position_encoding_type) == PositionEncodingType.SIMPLE
        self._position_encoding = (StepPositions if simple else WindowPositions)(width, a)

    def _tokens(self, x: TorchObservation, actions: Tensor, returns_to_go: Tensor) -> Tensor:
        """Return the tokens (B, L, 3, F) of each step. ``actions`` is already embedded."""
        states = self._encoder(trees.apply(lambda part: part.flatten(0, 1), x))
        return torch.stack([self._rtg_embed(returns_to_go), states.view_as(actions), actions], 2)

    def _at_states(self, tokens: Tensor, masks: Tensor) -> Tensor:
        """Return the transformer's outputs (B, L, F) at the state tokens."""
        real = (masks > 0)[..., None].expand(-1, -1, _TOKENS_PER_STEP).flatten(1)
        # No state token comes after the last action, so that token can be dropped.
        outputs: Tensor = self._gpt2(tokens.flatten(1, 2)[:, :-1], real[:, :-1], _STATES)
        return outputs


class ContinuousTransformer(_Sequencer):
    """Predicts each step's continuous action from the tokens before that action."""

    def __init__(self, encoder: nn.Module, width: int, action_size: int, a: Architecture) -> None:
        super().__init__(width, a)
        self._embed_ln, self._gpt2 = nn.LayerNorm(width), GPT(width, a)
        self.apply(_start_small)
        self._encoder, self._rtg_embed = encoder, nn.Linear(1, width)
        self._action_embed = nn.Linear(action_size, width)
        self._output = nn.Linear(width, action_size)

    def forward(
        self, x: TorchObservation, actions: Tensor, returns: Tensor, times: Tensor, masks: Tensor
    ) -> Tensor:
        """Return each step's action (B, L, A), within [-1, 1].

        ``x`` is (B, L, ...), ``actions`` (B, L, A), and ``returns`` (B, L, 1) are returns-to-go.
        ``times`` and ``masks`` are (B, L), and a mask of 0 marks padding.
        """
        tokens = self._tokens(x, self._action_embed(actions), returns)
        tokens = self._embed_ln(tokens + self._position_encoding(times)[:, :, None])
        return torch.tanh(self._output(self._at_states(tokens, masks)))


class DiscreteTransformer(_Sequencer):
    """Predicts each step's discrete action from the tokens before that action."""

    def __init__(self, encoder: nn.Module, width: int, action_size: int, a: Architecture) -> None:
        super().__init__(width, a)
        self._gpt2, self._output = GPT(width, a), nn.Linear(width, action_size, bias=False)
        self._action_embed = nn.Embedding(action_size, width)
        self.apply(_start_small)
        self._encoder, self._rtg_embed = encoder, nn.Linear(1, width)
        self._embed_activation = ACTIVATIONS[a.embed_activation_type]()

    def forward(
        self, x: TorchObservation, actions: Tensor, returns: Tensor, times: Tensor, masks: Tensor
    ) -> Tensor:
        """Return each step's logits (B, L, A).

        ``actions`` (B, L, 1) holds indices. The other inputs are as in ``ContinuousTransformer``.
        """
        tokens = self._tokens(x, self._action_embed(actions[..., 0].long()), returns)
        tokens = self._embed_activation(tokens) + self._position_encoding(times)[:, :, None]
        logits: Tensor = self._output(self._at_states(tokens, masks))
        return logits


class Counter(nn.Module):
    """An integer that is saved with the weights."""

    total: Tensor

    def __init__(self) -> None:
        super().__init__()
        self.register_buffer("total", torch.zeros((), dtype=torch.long))

    def add(self, count: int) -> int:
        """Add ``count``, and return the new total."""
        return int(self.total.add_(count))


def last_timestep(max_timestep: int) -> int:
    """Return the largest time that has an embedding. d3rlpy's tables have one spare row."""
    return max_timestep + 1


def _start_small(layer: nn.Module) -> None:
    """Initialise ``layer`` as GPT does, with small normal weights and zero biases."""
    if isinstance(layer, (nn.Linear, nn.Embedding)):
        nn.init.normal_(layer.weight, std=0.02)
    if isinstance(layer, nn.Linear) and layer.bias is not None:
        nn.init.zeros_(layer.bias)
