"""A learned model of the env, as MOPO and COMBO use. ``DynamicsConfig(...).create()`` makes one."""

from d3rl.dynamics.model import Dynamics, DynamicsConfig, Prediction, load

__all__ = ["Dynamics", "DynamicsConfig", "Prediction", "load"]
