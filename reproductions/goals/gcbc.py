"""GCBC, with OGBench's settings. Its goals are future ones on every kind of data."""

import table

from d3rl.algos import GCBCConfig


def configure(task):
    return GCBCConfig()


if __name__ == "__main__":
    table.main(["gcbc"])
