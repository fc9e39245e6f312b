"""Writing any dataset in Minari's HDF5 storage, with lossless images."""

import json
import re
from collections.abc import Collection, Sequence
from pathlib import Path
from typing import Any

import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import trees
from d3rl.core.hdf5 import new_hdf5
from d3rl.core.notices import warn
from d3rl.core.rules import one_of
from d3rl.dataset import DatasetInfo, Episode, EpisodeBase, ReplayBufferBase
from d3rl.dataset.action_parts import ActionParts
from d3rl.dataset.action_space import takes_indices
from d3rl.dataset.categories import categories_of
from d3rl.dataset.components import extras_of, final_observation_of, id_of
from d3rl.datasets.formats import episode_ids
from d3rl.datasets.formats.minari import folder, ids, infos, spaces
from d3rl.datasets.formats.minari.actions import ActionCodec
from d3rl.datasets.formats.minari.hdf5 import Hdf5Storage
from d3rl.types import NDArray

_VERSION = "0.5.0"  # the oldest with this layout, since Minari refuses versions newer than itself
_FIELDS = {"observations", "actions", "rewards", "terminated", "final_observation", "extras", "id"}
_OF_THE_ENV = ("env_spec", "eval_env_spec")


def write(dataset: ReplayBufferBase, path: Path, target: Path, *, last_step: str = "keep") -> None:
    """Write the dataset into the new folder ``path``.

    Args:
        last_step: What to do with a cut-off episode that has no final observation, since Minari
            needs an observation after every action. ``"keep"`` repeats the last observation, and
            ``"drop"`` drops the last step.
    """
    one_of("keep", "drop").check("last_step", last_step)
    info, episodes = dataset.dataset_info, dataset.episodes
    if last_step == "drop":
        episodes = [_shortened(episode) for episode in episodes if episode.transition_count]
    if not episodes:
        raise ValueError("The dataset has no transition, so there is nothing to write.")
    open_ended = [n for n, episode in enumerate(episodes) if final_observation_of(episode) is None]
    _report(episodes, open_ended, info)
    facts = dict(info.metadata.get("minari", {}))
    observation_space = _observation_space(episodes[0], info, facts)
    action_space = _action_space(episodes[0], info, facts)
    encoder = _Encoder(observation_space, action_space, episodes, info.has_rewards)

    (data := path / "data").mkdir(parents=True)
    with new_hdf5(data / folder.MAIN_DATA) as file:
        for number, episode in enumerate(episodes):
            group = file.create_group(f"episode_{number}")
            group.attrs.update(id=number, total_steps=episode.size())
            group.update(encoder.arrays(episode))
    metadata = facts | {
        "dataset_id": ids.id_for(target),
        "minari_version": _VERSION,
        "data_format": "hdf5",
        "jpeg_encoding": False,
        "total_episodes": len(episodes),
        "total_steps": sum(episode.size() for episode in episodes),
        "dataset_size": round((data / folder.MAIN_DATA).stat().st_size / 1e6, 1),
        "observation_space": json.dumps(spaces.describe(observation_space)),
        "action_space": json.dumps(spaces.describe(action_space)),
        folder.OWN_KEY: {
            "has_rewards": info.has_rewards,
            "padded_infos": sorted(encoder.padded),
            "padded_episodes": open_ended,
            "ids": episode_ids.by_number(episodes),
            "metadata": {key: value for key, value in info.metadata.items() if key != "minari"},
        },
    }
    for name in {"author", "author_email"} & metadata.keys():  # not lists before Minari 0.5
        metadata[name] = [metadata[name]] if isinstance(metadata[name], str) else metadata[name]
    (data / folder.METADATA).write_text(json.dumps(metadata))


class _Encoder:
    """Converts episodes to the arrays that Minari stores.

    ``padded`` names the infos whose value at the final observation is unknown, and so is a copy of
    the previous value.
    """

    def __init__(
        self, observations: Any, actions: Any, episodes: Sequence[EpisodeBase], has_rewards: bool
    ) -> None:
        self._observations = spaces.keyed(observations, "observations", Hdf5Storage.index_prefix)
        self._actions = spaces.keyed(actions, "actions", Hdf5Storage.index_prefix)
        self._codec, self._has_rewards = ActionCodec(actions), has_rewards
        extras = [extras_of(episode) for episode in episodes]
        self._paired = infos.pairs(extras)
        self._infos = _storable(extras[0].keys() - {infos.NEXT + name for name in self._paired})
        self.padded = self._infos - self._paired

    def arrays(self, episode: EpisodeBase) -> dict[str, NDArray]:
        """Return the episode's arrays by their paths in its HDF5 group."""
        last = np.arange(episode.size()) == episode.size() - 1
        rewards = episode.rewards[:, 0].astype(np.result_type(episode.rewards.dtype, np.float32))
        arrays = {
            "rewards": rewards if self._has_rewards else np.full_like(rewards, np.nan),
            "terminations": last & bool(episode.terminated),
            "truncations": last & (not episode.terminated),
            **dict(zip(self._actions, self._codec.decode(episode.actions), strict=True)),
        }
        final = final_observation_of(episode)
        steps = trees.leaves(episode.observations)
        finals = [rows[-1] for rows in steps] if final is None else trees.leaves(final)
        for (key, leaf), rows, end in zip(self._observations.items(), steps, finals, strict=True):
            arrays[key] = leaf.to_stored(np.concatenate([rows, end[None]]))
        extras = extras_of(episode)
        for name in self._infos:
            end = extras[infos.NEXT + name if name in self._paired else name][-1:]
            arrays[infos.ROOT + name] = np.concatenate([extras[name], end])
        return arrays


