"""Each algorithm's losses in NumPy, from its formulas and without d3rl's code.

``old`` and ``new`` hold the weights before and after the update, so that the order of the phases
is checked too. Networks have one hidden layer. A formula asks ``noise`` once for each independent
random variable, so it also states which terms share a sample.
"""

import math
from collections import Counter

import numpy as np
from scipy import special


class Noise:
    """Random arrays that an update and its formula can both draw.

    Every draw has its own values. Two objects with the same seed agree on the n-th draw of each
    distribution and shape, so the order matters only among draws that are alike in both.
    """

    def __init__(self, seed=0):
        self.seed, self.counts = seed, Counter()

    def normal(self, *shape):
        return self._generator("normal", shape).standard_normal(shape, np.float32).astype(float)

    def uniform(self, *shape):
        """Return values in [0, 1)."""
        return self._generator("uniform", shape).random(shape, np.float32).astype(float)

    def _generator(self, distribution, shape):
        self.counts[distribution, shape] += 1
        count = self.counts[distribution, shape]
        return np.random.default_rng([self.seed, distribution == "normal", count, *shape])


def head(weights, x, name="_fc", prefix=""):
    def linear(key, x):
        return x @ weights[f"{prefix}{key}.weight"].T + weights[f"{prefix}{key}.bias"]

    return linear(name, np.maximum(linear("_encoder._layers.0", x), 0))


def critics(weights, *inputs):
    count = len({key[0] for key in weights})
    return np.array([head(weights, np.hstack(inputs), prefix=f"{i}.") for i in range(count)])


def critics_of_each(weights, x, candidates):
    """Return the values (N, critics, B, 1) of N candidate actions (N, B, A) for each row."""
    return np.array([critics(weights, x, actions) for actions in candidates])


def logsumexp(x):
    return np.log(np.exp(x).sum(-1, keepdims=True))


def allowed_by(masks):
    """An empty row belongs to a state whose value does not count."""
    return True if masks is None else (masks > 0) | ~masks.any(-1, keepdims=True)


def softmax(logits, masks):
    odds = np.exp(logits) * allowed_by(masks)
    return odds / odds.sum(-1, keepdims=True)


def pick(values, actions):
    return values[..., np.arange(len(actions)), actions.astype(int).ravel(), None]


def target(c, b, value):
    return b.rewards + c.gamma**b.intervals * (1 - b.terminals) * value


def td(c, b, old, value):
    errors = critics(old["q_funcs"], b.observations, b.actions) - target(c, b, value)
    return (errors**2).mean((1, 2)).sum()


def log_normal(x, mean, log_std):
    return -(((x - mean) / np.exp(log_std)) ** 2) / 2 - log_std - np.log(2 * np.pi) / 2


def presquash(policy, x, noise, *count, lowest=-20):
    """Return a Gaussian sample (B, A), or ``count`` samples (N, B, A), with the log-densities."""
    mean, log_std = head(policy, x, "_mu"), head(policy, x, "_logstd").clip(lowest, 2)
    u = mean + np.exp(log_std) * noise.normal(*count, *mean.shape)
    return u, log_normal(u, mean, log_std)


def squashed(policy, x, noise, *count, lowest=-20):
    u, log_density = presquash(policy, x, noise, *count, lowest=lowest)
    # The slope of tanh is 1 / cosh^2.
    return np.tanh(u), (log_density + 2 * np.log(np.cosh(u))).sum(-1, keepdims=True)


def multiplier(weights):
    return np.exp(weights["_parameter"]).item()


