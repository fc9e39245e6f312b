"""One call for a dataset in any supported format."""

from pathlib import Path

from d3rl import formats
from d3rl.dataset import (
    InfiniteBuffer,
    ReplayBuffer,
    TrajectorySlicerProtocol,
    TransitionPickerProtocol,
)
from d3rl.datasets.named import NAMES, get_dataset
from d3rl.types import PathLike


def load(
    source: PathLike,
    *,
    format: str | None = None,
    transition_picker: TransitionPickerProtocol | None = None,
    trajectory_slicer: TrajectorySlicerProtocol | None = None,
) -> ReplayBuffer:
    """Load a file, or make the built-in dataset of that name.

    ``format`` is ``"d3rlpy"``, ``"d3rlpy_v1"`` or ``"d4rl"``; by default the contents decide.
    """
    path = Path(source).expanduser()
    if not path.is_file():
        if isinstance(source, str) and source in NAMES:
            return get_dataset(source, transition_picker, trajectory_slicer)[0]
        raise FileNotFoundError(
            f"{source} is neither a file nor one of the built-in datasets {', '.join(NAMES)}."
        )
    contents = formats.read(path, format)._asdict()
    return ReplayBuffer(InfiniteBuffer(), transition_picker, trajectory_slicer, **contents)
