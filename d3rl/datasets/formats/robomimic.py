"""robomimic's HDF5 layout: a group ``data/demo_N`` for each episode."""

import re
from collections import Counter
from collections.abc import Collection, Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

import h5py
import numpy as np

from d3rl.constants import ActionSpace
from d3rl.core import limits
from d3rl.core.notices import warn
from d3rl.dataset import Episode, EpisodeBase, validation
from d3rl.dataset.dump_file import hdf5_member, hdf5_text
from d3rl.dataset.final_rewards import Rewards
from d3rl.datasets.formats import flaws, guards
from d3rl.datasets.formats.endings import EndOptions, FlagOption, may_be_a_flag
from d3rl.datasets.formats.flaws import Flaws, NoStepsError
from d3rl.datasets.formats.interface import Log, Request
from d3rl.types import NDArray

_DEMO = re.compile(r"demo_(\d+)")
_MOST_CHANNELS = 4
_SUCCESS = "success"
_BOOKKEEPING = "datagen_info/"  # from Isaac Lab Mimic; its target pose would leak the action

# Maps each array of a demo to the shape of one step, or to None if the array does not hold numbers
# with one row for each step.
Layout = dict[str, tuple[int, ...] | None]


def recognises(path: Path) -> bool:
    """Return whether ``path`` is an HDF5 file with groups ``data/demo_N``."""
    if "data" not in guards.hdf5_members(path):
        return False
    try:
        with h5py.File(path, "r") as file:
            return bool(_demos(file))
    except (OSError, RuntimeError, KeyError, ValueError, TypeError):
        return True  # claim the file, so that ``read`` reports the damage


def read(
    path: Path,
    request: Request,
    *,
    mask: str | None = None,
    observations: str | Sequence[str] | None = None,
    only_successful: bool = False,
    terminal: FlagOption = None,
    timeout: FlagOption = None,
    ending: str | None = None,
) -> Log:
    """Read each demo as one episode, in the order of the demos' numbers.

    Args:
        mask: The name of a subset of the demos, such as ``"train"``; by default all demos.
        observations: The keys of ``obs`` to read. By default all numeric keys are read, except for
            Isaac Lab's ``datagen_info``.
        only_successful: Whether to keep only the demos whose attribute ``success`` is true.
        terminal: The name of the array that marks terminals. By default, the arrays with a usual
            name are used.
        timeout: The name of the array that marks timeouts, with the same default.
        ending: ``"terminal"`` or ``"timeout"``, to say how all demos end.
    """
    validation.FLAG.check("only_successful", only_successful)
    end_options = EndOptions(terminal, timeout, ending)
    with h5py.File(path, "r") as file:
        names = _demos(file) if mask is None else _masked(file, mask)
        if not names:
            raise ValueError("it has no groups data/demo_N.")
        data = hdf5_member(file, "data")
        if only_successful:
            names = [n for n in names if n in data and hdf5_member(data, n).attrs.get(_SUCCESS)]
            if not names:
                raise ValueError("no demo has the attribute success set, so none would be left.")
        chosen = request.chosen(len(names))
        layouts = dict(request.flaws.sift(chosen, lambda n: _layout(data, names[n], request.check)))
        keys = _observation_keys(layouts.values(), observations)
        layouts = _alike(layouts, keys, names, request.flaws)
        extras = _extras(layouts.values(), keys, observations is None)
        metadata, groups = _metadata(file), [data[names[number]] for number in layouts]
        _warn_of_stale_counts(groups)
        success, layout = _marked_successes(groups), next(iter(layouts.values()))
        flags = [name for name in extras if layout[name] in ((), (1,))]
        terminated = _terminated(groups, flags, success, end_options, request)
    positions = {number: i for i, number in enumerate(layouts)}

    def blocks() -> Iterator[list[EpisodeBase]]:
        with h5py.File(path, "r") as file:

            def episode(number: int) -> EpisodeBase:
                demo, i = file[f"data/{names[number]}"], positions[number]
                marks: dict[str, Any] = {} if success is None else {_SUCCESS: success[i]}
                found = _episode(demo, keys, extras, marks, bool(terminated[i]))
                with guards.prefixed(f"in {demo.name}, "):
                    return flaws.checked(found, request.check)

            yield from ([sound] for _, sound in request.flaws.sift(chosen, episode))

    has_rewards = "rewards" in layout
    return Log(blocks(), ActionSpace.CONTINUOUS, None, has_rewards, {"robomimic": metadata})


def _marked_successes(demos: Sequence[h5py.Group]) -> NDArray | None:
    """Return Isaac Lab's ``success`` attributes as (E,) booleans, or ``None`` if there are none.

    A demo that lacks the attribute counts as failed.
    """
    marks = [demo.attrs.get(_SUCCESS) for demo in demos]
    return None if all(mark is None for mark in marks) else np.array(list(map(bool, marks)))


