"""Run in d3rlpy's environment: python -m tests.comparison.record FOLDER [--main]

For each case it writes the model file to start from, and what d3rlpy makes of it.
"""

import json
import logging
import sys
import tempfile
import zipfile
from pathlib import Path

import d3rlpy
import numpy as np
import structlog
import torch

from tests.comparison import cases

QUIET = {"logger_adapter": d3rlpy.logging.NoopAdapterFactory(), "show_progress": False}


def trained(case, dataset, policy=None):
    """A few updates give the optimisers a state, and noise parts the targets from their sources."""
    config = cases.make_config(d3rlpy, case)
    algo = getattr(d3rlpy.ope, case.algorithm)(policy, config) if policy else config.create()
    algo.fit(dataset, 4, 4, **QUIET)
    for network in algo.impl.modules.get_torch_modules().values():
        for parameter in network.parameters():
            parameter.data += 0.3 * torch.randn_like(parameter)
    if case.algorithm == "NFQ":
        algo.impl.modules.targ_q_funcs.load_state_dict(algo.impl.modules.q_funcs.state_dict())
    if case.algorithm == "AWAC":
        next(algo.impl.modules.log_temp.parameters()).data.fill_(-100)
    return algo


def shield_policy(modules):
    """Drop the gradients that BEAR's multiplier step leaves in the policy."""
    step = modules.alpha_optim.step
    modules.alpha_optim.step = lambda: (step(), modules.actor_optim.zero_grad())


def record(case, folder):
    d3rlpy.seed(0)
    dataset, policy = cases.make_dataset(d3rlpy, case), None
    if case.algorithm.endswith("FQE"):  # d3rlpy needs the same scalers in both models
        policy = trained(cases.MAIN["DQN" if cases.is_discrete(case) else "TD3"], dataset)
        policy.save(str(folder / "policy.d3"))
    algo = trained(case, dataset, policy)
    algo.save(str(folder / "model.d3"))
    if policy:
        algo.set_grad_step(0)
    else:
        algo = d3rlpy.load_learnable(str(folder / "model.d3"))
    if case.algorithm == "BEAR":
        shield_policy(algo.impl.modules)
    numbers = {k: np.asarray(v).tolist() for k, v in cases.run(d3rlpy, case, algo, dataset).items()}
    files = {path.name: path.read_bytes() for path in folder.iterdir()}
    return files | {"numbers.json": json.dumps(numbers)}


def main():
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    torch.set_num_threads(1)
    target = Path(sys.argv[1])
    target.mkdir(parents=True, exist_ok=True)
    for name, case in (cases.MAIN if "--main" in sys.argv else cases.CASES).items():
        with tempfile.TemporaryDirectory() as folder:
            files = record(case, Path(folder))
        with zipfile.ZipFile(target / f"{name}.zip", "w", zipfile.ZIP_DEFLATED) as archive:
            for entry, content in files.items():
                archive.writestr(entry, content)


if __name__ == "__main__":
    main()
