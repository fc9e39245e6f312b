"""The steps of torch's optimisers as plain tensor code, on those optimisers' own state.

``torch.optim`` reads its step counts and learning rates on the host, so a trace would freeze them.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, Adam, AdamW, Optimizer, RMSprop

State = dict[str, Tensor]
Group = dict[str, Any]

# Between two flushes, a moment does not decay from here to float32's 1e-38.
_DEAD, STEPS_BETWEEN_FLUSHES = 1e-30, 100


class NoStateYet(Exception):
    """The optimiser makes its state in its first step, which therefore runs eagerly."""


def step(optim: Optimizer, rates: Tensor) -> None:
    """Like ``optim.step()``, with one learning rate for each parameter group."""
    with torch.no_grad():
        for group, lr in zip(optim.param_groups, rates, strict=True):
            for parameter in group["params"]:
                if parameter.grad is None:
                    continue
                state = optim.state.get(parameter, {})
                if not state and _keeps_state(optim, group):
                    raise NoStateYet
                grad = -parameter.grad if group["maximize"] else parameter.grad
                if group.get("decoupled_weight_decay"):
                    parameter.mul_(1 - lr * group["weight_decay"])
                elif group["weight_decay"]:
                    grad = grad + group["weight_decay"] * parameter
                parameter.sub_(RULES[type(optim)](grad, lr, state, group))
                _flush(state, group)  # this costs nothing in the same loop


def is_new(optim: Optimizer) -> bool:
    """Whether ``optim`` has parameters to train, but has not made its state yet."""
    return not optim.state and any(
        _keeps_state(optim, group) and any(p.requires_grad for p in group["params"])
        for group in optim.param_groups
    )


def flush_moments(optim: Optimizer) -> None:
    """Zero tiny moments. Those of a dead unit decay into denormal numbers, which slow a CPU."""
    if type(optim) in RULES:
        for group in optim.param_groups:
            for parameter in group["params"]:
                _flush(optim.state.get(parameter, {}), group)


def _flush(state: State, group: Group) -> None:
    # Tiny moments matter if eps is as small, or if RMSprop is centred.
    if group.get("eps", 1) ** 2 > 1e4 * _DEAD and not group.get("centered"):
        for name, moment in state.items():
            if name != "step" and moment is not None and moment.is_cpu:
                moment.copy_(torch.hardshrink(moment, _DEAD))


def _keeps_state(optim: Optimizer, group: Group) -> bool:
    return type(optim) is not SGD or bool(group["momentum"])


def _adam(grad: Tensor, lr: Tensor, state: State, group: Group) -> Tensor:
    beta1, beta2 = group["betas"]
    count = state["step"].add_(1)
    mean = state["exp_avg"].lerp_(grad, 1 - beta1)
    square = state["exp_avg_sq"].lerp_(grad * grad, 1 - beta2)
    if group["amsgrad"]:
        square = state["max_exp_avg_sq"].clamp_(min=square)
    scale = square.sqrt() * _bias(beta2, count).rsqrt() + group["eps"]
    change: Tensor = lr / _bias(beta1, count) * mean / scale
    return change


def _bias(beta: float, count: Tensor) -> Tensor:
    """Return 1 - beta ** count. Inductor computes ``exp`` once, but ``pow`` for every weight."""
    return (1 - torch.exp(count.double() * (math.log(beta) if beta else -math.inf))).float()


def _sgd(grad: Tensor, lr: Tensor, state: State, group: Group) -> Tensor:
    if momentum := group["momentum"]:
        velocity = state["momentum_buffer"].mul_(momentum).add_((1 - group["dampening"]) * grad)
        grad = grad + momentum * velocity if group["nesterov"] else velocity
    return lr * grad


def _rmsprop(grad: Tensor, lr: Tensor, state: State, group: Group) -> Tensor:
    state["step"].add_(1)
    square = state["square_avg"].lerp_(grad * grad, 1 - group["alpha"])
    if group["centered"]:
        square = square - state["grad_avg"].lerp_(grad, 1 - group["alpha"]).square()
    grad = grad / (square.sqrt() + group["eps"])
    if group["momentum"]:
        grad = state["momentum_buffer"].mul_(group["momentum"]).add_(grad)
    return lr * grad


RULES: dict[type[Optimizer], Callable[[Tensor, Tensor, State, Group], Tensor]] = {
    Adam: _adam,
    AdamW: _adam,
    SGD: _sgd,
    RMSprop: _rmsprop,
}