def flow_bc(c, b, old, new, noise):
    def linear(layer, x, network="flow"):
        return x @ old[network][f"{layer}.weight"].T + old[network][f"{layer}.bias"]

    def gelu(x):
        return x * special.ndtr(x)

    seen, actions, masks = (
        x.repeat(c.noise_draws, 0) for x in (b.observations, b.actions, b.masks)
    )
    count, chunk = len(actions), actions.reshape(len(actions), -1)
    known = np.hstack([seen.reshape(count, -1), np.ones((count, 1))])
    chunk = (chunk - known @ old["trend"]["weight"]) / old["trend"]["spread"]
    features = np.maximum(linear("_layers.0", seen, "encoder"), 0).reshape(count, -1)
    start, t = noise.normal(*chunk.shape), noise.uniform(count, 1)
    point, angles = (1 - t) * start + t * chunk, t * np.pi * np.array([1, 2, 4, 8])
    waves = np.hstack([np.sin(angles), np.cos(angles)])
    if c.network == "mlp":
        hidden = linear("_layers.0", np.hstack([features, point, waves]))
        velocity = linear("_layers.2", gelu(hidden))
    else:
        components = (known[:, :-1] - old["components"]["mean"]) @ old["components"]["weight"]
        hidden, given = linear("_first", point), np.hstack([features, components, waves])
        normal = (hidden - hidden.mean(1)[:, None]) / np.sqrt(hidden.var(1)[:, None] + 1e-5)
        normal = (
            normal * old["flow"]["_blocks.0._norm.weight"] + old["flow"]["_blocks.0._norm.bias"]
        )
        inner = normal * (1 + linear("_blocks.0._scale", given)) + linear("_blocks.0._shift", given)
        change = linear("_blocks.0._layers.2", gelu(linear("_blocks.0._layers.0", inner)))
        velocity = linear("_last", hidden + change)
    errors = velocity - (chunk - start)
    return {"loss": (masks[..., None] * errors.reshape(actions.shape) ** 2).mean()}


def bc(c, b, old, new, noise):
    if c.policy_type == "deterministic":
        return {"loss": ((np.tanh(head(old["imitator"], b.observations)) - b.actions) ** 2).mean()}
    mean, log_std = (head(old["imitator"], b.observations, name) for name in ("_mu", "_logstd"))
    if c.maximum_likelihood:
        return {"loss": -log_normal(b.actions, np.tanh(mean), log_std).sum(1).mean()}
    sample = (np.tanh(mean) + np.exp(log_std.clip(-4, 15)) * noise.normal(*mean.shape)).clip(-1, 1)
    return {"loss": ((sample - b.actions) ** 2).mean()}


def discrete_bc(c, b, old, new, noise):
    chances = softmax(head(old["imitator"], b.observations), b.action_masks)
    imitation = -np.log(pick(chances, b.actions)).mean()
    penalty = c.beta * (np.log(chances[chances > 0]) ** 2).mean()
    return {
        "loss": imitation + penalty,
        "imitation_loss": imitation,
        "regularization_loss": penalty,
    }


def discrete_td(c, b, old, value):
    errors = abs(pick(critics(old["q_funcs"], b.observations), b.actions) - target(c, b, value))
    if b.action_masks is not None:
        errors = errors[:, b.next_action_masks.any(1) | (b.terminals[:, 0] > 0)]
    return np.where(errors < 1, errors**2 / 2, errors - 0.5).mean((1, 2)).sum()


def dqn(c, b, old, new, noise, chooser="targ_q_funcs", allowed=True):
    allowed = allowed & allowed_by(b.next_action_masks)
    best = np.where(allowed, critics(old[chooser], b.next_observations).mean(0), -np.inf).argmax(1)
    value = pick(critics(old["targ_q_funcs"], b.next_observations), best).min(0)
    return {"loss": discrete_td(c, b, old, value)}


def nfq(c, b, old, new, noise):
    return dqn(c, b, old | {"targ_q_funcs": old["q_funcs"]}, new, noise)


def discrete_fqe(c, b, old, new, noise, policy):
    return dqn(c, b, old | {"policy": policy["q_funcs"]}, new, noise, chooser="policy")


def discrete_bcq(c, b, old, new, noise):
    odds = softmax(head(old["imitator"], b.next_observations), b.next_action_masks)
    allowed = odds / odds.max(1, keepdims=True) > c.action_flexibility
    td_loss = dqn(c, b, old, new, noise, "q_funcs", allowed)["loss"]
    imitation = discrete_bc(c, b, old, new, noise)["loss"]
    return {"loss": td_loss + imitation, "td_loss": td_loss, "imitator_loss": imitation}


