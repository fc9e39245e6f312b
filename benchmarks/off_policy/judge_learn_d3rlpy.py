"""Gives d3rlpy's CQL and IQL the logs and the CPU time of each finished run of judge_learn.py.

They have their default settings, with scalers, and get the table in d3rl's encoding. d3rlpy has no
discrete IQL, and no budgets, so runs with a budget are left out.
"""

import argparse
import json
import subprocess
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np
from judge_learn import ALL, SEEDS, case, played
from suite import policies, scores

import d3rl
from d3rl.ope.logs import Logs


class OnRawRows:
    """A model from d3rlpy, behind the encoding of the table that it was trained on."""

    def __init__(self, model, dataset):
        self._model = model
        self._encoder = d3rl.algos.DiscreteRandomPolicyConfig().create()
        self._encoder.data_schema.take_dataset(dataset.dataset_info)

    def predict_table(self, rows, **options):
        actions = self._model.predict(self._encoder.encode_table(rows, **options))
        return self._encoder.data_schema.table.decode(actions)


def rivals(python, name, seed, seconds):
    """Yield the name and the true return of each of d3rlpy's algorithms."""
    task = ALL[name]()
    length = policies.prepared(task)[2]["reward"].length
    logs = Logs(dataset := case(task, length, seed))
    x, ends = logs.observations(np.arange(len(logs))).astype(np.float32), ~logs.steps.goes_on
    actions = logs.actions if logs.discrete else logs.actions.astype(np.float32)
    with TemporaryDirectory() as folder:
        arrays, model = Path(folder, "logs.npz"), Path(folder, "model.d3")
        np.savez(arrays, observations=x, actions=actions, rewards=logs.rewards, terminals=ends)
        for algo in ["DiscreteCQL"] if logs.discrete else ["CQL", "IQL"]:
            worker = [python, Path(__file__).with_name("d3rlpy_worker.py")]
            subprocess.run(
                [*worker, algo, arrays, str(seconds), model], check=True, capture_output=True
            )
            yield (
                algo,
                played(task, OnRawRows(d3rl.load_learnable(model), dataset), length)["reward"],
            )


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("name", help="the name that judge_learn.py was given")
    parser.add_argument("python", help="such as .venv-d3rlpy/bin/python")
    parser.add_argument("--tasks", nargs="+", choices=ALL, default=list(ALL))
    parser.add_argument("--seeds", type=int, nargs="+", default=SEEDS[:1])
    args = parser.parse_args()
    print("| Run | Logged | `learn` | d3rlpy | `learn` is worse |\n" + "|---" * 5 + "|")
    for path in sorted((policies.FOLDER / args.name).glob("*.json")):
        (name, _, seed), run = path.stem.split("-"), json.loads(path.read_text())
        if name not in args.tasks or int(seed) not in args.seeds or run["budget"] is not None:
            continue
        if "d3rlpy" not in run:
            run["d3rlpy"] = dict(rivals(args.python, name, int(seed), run["seconds"]))
            path.write_text(json.dumps(run))
        for algo, (value, error, *_) in run["d3rlpy"].items():
            is_worse = run["truth"] < value - scores.TIE * np.hypot(error, run["error"])
            values = f"{run['logged']:.4g} | {run['truth']:.4g} | {algo} {value:.4g}"
            print(f"| {path.stem} | {values} | {'yes' if is_worse else 'no'} |")


if __name__ == "__main__":
    main()
