"""Code for the files that d3rlpy saved."""
