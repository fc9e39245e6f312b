"""Trains a default algorithm of d3rlpy's for some CPU seconds. It runs in d3rlpy's environment."""

import sys
import time

import d3rlpy
import numpy as np

name, logs, seconds, model = sys.argv[1:]
arrays = np.load(logs)
dataset = d3rlpy.dataset.MDPDataset(**arrays)
scalers = {"observation_scaler": d3rlpy.preprocessing.StandardObservationScaler()}
if not name.startswith("Discrete"):
    scalers["action_scaler"] = d3rlpy.preprocessing.MinMaxActionScaler()
d3rlpy.seed(0)
algo = getattr(d3rlpy.algos, f"{name}Config")(**scalers).create()
quiet = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}
started = time.process_time()
for _ in algo.fitter(dataset, 10**8, 100, **quiet):
    if time.process_time() - started > float(seconds):
        break
algo.save(model)
