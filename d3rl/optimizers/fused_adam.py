"""Calling Adam's fused kernel directly.

On small networks, the Python code of ``Adam.step`` takes longer than the kernel.
"""

import torch
from torch.optim import Adam, AdamW, Optimizer


def is_unaltered(optim: Optimizer) -> bool:
    """Return whether ``optim.step`` has no hooks, and no wrapper other than a scheduler's."""
    replaced = "step" in vars(optim) and not hasattr(optim.step, "_wrapped_by_lr_sched")
    return not (replaced or optim._optimizer_step_pre_hooks or optim._optimizer_step_post_hooks)


def step_directly(optim: Optimizer) -> bool:
    """Make the update of ``optim.step()`` and return True, or return False if that is not safe."""
    if type(optim) not in (Adam, AdamW) or len(optim.param_groups) > 1 or not is_unaltered(optim):
        return False
    group = optim.param_groups[0]
    params = [p for p in group["params"] if p.grad is not None]
    states = [optim.state.get(p, {}) for p in params]
    if not (group["fused"] and states and all(states)):
        return False
    grads = [p.grad for p in params]
    if any(grad.is_sparse for grad in grads):
        return False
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
