"""Your own logger: one line of JSON for each epoch, beside the usual files."""

import json
from pathlib import Path

import d3rl


# NoopAdapter has the other methods of a LoggerAdapter, which do nothing.
class JsonLinesAdapter(d3rl.logging.NoopAdapter):
    def __init__(self, path):
        super().__init__()
        self.file, self.metrics = path.open("w"), {}

    def write_metric(self, epoch, step, name, value):
        self.metrics[name] = float(value)

    def after_write_metric(self, epoch, step):
        print(json.dumps({"step": step, **self.metrics}), file=self.file, flush=True)
        self.metrics = {}

    def close(self):
        self.file.close()


class JsonLinesAdapterFactory(d3rl.logging.LoggerAdapterFactory):
    def create(self, algo, experiment_name, n_steps_per_epoch):
        folder = Path("d3rlpy_logs")
        folder.mkdir(exist_ok=True)
        return JsonLinesAdapter(folder / f"{experiment_name}.jsonl")


dataset, _ = d3rl.datasets.get_cartpole()
loggers = d3rl.logging.CombineAdapterFactory(
    [d3rl.logging.FileAdapterFactory(), JsonLinesAdapterFactory()]
)
algo = d3rl.algos.DiscreteCQLConfig().create()
history = algo.fit(dataset, n_steps=20, n_steps_per_epoch=10, logger_adapter=loggers)
