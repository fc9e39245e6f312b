"""Making a model ready for a dataset, an env or a resumed run. All refusals come from here."""

from collections.abc import Iterable
from contextlib import ExitStack, suppress
from dataclasses import replace
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.algos import defaults, utility
from d3rl.algos.utility import Algo
from d3rl.base import RAW, SCALERS, is_unfitted
from d3rl.constants import ActionSpace
from d3rl.core import configs, trees
from d3rl.core.notices import warn
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import ReplayBufferBase
from d3rl.dataset.action_space import size_fits
from d3rl.dataset.agreement import check_agreement
from d3rl.dataset.cameras import USE_LEVELS, check_levels, dataset_cameras
from d3rl.dataset.final_rewards import check_rewards_are_sampled
from d3rl.dataset.fingerprints import checksum
from d3rl.dataset.mask_checks import check_action_masks, share_without_next_mask
from d3rl.dataset.spaces import Bounds, action_bounds, env_actions, observation_bounds
from d3rl.dataset.table_schema import check_same, schema_of
from d3rl.engine import journal, model_file
from d3rl.engine.loop import Progress
from d3rl.logging import LOG
from d3rl.logging.run_folder import RunFolder, checkpoints, held
from d3rl.models.torch.distributions import BOUND_TOLERANCE
from d3rl.preprocessing import MinMaxActionScaler
from d3rl.types import GymEnv, NDArray, Shape

_NOTABLE_SHARE, _NARROW_SHARE = 0.05, 0.8


def check_env_and_buffer(env: GymEnv, buffer: ReplayBufferBase | None) -> None:
    if not hasattr(env, "reset") or not hasattr(env, "step"):
        raise ValueError(
            f"env must be an env, such as gymnasium.make gives, not a {type(env).__name__}."
        )
    if buffer is not None and not hasattr(buffer, "dataset_info"):
        raise ValueError(
            f"buffer must be a dataset or a replay buffer, not a {type(buffer).__name__}. "
            "Use d3rl.datasets.load for a file, or leave it out to start with an empty one."
        )


def check_dataset(algo: Algo, dataset: ReplayBufferBase) -> None:
    if not hasattr(dataset, "dataset_info"):
        raise ValueError(
            f"fit takes a dataset, not a {type(dataset).__name__}. "
            "Use d3rl.datasets.load for a file, or create_infinite_replay_buffer for episodes."
        )
    utility.assert_action_space_with_dataset(algo, dataset.dataset_info)
    _check_rewards(algo, dataset)
    check_same(algo._table, schema_of(dataset.dataset_info.metadata), "The model")
    if dataset.transition_count == 0:
        raise ValueError(
            "The dataset has no transitions. One takes two steps of an episode, "
            "or a step that terminates it: check the terminals and timeouts."
        )
    if algo._needs_rewards is not False:
        check_rewards_are_sampled(dataset)
    _check_shapes(algo, *algo._shapes_of_dataset(dataset), "dataset")
    _check_logged_cameras(algo, dataset)


def check_masks(algo: Any, dataset: ReplayBufferBase) -> bool:
    """Whether the dataset has action masks. If so, they are sound, and reach ``update``."""
    if not check_action_masks(dataset, algo.action_size or algo._shapes_of_dataset(dataset)[1]):
        return False
    with RandomStreams("cpu", seed=0).numpy("example"):
        if algo._example_masks(dataset) is None:
            raise ValueError(
                f"The episodes have action masks, but {type(dataset).__name__} leaves them out of "
                "its batches. Have it sample with the built-in pickers and slicers."
            )
    return True


def warn_of_unknown_masks(algo: Algo, dataset: ReplayBufferBase) -> None:
    bootstraps = algo._needs_rewards is not False and algo.gamma > 0
    needs_them = bootstraps and getattr(algo.impl, "needs_next_masks", True)
    if needs_them and (share := share_without_next_mask(dataset)) > _NOTABLE_SHARE:
        warn(
            f"{share:.0%} of the transitions end in a final observation whose action mask is "
            "unknown, so they are left out of the TD loss. Give those masks as the last row of "
            "each episode's extras['next.action_mask'], or in the env's last info."
        )


def fit_scalers(algo: Any, dataset: ReplayBufferBase) -> None:
    """Choose the scalers that the user has left out, and fit those that have no statistics."""
    with RandomStreams("cpu", algo._streams.seed).use("scalers"):  # a picker may draw
        defaults.heed_features_that_vary(algo, dataset)
        defaults.choose_scalers(algo)
        defaults.choose_reward_unit(algo, dataset)
        for scaler in utility.unbuilt_scalers(algo, SCALERS):
            algo._fit_scaler(scaler, dataset)


