"""robomimic's HDF5 layout: a group ``data/demo_N`` for each episode."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from d3rl._notices import warn
from d3rl.constants import ActionSpace
from d3rl.dataset import Episode, validation
from d3rl.dataset.dump_file import hdf5_member, hdf5_text
from d3rl.formats import guards
from d3rl.formats.interface import Log, Request
from d3rl.types import NDArray

_DEMO = re.compile(r"demo_(\d+)")
_MOST_CHANNELS = 4

# For each array of a demo, the shape of one step; None if it is not numbers with a row per step.
Layout = dict[str, tuple[int, ...] | None]


def recognises(path: Path) -> bool:
    if "data" not in guards.hdf5_members(path):
        return False
    try:
        with h5py.File(path, "r") as file:
            return bool(_demos(file))
    except (OSError, RuntimeError, KeyError, ValueError, TypeError):
        return True  # so that reading says what is damaged


def read(
    path: Path,
    request: Request,
    *,
    mask: str | None = None,
    observations: str | Sequence[str] | None = None,
) -> Log:
    """Demos go by their number. One is terminated if its last ``dones`` is set, else cut off.

    Args:
        mask: The name of a group of demos, such as ``"train"``; by default all demos.
        observations: The wanted keys of ``obs``; by default all that are numbers.
    """
    with h5py.File(path, "r") as file:
        names = _demos(file) if mask is None else _masked(file, mask)
        if not names:
            raise ValueError("it has no groups data/demo_N.")
        demos = [f"data/{names[number]}" for number in request.chosen(len(names))]
        layouts = {demo: _layout(hdf5_member(file, demo)) for demo in demos}
        keys, extras = _choose_arrays(layouts, observations)
        metadata = _metadata(file)

    def blocks() -> Iterator[list[Episode]]:
        with h5py.File(path, "r") as file:
            for demo in demos:
                yield [_episode(file[demo], keys, extras)]

    has_rewards = "rewards" in layouts[demos[0]]
    return Log(blocks(), ActionSpace.CONTINUOUS, None, has_rewards, {"robomimic": metadata})


def _demos(file: h5py.File) -> list[str]:
    data = hdf5_member(file, "data")
    matches = map(_DEMO.fullmatch, data if isinstance(data, h5py.Group) else ())
    return [match[0] for match in sorted(filter(None, matches), key=lambda match: int(match[1]))]


def _masks(file: h5py.File) -> list[str]:
    return list(hdf5_member(file, "mask")) if "mask" in file else []


def _masked(file: h5py.File, mask: str) -> list[str]:
    if mask not in (masks := _masks(file)):
        raise ValueError(f"it has no mask {mask!r}. Its masks are: {', '.join(masks) or 'none'}.")
    wanted = {hdf5_text(name) for name in np.ravel(_values(hdf5_member(file, f"mask/{mask}")))}
    if not wanted:
        raise ValueError(f"the mask {mask!r} is empty.")
    if absent := wanted.difference(demos := _demos(file)):
        raise ValueError(f"the mask {mask!r} names {min(absent)!r:.60}, which is not in the file.")
    return [name for name in demos if name in wanted]


def _metadata(file: h5py.File) -> dict[str, Any]:
    metadata: dict[str, Any] = {"masks": _masks(file)}
    if (text := file["data"].attrs.get("env_args")) is not None:
        try:
            metadata["env_args"] = guards.parse_json(hdf5_text(text))
        except ValueError as error:
            warn(f"The env_args of {file.filename} are left out, as they are no JSON: {error}")
    return metadata


def _layout(demo: h5py.Group) -> Layout:
    arrays = dict(_arrays(demo))
    steps = arrays["actions"].shape[:1] if "actions" in arrays and arrays["actions"].size else ()
    if not steps:
        raise ValueError(f"{demo.name} has no actions.")
    if not np.array_equal(declared := demo.attrs.get("num_samples", steps[0]), steps[0]):
        raise ValueError(f"{demo.name} declares {declared} samples, but has {steps[0]} actions.")
    return {
        name: guards.check_step_shape(array.shape[1:], array.name)
        if array.shape[:1] == steps and array.dtype.kind in "biuf"
        else None
        for name, array in arrays.items()
        if array.size  # such as the states of a real robot
    }


def _choose_arrays(
    layouts: dict[str, Layout], wanted: str | Sequence[str] | None
) -> tuple[list[str], list[str]]:
    """The observation keys and the extra columns. What is left out gets a notice."""
    names = sorted({name for layout in layouts.values() for name in layout})
    available = [name.removeprefix("obs/") for name in names if name.startswith("obs/")]
    if not available:
        raise ValueError(
            "it has no observations, only simulator states. "
            "Extract them with robomimic's dataset_states_to_obs.py."
        )
    shapes = {name: {layout.get(name) for layout in layouts.values()} for name in names}
    if wanted is None:
        keys = [key for key in available if shapes[f"obs/{key}"] != {None}]
    else:
        keys = [wanted] if isinstance(wanted, str) else list(wanted)
    if not keys or not all(key in available for key in keys):
        raise ValueError(f"observations must be some of {available} with numbers, not {keys}.")

    needed = ["actions", *(f"obs/{key}" for key in keys), *{"rewards", "dones"} & shapes.keys()]
    first = next(iter(layouts))
    for demo, layout in layouts.items():
        for name in needed:
            if layout.get(name) is None:
                raise ValueError(f"{demo}/{name} is missing, or not numbers with a row per action.")
            if layout[name] != layouts[first][name]:
                raise ValueError(
                    f"a step of {name} has the shape {layout[name]} in {demo}, "
                    f"but {layouts[first][name]} in {first}."
                )

    others = [n for n in names if not re.fullmatch("actions|rewards|(next_)?obs/.*", n)]
    extras = [name for name in others if len(shapes[name]) == 1 and None not in shapes[name]]
    lost = [f"obs/{key}" for key in available if wanted is None and key not in keys]
    if lost := lost + [name for name in others if name not in extras]:
        warn(f"Left out, as they are not numbers of one shape for every step: {', '.join(lost)}.")
    return keys, extras


def _episode(demo: h5py.Group, keys: Sequence[str], extras: Sequence[str]) -> Episode:
    actions = _values(demo["actions"])
    rewards = _values(demo["rewards"]) if "rewards" in demo else np.zeros(len(actions), np.float32)
    columns = validation.as_columns(
        {key: _channels_first(_values(demo[f"obs/{key}"])) for key in keys},
        actions,
        rewards,
        {name: _values(demo[name]) for name in extras},
        f"in {demo.name}, ",
    )
    dones = validation.as_flags(columns["extras"].get("dones", [0]), f"{demo.name}/dones")
    final = {key: _final_row(demo, key) for key in keys} if "next_obs" in demo else None
    return Episode(**columns, terminated=bool(dones[-1]), final_observation=final)


def _final_row(demo: h5py.Group, key: str) -> NDArray:
    following, shape = demo.get(f"next_obs/{key}"), demo[f"obs/{key}"].shape
    if getattr(following, "shape", None) != shape:
        raise ValueError(f"{demo.name}/next_obs/{key} is missing, or has not the shape {shape}.")
    return np.atleast_1d(_channels_first(validation.as_numbers(following[-1:], following.name))[0])


def _channels_first(rows: NDArray) -> NDArray:
    is_image = rows.ndim == 4 and rows.shape[-1] <= _MOST_CHANNELS
    return rows.transpose(0, 3, 1, 2) if is_image else rows


def _arrays(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    if prefix.count("/") > guards.MAX_DEPTH:
        raise ValueError(f"its groups are nested more than {guards.MAX_DEPTH} deep.")
    for name in group:
        if isinstance(member := hdf5_member(group, name), h5py.Group):
            yield from _arrays(member, f"{prefix}{name}/")
        else:
            yield prefix + name, member


def _values(array: h5py.Dataset) -> NDArray:
    guards.check_memory(array.shape, array.dtype.itemsize, array.name)
    return np.asarray(array[()])
