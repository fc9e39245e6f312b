"""The losses in NumPy, from the formulas of Park et al. (2025), with one hidden layer."""

import numpy as np
import pytest
import torch
from scipy import special, stats

from tests.algos.goals.helpers import small
from tests.algos.reference import head
from tests.algos.test_contract import close_to, weights
from tests.helpers import RAW, random_dataset


def net(w, *inputs):
    return head(w, np.hstack(inputs))


def twins(w, *inputs):
    return np.array([head(w, np.hstack(inputs), prefix=f"{i}.") for i in range(2)])


def log_pi(c, outputs, actions):
    if c.actions == "discrete":
        return np.take_along_axis(special.log_softmax(outputs, 1), actions.astype(int), 1)
    return stats.norm.logpdf(actions, outputs).sum(1, keepdims=True)


def encoded(c, actions):
    return np.eye(3)[actions.astype(int).ravel()] if c.actions == "discrete" else actions


def weighted(c, advantage, log_probs):
    return -(np.minimum(np.exp(c.weight_temp * advantage), c.max_weight) * log_probs).mean()


def r_and_m(b):
    return np.where(b.reached, 0, -1), np.where(b.reached, 0, 1)


def v_learning(c, b, v, v_bar, next_v_bar):
    r, m = r_and_m(b)
    d = r + c.gamma * m * next_v_bar.min(0) - v_bar.mean(0)
    assert (d < 0).any() and (d > 0).any()
    w = np.where(d >= 0, c.expectile, 1 - c.expectile)
    return sum((w * (r + c.gamma * m * next_v_bar[i] - v[i]) ** 2).mean() for i in range(2))


def from_critics(c, b, w, q, v):
    outputs = net(w["policy"], b.observations, b.actor_goals)
    log_probs = log_pi(c, outputs, b.actions)
    if c.actions == "discrete" or c.actor_loss == "weighted":
        return weighted(c, q(encoded(c, b.actions)) - v(), log_probs)
    values = q(outputs.clip(-1, 1))
    return -values.mean() / abs(values).mean() - c.alpha * log_probs.mean()


def gcbc(c, b, w):
    outputs = net(w["policy"], b.observations, b.actor_goals)
    return {"actor_loss": -log_pi(c, outputs, b.actions).mean()}


def gcivl(c, b, w):
    s, after, g, h = b.observations, b.next_observations, b.value_goals, b.actor_goals
    bars = twins(w["targ_values"], s, g), twins(w["targ_values"], after, g)
    advantage = twins(w["values"], after, h).mean(0) - twins(w["values"], s, h).mean(0)
    return {
        "value_loss": v_learning(c, b, twins(w["values"], s, g), *bars),
        "actor_loss": weighted(c, advantage, log_pi(c, net(w["policy"], s, h), b.actions)),
    }


def gciql(c, b, w):
    s, a, g, h = b.observations, encoded(c, b.actions), b.value_goals, b.actor_goals
    u, (r, m) = twins(w["targ_critics"], s, a, g).min(0) - net(w["value_func"], s, g), r_and_m(b)
    errors = (
        twins(w["critics"], s, a, g)
        - r
        - c.gamma * m * net(w["value_func"], b.next_observations, g)
    )
    return {
        "value_loss": (np.where(u >= 0, c.expectile, 1 - c.expectile) * u**2).mean(),
        "critic_loss": (errors[0] ** 2).mean() + (errors[1] ** 2).mean(),
        "actor_loss": from_critics(
            c,
            b,
            w,
            lambda a: twins(w["critics"], s, a, h).min(0),
            lambda: net(w["value_func"], s, h),
        ),
    }


