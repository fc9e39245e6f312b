"""What the scripts share: the tasks, the command line, and training and scoring a model.

Each folder of scripts has a link to this file, so that ``import common`` works from anywhere.
"""

import argparse
import json
import re
import runpy
import sys
import warnings
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path
from statistics import fmean, stdev

import gymnasium
import numpy as np

import d3rl
from d3rl.preprocessing import MinMaxActionScaler, PixelObservationScaler

# The default numbers of steps, at which the warm-ups have their published lengths.
FULL_LENGTH = 1_000_000
TRANSFORMER_LENGTH = 100_000
LONG_LENGTH = 3_000_000

# The env of each task. Gymnasium's antmaze has other coordinates than D4RL's.
ENVS = {
    "halfcheetah": "HalfCheetah-v5",
    "hopper": "Hopper-v5",
    "walker2d": "Walker2d-v5",
    "ant": "Ant-v5",
    "antmaze": None,
    "maze2d": None,
    "cartpole": "CartPole-v1",
    "pendulum": "Pendulum-v1",
}
# D4RL's returns for the scores 0 and 100.
REFERENCE_RETURNS = {
    "halfcheetah": (-280.178953, 12135.0),
    "hopper": (-20.272305, 3234.3),
    "walker2d": (1.629008, 4592.3),
    "ant": (-325.6, 3879.7),
    "antmaze": (0.0, 1.0),
}
# The returns that Decision Transformer is asked for.
TARGET_RETURNS = {"halfcheetah": 6000, "hopper": 3600, "walker2d": 5000}
# When a rollout in a dynamics model ends. Other tasks learn it.
TERMINATIONS = {
    "hopper": lambda x, action, after: ~((after[:, 0] > 0.7) & (abs(after[:, 1]) < 0.2)),
    "walker2d": lambda x, action, after: ~((abs(after[:, 0] - 1.4) < 0.6) & (abs(after[:, 1]) < 1)),
}


@dataclass(frozen=True)
class Task:
    """What a dataset's name tells. ``quality`` is all between the task and the version."""

    name: str | None = None
    quality: str = ""
    env_id: str | None = None
    is_d4rl_v2: bool = False


def identify(source):
    """The task of a file, a D4RL name, a Minari id or an env id. Only whole words count."""
    path = Path(source)
    words = _words(path.name)
    is_minari = words[0] not in ENVS and re.search(r"-v\d+$", path.name) is not None
    if is_minari:
        words = _words(f"{path.parent.name}-{path.name}")
    name, *rest = words
    env_id = source if source in gymnasium.registry else ENVS.get(name)
    if name not in ENVS:
        return Task(env_id=env_id)
    quality = "-".join(word for word in rest if not re.fullmatch(r"v[\d.]+", word))
    is_d4rl_v2 = name in REFERENCE_RETURNS and bool(quality) and rest[-1] == "v2" and not is_minari
    return Task(name, quality, env_id, is_d4rl_v2)


def _words(file_name):
    stem = re.sub(r"\.[a-z]\w*$", "", file_name.lower())
    return re.split("[-_]", stem.replace("ant_maze", "antmaze"))  # as D4RL's files spell it


