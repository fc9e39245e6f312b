"""Your own optimiser: any of torch.optim. Clipping and schedules come from the base class."""

from dataclasses import dataclass

import torch

import d3rl


@dataclass
class RAdamFactory(d3rl.optimizers.OptimizerFactory):
    weight_decay: float = 0.0

    def create_optimizer(self, named_modules, lr):
        # A module and its children are all listed, and a parameter must be given only once.
        parameters = dict.fromkeys(p for _, module in named_modules for p in module.parameters())
        return torch.optim.RAdam(list(parameters), lr, weight_decay=self.weight_decay)

    @staticmethod
    def get_type():
        return "radam"


d3rl.optimizers.register_optimizer_factory(RAdamFactory)  # so that load_learnable finds it

dataset, _ = d3rl.datasets.get_cartpole()
optimizer = RAdamFactory(
    weight_decay=1e-4,
    clip_grad_norm=1.0,
    lr_scheduler_factory=d3rl.optimizers.CosineAnnealingLRFactory(20, eta_min=1e-5),
)
algo = d3rl.algos.DiscreteCQLConfig(optim_factory=optimizer).create()
algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
