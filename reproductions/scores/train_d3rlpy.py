"""Train in d3rlpy's own environment: FOLDER has params.json and data.h5, and gets model.d3."""

import sys
from pathlib import Path

import d3rlpy
import torch
from d3rlpy.base import LearnableConfigWithShape

folder, n_steps, seed = Path(sys.argv[1]), int(sys.argv[2]), int(sys.argv[3])
torch.set_num_threads(1)
d3rlpy.seed(seed)
config = LearnableConfigWithShape.deserialize((folder / "params.json").read_text()).config
config.compile_graph = False  # it needs a GPU
with (folder / "data.h5").open("rb") as file:
    dataset = d3rlpy.dataset.ReplayBuffer.load(file, d3rlpy.dataset.InfiniteBuffer())
algo = config.create()
quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
algo.fit(dataset, n_steps, n_steps, **quiet)
algo.save(folder / "model.d3")