def crl(c, b, w):
    s, g, h, root = b.observations, b.value_goals, b.actor_goals, np.sqrt(c.latent_size)

    def cross_entropy(phi, psi):
        p, label = special.expit(np.einsum("...id,...jd->...ij", phi, psi) / root), np.eye(len(s))
        return -(label * np.log(p) + (1 - label) * np.log(1 - p)).mean()

    def q(a):
        return ((twins(w["phi"], s, a) * twins(w["psi"], h)).sum(2, keepdims=True) / root).min(0)

    def v():
        return (net(w["value_phi"], s) * net(w["value_psi"], h)).sum(1, keepdims=True) / root

    losses = {
        "critic_loss": cross_entropy(twins(w["phi"], s, encoded(c, b.actions)), twins(w["psi"], g)),
        "actor_loss": from_critics(c, b, w, q, v),
    }
    if "value_phi" in w:
        losses["value_loss"] = cross_entropy(net(w["value_phi"], s), net(w["value_psi"], g))
    return losses


def rescaled(code):
    return code / np.linalg.norm(code, axis=1, keepdims=True) * np.sqrt(code.shape[1])


def hiql(c, b, w):
    def z(s, g):
        return rescaled(net(w["coder"], s, g))

    def v(s, g, which="values"):
        return twins(w[which], s, z(s, g))

    s, after, g, h = b.observations, b.next_observations, b.value_goals, b.actor_goals
    near, y = b.subgoals, b.waypoints
    low = log_pi(c, net(w["policy"], s, z(s, near)), b.actions)
    high = stats.norm.logpdf(z(s, y), net(w["high_policy"], s, h)).sum(1, keepdims=True)
    return {
        "value_loss": v_learning(c, b, v(s, g), v(s, g, "targ_values"), v(after, g, "targ_values")),
        "low_actor_loss": weighted(c, (v(after, near) - v(s, near)).mean(0), low),
        "high_actor_loss": weighted(c, (v(y, h) - v(s, h)).mean(0), high),
    }


def disturbed(name, dataset, **settings):
    algo = small(name, **RAW, batch_size=64, gamma=0.9, learning_rate=0.05, **settings)
    algo.build_with_dataset(dataset)
    for network in algo.impl.modules.get_torch_modules().values():
        for parameter in network.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
    return algo


@pytest.mark.parametrize("discrete", [False, True])
@pytest.mark.parametrize(
    ("formulas", "settings"),
    [
        (gcbc, {}),
        (gcivl, {"tau": 0.25, "expectile": 0.8, "weight_temp": 2, "max_weight": 3}),
        (gciql, {"tau": 0.25, "expectile": 0.8, "alpha": 0.7}),
        (gciql, {"actor_loss": "weighted", "max_weight": 1.5}),
        (crl, {"alpha": 0.7}),
        (crl, {"actor_loss": "weighted"}),
        (hiql, {"tau": 0.25, "actor_goals": [0, 0.5, 0.5], "max_weight": 3}),
    ],
)
def test_losses_and_target_syncs_follow_the_formulas(formulas, settings, discrete):
    dataset = random_dataset(discrete)
    algo = disturbed(formulas.__name__, dataset, **settings)
    batch, old = algo.sample_batch(dataset), weights(algo)
    assert algo.update(batch) == close_to(formulas(algo.config, batch, old))
    for name, tensors in (new := weights(algo)).items():
        assert all((value != old[name][key]).any() for key, value in tensors.items()), name
        for key, value in tensors.items() if name.startswith("targ_") else ():
            moved = old[name][key] + algo.config.tau * (new[name[5:]][key] - old[name][key])
            np.testing.assert_allclose(value, moved, atol=1e-6)


def test_hiql_acts_on_the_rescaled_proposal_of_its_high_policy():
    dataset = random_dataset()
    algo, (s, g) = disturbed("hiql", dataset), np.random.normal(size=(2, 20, 3))
    w = weights(algo)
    expected = net(w["policy"], s, rescaled(net(w["high_policy"], s, g))).clip(-1, 1)
    np.testing.assert_allclose(algo.predict((s, g)), expected, atol=1e-5)
