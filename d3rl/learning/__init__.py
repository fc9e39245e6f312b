"""``d3rl.learn``, which goes from logs to a policy and a verdict on it in one call.

A ``problem`` is split into halves. A ``trial`` trains some ``candidates`` on one half, and takes
their ``scores`` on the other. ``choice`` picks one, which ``search`` then trains on all the logs.
The ``result`` says what was found, and its page shows the policy's ``explanation``.
"""

from d3rl.learning.result import Entry, Result
from d3rl.learning.search import learn

__all__ = ["Entry", "Result", "learn"]
