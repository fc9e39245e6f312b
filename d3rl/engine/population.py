"""Several runs side by side. Each is an ordinary loop, which hands over its blocks of updates."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress

import torch

from d3rl.engine.backends import native
from d3rl.engine.backends.calls import Calls
from d3rl.engine.backends.mapping import Mapper
from d3rl.engine.block import Block
from d3rl.engine.control import Interrupts, Terminated

Member = Generator[Block, None, None]


def run_together(members: Sequence[Callable[[Interrupts], Member]]) -> Generator[None, None, None]:
    """Run each member up to its next block, then all those blocks at once, and yield.

    A member that makes no blocks trains to its end when its turn comes. After Ctrl-C or SIGTERM,
    every member that has started writes a checkpoint.
    """
    interrupts = Interrupts()
    with interrupts.installed(), ExitStack() as stack:
        running = [stack.enter_context(closing(start(interrupts))) for start in members]
        team, waiting = stack.enter_context(closing(_Team(len(members)))), dict[Member, None]()
        try:
            while running:
                for member in running:
                    interrupts.in_step = member in waiting  # one that starts may take long
                    waiting.pop(member, None)
                    if block := next(member, None):
                        team.add(block.calls)
                        waiting[member] = None
                interrupts.in_step = True
                team.finish()
                running = list(waiting)
                yield
        except (KeyboardInterrupt, Terminated):
            if not interrupts.in_step:  # else this is a second Ctrl-C, which does not wait
                interrupts.in_step = True
                team.finish()
                for member in waiting:
                    with suppress(KeyboardInterrupt, Terminated):
                        next(member, None)
            raise


class _Team:
    """Runs the members' calls at once: on a CPU in threads, and on a GPU as one mapped graph."""

    def __init__(self, size: int) -> None:
        cores = torch.get_num_threads()
        self._pool = ThreadPoolExecutor(cores) if min(cores, size) > 1 else None
        self._threads_each = max(cores // size, 1)
        self._started: list[Future[None]] = []
        self._mapper = Mapper()

    def add(self, calls: Calls) -> None:
        if not isinstance(calls, native.Series):
            self._mapper.add(calls)
        elif self._pool:
            self._started.append(self._pool.submit(calls.run, self._threads_each))
        else:
            calls.run(self._threads_each)

    def finish(self) -> None:
        self._mapper.run()
        while self._started:
            self._started.pop().result()

    def close(self) -> None:
        """Finish, so that no member's weights lag behind its count of updates."""
        self.finish()
        if self._pool:
            self._pool.shutdown()
