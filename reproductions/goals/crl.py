"""CRL, with OGBench's settings."""

import table

from d3rl.algos import CRLConfig

ALPHA = {
    "explore": 0.003,
    "noisy": 0.1,
    "play": 3,
    "pointmaze": 0.03,
    "antmaze": 0.1,
    "humanoidmaze": 0.1,
}


def configure(task):
    return CRLConfig(alpha=table.listed(ALPHA, task), **table.shared_settings(task))


if __name__ == "__main__":
    table.main(["crl"])
