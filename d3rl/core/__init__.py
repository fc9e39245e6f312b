"""General utilities that know nothing of reinforcement learning: configs, trees, seeds, files."""