def discrete_sac(c, b, old, new, noise):
    def soft_mean(x, masks, q_funcs, temperature):
        chances = softmax(head(old["policy"], x), masks)
        q = 0 if q_funcs is None else critics(q_funcs, x).min(0)
        return (chances * q + temperature * special.entr(chances)).sum(1, keepdims=True)

    before, after = (multiplier(w["log_temp"]) if "log_temp" in w else 0 for w in (old, new))
    value = soft_mean(b.next_observations, b.next_action_masks, old["targ_q_funcs"], before)
    entropy = soft_mean(b.observations, b.action_masks, None, 1).mean()
    most = np.log(3 if b.action_masks is None else b.action_masks.sum(1)).mean()
    return {
        "critic_loss": discrete_td(c, b, old, value),
        "actor_loss": -soft_mean(b.observations, b.action_masks, new["q_funcs"], after).mean(),
        "temp": after,
    } | ({"temp_loss": before * (entropy - 0.98 * most)} if before else {})


def double_dqn(c, b, old, new, noise):
    return dqn(c, b, old, new, noise, chooser="q_funcs")


def discrete_cql(c, b, old, new, noise):
    q = critics(old["q_funcs"], b.observations).mean(0)
    q = np.where(allowed_by(b.action_masks), q, -np.inf)
    td_loss, gap = (
        double_dqn(c, b, old, new, noise)["loss"],
        (logsumexp(q) - pick(q, b.actions)).mean(),
    )
    return {"loss": td_loss + c.alpha * gap, "td_loss": td_loss, "conservative_loss": gap}


def greedy(policy, x):
    return np.tanh(head(policy, x))


def smoothed(c, actions, noise):
    shift, bound = c.target_smoothing_sigma * noise.normal(*actions.shape), c.target_smoothing_clip
    return (actions + shift.clip(-bound, bound)).clip(-1, 1)


def ddpg(c, b, old, new, noise, following=None, penalty=0):
    following = greedy(old["targ_policy"], b.next_observations) if following is None else following
    value = critics(old["targ_q_funcs"], b.next_observations, following).min(0) - penalty
    q = critics(new["q_funcs"], b.observations, greedy(old["policy"], b.observations))[0]
    return {"critic_loss": td(c, b, old, value), "actor_loss": -q.mean()}


def td3(c, b, old, new, noise):
    return ddpg(
        c, b, old, new, noise, smoothed(c, greedy(old["targ_policy"], b.next_observations), noise)
    )


def fqe(c, b, old, new, noise, policy):
    following = greedy(policy["policy"], b.next_observations)
    return {
        "loss": td(c, b, old, critics(old["targ_q_funcs"], b.next_observations, following).min(0))
    }


def rebrac(c, b, old, new, noise):
    following = smoothed(c, greedy(old["targ_policy"], b.next_observations), noise)
    penalty = c.critic_beta * ((following - b.next_actions) ** 2).sum(1, keepdims=True)
    actions = greedy(old["policy"], b.observations)
    q, distance = (
        critics(new["q_funcs"], b.observations, actions).min(0),
        (actions - b.actions) ** 2,
    )
    actor = c.actor_beta * distance.sum(1).mean() - q.mean() / abs(q).mean()
    critic = ddpg(c, b, old, new, noise, following, penalty)
    return critic | {"actor_loss": actor, "bc_loss": distance.sum(1).mean()}


def prdc(c, b, old, new, noise, logged):
    actions = greedy(old["policy"], b.observations)
    rows = np.array([[*(c.beta * t.observation), *t.action] for t in logged])
    points = np.hstack([c.beta * b.observations, actions])
    nearest = rows[((points[:, None] - rows) ** 2).sum(2).argmin(1), -2:]
    assert (abs(nearest - b.actions) > 1e-3).any()
    q, distance = critics(new["q_funcs"], b.observations, actions)[0], (actions - nearest) ** 2
    actor = distance.mean() - c.alpha * q.mean() / abs(q).mean()
    return td3(c, b, old, new, noise) | {"actor_loss": actor, "dc_loss": distance.mean()}


