"""The algorithm of own_learner.py, written in d3rlpy's way, with an update of its own."""

import copy
from dataclasses import dataclass

import torch
from torch import nn

import d3rl


@dataclass
class AdvantageLearningConfig(d3rl.base.LearnableConfig):
    learning_rate: float = 1e-3
    tau: float = 0.01
    gap_weight: float = 0.5

    def create(self, device=False, enable_ddp=False):
        return AdvantageLearning(self, device, enable_ddp)

    @staticmethod
    def get_type():
        return "advantage_learning"


# All that is listed here is saved, loaded, and switched between training and evaluation.
@dataclass(frozen=True)
class AdvantageLearningModules(d3rl.Modules):
    q: nn.Module
    target_q: nn.Module
    optim: d3rl.optimizers.OptimizerWrapper


# This class sees only tensors, to which the config's scalers have been applied.
class AdvantageLearningImpl(d3rl.algos.QLearningAlgoImplBase):
    def __init__(self, observation_shape, action_size, modules, device, config):
        super().__init__(observation_shape, action_size, modules, device)
        self.config = config

    def inner_update(self, batch, grad_step):
        config, modules, actions = self.config, self.modules, batch.actions.long()
        with torch.no_grad():
            now = modules.target_q(batch.observations)
            gap = now.amax(1, keepdim=True) - now.gather(1, actions)
            following = modules.target_q(batch.next_observations).amax(1, keepdim=True)
            discount = config.gamma**batch.intervals * (1 - batch.terminals)
            target = batch.rewards + discount * following - config.gap_weight * gap
        loss = nn.functional.huber_loss(modules.q(batch.observations).gather(1, actions), target)

        modules.optim.zero_grad()
        loss.backward()
        modules.optim.step()
        d3rl.torch_utility.soft_sync(modules.target_q, modules.q, config.tau)
        return {"loss": loss.item(), "action_gap": gap.mean().item()}

    def inner_predict_best_action(self, x):
        return self.modules.q(x).argmax(1)

    def inner_sample_action(self, x):
        return self.inner_predict_best_action(x)

    def inner_predict_value(self, x, action):
        return self.modules.q(x).gather(1, action.long().view(-1, 1)).squeeze(1)


class AdvantageLearning(d3rl.algos.QLearningAlgoBase):
    def inner_create_impl(self, observation_shape, action_size):
        config, device = self.config, self._device
        layers = nn.Linear(observation_shape[0], 64), nn.ReLU(), nn.Linear(64, action_size)
        q = nn.Sequential(*layers).to(device)
        optim = d3rl.optimizers.AdamFactory().create(
            q.named_modules(), config.learning_rate, compiled=False
        )
        modules = AdvantageLearningModules(q, copy.deepcopy(q), optim)
        self._impl = AdvantageLearningImpl(observation_shape, action_size, modules, device, config)

    def get_action_type(self):
        return d3rl.ActionSpace.DISCRETE


d3rl.base.register_learnable(AdvantageLearningConfig)  # so that load_learnable finds it

dataset, _ = d3rl.datasets.get_cartpole()
algo = AdvantageLearningConfig().create()
history = algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
