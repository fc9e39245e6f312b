"""The maths that algorithms share, as pure functions of tensors.

N is the number of critics, B the batch size, A the number of actions or of their dimensions.
An ``action_mask`` (B, A) is true where an action is allowed; ``None`` allows them all.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

# From points (B, K) and their times (B, 1) to velocities (B, K).
Velocity = Callable[[Tensor, Tensor], Tensor]


def forbid(scores: Tensor, action_mask: Tensor | None, fill: float = -math.inf) -> Tensor:
    """``fill`` for each forbidden action; by default no maximum or softmax sees it. (..., A)."""
    return scores if action_mask is None else scores.masked_fill(~action_mask, fill)


def if_any_allowed(actions: Tensor, action_mask: Tensor) -> Tensor:
    """-1 for a row that allows nothing, where no error can be raised. (...), (..., A) -> (...)."""
    return torch.where(action_mask.any(-1), actions, torch.full_like(actions, -1))


def log_action_count(action_mask: Tensor | None, action_size: int) -> Tensor | float:
    """The entropy of a uniform choice among the allowed actions, (B, 1)."""
    if action_mask is None:
        return math.log(action_size)
    return action_mask.float().sum(1, keepdim=True).log()


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """r + discount * v without gradient. (B, 1), (B, 1), (B, K) -> (B, K)."""
    return rewards + discounts * next_values.detach()


def huber(errors: Tensor, delta: float = 1.0) -> Tensor:
    """Half the square within [-delta, delta], and linear outside. Keeps the shape."""
    return huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=delta)


def half_square(errors: Tensor) -> Tensor:
    """Half the square, which ``huber`` is for small errors. Keeps the shape."""
    return 0.5 * errors.square()


TD_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {"squared": half_square, "huber": huber}


def ensemble_sum(losses: Tensor) -> Tensor:
    """The mean over the batch, summed over the critics. (N, B, ...) -> ()."""
    return losses.mean() * len(losses)


def quantile_huber(quantiles: Tensor, levels: Tensor, targets: Tensor) -> Tensor:
    """The quantile regression loss. (N, B, K), (N, B, K), (B, M) -> (N, B)."""
    errors = targets[None, :, :, None] - quantiles[:, :, None, :]
    weights = (levels[:, :, None, :] - (errors < 0).to(errors.dtype)).abs()
    return (weights * huber(errors)).sum(3).mean(2)


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """Squared error, weighted by ``expectile`` above 0 and by the rest below. Any shape -> ()."""
    return (torch.where(errors < 0, 1 - expectile, expectile) * errors.square()).mean()


def gumbel_loss(errors: Tensor, clip: float) -> Tensor:
    """exp(z) - z - 1, which is least where E[exp(z)] = 1. Any shape -> ().

    It stays stable since z is at most ``clip``, and all is divided by the largest exp(z).
    """
    z = errors.clamp(max=clip)
    peak = z.detach().max().clamp(min=-1)
    return ((z - peak).exp() - (z + 1) * (-peak).exp()).mean()


def advantage_weights(advantages: Tensor, max_weight: float) -> Tensor:
    """How much to imitate each action, without gradient. Keeps the shape."""
    return advantages.detach().exp().clamp(max=max_weight)


def alignment(vectors: Tensor) -> Tensor:
    """The sum of the cosines over all ordered pairs of N vectors, over N - 1. (N, B, A) -> ()."""
    units = vectors / (vectors.norm(dim=2, keepdim=True) + 1e-10)
    pairs = units.sum(0).square().sum(1) - units.square().sum((0, 2))
    mean: Tensor = pairs.mean() / (len(vectors) - 1)
    return mean


def conservative_gap(candidate_values: Tensor, data_values: Tensor) -> Tensor:
    """How far the soft maximum of Q lies above Q on the data. (..., B, M), (..., B, 1) -> (...)."""
    return (candidate_values.logsumexp(-1, keepdim=True) - data_values).mean((-2, -1))


def smooth_actions(actions: Tensor, sigma: float, clip: float) -> Tensor:
    """Add clipped Gaussian noise and stay within [-1, 1]. Keeps the shape."""
    noise = (sigma * torch.randn_like(actions)).clamp(-clip, clip)
    return (actions + noise).clamp(-1.0, 1.0)


def soft_value(q_values: Tensor, log_probs: Tensor, temperature: Tensor) -> Tensor:
    """Q plus the entropy bonus; the temperature gets no gradient. (B, K), (B, 1) -> (B, K)."""
    return q_values - temperature.detach() * log_probs


def temperature_loss(
    temperature: Tensor, log_probs: Tensor, target_entropy: Tensor | float
) -> Tensor:
    """Raises the temperature while the entropy is below its target. (1, 1), (B, 1) -> ()."""
    return -(temperature * (log_probs.detach() + target_entropy)).mean()


def relative_value(q_values: Tensor, weights: Tensor | None = None) -> Tensor:
    """E[Q] over E[|Q|], with no gradient through the divisor. (B, 1), (B, 1) -> ()."""
    counted = q_values if weights is None else weights * q_values
    return counted.mean() / counted.abs().mean().detach().clamp(min=1e-12)


def classification_losses(
    log_probs: Tensor, actions: Tensor, action_mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """The cross-entropy, and the allowed log-probabilities' mean square. (B, A), (B, 1) -> ()."""
    cross_entropy = -log_probs.gather(1, actions.long()).mean()
    squares = forbid(log_probs, action_mask, 0).square()
    spread = squares.mean() if action_mask is None else masked_mean(squares, action_mask)
    return cross_entropy, spread


