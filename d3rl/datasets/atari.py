"""The Atari DQN replay logs of Agarwal et al. (2020), read from local files, and their envs."""

from collections.abc import Sequence

import numpy as np

from d3rl.core.extras import require
from d3rl.core.rules import FRACTION, INDEX, POSITIVE, Rule, check, optional
from d3rl.dataset import (
    EpisodeBase,
    FrameStackTrajectorySlicer,
    FrameStackTransitionPicker,
    InfiniteBuffer,
    ReplayBuffer,
)
from d3rl.dataset.store import ColumnStore
from d3rl.datasets import formats
from d3rl.datasets.formats import atari
from d3rl.datasets.formats.interface import Request
from d3rl.types import GymEnv

_RUN = Rule("a whole number from 0 to 4", lambda n: INDEX.holds(n) and n <= 4)
_STICKINESS = 0.25


def get_atari(
    env_name: str,
    num_stack: int | None = None,
    sticky_action: bool = True,
    pre_stack: bool = False,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return one epoch of a game's logs, and an env whose episodes are whole games.

    Frames are uint8 arrays of shape (1, 84, 84).

    Args:
        env_name: A name such as ``"breakout-epoch-7-v0"``. The epoch is from 1 to 50, and the last
            number is the run, from 0 to 4. ``mixed``, ``medium`` and ``expert`` stand for
            ``epoch-1``, ``epoch-10`` and ``epoch-50``.
        num_stack: How many frames to stack. Batches and the env then give observations of shape
            (num_stack, 84, 84).
        sticky_action: Whether the game repeats the previous action with probability 0.25.
        pre_stack: Whether to store the stacked frames, instead of stacking them for each batch.
            This takes ``num_stack`` times the memory.
    """
    if (parts := atari.parse_name(env_name)) is None:
        raise ValueError(
            f"env_name must be like breakout-epoch-7-v0 or breakout-expert-v0, with an epoch "
            f"from 1 to 50 and a run from v0 to v4, but it is {env_name!r}."
        )
    folder = atari.folder_of(*parts)
    # Make the env first, so that a mistake shows before the minutes that reading takes.
    env = _make_env(parts[0], num_stack, sticky_action, render_mode)
    (episodes,) = formats.read(folder, "atari", Request(), {}).blocks
    return _as_dataset(episodes, env, num_stack, pre_stack), env


def get_atari_transitions(
    game_name: str,
    fraction: float = 0.01,
    index: int = 0,
    num_stack: int | None = None,
    sticky_action: bool = True,
    pre_stack: bool = False,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return a random sample of all 50 epochs of a game's logs, and the env.

    Whole episodes are drawn, and the last episode drawn from each epoch is cut short to fit. Call
    ``d3rl.seed`` first to get the same sample again. ``get_atari`` describes the other arguments.

    Args:
        fraction: The share of each epoch's steps to keep.
        index: The run, from 0 to 4.
    """
    check(POSITIVE, fraction=fraction)
    check(FRACTION, fraction=fraction)
    check(_RUN, index=index)
    folders = [atari.folder_of(game_name, index, epoch) for epoch in atari.EPOCHS]
    env = _make_env(game_name, num_stack, sticky_action, render_mode)
    return _as_dataset(atari.sample(folders, fraction), env, num_stack, pre_stack), env


def _as_dataset(
    episodes: Sequence[EpisodeBase], env: GymEnv, num_stack: int | None, pre_stack: bool
) -> ReplayBuffer:
    store, picker, slicer = ColumnStore.of(episodes), None, None
    if num_stack and pre_stack:
        store = _stacked(store, num_stack)
    elif num_stack:
        picker = FrameStackTransitionPicker(num_stack)
        slicer = FrameStackTrajectorySlicer(num_stack)
    return ReplayBuffer(InfiniteBuffer(), picker, slicer, episodes=store, env=env)


def _make_env(game: str, num_stack: int | None, sticky: bool, render_mode: str | None) -> GymEnv:
    import gymnasium

    from d3rl.envs import Atari

    check(optional(INDEX), num_stack=num_stack)
    require("ale_py", "atari")  # importing ale_py registers the games
    known = (spec for spec in gymnasium.registry.values() if spec.namespace == "ALE")
    if (spec := next((s for s in known if atari.same_game(s.name, game)), None)) is None:
        raise ValueError(f"ale-py has no game {game!r}. Use a name such as space-invaders.")
    env = gymnasium.make(
        spec.id,
        frameskip=1,
        repeat_action_probability=_STICKINESS if sticky else 0.0,
        render_mode=render_mode,
    )
    return Atari(env, num_stack, is_eval=True)


def _stacked(store: ColumnStore, n_frames: int) -> ColumnStore:
    """Return a store in which each observation is a stack of the latest ``n_frames`` frames."""
    spans = store.spans.columns
    episodes = np.repeat(np.arange(len(store)), spans["length"] + spans["has_final"])
    steps = np.arange(len(episodes)) - spans["start"][episodes]
    stacks = store.select(episodes, steps).frames(steps, n_frames)
    return ColumnStore(store.rows.columns | {"observations": stacks}, spans)
