"""As ``reference``, for the methods that d3rlpy lacks."""

import itertools
from dataclasses import replace

import numpy as np

from tests.algos.reference import (
    critics,
    critics_of_each,
    head,
    log_normal,
    multiplier,
    pick,
    sac,
    soft_maximum,
    softmax,
    squashed,
    target,
    td,
)


def unstacked(weights):
    """With stacked critics as separate ones."""

    def members(stack):
        layers = {"_layers.0": "_encoder._layers.0", "_layers.2": "_fc"}
        return {
            f"{i}.{name}.{kind}": member.T if kind == "weight" else member[0]
            for (layer, name), kind in itertools.product(layers.items(), ("weight", "bias"))
            for i, member in enumerate(stack[f"{layer}.{kind}"])
        }

    return weights | {name: members(weights[name]) for name in ("q_funcs", "targ_q_funcs")}


def sac_n(c, b, old, new, noise):
    """The temperature, the actor and the critics each take a sample of their own."""
    old, temperature = unstacked(old), multiplier(new["log_temp"])
    _, first_log_prob = squashed(old["policy"], b.observations, noise, lowest=-5)
    actions, log_prob = squashed(old["policy"], b.observations, noise, lowest=-5)
    excess = (first_log_prob - actions.shape[1]).mean()
    q = critics(old["q_funcs"], b.observations, actions).min(0)
    following, next_log_prob = squashed(new["policy"], b.next_observations, noise, lowest=-5)
    next_q = critics(old["targ_q_funcs"], b.next_observations, following).min(0)
    return {
        "temp_loss": -np.log(multiplier(old["log_temp"])) * excess,
        "temp": temperature,
        "actor_loss": (temperature * log_prob - q).mean(),
        "critic_loss": td(c, b, old, next_q - temperature * next_log_prob),
    }


def edac(c, b, old, new, noise):
    def direction(i):
        first, bias, last = (
            unstacked(old)["q_funcs"][f"{i}.{key}"]
            for key in ("_encoder._layers.0.weight", "_encoder._layers.0.bias", "_fc.weight")
        )
        active = np.hstack([b.observations, b.actions]) @ first.T + bias > 0
        slope = (active * last) @ first[:, b.observations.shape[1] :]
        return slope / (np.linalg.norm(slope, axis=1, keepdims=True) + 1e-10)

    pairs = itertools.permutations(map(direction, range(c.n_critics)), 2)
    diversity = sum((g * h).sum(1).mean() for g, h in pairs) / (c.n_critics - 1)
    plain = sac_n(c, b, old, new, noise)
    return plain | {
        "critic_loss": plain["critic_loss"] + c.eta * diversity,
        "td_loss": plain["critic_loss"],
        "diversity_loss": diversity,
    }


def rlpd(c, b, old, new, noise):
    """The first update, in which the actor takes part only if ``utd_ratio`` is 1."""
    old, new, temperature = unstacked(old), unstacked(new), multiplier(old["log_temp"])
    following, next_log_prob = squashed(old["policy"], b.next_observations, noise)
    subset = noise.uniform(c.n_critics).argsort()[-c.n_target_critics :]
    next_q = critics(old["targ_q_funcs"], b.next_observations, following)[subset].min(0)
    value = next_q - c.soft_q_backup * temperature * next_log_prob
    critic = {"critic_loss": td(c, b, old, value) / c.n_critics}
    if c.utd_ratio > 1:
        return critic
    actions, log_prob = squashed(old["policy"], b.observations, noise)
    q = critics(new["q_funcs"], b.observations, actions).mean(0)
    return critic | {
        "actor_loss": (temperature * log_prob - q).mean(),
        "temp_loss": temperature * (-log_prob.mean() + actions.shape[1] / 2),
        "temp": temperature,
    }


def weighted_cloning(c, b, new, q, log_prob):
    weight = np.exp(c.weight_temp * (q - head(new["value_func"], b.observations)))
    return -(np.minimum(weight, c.max_weight) * log_prob).mean()


def xql(c, b, old, new, noise):
    def lowest_q(actions):
        return critics_of_each(old["targ_q_funcs"], b.observations, actions.swapaxes(0, 1)).min(1)

    tried, (rows, size) = b.actions[:, None], b.actions.shape
    if c.action_noise or c.n_uniform_actions:
        tried = np.hstack([tried, 2 * noise.uniform(rows, c.n_uniform_actions, size) - 1])
        tried = (tried + (c.action_noise * noise.normal(*tried.shape)).clip(-0.5, 0.5)).clip(-1, 1)
    gaps = lowest_q(tried) - head(old["value_func"], b.observations)
    z = np.minimum(gaps / c.beta, c.max_clip)
    m = max(z.max(), -1)

    log_std = -5 + 7 / (1 + np.exp(-old["policy"]["_logstd"]))
    mean = np.tanh(head(old["policy"], b.observations, "_mu"))
    log_prob = log_normal(b.actions, mean, log_std).sum(1, keepdims=True)
    y = target(c, b, head(new["value_func"], b.next_observations))
    errors = abs(critics(old["q_funcs"], b.observations, b.actions) - y)
    return {
        "value_loss": (np.exp(z - m) - (z + 1) * np.exp(-m)).mean(),
        "actor_loss": weighted_cloning(c, b, new, lowest_q(b.actions[:, None])[0], log_prob),
        "critic_loss": np.where(errors < 20, errors**2 / 2, 20 * (errors - 10)).mean((1, 2)).sum(),
    }


