"""OGBench's table of goal-conditioned methods (Park et al., 2025).

It makes the data, trains the runs that have no result yet, and prints our success rates beside the
published ones. The same command goes on after an interruption.
"""

import importlib
import itertools
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import common
import gymnasium
import numpy as np

import d3rl
from d3rl.core.extras import require

ALGORITHMS = ["gcbc", "gcivl", "gciql", "crl", "hiql"]
# The success in percent of those algorithms: the mean and the deviation of eight seeds.
PUBLISHED = {
    "pointmaze-medium-navigate": [(9, 6), (63, 6), (53, 8), (29, 7), (79, 5)],
    "pointmaze-large-navigate": [(29, 6), (45, 5), (34, 3), (39, 7), (58, 5)],
    "pointmaze-giant-navigate": [(1, 2), (0, 0), (0, 0), (27, 10), (46, 9)],
    "pointmaze-teleport-navigate": [(25, 3), (45, 3), (24, 7), (24, 6), (18, 4)],
    "pointmaze-medium-stitch": [(23, 18), (70, 14), (21, 9), (0, 1), (74, 6)],
    "pointmaze-large-stitch": [(7, 5), (12, 6), (31, 2), (0, 0), (13, 6)],
    "cube-single-play": [(6, 2), (53, 4), (68, 6), (19, 2), (15, 3)],
}
FULL = {"width": 512, "batch_size": 1024, "n_steps": common.FULL_LENGTH}
REDUCED = {"width": 128, "batch_size": 256, "n_steps": 100_000}
ACTOR_GOALS = {"stitch": [0, 0.5, 0.5], "explore": [0, 0, 1]}
N_TASKS, N_EPOCHS, N_SCORED = 5, 10, 3


@dataclass(frozen=True)
class Task:
    """A dataset's name without its version, such as pointmaze-medium-navigate."""

    name: str

    @property
    def kind(self):
        return self.name.rpartition("-")[2]

    @property
    def env_id(self):
        return f"{self.name.rpartition('-')[0]}-v0"


def listed(values, task):
    """The value for the task's kind of data, or else for its agent."""
    for key in (task.kind, task.name.partition("-")[0]):
        if key in values:
            return values[key]
    raise ValueError(f"No settings are listed for {task.name}.")


def shared_settings(task):
    is_long = "giant" in task.name or task.name.startswith("humanoid")
    return {
        "gamma": 0.995 if is_long else 0.99,
        "actor_goals": ACTOR_GOALS.get(task.kind, [0, 1, 0]),
    }


def config_of(algorithm, task, options):
    config = importlib.import_module(algorithm).configure(task)
    networks = {
        name: replace(factory, hidden_units=[options.width] * 3)
        for name, factory in vars(config).items()
        if name.endswith("encoder_factory")
    }
    return replace(config.with_d3rlpy_defaults(), batch_size=options.batch_size, **networks)


def result_of(algorithm, task, seed, options, folder):
    """Train from the latest checkpoint in ``folder``, and score the last three tenths' policies."""
    require("ogbench", "ogbench")  # this registers its envs
    if options.original:
        dataset, facts = d3rl.datasets.load(options.original / f"{task.name}-v0.npz"), {}
    else:
        dataset, _ = d3rl.datasets.regenerate(task.name, n_rows=options.n_rows)
        facts = dataset.dataset_info.metadata["regenerated"]["fingerprint"]
    env = gymnasium.make_vec(task.env_id, options.n_trials, vectorization_mode="sync")
    evaluator = d3rl.metrics.EnvironmentEvaluator(env, N_TASKS * options.n_trials, seed=0)

    algo = config_of(algorithm, task, options).create(options.device)
    epoch = -(-options.n_steps // N_EPOCHS)
    algo.fit(dataset, options.n_steps, epoch, seed=seed, resume=folder, keep_last=N_SCORED)
    models = (d3rl.load_learnable(path, options.device) for path in folder.glob("model_*.d3"))
    by_task = 100 * np.mean([[*evaluator.run(m).success_by_task.values()] for m in models], 0)
    return {"success": by_task.mean(), "by task": by_task.tolist()} | facts


def label_of(options):
    """The name of a folder of results, which tells all that its runs have in common."""
    data = "original" if options.original else "regenerated"
    data += f"-{options.n_rows}-rows" if options.n_rows else ""
    size = "full" if all(getattr(options, name) == n for name, n in FULL.items()) else "reduced"
    networks = f"{options.width}-wide-{options.batch_size}-batch-{options.n_steps}-updates"
    return f"{data}-{size}-{networks}-{options.n_trials}-episodes"


def rows(results, tasks):
    for task, (column, algorithm) in itertools.product(tasks, enumerate(ALGORITHMS)):
        if runs := results.of(f"{task.name}-{algorithm}"):
            theirs = PUBLISHED.get(task.name)
            ours = common.summary([run["success"] for run in runs], digits=0)
            by_task = ", ".join(f"{x:.0f}" for x in np.mean([run["by task"] for run in runs], 0))
            yield (
                task.name,
                algorithm,
                "{} ± {}".format(*theirs[column]) if theirs else "",
                *ours,
                by_task,
            )


def main(algorithms=("gcbc", "gcivl", "hiql")):
    parser = common.Parser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--datasets", nargs="+", default=["pointmaze-medium-navigate"])
    parser.add_argument("--algorithms", nargs="*", choices=ALGORITHMS, default=algorithms)
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--reduced", action="store_true", help=f"for a CPU: {REDUCED}")
    for name, value in FULL.items():
        parser.add_argument(f"--{name.replace('_', '-')}", type=common.count, help=f"full: {value}")
    parser.add_argument("--n-trials", type=common.count, default=50, help="episodes of each task")
    data = parser.add_mutually_exclusive_group()
    data.add_argument("--n-rows", type=common.count, help="default: as many as the original has")
    data.add_argument("--original", type=Path, help="a folder with OGBench's own .npz files")
    parser.add_argument("--out", type=Path, default=Path("ogbench_results"), help="for the scores")
    parser.set_defaults(**REDUCED if parser.parse_args().reduced else FULL)
    options = parser.parse_args()

    tasks = [Task(name.removesuffix("-v0")) for name in options.datasets]
    with parser.reporting_mistakes():
        results = common.Results(options.out, "ogbench", label_of(options))
        for seed, task, algorithm in itertools.product(options.seeds, tasks, options.algorithms):
            run = partial(result_of, algorithm, task, seed, options)
            results.complete(f"{task.name}-{algorithm}", seed, run)
    header = ["Data", "Algorithm", "Published, full size", "d3rl", "Each seed", "Each task"]
    results.show(header, rows(results, tasks))


if __name__ == "__main__":
    main()
