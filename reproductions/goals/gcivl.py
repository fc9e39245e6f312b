"""GCIVL, with OGBench's settings."""

import table

from d3rl.algos import GCIVLConfig


def configure(task):
    return GCIVLConfig(**table.shared_settings(task))


if __name__ == "__main__":
    table.main(["gcivl"])