def td3_plus_bc(c, b, old, new, noise):
    actions = np.tanh(head(old["policy"], b.observations))
    q, imitation = (
        critics(new["q_funcs"], b.observations, actions)[0],
        ((actions - b.actions) ** 2).mean(),
    )
    actor = imitation - c.alpha * q.mean() / abs(q).mean()
    return td3(c, b, old, new, noise) | {"actor_loss": actor, "bc_loss": imitation}


def soft_backup(b, old, noise):
    actions, log_prob = squashed(old["policy"], b.next_observations, noise)
    q = critics(old["targ_q_funcs"], b.next_observations, actions).min(0)
    return q - multiplier(old["log_temp"]) * log_prob


def soft_actor(b, old, new, noise):
    """The temperature and the actor learn from the same sample."""
    actions, log_prob = squashed(old["policy"], b.observations, noise)
    q = critics(new["q_funcs"], b.observations, actions).min(0)
    temperature = multiplier(new["log_temp"])
    return {
        "temp_loss": -multiplier(old["log_temp"]) * (log_prob - actions.shape[1]).mean(),
        "actor_loss": (temperature * log_prob - q).mean(),
        "temp": temperature,
    }


def sac(c, b, old, new, noise):
    critic = td(c, b, old, soft_backup(b, old, noise))
    return {"critic_loss": critic} | soft_actor(b, old, new, noise)


def soft_maximum(c, b, q_funcs, policy, noise, floor=-np.inf):
    """Return CQL's log-sum-exp (critics, B, 1), estimated by importance sampling.

    The actions come from the policy in this state, from the policy in the next state, and from the
    uniform distribution. ``floor`` is a lower bound on the values of the policy's actions.
    """
    n, (rows, size), terms = c.n_action_samples, b.actions.shape, []
    for x in (b.observations, b.next_observations):
        actions, log_prob = squashed(policy, x, noise, n)
        q = np.maximum(critics_of_each(q_funcs, b.observations, actions), floor)
        terms.append(q - log_prob[:, None])
    uniform = 2 * noise.uniform(rows, n, size).swapaxes(0, 1) - 1
    terms.append(critics_of_each(q_funcs, b.observations, uniform) - np.log(0.5**size))
    return special.logsumexp(np.concatenate(terms), axis=0)


def cql(c, b, old, new, noise, floor=-np.inf):
    soft_max = soft_maximum(c, b, old["q_funcs"], old["policy"], noise, floor)
    gaps = (soft_max - critics(old["q_funcs"], b.observations, b.actions)).mean((1, 2))
    penalty = c.conservative_weight * (gaps - c.alpha_threshold)
    alpha, following = multiplier(new["log_alpha"]), b.next_observations

    if c.soft_q_backup:
        value = soft_backup(b, old, noise)
    elif c.max_q_backup:
        candidates, _ = squashed(old["policy"], following, noise, c.n_action_samples)
        value = critics_of_each(old["targ_q_funcs"], following, candidates).min(1).max(0)
    else:
        mode = np.tanh(head(old["policy"], following, "_mu"))
        value = critics(old["targ_q_funcs"], following, mode).min(0)
    return soft_actor(b, old, new, noise) | {
        "alpha_loss": -multiplier(old["log_alpha"]) * penalty.mean(),
        "critic_loss": td(c, b, old, value) + alpha * penalty.sum(),
        "conservative_loss": alpha * penalty.sum(),
        "alpha": alpha,
    }


def iql(c, b, old, new, noise):
    q = critics(old["targ_q_funcs"], b.observations, b.actions).min(0)
    q_loss = td(c, b, old, head(old["value_func"], b.next_observations))
    u = q - head(old["value_func"], b.observations)
    v_loss = (abs(c.expectile - (u < 0)) * u**2).mean()
    weight = np.exp(c.weight_temp * (q - head(new["value_func"], b.observations)))
    log_std = -5 + 7 / (1 + np.exp(-old["policy"]["_logstd"]))
    log_prob = log_normal(b.actions, np.tanh(head(old["policy"], b.observations, "_mu")), log_std)
    actor = -(np.minimum(weight, c.max_weight) * log_prob.sum(1, keepdims=True)).mean()
    return {"critic_loss": q_loss + v_loss, "q_loss": q_loss, "v_loss": v_loss, "actor_loss": actor}