def _terminated(
    demos: Sequence[h5py.Group],
    names: Sequence[str],
    success: NDArray | None,
    options: EndOptions,
    request: Request,
) -> NDArray:
    """Return (E,) booleans that say which demos terminated.

    ``names`` are the arrays that have one number for each step, and so could be end flags.
    """
    flags = {n: [np.ravel(d[n][-2:]) for d in demos] for n in names if may_be_a_flag(n, options)}
    last_rows = {name: np.array([end[-1] for end in ends]) for name, ends in flags.items()}
    if "rewards" not in demos[0]:
        return options.terminated(request, last_rows, None, len(demos), success)
    paid = [_values(demo["rewards"]) for demo in demos]
    rewards = Rewards.of_episodes(paid)
    # robomimic sets dones on success, on the last step of every demo, or both. So if every demo
    # ends with dones set, that flag alone does not show a terminal.
    if success is None and options.terminal is None and last_rows.get("dones", np.zeros(1)).all():
        if all(np.isin(part, (0, 1)).all() for part in paid):  # a sparse reward is 1 on success
            success = rewards.last == 1
        elif not all(end.all() for end in flags["dones"]):
            del last_rows["dones"]
    has_finals = "next_obs" in demos[0]
    return options.terminated(request, last_rows, rewards, len(demos), success, has_finals)


def _demos(file: h5py.File) -> list[str]:
    """Return the names of all demos, in the order of their numbers."""
    data = hdf5_member(file, "data")
    return _in_order(data if isinstance(data, h5py.Group) else ())


def _in_order(names: Iterable[str]) -> list[str]:
    matches = filter(None, map(_DEMO.fullmatch, names))
    return [match[0] for match in sorted(matches, key=lambda match: int(match[1]))]


def _masks(file: h5py.File) -> list[str]:
    return list(hdf5_member(file, "mask")) if "mask" in file else []


def _masked(file: h5py.File, mask: str) -> list[str]:
    """Return the names of the demos that the mask lists, in the order of their numbers."""
    if mask not in (masks := _masks(file)):
        raise ValueError(f"it has no mask {mask!r}. Its masks are: {', '.join(masks) or 'none'}.")
    wanted = {hdf5_text(name) for name in np.ravel(_values(hdf5_member(file, f"mask/{mask}")))}
    if not wanted:
        raise ValueError(f"the mask {mask!r} is empty.")
    if odd := wanted.difference(demos := _in_order(wanted)):
        raise ValueError(f"the mask {mask!r} names {min(odd)!r:.60}, which is not a demo.")
    return demos


def _metadata(file: h5py.File) -> dict[str, Any]:
    metadata: dict[str, Any] = {"masks": _masks(file)}
    if (text := file["data"].attrs.get("env_args")) is not None:
        try:
            metadata["env_args"] = guards.parse_json(hdf5_text(text))
        except ValueError as error:
            warn(f"The env_args of {file.filename} are not valid JSON and are left out: {error}")
    return metadata


def _layout(data: h5py.Group, name: str, check: bool) -> Layout:
    """Return the layout of a demo. With ``check``, its rewards must be finite."""
    if name not in data:
        raise ValueError(f"the mask names {name}, which is not in the file.")
    arrays = dict(_arrays(demo := hdf5_member(data, name)))
    if arrays and not any(array.size for array in arrays.values()):
        raise NoStepsError(f"{demo.name} has no steps.")
    steps = arrays["actions"].shape[:1] if "actions" in arrays and arrays["actions"].size else ()
    if not steps:
        raise ValueError(f"{demo.name} has no actions.")
    if check and "rewards" in arrays:  # now, because the rewards help to decide how all demos end
        rewards = np.atleast_1d(_values(arrays["rewards"]))
        validation.check_finite({"rewards": rewards}, f"in {demo.name}, ")
    return {
        name: guards.check_step_shape(array.shape[1:], array.name)
        if array.shape[:1] == steps and array.dtype.kind in "biuf"
        else None
        for name, array in arrays.items()
        if array.size  # skip empty arrays, such as the simulator states of a real robot
    }


def _warn_of_stale_counts(demos: Sequence[h5py.Group]) -> None:
    for demo in demos:
        count = len(demo["actions"])
        if (declared := np.asarray(demo.attrs.get("num_samples", count)).tolist()) != count:
            flaws.warn_of_stale(f"num_samples of {demo.name}", declared, count)
            return


