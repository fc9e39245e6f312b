"""Getting a dataset and its env by name, whether it is built in or belongs to a suite."""

from d3rl.core.rules import one_of
from d3rl.dataset import ReplayBuffer, TrajectorySlicerProtocol, TransitionPickerProtocol
from d3rl.datasets import builtin
from d3rl.datasets.files import as_dataset
from d3rl.datasets.formats.interface import Log, Request
from d3rl.types import GymEnv


def get_dataset(
    env_name: str,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return the dataset of this name, and its env.

    ``env_name`` is a built-in name such as ``"cartpole-replay"``, or any name that ``get_d4rl``,
    ``get_atari`` or ``get_minari`` accepts.
    """
    import gymnasium

    readers = (transition_picker, trajectory_slicer)
    if env_name in builtin.NAMES:
        task, _ = builtin.NAMES[env_name]
        dataset = as_dataset(builtin.read(env_name, Request()), *readers)
        return dataset, gymnasium.make(task.env_id, render_mode=render_mode)

    # These modules import h5py and pyarrow, which would slow down ``import d3rl``.
    from d3rl.datasets import suites
    from d3rl.datasets.formats import atari, d4rl
    from d3rl.datasets.formats.minari import ids

    # A name can fit several suites. A local Minari dataset of that name takes precedence.
    is_local_id = ids.is_id(env_name) and (ids.local_root() / env_name).is_dir()
    if d4rl.parse_name(env_name) and not is_local_id:
        return suites.get_d4rl(env_name, *readers, render_mode)
    if atari.parse_name(env_name) and not is_local_id:
        from d3rl.datasets.atari import get_atari

        dataset, env = get_atari(env_name, render_mode=render_mode)
        info, store = dataset.dataset_info, dataset.buffer.store  # type: ignore[attr-defined]
        return as_dataset(Log([store], info.action_space, info.action_size), *readers), env
    if ids.is_id(env_name):
        return suites.get_minari(env_name, *readers, render_mode)
    raise ValueError(
        f"env_name must be one of {', '.join(builtin.NAMES)}, a D4RL or Atari name such as "
        f"hopper-medium-v2 or pong-expert-v0, or a Minari id, but it is {env_name!r}."
    )


def get_cartpole(
    dataset_type: str = "replay",
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return about 50,000 steps of CartPole-v1, and the env.

    ``dataset_type`` is ``"replay"`` for episodes of mixed quality, or ``"random"`` for random
    actions.
    """
    one_of("replay", "random").check("dataset_type", dataset_type)
    name = f"cartpole-{dataset_type}"
    return get_dataset(name, transition_picker, trajectory_slicer, render_mode)


def get_pendulum(
    dataset_type: str = "replay",
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
    render_mode: str | None = None,
) -> tuple[ReplayBuffer, GymEnv]:
    """Return 50,000 steps of Pendulum-v1, and the env.

    ``dataset_type`` is ``"replay"`` for episodes of mixed quality, or ``"random"`` for random
    actions.
    """
    one_of("replay", "random").check("dataset_type", dataset_type)
    name = f"pendulum-{dataset_type}"
    return get_dataset(name, transition_picker, trajectory_slicer, render_mode)
