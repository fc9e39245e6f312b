"""Your own encoder: a layer with sine activations, for an actor and for its critics."""

from dataclasses import dataclass

import torch
from torch import nn

import d3rl


class SineEncoder(nn.Module):
    def __init__(self, input_size, width):
        super().__init__()
        self.linear = nn.Linear(input_size, width)

    def forward(self, x, action=None):
        inputs = x if action is None else torch.cat([x, action], dim=1)
        return self.linear(inputs).sin()


@dataclass
class SineEncoderFactory(d3rl.models.EncoderFactory):
    width: int = 64

    def create(self, observation_shape):
        return SineEncoder(observation_shape[0], self.width)

    # Only networks that take a continuous action need this one.
    def create_with_action(self, observation_shape, action_size, discrete_action=False):
        return SineEncoder(observation_shape[0] + action_size, self.width)

    @staticmethod
    def get_type():
        return "sine"


d3rl.models.register_encoder_factory(SineEncoderFactory)  # so that load_learnable finds it

dataset, _ = d3rl.datasets.get_pendulum()
algo = d3rl.algos.TD3PlusBCConfig(
    actor_encoder_factory=SineEncoderFactory(),
    critic_encoder_factory=SineEncoderFactory(width=128),
).create()
algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
