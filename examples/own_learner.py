"""Your own algorithm: advantage learning, a DQN that widens the gaps between actions."""

from dataclasses import dataclass

import torch

import d3rl
from d3rl.engine import Learner, Loss, Minimize, Track


# type_name registers the config, for model files and for the d3rl command.
@dataclass
class GapConfig(d3rl.base.LearnableConfig, type_name="gap"):
    learning_rate: float = 1e-3
    tau: float = 0.01
    gap_weight: float = 0.5

    def create(self, device=False, enable_ddp=False):
        return Gap(self, device, enable_ddp)


class GapLearner(Learner):
    def build(self, make):
        # Networks and optimisers that are attributes are saved with the model.
        encoder, head = d3rl.models.VectorEncoderFactory([64]), d3rl.models.MeanQFunctionFactory()
        self.q_funcs = make.critics(encoder, head, count=1, discrete=True)
        self.targ_q_funcs = make.target(self.q_funcs)
        adam = d3rl.optimizers.AdamFactory()
        self.optim = make.optimizer(adam, self.config.learning_rate, self.q_funcs)
        return [
            Minimize(self.loss, self.optim),
            Track(self.targ_q_funcs, self.q_funcs, self.config.tau),
        ]

    def loss(self, batch):
        config, actions = self.config, batch.actions.long()
        with torch.no_grad():
            now = self.targ_q_funcs(batch.observations)[0]  # the only critic's (B, A)
            gap = now.amax(1, keepdim=True) - now.gather(1, actions)
            following = self.targ_q_funcs(batch.next_observations)[0].amax(1, keepdim=True)
            target = self.backup(batch, following) - config.gap_weight * gap
        q = self.q_funcs(batch.observations)[0].gather(1, actions)
        return Loss(torch.nn.functional.huber_loss(q, target), action_gap=gap.mean())

    def inner_predict_best_action(self, x):
        return self.q_funcs(x)[0].argmax(1)

    def inner_sample_action(self, x):
        return self.inner_predict_best_action(x)


class Gap(d3rl.algos.QLearningAlgoBase):
    learner_class = GapLearner
    action_type = d3rl.ActionSpace.DISCRETE
