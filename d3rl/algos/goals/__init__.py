"""Goal-conditioned algorithms, with the formulas and settings of OGBench (Park et al., 2025).

In formulas, g is a row's value goal and h its actor goal. The reward r is 0 and the continuation m
is 0 where g is the row itself. Otherwise r is -1 and m is 1. All losses of an update see the same
weights, and an actor's loss trains no value network.
"""
