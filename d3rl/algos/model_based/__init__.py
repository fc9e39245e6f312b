"""Algorithms that also learn from rollouts in a model of the env."""
