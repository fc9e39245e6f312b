"""The compiler for CPUs. It turns an update into C++ loops and calls of one matrix kernel.

``recording`` runs the update once, and ``lowering`` writes each of torch's operations into a
``graph``. ``passes`` prune and fuse that, ``source`` prints it, and ``library`` compiles the text
or finds it on disk. A ``program`` runs the result, and calls torch for whatever was not lowered.

Recording takes a fraction of a second, so it is done in every process. The text alone then says
whether a compiled library can be used again.
"""

from d3rl.engine.backends.native.graph import Graph
from d3rl.engine.backends.native.library import compiler
from d3rl.engine.backends.native.program import Program, Series
from d3rl.engine.backends.native.recording import same, trace

__all__ = ["Series", "build", "compiler", "same", "trace"]


def build(graph: Graph, may_replay: bool) -> Program:
    """Return the program for ``graph``. Only a GPU replays."""
    return Program(graph)