def _observation_keys(layouts: Collection[Layout], wanted: str | Sequence[str] | None) -> list[str]:
    names = sorted({name for layout in layouts for name in layout})
    available = [name.removeprefix("obs/") for name in names if name.startswith("obs/")]
    if not available:
        raise ValueError(
            "it has no observations, only simulator states. "
            "Extract them with robomimic's dataset_states_to_obs.py."
        )
    if wanted is None:
        numeric = {name for layout in layouts for name in layout if layout[name] is not None}
        keys = [k for k in available if f"obs/{k}" in numeric and not k.startswith(_BOOKKEEPING)]
    else:
        keys = [wanted] if isinstance(wanted, str) else list(wanted)
    if not keys or not all(key in available for key in keys):
        raise ValueError(f"observations must be some of {available} with numbers, not {keys}.")
    return keys


def _alike(
    layouts: dict[int, Layout], keys: list[str], demos: list[str], found: Flaws
) -> dict[int, Layout]:
    """Return the layouts of the demos that have every needed array in its most common shape."""
    optional = [n for n in ("rewards", "dones") if any(n in layout for layout in layouts.values())]
    needed = ["actions", *(f"obs/{key}" for key in keys), *optional]
    counts = {name: Counter(layout.get(name) for layout in layouts.values()) for name in needed}
    usual = {name: shapes.most_common(1)[0][0] for name, shapes in counts.items()}

    def check(number: int) -> None:
        for name in needed:
            path, shape = f"data/{demos[number]}/{name}", layouts[number].get(name)
            if shape is None:
                raise ValueError(f"{path} is missing, or not numbers with a row per action.")
            if usual[name] not in (None, shape):
                raise ValueError(f"a step of {path} has the shape {shape}, not {usual[name]}.")

    return {number: layouts[number] for number in found.passing(list(layouts), check)}


def _extras(layouts: Collection[Layout], keys: list[str], keys_are_default: bool) -> list[str]:
    """Return the names of the extra columns, and warn of the arrays that cannot be used."""
    names = sorted({name for layout in layouts for name in layout})
    shapes = {name: {layout.get(name) for layout in layouts} for name in names}
    others = [n for n in names if not re.fullmatch("actions|rewards|(next_)?obs/.*", n)]
    extras = [name for name in others if len(shapes[name]) == 1 and None not in shapes[name]]
    seen = [n for n in names if n.startswith("obs/") and not n.startswith(f"obs/{_BOOKKEEPING}")]
    lost = [name for name in seen if keys_are_default and name.removeprefix("obs/") not in keys]
    if lost := lost + [name for name in others if name not in extras]:
        listed = ", ".join(lost)
        warn(f"Left out the arrays that are not numbers of one shape at each step: {listed}.")
    return extras


def _episode(
    demo: h5py.Group, keys: list[str], extras: list[str], marks: dict[str, Any], terminated: bool
) -> Episode:
    """Return one demo as an episode. Each value in ``marks`` becomes a constant extra column."""
    actions = _values(demo["actions"])
    rewards = _values(demo["rewards"]) if "rewards" in demo else np.zeros(len(actions), np.float32)
    observations = {key: _channels_first(_values(demo[f"obs/{key}"])) for key in keys}
    others = {name: np.full(len(actions), value) for name, value in marks.items()}
    others |= {name: _values(demo[name]) for name in extras}
    columns = validation.as_columns(observations, actions, rewards, others, f"in {demo.name}, ")
    name = demo.name.rpartition("/")[2]
    final = {key: _final_row(demo, key) for key in keys} if "next_obs" in demo else None
    return Episode(**columns, terminated=terminated, final_observation=final, id=name)


def _final_row(demo: h5py.Group, key: str) -> NDArray:
    following, shape = demo.get(f"next_obs/{key}"), demo[f"obs/{key}"].shape
    if getattr(following, "shape", None) != shape:
        raise ValueError(f"{demo.name}/next_obs/{key} is missing, or its shape is not {shape}.")
    return np.atleast_1d(_channels_first(validation.as_numbers(following[-1:], following.name))[0])


def _channels_first(rows: NDArray) -> NDArray:
    """Return images (T, H, W, C) as (T, C, H, W), and any other array unchanged."""
    is_image = rows.ndim == 4 and rows.shape[-1] <= _MOST_CHANNELS
    return rows.transpose(0, 3, 1, 2) if is_image else rows


def _arrays(group: h5py.Group, prefix: str = "") -> Iterator[tuple[str, h5py.Dataset]]:
    """Yield every array under ``group`` with its path. Soft links are followed."""
    if prefix.count("/") > limits.MAX_DEPTH:
        raise ValueError(f"its groups are nested more than {limits.MAX_DEPTH} deep.")
    for name in group:
        if isinstance(member := hdf5_member(group, name), h5py.Group):
            yield from _arrays(member, f"{prefix}{name}/")
        else:
            yield prefix + name, member


def _values(array: h5py.Dataset) -> NDArray:
    return guards.read_whole(array, array.name)