def _shortened(episode: EpisodeBase) -> EpisodeBase:
    """Drop the last step of a cut-off episode that has no final observation.

    The observation of that step becomes the final observation. Other episodes are unchanged.
    """
    if episode.terminated or final_observation_of(episode) is not None:
        return episode
    seen, steps = trees.as_arrays(episode.observations), slice(-1)
    return Episode(
        trees.take(seen, steps),
        episode.actions[steps],
        episode.rewards[steps],
        terminated=False,
        final_observation=trees.take(seen, -1),
        extras=trees.take(extras_of(episode), steps),
        id=id_of(episode),
    )


def _report(episodes: Sequence[EpisodeBase], open_ended: list[int], info: DatasetInfo) -> None:
    """Warn of everything that Minari cannot hold.

    ``open_ended`` has the numbers of the episodes that have no final observation.
    """
    if open_ended:
        cut_off = sum(not episodes[number].terminated for number in open_ended)
        advice = (
            f" Other tools will use the copy as the next state in the {cut_off} that are cut off. "
            "To drop their last step and its reward instead, call save with last_step='drop'."
        )
        warn(
            f"Minari needs an observation after every action, so {len(open_ended)} episodes repeat "
            f"their last one. d3rl leaves the copy out when it reads them.{advice * bool(cut_off)}"
        )
    if not info.has_rewards:
        warn("Minari needs rewards, and the dataset has none. They are written as NaN.")
    if info.ambiguous_actions:
        warn("The actions may be discrete or continuous. They are written as continuous.")
    if fields := sorted(episodes[0].serialize().keys() - _FIELDS):
        warn(f"Minari has no place for the episodes' {fields}, which are left out.")


def _observation_space(episode: EpisodeBase, info: DatasetInfo, facts: dict[str, Any]) -> Any:
    """Return the space in ``facts`` if the observations still fit it, or else infer a new space."""
    observations = trees.as_arrays(episode.observations)
    if (space := _declared(facts, "observation_space")) is not None:
        if trees.apply(lambda leaf: leaf.row_shape, space) == trees.row_shape(observations):
            return space
        _forget_env(facts, "observations")
    space = spaces.of_rows(observations)
    for leaf, rows in zip(trees.leaves(space), trees.leaves(observations), strict=True):
        if leaf.row_shape != rows.shape[1:]:
            warn(
                f"In Minari, uint8 {rows.shape[1:]} is an image. It reads back as {leaf.row_shape}."
            )
    if known := categories_of(info):
        leaves = zip(trees.leaves(space), known["sizes"], known["starts"], strict=True)
        space = trees.structure(space).unflatten(
            spaces.counting(sizes, starts) if sizes else x for x, sizes, starts in leaves
        )
    return _renamed(space)


def _action_space(episode: EpisodeBase, info: DatasetInfo, facts: dict[str, Any]) -> Any:
    """Return the space in ``facts`` if the actions still fit it, or else infer a new space."""
    kind = ActionSpace.DISCRETE if takes_indices(info) else ActionSpace.CONTINUOUS
    if (space := _declared(facts, "action_space")) is not None:
        codec = ActionCodec(space)
        if (codec.space, codec.size) == (kind, info.action_size):
            return space
        _forget_env(facts, "actions")
    if parts := ActionParts.stored_in(info.metadata):
        return spaces.counting(parts.sizes, parts.starts)
    if kind == ActionSpace.DISCRETE:
        return spaces.Leaf("Discrete", low=0, high=info.action_size - 1)
    return spaces.Leaf.box(episode.actions.shape[1:], episode.actions.dtype)


def _declared(facts: dict[str, Any], name: str) -> Any:
    return spaces.pruned(spaces.parse(facts[name], name)) if facts.get(name) else None


def _forget_env(facts: dict[str, Any], what: str) -> None:
    """Remove the env's specs from ``facts``, with a warning that ``what`` has changed."""
    if any([facts.pop(name, None) for name in _OF_THE_ENV]):  # noqa: C419, since all must go
        warn(f"The {what} no longer match the dataset's env, so its spec is left out.")


def _renamed(space: Any) -> Any:
    """Return the space with a dot for each slash in its keys, since HDF5 reads a slash as a path.

    Raise a ``ValueError`` if the new keys would collide or sort in another order.
    """
    if isinstance(space, tuple):
        return tuple(map(_renamed, space))
    if not isinstance(space, dict):
        return space
    names = [key.replace("/", ".") for key in space]
    if names != sorted(set(names)) or {"", "."} & set(names):
        raise ValueError(f"HDF5 cannot hold the observations' keys {list(space)}. Rename them.")
    if changed := [key for key in space if "/" in key]:
        warn(f"HDF5 allows no slash in a key, so a dot takes its place in {changed}.")
    return dict(zip(names, map(_renamed, space.values()), strict=True))


def _storable(names: Collection[str]) -> set[str]:
    """Return the names of extras that are valid HDF5 paths, and warn of the others.

    A slash makes a group, so ``a`` and ``a/b`` cannot both be stored.
    """
    unfit = sorted(
        name
        for name in names
        if re.search(r"(^|/)\.?(/|$)|\0", name) or any(name.startswith(f"{n}/") for n in names)
    )
    if unfit:
        warn(f"HDF5 cannot hold the names of the extras {unfit}, which are left out.")
    return set(names) - set(unfit)
