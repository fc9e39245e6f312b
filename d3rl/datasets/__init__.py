"""Loading a dataset from a file, a table or a hub, or by its name, and saving a dataset."""

from typing import TYPE_CHECKING

from d3rl.core.extras import on_first_use
from d3rl.dataset.tabular.unusual import UnusualValuesWarning
from d3rl.datasets.files import load, save
from d3rl.datasets.named import get_cartpole, get_dataset, get_pendulum
from d3rl.datasets.tables import from_table

if TYPE_CHECKING:
    from d3rl.datasets.atari import get_atari, get_atari_transitions
    from d3rl.datasets.lerobot_dataset import LeRobotDataset
    from d3rl.datasets.offline_buffer import make_offline_buffer
    from d3rl.datasets.regenerated import regenerate
    from d3rl.datasets.suites import get_d4rl, get_minari

__all__ = [
    "LeRobotDataset",
    "UnusualValuesWarning",
    "from_table",
    "get_atari",
    "get_atari_transitions",
    "get_cartpole",
    "get_d4rl",
    "get_dataset",
    "get_minari",
    "get_pendulum",
    "load",
    "make_offline_buffer",
    "regenerate",
    "save",
]

# These import heavy libraries, so they are loaded on first use.
_HOMES = {
    "LeRobotDataset": "lerobot_dataset",
    "get_atari": "atari",
    "get_atari_transitions": "atari",
    "get_d4rl": "suites",
    "get_minari": "suites",
    "make_offline_buffer": "offline_buffer",
    "regenerate": "regenerated",
}
__getattr__, __dir__ = on_first_use(__name__, _HOMES)
