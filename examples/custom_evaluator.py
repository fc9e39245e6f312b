"""Your own evaluator: by how much the best action's value exceeds that of the next best."""

import numpy as np

import d3rl


class ActionGapEvaluator(d3rl.metrics.EvaluatorProtocol):
    def __init__(self, episodes):
        self.observations = np.concatenate([episode.observations for episode in episodes])

    def __call__(self, algo, dataset):
        x = self.observations
        values = [algo.predict_value(x, np.full(len(x), a)) for a in range(algo.action_size)]
        second, best = np.sort(values, axis=0)[-2:]
        return float(np.mean(best - second))


dataset, _ = d3rl.datasets.get_cartpole()
evaluators = {"action_gap": ActionGapEvaluator(dataset.episodes[:10])}
algo = d3rl.algos.DiscreteCQLConfig().create()
history = algo.fit(dataset, n_steps=20, n_steps_per_epoch=10, evaluators=evaluators)