def for_env(algo: Algo, env: GymEnv, buffer: ReplayBufferBase, learns: bool) -> None:
    """Fit what the env can fit, and the rest from what ``buffer`` already holds."""
    utility.assert_action_space_with_env(algo, env)
    shape, action_size = algo._shapes_of_env(env)
    _check_shapes(algo, shape, action_size, "env")
    if learns:
        _check_rewards(algo, buffer)
    if learns and buffer.transition_count:
        advice = "Pass a buffer that was recorded in this env."
        check_agreement(advice, buffer=algo._shapes_of_dataset(buffer)[0], env=shape)
        _check_logged_cameras(algo, buffer)
    _check_cameras(env, (*algo._cameras, *dataset_cameras(buffer.dataset_info)))
    info, actions = buffer.dataset_info, env_actions(env)
    if not info.ambiguous_actions and (info.action_space, info.action_size) != actions[:2]:
        raise ValueError(
            f"The buffer holds {info.action_space.name.lower()} actions of size {info.action_size},"
            f" but the env has {env.action_space}. Pass env= when you create the buffer."
        )

    if learns and buffer.transition_count:
        defaults.choose_scalers(algo)
        defaults.choose_reward_unit(algo, buffer)
    else:
        defaults.choose_action_scaler(algo)
    for scaler in utility.unbuilt_scalers(algo, ["observation_scaler", "action_scaler"]):
        with suppress(NotImplementedError):
            scaler.fit_with_env(env)
    needed = [name for name in SCALERS if learns or name != "reward_scaler"]
    for scaler in utility.unbuilt_scalers(algo, needed):
        if buffer.transition_count == 0:
            raise ValueError(
                f"{type(scaler).__name__} needs data to be fitted, and the buffer is empty. "
                "Give it its statistics, or pass a buffer that holds some episodes."
            )
        scaler.fit_with_transition_picker(buffer.episodes, buffer.transition_picker)
    if actions.space == ActionSpace.CONTINUOUS:
        check_action_range(algo, action_bounds(env))
        if learns:
            _warn_of_narrow_reach(algo, action_bounds(env))
    if learns:
        defaults.heed_features_that_vary(algo, None)
    algo._take_env(env)
    if learns and buffer.transition_count:
        check_masks(algo, buffer)


def take_up(
    algo: Algo,
    folder: Path | None,
    cleanup: ExitStack,
    n_steps: int,
    seed: int | None,
    is_online: bool,
) -> Progress:
    """Where the run starts. A ``folder`` to resume stays held until ``cleanup`` closes."""
    if folder is None:
        return Progress(is_online=is_online)
    if not folder.is_dir():
        raise FileNotFoundError(f"Cannot resume: {folder} is not a folder. Pass a run's log_dir.")
    cleanup.enter_context(held(folder))
    return replace(_resume(algo, folder, n_steps, seed, is_online), is_online=is_online)


def _resume(algo: Algo, folder: Path, n_steps: int, seed: int | None, is_online: bool) -> Progress:
    """Load the latest checkpoint in ``folder``. If there is none, the run starts afresh."""
    found = checkpoints(folder)
    if not found:
        if any(path.is_dir() and checkpoints(path) for path in folder.iterdir()):
            raise ValueError(f"{folder} holds several runs. Pass the folder of one of them.")
        if (earlier := RunFolder(folder)).has_results:
            aside = earlier.move_aside()
            warn(f"{folder} has no checkpoint, so the run starts again. Its files are in {aside}.")
        LOG.info("No checkpoint yet, so the run starts with the model as it is", folder=str(folder))
        return Progress()

    saved = model_file.read(found[-1])
    progress = Progress(**saved["run"])
    problems = setting_differences(algo, saved["config"]) or [*algo._other_differences(saved)]
    if seed not in (None, saved["random"]["seed"]):
        problems.append(f"seed is {seed} here and {saved['random']['seed']} there")
    if n_steps < progress.step:
        problems.append(f"n_steps is the total, and the run is already at step {progress.step}")
    if progress.is_online not in (None, is_online):
        problems = [f"that run is one of {'fit' if is_online else 'fit_online'}"]
    if problems:
        raise ValueError(
            f"Cannot resume from {found[-1]}: {'; '.join(problems)}. "
            "To start a new run from these weights, use load_model."
        )
    algo._adopt(saved)
    return progress


