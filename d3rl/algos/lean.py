"""``predict`` for one observation and a plain MLP, in NumPy, on the network's own memory.

For one row, each call into torch costs more than its arithmetic. This reads the live layers every
time, so it cannot go stale, and it declines whatever it does not know: ``None`` means "ask torch".
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from d3rl.models.torch.critics import Critics
from d3rl.models.torch.encoders import VectorEncoder
from d3rl.models.torch.policies import CategoricalPolicy, DeterministicPolicy, GaussianPolicy
from d3rl.models.torch.q_heads import QHead
from d3rl.types import NDArray

# Beyond this, torch is as quick, and NumPy's threads would compete with torch's.
_MOST_WEIGHTS = 1 << 18
_ZERO = np.zeros((), np.float32)
_WEIGHTLESS: dict[type, Callable[[NDArray], NDArray]] = {
    nn.ReLU: lambda x: np.maximum(x, _ZERO),
    nn.Tanh: np.tanh,
    nn.Identity: lambda x: x,
    nn.Dropout: lambda x: x,
}
_HEADS = {DeterministicPolicy: "_fc", GaussianPolicy: "_mu", CategoricalPolicy: "_fc", QHead: "_fc"}

_views: weakref.WeakKeyDictionary[nn.Module, tuple[Any, NDArray, NDArray]]
_views = weakref.WeakKeyDictionary()


def best_action(network: nn.Module, x: NDArray) -> NDArray | None:
    """A policy's mode, or the action that discrete critics prefer: (1, S) -> (1, A) or (1,)."""
    is_ensemble, total = type(network) is Critics, None
    if is_ensemble and _is_altered(network):
        return None
    for member in network._modules.values() if is_ensemble else [network]:
        if (outputs := _outputs(member, x)) is None:
            return None
        total = outputs if total is None else total + outputs
    if total is None:
        return None
    return np.asarray(
        total.argmax(1) if type(network) in (Critics, CategoricalPolicy) else np.tanh(total)
    )


def _outputs(network: Any, x: NDArray) -> NDArray | None:
    head, encoder = _HEADS.get(type(network)), network._modules.get("_encoder")
    if head is None or type(encoder) is not VectorEncoder or "_parts" in encoder._modules:
        return None
    body: Any = encoder._modules["_layers"]
    if type(body) is not nn.Sequential or any(map(_is_altered, (network, encoder, body))):
        return None
    for layer in (*body._modules.values(), network._modules[head]):
        kind = type(layer)
        if _is_altered(layer):
            return None
        if kind in _WEIGHTLESS:
            x = _WEIGHTLESS[kind](x)
        elif kind is nn.Linear and (arrays := _arrays(layer)):
            x = x.dot(arrays[1]) + arrays[2]
        else:
            return None
    return x


def _is_altered(layer: nn.Module) -> bool:
    return bool(layer._forward_hooks or layer._forward_pre_hooks or "forward" in layer.__dict__)


def _arrays(layer: nn.Module) -> tuple[Any, NDArray, NDArray] | None:
    """The weight (in, out) and the bias, after their addresses. A view keeps its address taken."""
    weight, bias = layer._parameters.get("weight"), layer._parameters.get("bias")
    if weight is None or bias is None:
        return None
    addresses, known = (weight.data_ptr(), bias.data_ptr()), _views.get(layer)
    if known is None or known[0] != addresses:
        if not weight.is_cpu or weight.element_size() != 4 or weight.numel() > _MOST_WEIGHTS:
            return None
        known = _views[layer] = addresses, weight.detach().numpy().T, bias.detach().numpy()
    return known
