"""Sweeps: training and scoring algorithms by settings, datasets and seeds."""
