"""Your own buffer: a reservoir, in which old and new transitions are equally likely to stay."""

import gymnasium
import numpy as np

import d3rl


class ReservoirBuffer(d3rl.dataset.BufferProtocol):
    def __init__(self, limit, seed=0):
        self.limit, self.rng = limit, np.random.default_rng(seed)
        self.kept, self.n_seen = [], 0

    def append(self, episode, index):
        self.n_seen += 1
        if len(self.kept) < self.limit:
            self.kept.append((episode, index))
        elif (slot := self.rng.integers(self.n_seen)) < self.limit:
            self.kept[slot] = (episode, index)

    def __getitem__(self, index):
        return self.kept[index]

    @property
    def episodes(self):
        return list({id(episode): episode for episode, _ in self.kept}.values())

    @property
    def transition_count(self):
        return len(self.kept)


env = gymnasium.make("CartPole-v1")
dataset = d3rl.dataset.ReplayBuffer(ReservoirBuffer(limit=50), env=env)
algo = d3rl.algos.DQNConfig().create()
explorer = d3rl.algos.ConstantEpsilonGreedy(0.3)
algo.fit_online(env, dataset, explorer, n_steps=150, n_steps_per_epoch=50)
