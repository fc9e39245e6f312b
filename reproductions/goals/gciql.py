"""GCIQL, with OGBench's settings."""

import table

from d3rl.algos import GCIQLConfig

ALPHA = {
    "explore": 0.01,
    "noisy": 0.03,
    "play": 1,
    "pointmaze": 0.003,
    "antmaze": 0.3,
    "humanoidmaze": 0.1,
}


def configure(task):
    return GCIQLConfig(alpha=table.listed(ALPHA, task), **table.shared_settings(task))


if __name__ == "__main__":
    table.main(["gciql"])
