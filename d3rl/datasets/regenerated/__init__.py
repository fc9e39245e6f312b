"""Published datasets that are made again from their recipes. Each suite's recipe is a module."""

import itertools
from dataclasses import replace

import numpy as np
from tqdm import tqdm

from d3rl.core.files import atomic_target, cache_folder
from d3rl.core.randomness import check_seed
from d3rl.core.rules import COUNT, check, optional, whole
from d3rl.dataset import ReplayBuffer, TrajectorySlicerProtocol, TransitionPickerProtocol
from d3rl.datasets import formats
from d3rl.datasets.files import as_dataset
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.regenerated import pointmaze
from d3rl.datasets.regenerated.maze2d import Maze2d
from d3rl.datasets.regenerated.recipe import Recipe
from d3rl.envs.maze2d import MAZES
from d3rl.logging import LOG
from d3rl.types import GymEnv, PathLike

RECIPES: dict[str, Recipe] = {
    **{f"maze2d-{maze}-v1": Maze2d(maze) for maze in MAZES},
    **{
        f"pointmaze-{maze}-{kind}-v0": pointmaze.PointMaze(maze, kind)
        for maze, kind in itertools.product(pointmaze.MAZES, pointmaze.KINDS)
    },
}
_REVISION = 1  # it is in the files' names, and has to rise whenever a recipe changes


def regenerate(
    name: str,
    *,
    seed: int = 0,
    n_rows: int | None = None,
    cache_dir: PathLike | None = None,
    show_progress: bool = True,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return a published dataset that is made again by its recipe, and its env.

    The rows are not those of the original file, so call the data regenerated. The dataset's
    metadata ``"regenerated"`` has the ``file`` that keeps it, and its ``fingerprint`` beside that
    of the ``original``.

    Args:
        name: Such as ``"maze2d-umaze-v1"`` or ``"pointmaze-medium-navigate-v0"``. The version may
            be left out.
        n_rows: By default as many as the original has. OGBench's are rounded up to whole episodes.
        cache_dir: Where the file is kept; by default ``$D3RL_CACHE`` or ``~/.cache/d3rl``.
    """
    full_name = next((full for full in RECIPES if name in (full, full.rpartition("-")[0])), None)
    if full_name is None:
        raise ValueError(f"{name!r} has no recipe. These do: {', '.join(RECIPES)}.")
    check(optional(COUNT), n_rows=(n_rows := whole(n_rows)))
    recipe, seed = RECIPES[full_name], check_seed(seed)
    env, n_rows = recipe.env(), n_rows or recipe.n_rows
    stem = f"{full_name}-regenerated-r{_REVISION}-seed{seed}-rows{n_rows}"
    path = (cache_folder(cache_dir) / "regenerated" / (stem + recipe.suffix)).resolve()
    if not path.exists():
        path.parent.mkdir(parents=True, exist_ok=True)
        bar = tqdm(desc=f"Regenerating {full_name}", total=n_rows, disable=not show_progress)
        with bar, atomic_target(path) as temporary:
            recipe.write(temporary, n_rows, np.random.default_rng(seed), bar.update)

    facts = {"name": full_name, "seed": seed, "file": str(path), "original": recipe.original}
    log = formats.read(path, recipe.format, Request(), {})
    log = replace(log, blocks=list(log.blocks))
    facts["fingerprint"] = recipe.fingerprint(as_dataset(log))
    LOG.info("The data is regenerated", **facts)
    described = replace(log, metadata={"regenerated": facts})
    return as_dataset(described, transition_picker, trajectory_slicer), env
