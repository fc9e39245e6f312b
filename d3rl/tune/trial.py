"""A trial trains one config with one seed on one dataset, scores it, and keeps the result."""

import hashlib
import itertools
import json
import math
import os
import re
import sys
import warnings
from contextlib import suppress
from dataclasses import asdict, dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from d3rl import ope
from d3rl.agent.config import LearnableConfig
from d3rl.algos import relabel_returns
from d3rl.core import randomness, trees
from d3rl.core.files import write_bytes
from d3rl.dataset import ReplayBuffer
from d3rl.dataset.components import extras_of, final_observation_of
from d3rl.dataset.fingerprints import checksum, fingerprints
from d3rl.envs.stateful import needs_target_return
from d3rl.logging.run_folder import PARAMS_FILE
from d3rl.tune import settings
from d3rl.tune.data import load_for_training
from d3rl.tune.environment import env_for, evaluator_for
from d3rl.tune.file import Task
from d3rl.tune.job import RESULT_FILE, Job, Outcome, result_in
from d3rl.tune.own_code import OwnCode

STEPS_PER_EPOCH = 10_000
_CHECKSUM_FILE = "data.txt"


@dataclass(frozen=True)
class Recipe:
    """An algorithm's command name, and the settings that change its defaults."""

    algorithm: str
    settings: list[settings.Setting]

    def config(self) -> LearnableConfig:
        return settings.make_config(self.algorithm, self.settings)

    def in_order(self) -> "Recipe":
        """Return the recipe with sorted settings, unless sorting would change the config.

        The settings name a trial's folder, which should not depend on the order of a file's lines.
        """
        wanted = self.config().serialize()
        ordered = Recipe(self.algorithm, sorted(dict(self.settings).items()))
        with suppress(ValueError):  # a setting may belong to a type that a later setting replaces
            if ordered.config().serialize() == wanted:
                return ordered
        return self