def cal_ql(c, b, old, new, noise):
    tails = (t.rewards_to_go for t in b.transitions)
    returns = np.array([sum(c.gamma**k * r for k, r in enumerate(tail)) for tail in tails])
    return cql(c, b, old, new, noise, floor=returns)


def gaussian(policy, x):
    """Return the mean and the log of the standard deviation."""
    mean = np.tanh(head(policy, x, "_mu"))
    if "_logstd" in policy:
        return mean, -6 + 6 / (1 + np.exp(-policy["_logstd"]))
    return mean, head(policy, x, "_logstd").clip(-20, 2)


def weighted_imitation(c, b, old, new, noise, follower, reduce):
    """Return the critics' loss, the advantages (N, B, 1) over N samples, and the log-densities."""

    def sample(policy, x, *count):
        mean, log_std = gaussian(policy, x)
        return (mean + np.exp(log_std) * noise.normal(*count, *mean.shape)).clip(-1, 1)

    following = sample(old[follower], b.next_observations)
    value = critics(old["targ_q_funcs"], b.next_observations, following).min(0)
    samples = sample(old["policy"], b.observations, c.n_action_samples)
    logged = reduce(critics(new["q_funcs"], b.observations, b.actions), 0)
    own = reduce(critics_of_each(new["q_funcs"], b.observations, samples), 1)
    log_prob = log_normal(b.actions, *gaussian(old["policy"], b.observations))
    return td(c, b, old, value), logged - own, log_prob.sum(1, keepdims=True)


def awac(c, b, old, new, noise):
    critic, advantages, log_prob = weighted_imitation(c, b, old, new, noise, "policy", np.min)
    weight = np.exp(advantages.mean(0) / c.lam)
    return {"critic_loss": critic, "actor_loss": -(weight / weight.mean() * log_prob).sum()}


def crr(c, b, old, new, noise):
    critic, advantages, log_prob = weighted_imitation(c, b, old, new, noise, "targ_policy", np.mean)
    # The advantage over the best sample is the smallest.
    advantage = advantages.min(0) if c.advantage_type == "max" else advantages.mean(0)
    weight = np.minimum(np.exp(advantage / c.beta), c.max_weight)
    weight = advantage > 0 if c.weight_type == "binary" else weight
    return {"critic_loss": critic, "actor_loss": -(weight * log_prob).mean()}


def decoded(weights, x, latent):
    """Return the decoder's output before the tanh."""
    return head(weights["vae_decoder"], np.hstack([x, latent]))


def prior(b, noise, *shape):
    """Return clipped latents, which have two dimensions for each dimension of an action."""
    return noise.normal(*shape, 2 * b.actions.shape[1]).clip(-0.5, 0.5)


def vae(b, old, noise, kl_weight):
    x = np.hstack([b.observations, b.actions])
    mean, std = head(old["vae_encoder"], x, "_mu"), np.exp(head(old["vae_encoder"], x, "_logstd"))
    latent = mean + std * noise.normal(*mean.shape)
    error = (np.tanh(decoded(old, b.observations, latent)) - b.actions) ** 2
    return error.mean() + kl_weight * ((mean**2 + std**2 - 1) / 2 - np.log(std)).mean()


def nudged(c, weights, x, actions):
    return (actions + c.action_flexibility * greedy(weights, np.hstack([x, actions]))).clip(-1, 1)


def blended(c, b, old, candidates):
    """Return the target values (N, B, 1) of candidates (N, B, A) for the next action."""
    q = critics_of_each(old["targ_q_funcs"], b.next_observations, candidates)
    return c.lam * q.min(1) + (1 - c.lam) * q.max(1)