def choose(options: Tensor, index: Tensor) -> Tensor:
    """One of the M options in each row. (B, M, K), (B, 1) -> (B, K)."""
    return options.gather(1, index[..., None].expand(-1, -1, options.shape[2]))[:, 0]


def best_of(options: Tensor, values: Tensor) -> Tensor:
    """The option with the highest mean value. (B, M, K), (B, M, L) -> (B, K)."""
    return choose(options, values.mean(2).argmax(1, keepdim=True))


def kl_from_standard_normal(mean: Tensor, log_std: Tensor) -> Tensor:
    """KL(N(mean, std) || N(0, 1)) for each element. Keeps the shape."""
    return 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std


def mmd(x: Tensor, y: Tensor, kernel: str, sigma: float) -> Tensor:
    """The maximum mean discrepancy of two sets in each row. (B, M, A), (B, M, A) -> (B, 1)."""

    def similarity(a: Tensor, b: Tensor) -> Tensor:
        gaps = a[:, :, None] - b[:, None]
        distances = (gaps.square() if kernel == "gaussian" else gaps.abs()).sum(3)
        return torch.exp(-distances / (2 * sigma)).mean((1, 2))

    squared = similarity(x, x) + similarity(y, y) - 2 * similarity(x, y)
    return (squared + 1e-6).sqrt()[:, None]


def masked_mean(values: Tensor, masks: Tensor) -> Tensor:
    """The mean where the mask is 1. Two of any one shape -> ()."""
    return (masks * values).sum() / masks.sum()


def flow_matching_errors(velocity: Velocity, targets: Tensor) -> Tensor:
    """Squared errors of the velocity along straight paths from noise, at t = 0, to ``targets``.

    (B, K) -> (B, K).
    """
    noise, t = torch.randn_like(targets), torch.rand((len(targets), 1), device=targets.device)
    return (velocity(torch.lerp(noise, targets, t), t) - (targets - noise)).square()


def follow_flow(velocity: Velocity, noise: Tensor, steps: int) -> Tensor:
    """Euler's method from t = 0 to 1. (B, K) -> (B, K)."""
    x = noise
    for step in range(steps):
        x = x + velocity(x, torch.full_like(x[:, :1], step / steps)) / steps
    return x