@dataclass(frozen=True)
class Trial(Job):
    """Everything that a process needs in order to train and score one model.

    Its outcome has the keys ``return``, ``reliable``, ``minutes`` (CPU time of the training) and
    ``warnings``.

    Attributes:
        entry: The name of the algorithm in the sweep's file.
        label: ``entry`` with its values from the grid. It names a row of the summary.
        data_digest: A hash of the data, which is part of the name of the trial's folder.
        data_checksum: A hash that also covers the observations within the episodes. It is kept in
            the trial's folder.
        relabel: The algorithm that is trained first, to relabel the returns for a transformer.
        code: The user's own code, which the process loads before ``run``.
    """

    entry: str
    label: str
    dataset: str
    task: Task
    seed: int
    data_digest: str
    data_checksum: str
    recipe: Recipe
    relabel: Recipe | None
    device: str
    threads: int
    code: OwnCode

    @property
    def name(self) -> str:
        return f"{self.label} on {self.dataset}, seed {self.seed}"

    @cached_property
    def path(self) -> Path:
        """The trial's folder within the sweep's. It changes with the data and the settings."""
        task = {k: v for k, v in asdict(self.task).items() if k not in ("source", "seeds")}
        task["score_range"] = None  # it affects only the summary
        task["estimator"] = self._estimator_in_path
        recipes = [recipe and asdict(recipe) for recipe in (self.recipe, self.relabel)]
        inputs = json.dumps(
            [self.dataset, self.label, self.data_digest, task, recipes], sort_keys=True
        )
        digest = hashlib.sha256(inputs.encode()).hexdigest()[:10]
        return Path(_safe(self.dataset), f"{_safe(self.label)}-{digest}", f"seed{self.seed}")

    def result(self, out: Path) -> Outcome | None:
        """Return the outcome, or ``None`` if the trial has not finished on the present data."""
        found = None if self._is_stale(out / self.path) else result_in(out / self.path)
        scored_by = (found or {}).get("estimator", self._estimator_in_path)
        return found if self.task.env or scored_by == self.task.estimator else None

    @property
    def _estimator_in_path(self) -> str:
        """A stored sweep whose default was "fqe" keeps its models, which are scored anew."""
        return self.task.estimator or "fqe"

    def clear_stale_folder(self, out: Path) -> None:
        """Rename the trial's folder if it was made from other observations, or other defaults."""
        if self._is_stale(folder := out / self.path) or self.predates_defaults(out):
            names = (folder.with_name(f"{folder.name}.{n}") for n in itertools.count(1))
            aside = next(name for name in names if not name.exists())
            with suppress(FileNotFoundError):
                _critic_folder(folder).rename(_critic_folder(aside))
            folder.rename(aside)

    def predates_defaults(self, out: Path) -> bool:
        """Whether a release that had d3rlpy's defaults, and another split, began this trial."""
        folder = out / self.path
        begun = (folder / name for name in (PARAMS_FILE, RESULT_FILE))
        return any(map(Path.exists, begun)) and not (folder / _CHECKSUM_FILE).exists()

    def _is_stale(self, folder: Path) -> bool:
        path = folder / _CHECKSUM_FILE
        return path.exists() and path.read_text() != self.data_checksum

    def prepare(self) -> None:
        self.code.load()

    def run(self, out: Path) -> Outcome:
        """Train from the latest checkpoint, if there is one, and score the last weights."""
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always", UserWarning)
            try:
                outcome = self._run(out)
            finally:
                said = [str(w.message) for w in caught if w.category is UserWarning]
                print(*dict.fromkeys(said), sep="\n", file=sys.stderr)
        return outcome | {"warnings": list(dict.fromkeys(said))}

    @property
    def fit_options(self) -> dict[str, Any]:
        """The arguments of ``fit`` that are the same for all seeds."""
        steps = {"n_steps": self.task.steps, "n_steps_per_epoch": STEPS_PER_EPOCH}
        return steps | {"keep_last": 1, "show_progress": False}

    def data(self, folders: list[Path]) -> tuple[ReplayBuffer, ReplayBuffer]:
        """Return the data to train on and to score on, and note its checksum in ``folders``."""
        task = self.task
        data = load_for_training(task.source, task.read, only_imitates=True)  # checked by the plan
        if digests_of(data) != (self.data_digest, self.data_checksum):
            raise ValueError(f"{task.source} has changed since the sweep began. Start it again.")
        for folder in folders:
            folder.mkdir(parents=True, exist_ok=True)
            write_bytes(folder / _CHECKSUM_FILE, self.data_checksum.encode())
        return (data, data) if task.env else data.split(task.held_out)

    def _run(self, out: Path) -> Outcome:
        task, folder = self.task, out / self.path
        train, held_out = self.data([folder])
        model, clock = self.recipe.config().create(self.device), Clock(folder)
        if self.relabel:
            critic = self.relabel.config().create(self.device)
            self._fit(critic, train, _critic_folder(folder), clock)
            train = relabel_returns(train, critic, seed=self.seed)
        self._fit(model, train, folder, clock)
        outcome: Outcome = {"minutes": clock.minutes, "reliable": True}

        if task.env:
            randomness.seed(self.seed)  # some policies draw their actions
            with env_for(task.env, model, held_out) as env:
                evaluator = evaluator_for(env, model, held_out, task.episodes, task.target_return)
                outcome["return"] = evaluator(model)
        else:
            estimate = ope.evaluate(
                model,
                held_out,
                gamma=task.gamma,
                estimators=task.estimator,
                target_return=task.target_return if needs_target_return(model) else None,
                seed=self.seed,
                device=self.device,
                show_progress=False,
            ).estimate
            outcome |= {"return": estimate.value, "reliable": estimate.reliable}
            outcome["estimator"] = task.estimator
        if not math.isfinite(outcome["return"]):
            raise ValueError(f"Its score is {outcome['return']}. Try an env or another estimator.")
        return outcome

    def _fit(self, model: Any, data: ReplayBuffer, folder: Path, clock: "Clock") -> None:
        folder.mkdir(exist_ok=True)
        own = {"resume": folder, "seed": self.seed, "epoch_callback": clock.note}
        model.fit(data, **self.fit_options, **own)


class Clock:
    """Counts a trial's CPU minutes, including the compiler's and those before an interruption.

    A trial that trains in a population has only its ``share`` of the process's time.
    """

    def __init__(self, folder: Path, share: float = 1) -> None:
        self._path, self._share = folder / "minutes.txt", share
        before = float(self._path.read_text()) if self._path.exists() else 0
        self._offset = before - share * sum(os.times()[:4]) / 60

    @property
    def minutes(self) -> float:
        return self._share * sum(os.times()[:4]) / 60 + self._offset

    def note(self, *_: object) -> None:
        write_bytes(self._path, str(self.minutes).encode())


def digests_of(data: ReplayBuffer) -> tuple[str, str]:
    """Return a trial's ``data_digest`` and ``data_checksum``.

    The digest covers the actions, rewards and extra columns, and the observations at the two ends
    of each episode. The checksum also covers the observations within the episodes.
    """
    digest = hashlib.sha256()
    for e in data.episodes:
        first, terminated = trees.take(e.observations, 0), np.array(e.terminated)
        parts = (first, e.actions, e.rewards, terminated, extras_of(e), final_observation_of(e))
        for array in trees.leaves(parts):
            digest.update(np.asarray(array).tobytes())
    return digest.hexdigest(), checksum(fingerprints(data.episodes))


def _critic_folder(folder: Path) -> Path:
    return folder.with_name(f"{folder.name}-critic")


def _safe(name: str) -> str:
    return re.sub(r"[^\w=.,+-]+", "_", name).strip("._")[:60] or "_"
