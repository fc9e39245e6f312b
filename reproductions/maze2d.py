"""CORL's table on maze2d (Tarasov et al., 2023), with the settings of the scripts in offline/.

It makes the data, trains the runs that have no result yet, and prints our scores beside the
published ones. The same command goes on after an interruption.
"""

import itertools
from functools import partial
from pathlib import Path

import common

import d3rl

# The mean and the deviation of four seeds, from the "last scores" in CORL's README.
PUBLISHED = {
    "iql": {"umaze": (42.11, 0.58), "medium": (34.85, 2.72), "large": (61.72, 3.50)},
    "bc": {"umaze": (0.36, 8.69), "medium": (0.79, 3.25), "large": (2.26, 4.39)},
    "td3_plus_bc": {"umaze": (29.41, 12.31), "medium": (59.45, 36.25), "large": (97.10, 25.41)},
    "rebrac": {"umaze": (106.87, 22.16), "medium": (105.11, 31.67), "large": (78.33, 61.77)},
}
MAZES = list(PUBLISHED["iql"])
EPOCH = 10_000


def data_of(maze, options):
    """The dataset, the env, and the data's fingerprint if it is regenerated."""
    name = f"maze2d-{maze}-v1"
    if options.original:
        d3rl.datasets.load(name, episodes=[0])  # or get_d4rl would turn to Minari's other task
        return *d3rl.datasets.get_d4rl(name), {}
    dataset, env = d3rl.datasets.regenerate(name, n_rows=options.n_rows)
    return dataset, env, dataset.dataset_info.metadata["regenerated"]["fingerprint"]


def result_of(algorithm, maze, seed, options, folder):
    """Train from the latest checkpoint in ``folder``, and score the last policy."""
    dataset, env, fingerprint = data_of(maze, options)
    config = common.offline_settings(algorithm)(common.Task("maze2d", maze), options.n_steps)
    algo = config.with_d3rlpy_defaults().create(options.device)
    algo.fit(dataset, options.n_steps, EPOCH, seed=seed, resume=folder, keep_last=1)
    mean = d3rl.metrics.EnvironmentEvaluator(env, options.n_trials, seed=0)(algo)
    return {"return": mean, "score": 100 * env.get_normalized_score(mean)} | fingerprint


def label_of(options):
    """The name of a folder of results, which tells all that its runs have in common."""
    data = "original" if options.original else "regenerated"
    rows = f"-{options.n_rows}-rows" if options.n_rows else ""
    return f"{data}{rows}-{options.n_steps}-updates-{options.n_trials}-episodes"


def rows(results):
    for maze, algorithm in itertools.product(MAZES, PUBLISHED):
        if runs := results.of(f"{maze}-{algorithm}"):
            theirs = "{:.1f} ± {:.1f}".format(*PUBLISHED[algorithm][maze])
            ours = common.summary([run["score"] for run in runs])
            yield maze, algorithm, theirs, *ours, runs[0].get("ends per million rows", "")


def main():
    parser = common.Parser(description=__doc__, allow_abbrev=False)
    parser.add_argument("--mazes", nargs="*", choices=MAZES, default=["umaze"])
    parser.add_argument("--algorithms", nargs="*", choices=PUBLISHED, default=list(PUBLISHED))
    parser.add_argument("--seeds", nargs="*", type=int, default=[0, 1, 2])
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--n-steps", type=common.count, default=common.FULL_LENGTH)
    parser.add_argument("--n-trials", type=common.count, default=100)
    data = parser.add_mutually_exclusive_group()
    data.add_argument("--n-rows", type=common.count, help="default: as many as the original has")
    data.add_argument("--original", action="store_true", help="use the files in D4RL's folder")
    parser.add_argument("--out", type=Path, default=Path("maze2d_results"), help="for the scores")
    options = parser.parse_args()

    with parser.reporting_mistakes():
        results = common.Results(options.out, "maze2d", label_of(options))
        for seed, maze, algorithm in itertools.product(
            options.seeds, options.mazes, options.algorithms
        ):
            results.complete(
                f"{maze}-{algorithm}", seed, partial(result_of, algorithm, maze, seed, options)
            )
    header = ["Maze", "Algorithm", "Published", "d3rl", "Each seed", "Ends per million rows"]
    results.show(header, rows(results))


if __name__ == "__main__":
    main()
