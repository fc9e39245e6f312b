"""Your own scaler: it divides each feature by its largest size, so that zero stays zero."""

from dataclasses import dataclass

import numpy as np

import d3rl


@dataclass
class MaxAbsScaler(d3rl.preprocessing.ObservationScaler):
    sizes: list[float] | None = None  # the fields are what is saved with the model

    @property
    def built(self):
        return self.sizes is not None

    def fit_with_transition_picker(self, episodes, transition_picker):
        picked = (transition_picker(e, i) for e in episodes for i in range(e.transition_count))
        self._fit([transition.observation for transition in picked])

    def fit_with_trajectory_slicer(self, episodes, trajectory_slicer):
        windows = (trajectory_slicer(e, e.size() - 1, e.size()) for e in episodes)
        self._fit(np.concatenate([window.observations for window in windows]))

    def fit_with_env(self, env):
        raise NotImplementedError("MaxAbsScaler needs data.")

    def transform(self, x):
        return x / x.new_tensor(self.sizes)

    def reverse_transform(self, x):
        return x * x.new_tensor(self.sizes)

    def transform_numpy(self, x):
        return x / self.sizes

    def reverse_transform_numpy(self, x):
        return x * self.sizes

    @staticmethod
    def get_type():
        return "max_abs"

    def _fit(self, observations):
        largest = np.abs(observations).max(axis=0)
        self.sizes = np.where(largest > 0, largest, 1).tolist()


d3rl.preprocessing.register_observation_scaler(MaxAbsScaler)  # so that load_learnable finds it

logs, _ = d3rl.datasets.get_cartpole()
dataset = d3rl.dataset.create_infinite_replay_buffer(logs.episodes[:20])
algo = d3rl.algos.DiscreteCQLConfig(observation_scaler=MaxAbsScaler()).create()
algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
print("fitted sizes:", algo.observation_scaler.sizes)
