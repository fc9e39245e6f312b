"""An algorithm as a user writes it. Tests copy this file to their own folder, and import that."""

from dataclasses import dataclass

import torch

import d3rl
from d3rl.engine import GreedyLearner, Loss, Minimize, Track

print("What a module prints is not a command's result.")


@dataclass
class MyConfig(d3rl.base.LearnableConfig, type_name="my_algo"):
    width: int = 3

    def create(self, device=False, enable_ddp=False):
        return MyAlgo(self, device, enable_ddp)


class MyLearner(GreedyLearner):
    def build(self, make):
        self.q = torch.nn.Sequential(
            torch.nn.Linear(self.observation_shape[0], self.config.width),
            torch.nn.Linear(self.config.width, self.action_size),
        )
        self.targ_q = make.target(self.q)
        self.optim = make.optimizer(d3rl.optimizers.AdamFactory(), 0.01, self.q)
        return [Minimize(self.loss, self.optim), Track(self.targ_q, self.q, every=2)]

    def loss(self, b):
        target = self.backup(b, self.targ_q(b.next_observations).amax(1, keepdim=True)).detach()
        return Loss((self.q(b.observations).gather(1, b.actions.long()) - target).square().mean())

    def inner_predict_best_action(self, x):
        return self.q(x).argmax(1)

    def inner_predict_value(self, x, action):
        return self.q(x).gather(1, action.long().view(-1, 1)).flatten()


class MyAlgo(d3rl.algos.QLearningAlgoBase):
    learner_class, action_type = MyLearner, d3rl.ActionSpace.DISCRETE
