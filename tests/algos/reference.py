"""Each algorithm's losses in NumPy, from its formulas and without d3rl's code.

``old`` and ``new`` hold the weights before and after the update, so that the order of the phases
is checked too. Networks have one hidden layer. Normal draws are all EPSILON, uniform ones UNIFORM.
"""

import numpy as np

EPSILON, UNIFORM = 0.8, 0.7


def head(weights, x, name="_fc", prefix=""):
    def linear(key, x):
        return x @ weights[f"{prefix}{key}.weight"].T + weights[f"{prefix}{key}.bias"]

    return linear(name, np.maximum(linear("_encoder._layers.0", x), 0))


def critics(weights, *inputs):
    return np.array([head(weights, np.hstack(inputs), prefix=f"{i}.") for i in range(2)])


def logsumexp(x):
    return np.log(np.exp(x).sum(-1, keepdims=True))


def pick(values, actions):
    return values[..., np.arange(len(actions)), actions.astype(int).ravel(), None]


def target(c, b, value):
    return b.rewards + c.gamma**b.intervals * (1 - b.terminals) * value


def td(c, b, old, value):
    errors = critics(old["q_funcs"], b.observations, b.actions) - target(c, b, value)
    return (errors**2).mean((1, 2)).sum()


def log_normal(x, mean, log_std):
    return -(((x - mean) / np.exp(log_std)) ** 2) / 2 - log_std - np.log(2 * np.pi) / 2


def squashed(policy, x):
    mean, log_std = head(policy, x, "_mu"), head(policy, x, "_logstd").clip(-20, 2)
    u = mean + np.exp(log_std) * EPSILON
    log_prob = log_normal(u, mean, log_std) - np.log(1 - np.tanh(u) ** 2)
    return np.tanh(u), log_prob.sum(1, keepdims=True)


def multiplier(weights):
    return np.exp(weights["_parameter"]).item()


def bc(c, b, old, new):
    if c.policy_type == "deterministic":
        return {"loss": ((np.tanh(head(old["imitator"], b.observations)) - b.actions) ** 2).mean()}
    mean, log_std = (head(old["imitator"], b.observations, name) for name in ("_mu", "_logstd"))
    sample = (np.tanh(mean) + np.exp(log_std.clip(-4, 15)) * EPSILON).clip(-1, 1)
    return {"loss": ((sample - b.actions) ** 2).mean()}


def discrete_bc(c, b, old, new):
    logits = head(old["imitator"], b.observations)
    log_probs = logits - logsumexp(logits)
    imitation, penalty = -pick(log_probs, b.actions).mean(), c.beta * (log_probs**2).mean()
    return {
        "loss": imitation + penalty,
        "imitation_loss": imitation,
        "regularization_loss": penalty,
    }


def dqn(c, b, old, new, chooser="targ_q_funcs"):
    best = critics(old[chooser], b.next_observations).mean(0).argmax(1)
    value = pick(critics(old["targ_q_funcs"], b.next_observations), best).min(0)
    errors = abs(pick(critics(old["q_funcs"], b.observations), b.actions) - target(c, b, value))
    return {"loss": np.where(errors < 1, errors**2 / 2, errors - 0.5).mean((1, 2)).sum()}


def double_dqn(c, b, old, new):
    return dqn(c, b, old, new, chooser="q_funcs")


def discrete_cql(c, b, old, new):
    q = critics(old["q_funcs"], b.observations).mean(0)
    td_loss, gap = double_dqn(c, b, old, new)["loss"], (logsumexp(q) - pick(q, b.actions)).mean()
    return {"loss": td_loss + c.alpha * gap, "td_loss": td_loss, "conservative_loss": gap}


def td3(c, b, old, new):
    noise = min(c.target_smoothing_sigma * EPSILON, c.target_smoothing_clip)
    following = (np.tanh(head(old["targ_policy"], b.next_observations)) + noise).clip(-1, 1)
    value = critics(old["targ_q_funcs"], b.next_observations, following).min(0)
    q = critics(new["q_funcs"], b.observations, np.tanh(head(old["policy"], b.observations)))[0]
    return {"critic_loss": td(c, b, old, value), "actor_loss": -q.mean()}


def td3_plus_bc(c, b, old, new):
    actions = np.tanh(head(old["policy"], b.observations))
    q, imitation = (
        critics(new["q_funcs"], b.observations, actions)[0],
        ((actions - b.actions) ** 2).mean(),
    )
    actor = imitation - c.alpha * q.mean() / abs(q).mean()
    return td3(c, b, old, new) | {"actor_loss": actor, "bc_loss": imitation}


def soft_backup(b, old):
    actions, log_prob = squashed(old["policy"], b.next_observations)
    q = critics(old["targ_q_funcs"], b.next_observations, actions).min(0)
    return q - multiplier(old["log_temp"]) * log_prob


def sac(c, b, old, new):
    actions, log_prob = squashed(old["policy"], b.observations)
    q, temperature = (
        critics(new["q_funcs"], b.observations, actions).min(0),
        multiplier(new["log_temp"]),
    )
    return {
        "critic_loss": td(c, b, old, soft_backup(b, old)),
        "temp_loss": -multiplier(old["log_temp"]) * (log_prob - actions.shape[1]).mean(),
        "actor_loss": (temperature * log_prob - q).mean(),
        "temp": temperature,
    }


def cql(c, b, old, new):
    uniform = (np.full_like(b.actions, 2 * UNIFORM - 1), np.log(0.5 ** b.actions.shape[1]))
    groups = [*(squashed(old["policy"], x) for x in (b.observations, b.next_observations)), uniform]
    values = [critics(old["q_funcs"], b.observations, a) - density for a, density in groups]
    soft_max = logsumexp(np.concatenate(values * c.n_action_samples, axis=2))
    gaps = (soft_max - critics(old["q_funcs"], b.observations, b.actions)).mean((1, 2))
    penalty, alpha = (
        c.conservative_weight * (gaps - c.alpha_threshold),
        multiplier(new["log_alpha"]),
    )

    greedy = np.tanh(head(old["policy"], b.next_observations, "_mu"))
    following = groups[1][0] if c.max_q_backup else greedy
    value = critics(old["targ_q_funcs"], b.next_observations, following).min(0)
    return sac(c, b, old, new) | {
        "alpha_loss": -multiplier(old["log_alpha"]) * penalty.mean(),
        "critic_loss": td(c, b, old, soft_backup(b, old) if c.soft_q_backup else value)
        + alpha * penalty.sum(),
        "conservative_loss": alpha * penalty.sum(),
        "alpha": alpha,
    }


def iql(c, b, old, new):
    q = critics(old["targ_q_funcs"], b.observations, b.actions).min(0)
    q_loss = td(c, b, old, head(old["value_func"], b.next_observations))
    u = q - head(old["value_func"], b.observations)
    v_loss = (abs(c.expectile - (u < 0)) * u**2).mean()
    weight = np.exp(c.weight_temp * (q - head(new["value_func"], b.observations)))
    log_std = -5 + 7 / (1 + np.exp(-old["policy"]["_logstd"]))
    log_prob = log_normal(b.actions, np.tanh(head(old["policy"], b.observations, "_mu")), log_std)
    actor = -(np.minimum(weight, c.max_weight) * log_prob.sum(1, keepdims=True)).mean()
    return {"critic_loss": q_loss + v_loss, "q_loss": q_loss, "v_loss": v_loss, "actor_loss": actor}
