"""Fitted Q evaluation in closed form, with an account of its own error.

``state`` decides what the models must know of each row, ``features`` expands that, ``bellman``
solves for the policy's value on the features, and ``ensemble`` combines several such solutions.
"""
