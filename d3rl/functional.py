"""The maths that algorithms share, as pure functions of tensors.

In shapes, N is the number of critics, B the batch size, and A the number of discrete actions or of
action dimensions. ``()`` is a scalar. An ``action_mask`` (B, A) is true where an action is allowed,
and ``None`` allows every action.
"""

import math
from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn.functional import huber_loss

# A velocity field: it takes points (B, K) and their times (B, 1), and returns velocities (B, K).
Velocity = Callable[[Tensor, Tensor], Tensor]


def forbid(scores: Tensor, action_mask: Tensor | None, fill: float = -math.inf) -> Tensor:
    """Return ``scores`` (..., A) with ``fill`` in place of each forbidden action's score.

    With the default, minus infinity, a maximum or a softmax ignores those actions.
    """
    return scores if action_mask is None else scores.masked_fill(~action_mask, fill)


def if_any_allowed(actions: Tensor, action_mask: Tensor) -> Tensor:
    """Return ``actions`` (...), with -1 in each row whose mask (..., A) allows no action.

    An exported policy uses this, because it cannot raise an error.
    """
    return torch.where(action_mask.any(-1), actions, torch.full_like(actions, -1))


def log_action_count(action_mask: Tensor | None, action_size: int) -> Tensor | float:
    """Return the entropy of a uniform choice among the allowed actions: (B, 1), or one number."""
    if action_mask is None:
        return math.log(action_size)
    return action_mask.float().sum(1, keepdim=True).log()


def td_target(rewards: Tensor, discounts: Tensor, next_values: Tensor) -> Tensor:
    """Return r + discount * v, with no gradient through v. (B, 1), (B, 1), (B, K) -> (B, K)."""
    return rewards + discounts * next_values.detach()


def huber(errors: Tensor, delta: float = 1.0) -> Tensor:
    """Return the Huber loss of each error: half its square up to ``delta``, and linear beyond."""
    return huber_loss(errors, torch.zeros_like(errors), reduction="none", delta=delta)


def half_square(errors: Tensor) -> Tensor:
    """Return half the square of each error, which equals ``huber`` for small errors."""
    return 0.5 * errors.square()


TD_LOSSES: dict[str, Callable[[Tensor], Tensor]] = {"squared": half_square, "huber": huber}


def ensemble_sum(losses: Tensor) -> Tensor:
    """Return the sum over the critics of each one's mean loss. (N, B, ...) -> ()."""
    return losses.mean() * len(losses)


def quantile_huber(quantiles: Tensor, levels: Tensor, targets: Tensor) -> Tensor:
    """Return the quantile regression loss (N, B) of QR-DQN.

    ``quantiles`` (N, B, K) are the predictions at the ``levels`` (N, B, K). ``targets`` (B, M) are
    samples of the target distribution.
    """
    errors = targets[None, :, :, None] - quantiles[:, :, None, :]
    weights = (levels[:, :, None, :] - (errors < 0).to(errors.dtype)).abs()
    return (weights * huber(errors)).sum(3).mean(2)


def expectile_loss(errors: Tensor, expectile: float) -> Tensor:
    """Return IQL's asymmetric mean squared error, a scalar.

    Positive errors have the weight ``expectile``, and negative ones ``1 - expectile``.
    """
    return (torch.where(errors < 0, 1 - expectile, expectile) * errors.square()).mean()


def gumbel_loss(errors: Tensor, clip: float) -> Tensor:
    """Return XQL's mean of exp(z) - z - 1 over the errors z, a scalar.

    For z = Q - V, it is lowest at the V for which E[exp(z)] = 1. For numerical stability, z is
    limited to ``clip``, and the loss is divided by the largest exp(z).
    """
    z = errors.clamp(max=clip)
    peak = z.detach().max().clamp(min=-1)
    return ((z - peak).exp() - (z + 1) * (-peak).exp()).mean()


def advantage_weights(advantages: Tensor, max_weight: float) -> Tensor:
    """Return exp(advantage) for each element, limited to ``max_weight`` and without gradient."""
    return advantages.detach().exp().clamp(max=max_weight)


def alignment(vectors: Tensor) -> Tensor:
    """Return EDAC's measure of how alike N vectors are. (N, B, A) -> ().

    It is the sum of the cosine similarities over all ordered pairs of different vectors, divided by
    N - 1, and averaged over the batch.
    """
    units = vectors / (vectors.norm(dim=2, keepdim=True) + 1e-10)
    pairs = units.sum(0).square().sum(1) - units.square().sum((0, 2))
    mean: Tensor = pairs.mean() / (len(vectors) - 1)
    return mean


def conservative_gap(candidate_values: Tensor, data_values: Tensor) -> Tensor:
    """Return CQL's gap: the batch mean of logsumexp Q(s, .) minus Q of the logged action.

    ``candidate_values`` (..., B, M) and ``data_values`` (..., B, 1) give a result of shape (...).
    """
    return (candidate_values.logsumexp(-1, keepdim=True) - data_values).mean((-2, -1))


