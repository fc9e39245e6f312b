"""Writing a policy as a file that runs without d3rl. Models offer it as ``save_policy``."""

from d3rl.export.policy import example as example
from d3rl.export.policy import save as save
