"""Runs a learner's plan: single steps, eager or compiled, the training loop, and model files.

Nothing here is public, and nothing here knows an algorithm.
"""
