"""Off-policy evaluation: how good a policy is, from logs alone."""

from d3rl.ope.fqe import FQE, DiscreteFQE, FQEConfig

__all__ = ["FQE", "DiscreteFQE", "FQEConfig"]
