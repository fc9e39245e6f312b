"""IQL and TD3+BC in JAX, with d3rl's default networks and updates. speed.py starts it.

The data is on the device, and a whole round of steps, with its sampling, is one ``lax.scan``.
"""

import math
from functools import partial
from itertools import pairwise

import jax
import jax.numpy as jnp
import optax
from speed_common import N_ACTIONS, N_OBSERVATIONS, logs, seconds, serve

BATCH_SIZE, GAMMA, TAU = 256, 0.99, 0.005
adam = optax.adam(3e-4)


def network(key, n_inputs, n_outputs, width):
    shapes = list(pairwise([n_inputs, width, width, n_outputs]))
    return [
        (jax.random.uniform(k, (n, m), minval=-1) / math.sqrt(n), jnp.zeros(m))
        for k, (n, m) in zip(jax.random.split(key, 3), shapes, strict=True)
    ]


def forward(layers, x):
    for weight, bias in layers[:-1]:
        x = jax.nn.relu(x @ weight + bias)
    return x @ layers[-1][0] + layers[-1][1]


def q_values(critics, x, actions):
    """(N, B, 1)."""
    return jnp.stack([forward(critic, jnp.hstack([x, actions])) for critic in critics])


def minimize(loss, state, name):
    value, gradients = jax.value_and_grad(loss)(state[name])
    updates, moments = adam.update(gradients, state[f"{name}_moments"])
    changed = {name: optax.apply_updates(state[name], updates), f"{name}_moments": moments}
    return state | changed, value


def track(state, target, source):
    return state | {target: optax.incremental_update(source, state[target], TAU)}


def sample(data, key):
    x, actions, rewards, terminals = data
    rows = jax.random.randint(key, (BATCH_SIZE,), 0, len(x) - 1)
    return x[rows], actions[rows], rewards[rows, None], x[rows + 1], 1 - terminals[rows, None]


def iql(data, state, key):
    x, actions, rewards, following, alive = sample(data, key)
    data_q = q_values(state["targ_q"], x, actions).min(0)
    target = rewards + GAMMA * alive * forward(state["critic"]["v"], following)

    def critic_loss(critic):
        q_loss = jnp.square(q_values(critic["q"], x, actions) - target).mean((1, 2)).sum()
        advantage = data_q - forward(critic["v"], x)
        return q_loss + (jnp.abs(0.7 - (advantage < 0)) * advantage**2).mean()

    state, critic = minimize(critic_loss, state, "critic")
    weight = jnp.minimum(jnp.exp(3 * (data_q - forward(state["critic"]["v"], x))), 100)

    def actor_loss(actor):
        log_std = -5 + 7 * jax.nn.sigmoid(actor["log_std"])
        mean = jnp.tanh(forward(actor["mean"], x))
        return (
            -(weight * jax.scipy.stats.norm.logpdf(actions, mean, jnp.exp(log_std))).sum(1).mean()
        )

    state, actor = minimize(actor_loss, state, "actor")
    return track(state, "targ_q", state["critic"]["q"]), (critic, actor)


def td3_critics(data, state, key):
    batch_key, noise_key = jax.random.split(key)
    x, actions, rewards, following, alive = sample(data, batch_key)
    noise = (0.2 * jax.random.normal(noise_key, actions.shape)).clip(-0.5, 0.5)
    next_actions = (jnp.tanh(forward(state["targ_actor"], following)) + noise).clip(-1, 1)
    target = rewards + GAMMA * alive * q_values(state["targ_q"], following, next_actions).min(0)

    def critic_loss(critic):
        return jnp.square(q_values(critic, x, actions) - target).mean((1, 2)).sum()

    return *minimize(critic_loss, state, "critic"), x, actions


def two_td3_plus_bc_steps(data, state, key):
    """The actor moves on every second step. This way needs no ``lax.cond``."""
    first, second = jax.random.split(key)
    state, critic, x, actions = td3_critics(data, state, first)

    def actor_loss(actor):
        chosen = jnp.tanh(forward(actor, x))
        q = q_values(state["critic"][:1], x, chosen)
        scale = jax.lax.stop_gradient(jnp.abs(q).mean())
        return jnp.square(chosen - actions).mean() - 2.5 * q.mean() / scale

    state, actor = minimize(actor_loss, state, "actor")
    state = track(track(state, "targ_q", state["critic"]), "targ_actor", state["actor"])
    state, later, *_ = td3_critics(data, state, second)
    return state, (critic, actor, later)


def initial_state(name, width, key):
    keys = jax.random.split(key, 5)
    q = [network(key, N_OBSERVATIONS + N_ACTIONS, 1, width) for key in keys[:2]]
    actor = network(keys[2], N_OBSERVATIONS, N_ACTIONS, width)
    state = {"critic": q, "targ_q": q, "actor": actor, "targ_actor": actor}
    if name == "IQL":
        state = {
            "critic": {"q": q, "v": network(keys[3], N_OBSERVATIONS, 1, width)},
            "targ_q": q,
            "actor": {"mean": actor, "log_std": jnp.zeros(N_ACTIONS)},
        }
    moments = {f"{part}_moments": adam.init(state[part]) for part in ("critic", "actor")}
    return state | moments | {"key": keys[4]}


@partial(jax.jit, static_argnums=(0, 1))
def train(name, n_steps, data, state):
    step, count = (iql, n_steps) if name == "IQL" else (two_td3_plus_bc_steps, n_steps // 2)
    keys = jax.random.split(
        jax.random.fold_in(state["key"], state["critic_moments"][0].count), count
    )
    return jax.lax.scan(partial(step, data), state, keys)


@partial(jax.jit, static_argnums=(0, 1))
def train_population(name, n_steps, data, states):
    return jax.vmap(partial(train, name, n_steps, data))(states)


class Worker:
    def __init__(self):
        self.data, self.states = tuple(map(jnp.asarray, logs())), {}

    def step(self, name, n_steps, size=None, width=256):
        """Seconds per step of one model, or of a population of ``size``."""
        task, trainer = (name, size, width), train_population if size else train

        def run():
            self.states[task], losses = trainer(name, n_steps, self.data, self.states[task])
            if not all(jnp.isfinite(loss).all() for loss in losses):
                raise RuntimeError(f"{name} diverged.")

        if task not in self.states:
            start, key = partial(initial_state, name, width), jax.random.key(0)
            self.states[task] = jax.vmap(start)(jax.random.split(key, size)) if size else start(key)
            run()
        return seconds(run) / n_steps


if __name__ == "__main__":
    serve(Worker)
