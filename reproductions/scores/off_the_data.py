"""How unsure a SAC-N, EDAC, MOPO or COMBO model is, at logged actions and at uniform ones."""

import common
import numpy as np
import torch

import d3rl


def doubt(algo, x, actions):
    """The mean of the dynamics' uncertainty, or else of the critics' standard deviation."""
    if hasattr(algo, "dynamics"):
        return algo.dynamics.predict(x, actions).uncertainties.mean()
    scaled = [
        scaler.transform(torch.tensor(raw)) if scaler else torch.tensor(raw)
        for scaler, raw in [(algo.observation_scaler, x), (algo.action_scaler, actions)]
    ]
    return algo.impl.q_funcs(*scaled).std(0).mean().item()


if __name__ == "__main__":
    command = common.Parser(description=__doc__)
    command.add_argument("model", help="a .d3 file")
    command.add_argument("--dataset", required=True, help="the one that it was trained on")
    options = command.parse_args()

    d3rl.seed(0)
    algo = d3rl.load_learnable(options.model)
    b = d3rl.datasets.load(options.dataset).sample_transition_batch(5000)
    uniform = np.random.uniform(b.actions.min(0), b.actions.max(0), b.actions.shape)
    for name, actions in {"logged": b.actions, "uniform": uniform.astype(np.float32)}.items():
        print(f"{name} actions: {doubt(algo, b.observations, actions):.3g}")