def constrained(c, b, old, new, candidates, actions):
    value = blended(c, b, old, candidates).max(0)
    q = critics(new["q_funcs"], b.observations, actions)[0]
    return {"critic_loss": td(c, b, old, value), "actor_loss": -q.mean()}


def bcq(c, b, old, new, noise):
    def propose(policy, x, count):
        latents = prior(b, noise, len(x), count).swapaxes(0, 1)
        return [nudged(c, old[policy], x, np.tanh(decoded(new, x, z))) for z in latents]

    vae_loss = vae(b, old, noise, c.beta)
    candidates = propose("targ_policy", b.next_observations, c.n_action_samples)
    (actions,) = propose("policy", b.observations, 1)
    return {"vae_loss": vae_loss} | constrained(c, b, old, new, candidates, actions)


def plas(c, b, old, new, noise):
    def act(prefix, x):
        actions = np.tanh(decoded(old, x, 2 * greedy(old[prefix + "policy"], x)))
        return (
            nudged(c, old[prefix + "perturbation"], x, actions)
            if "perturbation" in old
            else actions
        )

    if c.warmup_steps:
        return {"vae_loss": vae(b, old, noise, c.beta)}
    return constrained(c, b, old, new, [act("targ_", b.next_observations)], act("", b.observations))


plas_with_perturbation = plas


def bear(c, b, old, new, noise):
    def similarity(xs, ys):
        gaps = np.array([x - y for x in xs for y in ys])
        distances = (gaps**2 if c.mmd_kernel == "gaussian" else abs(gaps)).sum(-1)
        return np.exp(-distances / (2 * c.mmd_sigma)).mean(0)

    imitator = vae(b, old, noise, c.vae_kl_weight)
    # The candidate is chosen by its value alone, and then gets its entropy bonus.
    candidates, log_prob = squashed(old["policy"], b.next_observations, noise, c.n_target_samples)
    q = blended(c, b, old, candidates)
    soft_q = q - multiplier(old["log_temp"]) * log_prob
    value = np.take_along_axis(soft_q, q.argmax(0)[None], 0)[0]

    n, x = c.n_mmd_action_samples, b.observations
    logged = [decoded(new, x, z) for z in prior(b, noise, n, len(x))]
    own, _ = presquash(old["policy"], x, noise, n)
    squared = similarity(own, own) + similarity(logged, logged) - 2 * similarity(own, logged)
    penalty = multiplier(old["log_alpha"]) * (np.sqrt(squared + 1e-6).mean() - c.alpha_threshold)
    always = {"imitator_loss": imitator, "critic_loss": td(c, b, old, value)}
    if c.warmup_steps:
        return always | {"actor_loss": penalty}
    soft = soft_actor(b, old, new, noise)
    return (
        soft
        | always
        | {
            "actor_loss": soft["actor_loss"] + penalty,
            "mmd_loss": penalty,
            "alpha_loss": -penalty,
            "alpha": multiplier(new["log_alpha"]),
        }
    )


def random_policy(c, b, old, new, noise):
    return {}


discrete_random_policy = random_policy