def discrete_iql(c, b, old, new, noise):
    """IQL's squared errors, not DQN's Huber. V needs no mask, so every row counts."""
    y = target(c, b, head(old["value_func"], b.next_observations))
    errors = pick(critics(old["q_funcs"], b.observations), b.actions) - y
    q_loss = (errors**2).mean((1, 2)).sum()
    q = pick(critics(old["targ_q_funcs"], b.observations), b.actions).min(0)
    u = q - head(old["value_func"], b.observations)
    v_loss = (abs(c.expectile - (u < 0)) * u**2).mean()
    chances = softmax(head(old["policy"], b.observations), b.action_masks)
    actor = weighted_cloning(c, b, new, q, np.log(pick(chances, b.actions)))
    return {"critic_loss": q_loss + v_loss, "q_loss": q_loss, "v_loss": v_loss, "actor_loss": actor}


def flow_q_learning(c, old, noise, x, chunks, real, following, backup):
    """``real`` marks the entries of ``chunks`` that lie within their episode."""

    def velocity(point, t):
        return head(old["flow"], np.hstack([x, point, np.full((len(x), 1), t)]))

    def one_step(x, z):
        return head(old["policy"], np.hstack([x, z]))

    # The backup, flow matching and distillation each have a noise of their own.
    next_z, start, z = (noise.normal(*chunks.shape) for _ in range(3))
    t, chunks = noise.uniform(len(x), 1), chunks.clip(-1 + 1e-5, 1 - 1e-5)
    next_q = critics(old["targ_q_funcs"], following, one_step(following, next_z).clip(-1, 1))
    y = backup(next_q.min(0) if c.q_aggregation == "min" else next_q.mean(0))
    terminates = backup(next_q[0]) == backup(next_q[0] + 1)
    has_target = np.logical_or(real[:, -1:], terminates)
    critic = (has_target * (critics(old["q_funcs"], x, chunks) - y) ** 2).mean()

    errors = velocity((1 - t) * start + t * chunks, t) - (chunks - start)
    flow, taught = (real * errors**2).mean(), z
    for i in range(c.flow_steps):
        taught = taught + velocity(taught, i / c.flow_steps) / c.flow_steps
    actions = one_step(x, z)
    assert (abs(taught) > 1).any() and (abs(actions) > 1).any(), "no clip is tested"
    distillation = ((actions - taught.clip(-1, 1)) ** 2).mean()
    q = critics(old["q_funcs"], x, actions.clip(-1, 1)).mean(0)
    q_loss = -q.mean() / (abs(q).mean() if c.normalize_q else 1)
    return {
        "critic_loss": critic,
        "actor_loss": flow + c.alpha * distillation + q_loss,
        "flow_loss": flow,
        "distill_loss": distillation,
        "q_loss": q_loss,
    }


def fql(c, b, old, new, noise):
    rows = (b.observations, b.actions, np.ones_like(b.actions), b.next_observations)
    return flow_q_learning(c, old, noise, *rows, lambda value: target(c, b, value))


def chunked_fql(c, b, old, new, noise, episodes):
    """The batch only tells where each chunk starts. The episode's last action pads it."""
    places = {x.tobytes(): (e, t) for e in episodes for t, x in enumerate(e.observations)}
    rows, h = [], c.chunk_size
    for e, t in (places[x.tobytes()] for x in b.observations):
        steps, last = np.arange(t, t + h), len(e.actions) - 1
        real = np.repeat(steps < last + e.terminated, b.actions.shape[1])
        reward = sum(c.gamma**k * r for k, r in enumerate(e.rewards[t : t + h]))
        discount = [0 if e.terminated and t + h > last else c.gamma**h]
        chunk, following = e.actions[steps.clip(max=last)].ravel(), e.observations[min(t + h, last)]
        rows.append((chunk, real, following, reward, discount))
    chunks, real, following, rewards, discounts = map(np.array, zip(*rows, strict=True))
    assert not real.all() and (real[:, -1:] & (discounts == 0)).any()
    columns = (b.observations, chunks, real, following)
    return flow_q_learning(c, old, noise, *columns, lambda value: rewards + discounts * value)


def mopo(c, b, old, new, noise):
    imagined, uncertainty = b.extras["imagined"], b.extras["uncertainty"]
    penalty = c.lam * imagined * uncertainty
    assert penalty.any()
    penalised = replace(b, rewards=b.rewards - penalty)
    return sac(c, penalised, old, new, noise) | {"penalty": penalty.mean()}


def combo(c, b, old, new, noise):
    def q(actions):
        return critics(old["q_funcs"], b.observations, actions)

    actions, log_prob = squashed(old["policy"], b.observations, noise)
    temperature = multiplier(old["log_temp"])

    following, _ = squashed(new["policy"], b.next_observations, noise)
    value = critics(old["targ_q_funcs"], b.next_observations, following).min(0)
    soft_max = soft_maximum(c, b, old["q_funcs"], new["policy"], noise)
    logged = q(b.actions)[:, b.extras["imagined"][:, 0] == 0]
    conservative = c.conservative_weight * (soft_max.mean((1, 2)) - logged.mean((1, 2))).sum()
    return {
        "actor_loss": (temperature * log_prob - q(actions).min(0)).mean(),
        "temp": temperature,
        "temp_loss": -temperature * (log_prob - actions.shape[1]).mean(),
        "critic_loss": td(c, b, old, value) + conservative,
        "conservative_loss": conservative,
    }