def scaled(count, n_steps, full_length=FULL_LENGTH):
    """The share of a run of ``n_steps`` that ``count`` is of a full one, and at least 1."""
    return max(1, count * n_steps // full_length)


def offline_settings(name):
    """The function ``configure(task, n_steps)`` of the script ``offline/NAME.py``."""
    script = Path(__file__).resolve().parent / "offline" / f"{name}.py"
    return runpy.run_path(str(script))["configure"]


def listed(table, task):
    """The settings in ``table`` for the task's name and quality, as keyword arguments."""
    if (task.name, task.quality) not in table:
        note("No settings are listed for this dataset, so they are the config's defaults.")
    return table.get((task.name, task.quality), {})


def by_dataset(names, **tasks):
    """Such a table, from each task's values for medium, medium-replay and medium-expert."""
    return {
        (task, quality): dict(zip(names, values, strict=True))
        for task, rows in tasks.items()
        for quality, values in zip(("medium", "medium-replay", "medium-expert"), rows, strict=True)
    }


def count(text):
    if not text.isdecimal() or int(text) < 1:
        raise argparse.ArgumentTypeError(f"must be a whole number from 1, not {text!r}")
    return int(text)


class Parser(argparse.ArgumentParser):
    def error(self, message):
        self.exit(2, f"Error: {' '.join(message.splitlines())}\n")

    @contextmanager
    def reporting_mistakes(self):
        """Within the block, a mistake or a warning gets one line."""
        try:
            with warnings.catch_warnings():
                warnings.showwarning = lambda message, *_: note(message)
                yield
        except (ValueError, OSError, ImportError) as error:
            self.error(str(error))
        except d3rl.algos.NonFiniteLossError as error:
            self.exit(1, f"Error: {error}\n")
        except KeyboardInterrupt:
            self.exit(130, "Error: interrupted.\n")


class CommandLine(Parser):
    """The options of every script. A script may add its own before it calls ``run``."""

    def __init__(self, description, n_steps=FULL_LENGTH, online=False):
        super().__init__(description=description, allow_abbrev=False)
        self._online = online
        source = "names the task" if online else "a dataset's name or file"
        self.add_argument("--dataset", required=not online, help=source)
        self.add_argument("--env", help="a gymnasium id, in place of the task's own env")
        self.add_argument("--seed", type=int, default=0)
        self.add_argument("--device", default="cpu", help="such as cpu or cuda:0")
        self.add_argument("--n-steps", type=count, default=n_steps, help="default: %(default)s")
        self.add_argument("--n-trials", type=count, default=10, help="episodes in an evaluation")

    @contextmanager
    def run(self):
        """Open the data and the env. Within the block, a mistake gets one line."""
        options = self.parse_args()
        if not (options.dataset or options.env):
            self.error("Give --env or --dataset.")
        with self.reporting_mistakes(), ExitStack() as cleanup:
            d3rl.seed(options.seed)
            dataset = None if self._online else d3rl.datasets.load(options.dataset)
            yield Run(options, dataset, cleanup)


def offline(description, n_steps=FULL_LENGTH):
    """A run on a dataset, for a ``with`` statement."""
    return CommandLine(description, n_steps).run()


def online(description):
    """A run in an env alone."""
    return CommandLine(description, online=True).run()


@contextmanager
def finetuning(description):
    """A run on a dataset and then in the env."""
    command = CommandLine(description)
    command.add_argument("--n-online-steps", type=count, help="default: as many as --n-steps")
    with command.run() as run:
        run.options.n_online_steps = run.options.n_online_steps or run.n_steps
        yield run


def note(message):
    print(f"Note: {message}", file=sys.stderr)


class Results:
    """The finished runs of a table, each in a JSON file. ``label`` tells what they share."""

    def __init__(self, out, table, label):
        self.label, self._folder = label, out / label
        self._runs = Path("d3rlpy_logs", table, label)
        self._folder.mkdir(parents=True, exist_ok=True)

    def complete(self, row, seed, result_of):
        """Unless the run has a result, keep ``result_of(folder)``, which resumes from there."""
        if not (path := self._folder / f"{row}-{seed}.json").exists():
            (folder := self._runs / path.stem).mkdir(parents=True, exist_ok=True)
            path.write_text(json.dumps(result_of(folder)) + "\n")

    def of(self, row):
        """The results of all the row's seeds, those of earlier commands too."""
        paths = sorted(self._folder.glob(f"{row}-[0-9]*.json"), key=lambda p: (len(p.name), p.name))
        return [json.loads(path.read_text()) for path in paths]

    def show(self, header, rows):
        lines = [header, ["---"] * len(header), *rows]
        print(self.label.replace("-", " "), end="\n\n")
        print("\n".join(f"| {' | '.join(map(str, line))} |" for line in lines))


def summary(scores, digits=1):
    """Two cells of a table: the mean with the seeds' deviation, and each seed's score."""
    spread = f" ± {stdev(scores):.{digits}f}" if scores[1:] else ""
    return f"{fmean(scores):.{digits}f}{spread}", ", ".join(f"{x:.{digits}f}" for x in scores)


class Run:
    """One task, seed and device, on which a script trains and scores its models."""

    def __init__(self, options, dataset, cleanup):
        self.options, self.dataset, self._cleanup = options, dataset, cleanup
        self.n_steps, self.task = options.n_steps, _task_of(options)
        self.eval_env = self.make_env()
        if dataset is not None:
            self._check_observations()

    def make_env(self):
        # The default walker of v5 has twice the friction of D4RL's under its right foot.
        is_d4rls_walker = self.task.is_d4rl_v2 and self.task.env_id == "Walker2d-v5"
        arguments = {"xml_file": "walker2d.xml"} if is_d4rls_walker else {}
        try:
            return self._cleanup.enter_context(gymnasium.make(self.task.env_id, **arguments))
        except (gymnasium.error.Error, ImportError) as error:
            raise ValueError(f"Cannot make the env {self.task.env_id}: {error}") from error

    def create(self, config):
        """The model, with the scalers that the env calls for, and the task's termination rule.

        Nothing is left for ``fit`` to choose, so the settings are the published ones.
        """
        d3rl.algos.assert_action_space_with_env(config.create(), self.eval_env)
        algo = replace(config.with_d3rlpy_defaults(), **self.scalers()).create(self.options.device)
        if hasattr(algo, "termination"):
            algo.termination = TERMINATIONS.get(self.task.name)
        return algo

    def scalers(self):
        """The published settings suppose actions within [-1, 1], and no raw pixels."""
        actions, scalers = self.eval_env.action_space, {}
        is_bounded = isinstance(actions, gymnasium.spaces.Box) and actions.is_bounded()
        if is_bounded and (np.any(actions.low != -1) or np.any(actions.high != 1)):
            scalers["action_scaler"] = MinMaxActionScaler(actions.low, actions.high)
        if self.eval_env.observation_space.dtype == np.uint8:
            scalers["observation_scaler"] = PixelObservationScaler()
        return scalers

    def fit(self, config, n_steps=None, dataset=None):
        """A model trained offline, and scored in the env after each epoch."""
        algo = self.create(config)
        algo.fit(
            self.dataset if dataset is None else dataset,
            n_steps or self.n_steps,
            evaluators={"environment": self.evaluator(algo)},
            **self.fit_options(algo),
        )
        return algo

    def fit_online(self, config, explorer=None, most_random=10_000):
        """A model trained in the env from the start. It learns after some random steps."""
        algo, n_random = self.create(config), min(self.n_steps // 10, most_random)
        start = {"random_steps": n_random, "update_start_step": n_random}
        self._go_online(algo, self.n_steps, buffer=self.dataset, explorer=explorer, **start)
        return algo

    def finetune(self, algo, whole_episodes=False):
        """Go on in the env. New steps join the logged ones, at once or when their episode ends."""
        buffer = d3rl.dataset.create_infinite_replay_buffer(
            self.dataset.episodes, env=self.eval_env, write_at_termination=whole_episodes
        )
        self._go_online(algo, self.options.n_online_steps, buffer=buffer)
        return algo

    def fit_options(self, algo, *labels):
        name = (type(algo).__name__, *labels, self.task.name, self.task.quality)
        return {
            "experiment_name": "_".join([*filter(None, name), str(self.options.seed)]),
            "seed": self.options.seed,
            "keep_last": 1,
        }

    def report(self, algo, stage=""):
        """Print the mean return of episodes from ``reset(seed=0)`` on, and its score."""
        mean, prefix = self.evaluator(algo)(algo), f"{stage} ".lstrip()
        if isinstance(algo, d3rl.algos.TransformerAlgoBase):
            origin = "published" if self.task.name in TARGET_RETURNS else "the best in the logs"
            print(f"{prefix}target return: {self._target_return():.1f} ({origin})")
        print(f"{prefix}return: {mean:.1f}")
        print(f"{prefix}normalised score: {self._score(mean)}", flush=True)

    def _score(self, mean):
        if self.task.name not in REFERENCE_RETURNS:
            return f"none, as no reference scores are listed for {self.task.env_id}"
        if getattr(self.eval_env.unwrapped, "continuing_task", False):
            return f"none, as {self.task.env_id} goes on at the goal, where D4RL's episodes end"
        low, high = REFERENCE_RETURNS[self.task.name]
        # D4RL's own envs are old gym ones, which gymnasium cannot make.
        caveat = f"{self.task.env_id} is not D4RL's own simulator"
        if self.dataset is not None and not self.task.is_d4rl_v2:
            caveat += ", and by its name the data is not D4RL's v2"
        return f"{100 * (mean - low) / (high - low):.1f} ({caveat})"

    def _go_online(self, algo, n_steps, **options):
        algo.fit_online(
            self.make_env(),
            n_steps=n_steps,
            eval_env=self.eval_env,
            eval_n_trials=self.options.n_trials,
            **options,
            **self.fit_options(algo, "online"),
        )

    def evaluator(self, algo):
        is_transformer = isinstance(algo, d3rl.algos.TransformerAlgoBase)
        target = self._target_return() if is_transformer else None
        return d3rl.metrics.EnvironmentEvaluator(
            self.eval_env, self.options.n_trials, seed=0, target_return=target
        )

    def _target_return(self):
        returns = (float(episode.compute_return()) for episode in self.dataset.episodes)
        return TARGET_RETURNS.get(self.task.name) or max(returns)

    def _check_observations(self):
        """Before training, rather than in the first evaluation."""
        shown = self.eval_env.observation_space.shape
        logged = [tuple(shape) for shape in self.dataset.dataset_info.observation_signature.shape]
        if shown and logged != [shown]:
            raise ValueError(
                f"{self.task.env_id} has observations of shape {shown}, but the dataset has "
                f"{', '.join(map(str, logged))}. Give its own env with --env."
            )


def _task_of(options):
    of_data, of_env = identify(options.dataset or ""), identify(options.env or "")
    if of_data.name and of_env.name and of_data.name != of_env.name:
        raise ValueError(f"The dataset is of {of_data.name}, but --env is of {of_env.name}.")
    if not (env_id := options.env or of_data.env_id):
        raise ValueError(f"No env is known for {options.dataset}. Give a gymnasium id with --env.")
    return replace(of_data, name=of_data.name or of_env.name, env_id=env_id)
