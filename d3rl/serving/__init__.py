"""Answers raw rows over HTTP, and logs the decisions. Users reach it through ``d3rl serve``.

``decisions`` acts and keeps the log, ``exploration`` varies the actions, and ``app`` is the server.
"""
