"""From the density of a scaled action to that of the raw one."""

import torch
from torch import Tensor

from d3rl.models.torch.distributions import off_the_bounds
from d3rl.preprocessing import ActionScaler


def raw_log_density(each: Tensor, actions: Tensor, scaler: ActionScaler | None) -> Tensor:
    """Return raw log-densities (B,) from those of ``each`` dimension of scaled ``actions`` (B, A).

    A dimension that the scaler maps to a constant has no density, and is left out.
    """
    if scaler is None:
        return each.sum(1)
    jacobian = _jacobian(scaler, off_the_bounds(actions))
    constant = (jacobian == 0).all(1)
    stretch: Tensor = torch.linalg.slogdet(jacobian + constant.diag_embed()).logabsdet
    return each.masked_fill(constant, 0).sum(1) - stretch


def _jacobian(scaler: ActionScaler, actions: Tensor) -> Tensor:
    """Return the slope of raw dimension i along scaled dimension j, (B, A, A)."""
    try:
        slopes: Tensor = torch.autograd.functional.jacobian(
            lambda scaled: scaler.reverse_transform(scaled).sum(0), actions, strict=True
        )
    except RuntimeError as error:
        raise NotImplementedError(
            f"A density in raw units needs the slope of {type(scaler).__name__}.reverse_transform. "
            "Write that with torch operations which can be differentiated."
        ) from error
    return slopes.transpose(0, 1)
