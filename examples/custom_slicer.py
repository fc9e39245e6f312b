"""Your own slicer: it forgets a random part of each window's past, as an augmentation."""

import numpy as np

import d3rl

COLUMNS = ("observations", "actions", "rewards", "returns_to_go", "terminals", "timesteps", "masks")


class ForgetfulSlicer(d3rl.dataset.TrajectorySlicerProtocol):
    def __init__(self):
        self.basic = d3rl.dataset.BasicTrajectorySlicer()

    def __call__(self, episode, end_index, size):
        n_forgotten = np.random.randint(size)  # the run's seed decides NumPy's global generator
        recent = self.basic(episode, end_index, size - n_forgotten)
        padded = {
            name: d3rl.dataset.batch_pad_array(getattr(recent, name), n_forgotten)
            for name in COLUMNS
        }
        return d3rl.dataset.PartialTrajectory(**padded, length=size)


dataset, _ = d3rl.datasets.get_pendulum(trajectory_slicer=ForgetfulSlicer())
algo = d3rl.algos.DecisionTransformerConfig(
    encoder_factory=d3rl.models.VectorEncoderFactory([32]),
    action_scaler=d3rl.preprocessing.MinMaxActionScaler(minimum=[-2.0], maximum=[2.0]),
    reward_scaler=d3rl.preprocessing.MultiplyRewardScaler(0.001),
    batch_size=16,
    context_size=8,
    num_layers=1,
).create()
algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
