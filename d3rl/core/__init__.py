"""Small tools that know nothing of reinforcement learning: configs, trees, seeds and files."""
