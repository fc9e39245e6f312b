"""Fitted Q-iteration in closed form, for logs that are too small or too noisy for deep networks.

``fqi`` is the algorithm that a user holds, and ``iteration`` is its method. That regresses with
``ridge`` on the features of ``basis``, and fills in the network of ``policy``. ``memory`` has the
running averages with which the policy or its critic can see the history.
"""
