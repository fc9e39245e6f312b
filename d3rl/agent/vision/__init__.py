"""A pretrained vision model in front of all of a model's networks."""