def smooth_actions(actions: Tensor, sigma: float, clip: float) -> Tensor:
    """Return ``actions`` plus Gaussian noise that is clipped to ``clip``, kept within [-1, 1]."""
    noise = (sigma * torch.randn_like(actions)).clamp(-clip, clip)
    return (actions + noise).clamp(-1.0, 1.0)


def soft_value(q_values: Tensor, log_probs: Tensor, temperature: Tensor) -> Tensor:
    """Return Q - temperature * log pi, with no gradient for the temperature.

    ``q_values`` (B, K), ``log_probs`` (B, 1) and ``temperature`` (1, 1) give (B, K).
    """
    return q_values - temperature.detach() * log_probs


def temperature_loss(
    temperature: Tensor, log_probs: Tensor, target_entropy: Tensor | float
) -> Tensor:
    """Return SAC's scalar loss that raises the temperature while the entropy is below its target.

    ``temperature`` is (1, 1). ``log_probs`` (B, 1) are those of sampled actions, and get no
    gradient.
    """
    return -(temperature * (log_probs.detach() + target_entropy)).mean()


def relative_value(q_values: Tensor, weights: Tensor | None = None) -> Tensor:
    """Return E[Q] / E[|Q|], with no gradient through the divisor, as in TD3+BC.

    The result is a scalar. ``weights`` (B, 1) multiply the ``q_values`` (B, 1) in both means.
    """
    counted = q_values if weights is None else weights * q_values
    return counted.mean() / counted.abs().mean().detach().clamp(min=1e-12)


def classification_losses(
    log_probs: Tensor, actions: Tensor, action_mask: Tensor | None = None
) -> tuple[Tensor, Tensor]:
    """Return the cross-entropy, and the mean square of the allowed actions' log-probabilities.

    Both are scalars. ``log_probs`` is (B, A), and ``actions`` (B, 1) holds the logged indices.
    """
    cross_entropy = -log_probs.gather(1, actions.long()).mean()
    squares = forbid(log_probs, action_mask, 0).square()
    spread = squares.mean() if action_mask is None else masked_mean(squares, action_mask)
    return cross_entropy, spread


def choose(options: Tensor, index: Tensor) -> Tensor:
    """Return the option numbered ``index`` in each row. (B, M, K), (B, 1) -> (B, K)."""
    return options.gather(1, index[..., None].expand(-1, -1, options.shape[2]))[:, 0]


def best_of(options: Tensor, values: Tensor) -> Tensor:
    """Return each row's option with the highest mean value. (B, M, K), (B, M, L) -> (B, K)."""
    return choose(options, values.mean(2).argmax(1, keepdim=True))


def kl_from_standard_normal(mean: Tensor, log_std: Tensor) -> Tensor:
    """Return KL(N(mean, std) || N(0, 1)) for each element."""
    return 0.5 * (mean.square() + (2 * log_std).exp() - 1) - log_std


def mmd(x: Tensor, y: Tensor, kernel: str, sigma: float) -> Tensor:
    """Return the maximum mean discrepancy (B, 1) between two sets of samples, each (B, M, A).

    ``kernel`` is ``"gaussian"`` or ``"laplacian"``, and ``sigma`` is its width.
    """

    def similarity(a: Tensor, b: Tensor) -> Tensor:
        gaps = a[:, :, None] - b[:, None]
        distances = (gaps.square() if kernel == "gaussian" else gaps.abs()).sum(3)
        return torch.exp(-distances / (2 * sigma)).mean((1, 2))

    squared = similarity(x, x) + similarity(y, y) - 2 * similarity(x, y)
    return (squared + 1e-6).sqrt()[:, None]


def masked_mean(values: Tensor, masks: Tensor) -> Tensor:
    """Return the scalar mean of ``values`` where ``masks``, of the same shape, is 1."""
    return (masks * values).sum() / masks.sum()


def flow_matching_errors(velocity: Velocity, targets: Tensor) -> Tensor:
    """Return the squared errors (B, K) of ``velocity`` for ``targets`` (B, K).

    Each row draws noise and a time t. The true velocity is that of the straight path from the
    noise, at t = 0, to the target, at t = 1.
    """
    noise, t = torch.randn_like(targets), torch.rand((len(targets), 1), device=targets.device)
    return (velocity(torch.lerp(noise, targets, t), t) - (targets - noise)).square()


def follow_flow(velocity: Velocity, noise: Tensor, steps: int, fresh: float = 0.0) -> Tensor:
    """Return where the flow carries ``noise`` (B, K) from t = 0 to 1, by Euler's method.

    A point at time t is t parts of a target and 1 - t parts of noise. After each step, the share
    ``fresh`` of that noise's variance is drawn anew.
    """
    x = noise
    for step in range(steps):
        v, t = velocity(x, torch.full_like(x[:, :1], step / steps)), (step + 1) / steps
        x = x + v / steps
        if fresh:
            noise = x - t * v
            renewed = math.sqrt(1 - fresh) * noise + math.sqrt(fresh) * torch.randn_like(x)
            x = x + (1 - t) * (renewed - noise)
    return x
