"""HIQL, with OGBench's settings."""

import table

from d3rl.algos import HIQLConfig

SUBGOAL_STEPS = {"noisy": 10, "play": 10, "pointmaze": 25, "antmaze": 25, "humanoidmaze": 100}


def configure(task):
    return HIQLConfig(
        subgoal_steps=table.listed(SUBGOAL_STEPS, task),
        weight_temp=10 if task.kind == "explore" else 3,
        **table.shared_settings(task),
    )


if __name__ == "__main__":
    table.main(["hiql"])
