"""Opening the model files of d3rl and of d3rlpy."""

from pathlib import Path
from typing import Any

from d3rl.agent.config import LearnableConfig
from d3rl.core import configs
from d3rl.core.devices import DeviceArg
from d3rl.engine import model_file, torch_file
from d3rl.engine.compat import d3rlpy_model
from d3rl.types import PathLike


def load_learnable(fname: PathLike, device: DeviceArg = None) -> Any:
    """Open a file that ``save`` or ``fit`` wrote, in d3rl or in d3rlpy. No code in it can run."""
    saved = read(fname)
    if "config" not in saved:
        raise ValueError(
            f"{fname} holds only weights, as save_model writes them. "
            "Create and build the algorithm, then call its load_model."
        )
    return restore(saved, device)


def restore(saved: dict[str, Any], device: DeviceArg) -> Any:
    """Return a new model with the config and the state in ``saved``."""
    algo = configs.from_choice(saved["config"], LearnableConfig).create_for(saved, device)
    algo.load_checkpoint_state(saved)
    return algo


def read(path: PathLike) -> dict[str, Any]:
    """Return the contents of a file that ``save`` or ``save_model`` wrote."""
    with Path(path).open("rb") as file:
        start = file.read(9)
    if not model_file.recognises(start):
        for kind in (torch_file, d3rlpy_model):
            if start.startswith(kind.MAGIC):
                return dict(kind.read(Path(path).read_bytes(), path))
    saved = model_file.read(path)
    if "dynamics" in saved:
        raise ValueError(f"{path} holds a dynamics model, not a policy. Use d3rl.dynamics.load.")
    return saved