def transformer(c, weights, b):
    """One window at a time, with its padding cut off, and one layer. Padding gives zeros."""

    def linear(key, x):
        return x @ weights[f"{key}.weight"].T + weights.get(f"{key}.bias", 0)

    def norm(key, x, eps=0.003):
        standard = (x - x.mean(1, keepdims=True)) / np.sqrt(x.var(1, keepdims=True) + eps)
        return standard * weights[f"{key}.weight"] + weights[f"{key}.bias"]

    def attend(q, k, v):
        scores = np.where(np.tri(len(q)), q @ k.T / np.sqrt(q.shape[1]), -np.inf)
        return np.exp(scores - logsumexp(scores)) @ v

    discrete, block = "_embed_ln.weight" not in weights, "_gpt2._transformer.0."
    outputs = np.zeros((*b.masks.shape, len(weights["_output.weight"])))
    for i, real in enumerate(b.masks > 0):
        times, actions = b.timesteps[i, real].astype(int), b.actions[i, real]
        tokens = np.array(
            [
                linear("_rtg_embed", b.returns_to_go[i, real]),
                np.maximum(linear("_encoder._layers.0", b.observations[i, real]), 0),
                weights["_action_embed.weight"][actions[:, 0].astype(int)]
                if discrete
                else linear("_action_embed", actions),
            ]
        )
        if discrete:
            place = weights["_position_encoding._block_position_embedding._parameter"][0]
            time = weights["_position_encoding._global_position_embedding.weight"][times[-1]]
            tokens = np.tanh(tokens) + time + place[np.flatnonzero(real)]
        else:
            tokens += weights["_position_encoding._embed.weight"][times]
        x = np.hstack(tokens).reshape(3 * len(times), -1)
        x = x if discrete else norm("_embed_ln", x, 1e-5)

        parts = (linear(f"{block}_attention._{n}", norm(f"{block}_layer_norm1", x)) for n in "qkv")
        heads = zip(*(np.hsplit(part, c.num_heads) for part in parts), strict=True)
        x = x + linear(f"{block}_attention._proj", np.hstack([attend(*one) for one in heads]))
        hidden = linear(f"{block}_mlp._l1", norm(f"{block}_layer_norm2", x))
        gate = (1 + np.vectorize(math.erf)(hidden / 2**0.5)) / 2 if discrete else hidden > 0
        x = x + linear(f"{block}_mlp._l2", gate * hidden)
        outputs[i, real] = linear("_output", norm("_gpt2._layer_norm", x)[1::3])
    return outputs if discrete else np.tanh(outputs)


def decision_transformer(c, b, old, new, noise):
    errors = (transformer(c, old["transformer"], b) - b.actions)[b.masks > 0]
    return {"loss": (errors**2).sum() / b.masks.size}


def discrete_decision_transformer(c, b, old, new, noise):
    logits = np.where(allowed_by(b.action_masks), transformer(c, old["transformer"], b), -np.inf)
    logits, tokens = logits[b.masks > 0], b.masks.sum()
    progress = (tokens - c.warmup_tokens) / (c.final_tokens - c.warmup_tokens)
    return {
        "loss": (logsumexp(logits) - pick(logits, b.actions[b.masks > 0])).mean(),
        "learning_rate": c.learning_rate * (1 + np.cos(np.pi * progress)) / 2,
    }


def tacr(c, b, old, new, noise):
    real, (size, length) = b.masks > 0, b.masks.shape
    actions = transformer(c, old["transformer"], b)[real]
    q = critics(old["q_funcs"], b.observations[real], actions).min(0)
    imitation = ((actions - b.actions[real]) ** 2).sum(1).mean()

    following, total = smoothed(c, transformer(c, new["transformer"], b)[:, 1:], noise), 0
    for i, t in np.argwhere(real):
        if b.terminals[i, t]:
            value = 0
        elif t + 1 < length:
            state, action = b.observations[i, t + 1], following[i, t]
            value = critics(old["targ_q_funcs"], state, action).min()
        else:
            continue
        logged = critics(old["q_funcs"], b.observations[i, t], b.actions[i, t])
        # The windows that would end after a terminal step, and hold this transition.
        missing = min(t, length - 2) if b.terminals[i, -1] else 0
        total += (1 + missing) * ((logged - b.rewards[i, t] - c.gamma * value) ** 2).sum()
    return {
        "actor_loss": imitation - c.alpha * q.mean() / abs(q).mean(),
        "critic_loss": total / (size * (length - 1)),
    }


def resting(c):
    """The networks that the first update leaves alone."""
    warming, name = getattr(c, "warmup_steps", 0) > 0, c.get_type()
    if name.startswith("plas"):
        learners = {"policy", "targ_policy", "q_funcs", "targ_q_funcs"}
        return learners if warming else {"vae_encoder", "vae_decoder"}
    if name == "flow_bc":
        return {"trend", "components"}
    if name in ("mopo", "combo"):
        return {"dynamics", "past_policies"}
    if name == "rlpd" and c.utd_ratio > 1:
        return {"policy", "log_temp"}
    return {"log_temp", "log_alpha"} if name == "bear" and warming else set()
