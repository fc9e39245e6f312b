"""Samplers, which turn a dataset into the raw batches that an algorithm learns from."""