def note_dataset(progress: Progress, dataset: ReplayBufferBase, prints: NDArray) -> None:
    """Warn if a resumed run has other data than before. ``prints`` are the episodes' hashes."""
    count, whole = dataset.transition_count, checksum(prints)
    newest = journal.checksum_of_newest(dataset.episodes)  # all that version 1 has stored
    is_other = progress.data_checksum not in ("", whole) or progress.last_transition not in (
        0,
        newest,
    )
    if progress.step and progress.transition_count != count:
        warn(f"The run had {progress.transition_count} transitions, and now has {count}.")
    elif progress.step and is_other:
        warn("The run had other transitions than this dataset's, though as many.")
    progress.transition_count, progress.last_transition = count, newest
    progress.data_checksum = whole


def setting_differences(algo: Algo, theirs: dict[str, Any]) -> list[str]:
    ours = configs.to_choice(algo.config)
    if ours["type"] != theirs["type"]:
        return [f"the algorithm is {ours['type']} here and {theirs['type']} there"]
    unfitted = [name for name in SCALERS if is_unfitted(getattr(algo, name))]
    # What the user has left to d3rl is taken from the other side, unless it has been built upon.
    scaling = [name for name in RAW if name in algo._choices]
    skipped = {"compile_graph", *scaling, *algo._choices.undecided}
    return [
        difference
        for name, value in ours["params"].items()
        if name not in skipped and name in theirs["params"]
        for difference in configs.differences(value, theirs["params"][name], name in unfitted, name)
    ]


def _check_rewards(algo: Algo, dataset: ReplayBufferBase) -> None:
    if dataset.dataset_info.has_rewards or algo._needs_rewards is False:
        return
    if algo._needs_rewards is None:
        warn("The dataset has no rewards, so they are all 0. Only imitation can learn from it.")
        return
    imitator = "DiscreteBC" if algo.get_action_type() == ActionSpace.DISCRETE else "BC"
    raise ValueError(
        f"{type(algo).__name__} learns from rewards, and the dataset has no rewards. "
        f"Train {imitator} on it, or add rewards."
    )


def _check_shapes(algo: Algo, observation_shape: Shape, action_size: int, source: str) -> None:
    if algo.observation_shape is None or algo.action_size is None:
        return
    built = trees.as_shape(algo.observation_shape)
    advice = f"The model was built for observations of shape {built}. Create a new model."
    check_agreement(advice, **{"model": built, source: observation_shape})
    may_lack_some = source == "dataset" and algo.get_action_type() == ActionSpace.DISCRETE
    if not size_fits(action_size, algo.action_size, discrete=may_lack_some):
        raise ValueError(
            f"The model was built for observations of shape {built} and action size "
            f"{algo.action_size}, but the {source} has action size {action_size}. "
            "Create a new model for it."
        )


def _check_logged_cameras(algo: Algo, dataset: ReplayBufferBase) -> None:
    for episode in islice(dataset.episodes, 1):  # a user's own buffer may list none
        check_levels(episode.observations, algo._cameras, "dataset")


def _check_cameras(env: GymEnv, cameras: tuple[str, ...]) -> None:
    """What the env shows is recorded as it is, so it must be what training has seen."""
    highest = observation_bounds(env).high
    check_levels(highest, cameras, "env")
    for key in cameras:
        if isinstance(highest, dict) and key in highest and highest[key].dtype != np.uint8:
            raise ValueError(f"{key} is {highest[key].dtype} in the env, not uint8. {USE_LEVELS}")


def _warn_of_narrow_reach(algo: Algo, bounds: Bounds) -> None:
    """The weights depend on the action scaler, so it cannot be widened for the env."""
    if not isinstance(scaler := algo.action_scaler, MinMaxActionScaler) or not algo._has_learned:
        return
    reach, allowed = scaler.maximum - scaler.minimum, bounds.high - bounds.low
    if np.any(np.isfinite(allowed) & (reach < _NARROW_SHARE * allowed)):
        warn(
            f"The policy acts from {scaler.minimum} to {scaler.maximum}, which is only a part of "
            "the env's range. To let it go further, train it from the start with "
            "action_scaler=MinMaxActionScaler(env.action_space.low, env.action_space.high)."
        )


def check_action_range(algo: Algo, actions: Iterable[NDArray]) -> None:
    if algo.get_action_type() != ActionSpace.CONTINUOUS or algo.action_scaler is not None:
        return
    largest = max(float(np.abs(part).max()) for part in actions)
    if largest > 1 + BOUND_TOLERANCE:
        warn(
            f"The actions reach {largest:g} in size, but the policy acts only within [-1, 1]. "
            "Give the config a fitted MinMaxActionScaler, or leave action_scaler out and call fit."
        )
