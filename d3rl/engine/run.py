"""Starting, resuming and ending a run, on one process or several."""

from collections.abc import Callable
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from d3rl.core.notices import warn
from d3rl.engine import model_file, parallel
from d3rl.engine.learner import BaseLearner, is_compiled
from d3rl.engine.options import RunOptions
from d3rl.engine.recorder import Recorder
from d3rl.engine.state import Progress, Trainee
from d3rl.engine.steps import Rhythm
from d3rl.logging import LOG
from d3rl.logging.run_folder import RunFolder, checkpoints, held

# From about this many updates, the time saved on the steps pays for compiling them.
_WORTH_COMPILING_ON_CPU, _WORTH_COMPILING_ELSEWHERE = 1000, 30_000


class Run(ExitStack):
    """One call of ``fit``, as a context that holds the run's folder and its loggers.

    Call ``start`` and then ``begin``, and give the ``recorder`` to a ``Loop``. Between those two
    calls a run may still be refused without losing anything. An online run has a ``rhythm``.
    """

    def __init__(self, trainee: Trainee, options: RunOptions, rhythm: Rhythm | None = None) -> None:
        super().__init__()
        self._trainee, self._state, self._rhythm = trainee, trainee.engine_state, rhythm
        self.options = parallel.agreed(options, self._state.ranks, rhythm)
        self.resumed = None if self.options.resume is None else Path(self.options.resume)
        self.progress = Progress()
        self.rare_metrics = ["rollout_return"] if rhythm else []  # not reported by every step

    def start(self, prepare: Callable[[], None]) -> None:
        """Load the checkpoint to resume, call ``prepare`` on each rank, and open the loggers.

        The leader goes first. The others take over its state before they ``prepare``, so they
        fit no scalers, draw no weights and need no access to its files.
        """
        ranks = self._state.ranks
        with ranks.failing_together():
            if ranks.leads:
                self.progress = self._resume(self.resumed) if self.resumed else Progress()
                self.progress.is_online = self._rhythm is not None
                prepare()
        parallel.follow_leader(self._trainee)
        with ranks.failing_together():
            if not ranks.leads:
                prepare()
        self.progress = ranks.share(self.progress)
        self.recorder = Recorder(self._trainee, self.options, self.resumed)
        self.callback(self.recorder.close)

    def begin(self) -> None:
        """Decide whether to compile, and write the run's settings to its loggers."""
        options, progress, learner = self.options, self.progress, self._trainee.built_learner
        if self.recorder.folder is None and (options.keep_best or options.keep_last):
            raise ValueError("keep_best and keep_last need a FileAdapterFactory as logger_adapter.")
        if isinstance(learner, BaseLearner):
            self._plan_updates(learner)
        if progress.step and progress.compiled != is_compiled(learner):
            warn("Only one part of this run is compiled, so it will differ by rounding.")
        self._state.progress = progress
        self._state.log_dir = self._state.ranks.share(self.recorder.folder)
        self.recorder.begin(self._trainee.describe_params(), progress.step)

    def updates_by(self, step: int) -> int:
        """Return the number of updates that the run has made after ``step`` steps."""
        return self._rhythm.updates_by(step) if self._rhythm else step

    def _plan_updates(self, learner: BaseLearner[Any]) -> None:
        runner, n_updates = learner.runner, self.updates_by(self.options.n_steps)
        n_left, grad_step = n_updates - self.updates_by(self.progress.step), self._state.grad_step
        if parallel.compile_setting(learner) is None:
            on_cpu = learner.device.startswith("cpu")
            fewest = _WORTH_COMPILING_ON_CPU if on_cpu else _WORTH_COMPILING_ELSEWHERE
            is_worth_it = self.progress.compiled or n_updates >= fewest
            wanted = is_worth_it and runner.is_pure()
            runner.request_compilation(all(self._state.ranks.gather(wanted)))
        if n_left > 0 and (missed := runner.late_losses(grad_step + n_left - 1)):
            warn(
                f"This run ends within the warm-up of {max(missed.values())} updates, before "
                "the policy learns from rewards. Train for longer, or shorten the warm-up."
            )
        self.rare_metrics += runner.rare_losses(grad_step)

    def _resume(self, folder: Path) -> Progress:
        """Hold ``folder``, load its latest checkpoint if it has one, and return the progress."""
        if not folder.is_dir():
            raise FileNotFoundError(f"Cannot resume: {folder} is not a folder. Pass a log_dir.")
        self.enter_context(held(folder))
        if not (found := checkpoints(folder)):
            _clear_for_new_run(folder)
            return Progress()
        saved = model_file.read(found[-1])
        if problems := "; ".join(self._differences(saved)):
            advice = "To start a new run, use another folder"
            advice += ". load_model gives it these weights" * hasattr(self._trainee, "load_model")
            raise ValueError(f"Cannot resume from {found[-1]}: {problems}. {advice}.")
        self._trainee.load_checkpoint_state(saved)
        return Progress(**saved["run"])

    def _differences(self, saved: dict[str, Any]) -> list[str]:
        trainee, seed, progress = self._trainee, self.options.seed, Progress(**saved["run"])
        if progress.is_online not in (None, self._rhythm is not None):
            return [f"that run is one of {'fit_online' if progress.is_online else 'fit'}"]
        problems = [*trainee.setting_differences(saved)] or [*trainee.other_differences(saved)]
        if seed not in (None, saved["random"]["seed"]):
            problems.append(f"seed is {seed} here and {saved['random']['seed']} there")
        if self.options.n_steps < progress.step:
            problems.append(f"n_steps is the total, and the run is already at step {progress.step}")
        return problems


def _clear_for_new_run(folder: Path) -> None:
    """Move aside what a run has logged in ``folder`` before it reached its first checkpoint."""
    earlier = RunFolder(folder)
    if not earlier.has_run and any(p.is_dir() and checkpoints(p) for p in folder.iterdir()):
        raise ValueError(f"{folder} holds several runs. Pass the folder of one of them.")
    if earlier.has_results:
        aside = earlier.move_aside()
        warn(f"{folder} has no checkpoint, so the run starts again. Its files are in {aside}.")
    LOG.info("No checkpoint yet, so the run starts with the model as it is", folder=str(folder))
