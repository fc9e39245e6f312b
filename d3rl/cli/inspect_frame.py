"""Reading one frame of a dataset for ``d3rl inspect``, and showing it as JSON values or text."""

import math
import re
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.cli.inspect_report import aligned, section
from d3rl.core import trees
from d3rl.dataset.components import extras_of
from d3rl.datasets import files
from d3rl.datasets.formats.interface import Log, Request
from d3rl.datasets.summary import action_labels, element_names
from d3rl.types import NDArray

_STATE_OR_ACTION = re.compile(r"(observation\.state|observations|actions?)(.*)", re.DOTALL)


# The value of each column at one step, and the names of the elements of those that are vectors.
_Frame = tuple[dict[str, NDArray], dict[str, Any]]


def facts(
    path: Path | None, format: str, request: Request, options: dict[str, Any], step: int
) -> dict[str, Any]:
    """Return frame ``step`` of the episode that ``request`` names, as JSON values.

    Only the shape and dtype of an image are given. A missing frame raises an ``IndexError``.
    """
    (episode,) = request.episodes or (0,)
    if format == "lerobot":
        values, names = _of_lerobot(path, episode, step)
    else:
        values, names = _of_episode(files.read(path, format, request, options), episode, step)
    values = dict(sorted(values.items()))
    leading = [key for key in values if _STATE_OR_ACTION.fullmatch(key) and values[key].ndim <= 2]
    # Each state is followed by its action.
    leading.sort(key=lambda key: (_STATE_OR_ACTION.sub(r"\2", key), key.startswith("action")))
    if "actions" in leading and "observations" not in leading:
        leading.sort(key="actions".__eq__)
    others = [key for key in values if key not in leading]
    vectors = leading + [key for key in others if values[key].ndim == 1]
    return {
        "episode_index": episode,
        "frame_index": step,
        "keys": {key: {"shape": list(v.shape), "dtype": _dtype(v)} for key, v in values.items()},
        "vectors": {key: _vector(values[key], names.get(key)) for key in vectors},
        "scalars": {key: _plain(values[key].item()) for key in others if values[key].ndim == 0},
    }


def as_text(facts: dict[str, Any]) -> str:
    """Return the result of ``facts`` as text for a terminal."""
    keys = [(key, str(tuple(of["shape"])), of["dtype"]) for key, of in facts["keys"].items()]
    sections = [f"Episode {facts['episode_index']}, frame {facts['frame_index']}"]
    sections.append(section("Keys", aligned(keys)))
    for key, vector in facts["vectors"].items():
        names = vector["names"] or range(len(vector["values"]))
        pairs = zip(map(str, names), map(str, vector["values"]), strict=True)
        sections.append(section(key, aligned(list(pairs))))
    scalars = [(key, str(value)) for key, value in facts["scalars"].items()]
    return "\n\n".join([*sections, section("Scalars", aligned(scalars))])


def _of_lerobot(path: Path | None, episode: int, step: int) -> _Frame:
    from d3rl.datasets.formats.lerobot.meta import Feature
    from d3rl.datasets.lerobot_dataset import LeRobotDataset  # these two import pyarrow

    dataset = LeRobotDataset(root=path, episodes=[episode])
    values = {key: np.asarray(value) for key, value in dataset.frame(episode, step).items()}
    names = {
        key: Feature(key, declared["dtype"], values[key].shape, declared).names
        for key, declared in dataset.features.items()
        if key in values
    }
    return values, names


def _of_episode(log: Log, number: int, frame: int) -> _Frame:
    # A stored episode comes in several parts if it has end flags within it.
    parts = [episode for block in log.blocks for episode in block]
    steps = [(part, t) for part in parts for t in range(part.size())]
    if not 0 <= frame < len(steps):
        raise IndexError(f"Episode {number} has no frame {frame}, only 0 to {len(steps) - 1}.")
    episode, step = steps[frame]
    columns = trees.named_leaves(episode.observations, "observations")
    columns += [("actions", episode.actions), *trees.named_leaves(extras_of(episode), "extras")]
    values: dict[str, Any] = {name: column[step] for name, column in columns}
    if log.has_rewards:
        values["reward"] = np.ravel(episode.rewards[step])[0]
    if labels := action_labels(log.metadata):
        values["label"] = str(labels.get(values["actions"].item()))
    is_last, terminated = step == episode.size() - 1, bool(episode.terminated)
    values |= {"terminal": is_last and terminated, "timeout": is_last and not terminated}
    arrays = {key: np.asarray(value) for key, value in values.items()}
    return arrays, element_names(log.metadata)


def _dtype(value: NDArray) -> str:
    return "str" if value.dtype.kind in "UO" else str(value.dtype.name)


def _vector(value: NDArray, names: Any) -> dict[str, Any]:
    values = list(map(_plain, value.ravel().tolist()))
    return {"names": names if names and len(names) == len(values) else None, "values": values}


def _plain(value: Any) -> Any:
    """Return NaN and the infinities as text, because JSON has no such numbers."""
    return str(value) if isinstance(value, float) and not math.isfinite(value) else value
