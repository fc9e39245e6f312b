"""Code for the files that d3rlpy saved, and for overrides of its methods."""
