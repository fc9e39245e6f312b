"""Your own picker: it charges for leaving the middle of the track, without changing the logs."""

from dataclasses import replace

import numpy as np

import d3rl


class StayCentredPicker(d3rl.dataset.TransitionPickerProtocol):
    def __init__(self, cost):
        self.cost, self.basic = cost, d3rl.dataset.BasicTransitionPicker()

    def __call__(self, episode, index):
        transition = self.basic(episode, index)
        # Cal-QL sums rewards_to_go, so they change along with the reward.
        positions = episode.observations[index:, :1]
        rewards = transition.rewards_to_go - self.cost * np.abs(positions)
        return replace(transition, reward=rewards[0], rewards_to_go=rewards)


dataset, _ = d3rl.datasets.get_cartpole(transition_picker=StayCentredPicker(cost=0.5))
algo = d3rl.algos.DiscreteCQLConfig().create()
algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
