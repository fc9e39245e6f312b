"""Writes a policy to a file that runs without d3rl. Users reach it through ``save_policy``."""

from d3rl.export.policy import check_format as check_format
from d3rl.export.policy import example as example
from d3rl.export.policy import save as save
