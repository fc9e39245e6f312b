"""Run in lerobot's environment: saves every frame that lerobot reads from each given folder."""

import sys
import types

import numpy as np

# torchvision's compiled operators fit only the torch that they were built for. Reading a dataset
# needs none of them, and this module, which describes them, is all that fails without them.
sys.modules["torchvision._meta_registrations"] = types.ModuleType("no_operators")

from lerobot.datasets.lerobot_dataset import LeRobotDataset  # noqa: E402

for folder in sys.argv[1:]:
    options = {"repo_id": "d3rl/written", "root": folder, "video_backend": "pyav"}
    fps = LeRobotDataset(**options).fps
    frames = LeRobotDataset(**options, delta_timestamps={"action": [0, 1 / fps]})
    items = [frames[i] for i in range(len(frames))]
    found = {name: np.stack([np.asarray(item[name]) for item in items]) for name in items[0]}
    found |= {f"mean/{name}": stats["mean"] for name, stats in frames.meta.stats.items()}
    np.savez(f"{folder}.npz", **found)
