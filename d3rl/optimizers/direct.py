"""Using torch's optimisers without the Python code that is wrapped around their methods.

Those wrappers import torch's compiler, which takes over a second. And on small networks,
``Adam.step`` spends more time in Python than in its kernel.
"""

import inspect
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.optim import Adam, AdamW, Optimizer


def create(kind: type[Optimizer], *args: Any, **kwargs: Any) -> Optimizer:
    """Return ``kind(*args, **kwargs)``."""
    optim: Any = object.__new__(kind)
    optim.add_param_group = method(optim, "add_param_group")
    optim.__init__(*args, **kwargs)
    del optim.add_param_group
    made: Optimizer = optim
    return made


def method(optim: Optimizer, name: str) -> Any:
    """Return a method of ``optim``. An override of torch's own is returned as it is."""
    bound, own = getattr(optim, name), getattr(Optimizer, name)
    is_own = getattr(bound, "__func__", None) is own
    return partial(inspect.unwrap(own), optim) if is_own else bound


def is_unaltered(optim: Optimizer) -> bool:
    """Return whether ``optim.step`` has no hooks, and no wrapper other than a scheduler's."""
    replaced = "step" in vars(optim) and not hasattr(optim.step, "_wrapped_by_lr_sched")
    return not (replaced or optim._optimizer_step_pre_hooks or optim._optimizer_step_post_hooks)


def step(optim: Optimizer) -> bool:
    """Make the update of ``optim.step()`` and return True, or return False if that is not safe."""
    if type(optim) not in (Adam, AdamW) or len(optim.param_groups) > 1 or not is_unaltered(optim):
        return False
    group = optim.param_groups[0]
    params = [p for p in group["params"] if p.grad is not None]
    grads = [p.grad for p in params]
    if not (group["fused"] and params) or any(grad.is_sparse for grad in grads):
        return False
    states = [optim.state.get(p) or _new_state(optim, p) for p in params]
    kernel = torch._fused_adamw_ if group["decoupled_weight_decay"] else torch._fused_adam_
    steps = [state["step"] for state in states]
    with torch.no_grad():
        torch._foreach_add_(steps, steps[0].new_ones(()), alpha=1.0)
        kernel(
            params,
            grads,
            [state["exp_avg"] for state in states],
            [state["exp_avg_sq"] for state in states],
            [state["max_exp_avg_sq"] for state in states if group["amsgrad"]],
            steps,
            lr=group["lr"],
            beta1=group["betas"][0],
            beta2=group["betas"][1],
            weight_decay=group["weight_decay"],
            eps=group["eps"],
            amsgrad=group["amsgrad"],
            maximize=group["maximize"],
        )
    return True


def _new_state(optim: Optimizer, parameter: Tensor) -> dict[str, Tensor]:
    moments = ["exp_avg", "exp_avg_sq", *["max_exp_avg_sq"] * optim.param_groups[0]["amsgrad"]]
    state = optim.state[parameter] = {"step": parameter.new_zeros((), dtype=torch.float32)}
    state.update({name: torch.zeros_like(parameter) for name in moments})
    return state
