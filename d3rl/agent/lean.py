"""``predict`` for one observation and a plain MLP, in NumPy, on the network's own memory.

For one row, each call into torch costs more than its arithmetic. This code reads the live layers
every time, so it cannot go stale. It returns ``None`` for whatever it does not know, and the caller
then uses torch.
"""

import weakref
from collections.abc import Callable
from typing import Any

import numpy as np
from torch import nn

from d3rl.agent.config import LearnableConfig
from d3rl.core.overrides import is_built_in
from d3rl.engine.policy_impl import QLearningAlgoImplBase
from d3rl.models.torch.critics import Critics
from d3rl.models.torch.encoders import VectorEncoder
from d3rl.models.torch.policies import CategoricalPolicy, DeterministicPolicy, GaussianPolicy
from d3rl.models.torch.q_heads import QHead
from d3rl.preprocessing.base import BuiltInScaler
from d3rl.types import NDArray

# Beyond this, torch is as quick, and NumPy's threads would compete with torch's.
_MOST_WEIGHTS = 1 << 18
_LARGEST_INPUT = np.float32(1e18)  # NumPy would warn of an overflow, and torch does not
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


def predict(impl: QLearningAlgoImplBase, config: LearnableConfig, x: Any) -> NDArray | None:
    """Return the raw best action, (1, A) or (1,), if ``x`` is one finite vector (1, S)."""
    observation_scaler, action_scaler = config.observation_scaler, config.action_scaler
    if not (
        type(x) is np.ndarray
        and x.ndim == 2
        and x.shape == (1, *impl.observation_shape)
        and x.dtype.kind == "f"
        and (network := impl.greedy_network()) is not None
        and _works_on_arrays(observation_scaler)
        and _works_on_arrays(action_scaler)
        and np.maximum.reduce(abs(x), None) <= _LARGEST_INPUT
    ):
        return None
    row = x.astype(np.float32, copy=False)
    row = observation_scaler.transform_numpy(row) if observation_scaler else row
    if (actions := best_action(network, row)) is None or not action_scaler:
        return actions
    return np.asarray(action_scaler.reverse_transform_numpy(actions))


def _works_on_arrays(scaler: object) -> bool:
    return not scaler or (isinstance(scaler, BuiltInScaler) and is_built_in(scaler))


def best_action(network: nn.Module, x: NDArray) -> NDArray | None:
    """Return a policy's mode, or the action that discrete critics prefer, (1, A) or (1,)."""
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
    """Return the tensors' addresses, and NumPy views of the weight (in, out) and the bias.

    The cached views keep the old memory alive, so a replaced tensor always has a new address.
    """
    weight, bias = layer._parameters.get("weight"), layer._parameters.get("bias")
    if weight is None or bias is None:
        return None
    addresses, known = (weight.data_ptr(), bias.data_ptr()), _views.get(layer)
    if known is None or known[0] != addresses:
        if not weight.is_cpu or weight.element_size() != 4 or weight.numel() > _MOST_WEIGHTS:
            return None
        known = _views[layer] = addresses, weight.detach().numpy().T, bias.detach().numpy()
    return known
