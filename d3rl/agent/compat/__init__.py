"""Code for programs that override d3rlpy's methods."""
