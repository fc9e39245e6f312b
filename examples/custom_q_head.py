"""Your own Q head: the dueling one, which adds a state's value to centred advantages."""

from dataclasses import dataclass

import d3rl
from d3rl.models.torch import QHead, QOutput


class DuelingHead(QHead):
    def __init__(self, encoder, hidden_size, action_size):
        super().__init__(encoder, hidden_size, 1 + action_size)

    def head(self, features):
        value, advantages = super().head(features).q_value.tensor_split([1], dim=1)
        return QOutput(value + advantages - advantages.mean(1, keepdim=True))


@dataclass
class DuelingQFunctionFactory(d3rl.models.QFunctionFactory):
    def create_discrete(self, encoder, hidden_size, action_size):
        return DuelingHead(encoder, hidden_size, action_size)

    @staticmethod
    def get_type():
        return "dueling"


d3rl.models.register_q_func_factory(DuelingQFunctionFactory)  # so that load_learnable finds it

dataset, _ = d3rl.datasets.get_cartpole()
algo = d3rl.algos.DiscreteCQLConfig(q_func_factory=DuelingQFunctionFactory()).create()
algo.fit(dataset, n_steps=20, n_steps_per_epoch=10)
