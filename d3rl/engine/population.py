"""Several runs side by side. Each is an ordinary loop, which hands over its blocks of updates."""

from collections.abc import Callable, Generator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, closing, suppress
from inspect import GEN_CLOSED, GEN_SUSPENDED, getgeneratorstate

import torch

from d3rl.engine.backends import native
from d3rl.engine.backends.calls import Calls
from d3rl.engine.backends.mapping import Mapper
from d3rl.engine.block import Block
from d3rl.engine.control import Interrupts, Terminated

# A member yields its blocks, and ``None`` where it waits for the others.
Member = Generator[Block | None, None, None]


def run_together(members: Sequence[Callable[[Interrupts], Member]]) -> Generator[None, None, None]:
    """Run each member up to its next block, then all those blocks at once, and yield.

    The members meet before and after each epoch's steps. So while one is evaluated, or calls its
    epoch callback, no other is training. After Ctrl-C or SIGTERM, each writes a checkpoint.
    """
    interrupts = Interrupts()
    with interrupts.installed(), ExitStack() as stack:
        running = [stack.enter_context(closing(start(interrupts))) for start in members]
        team, training = stack.enter_context(closing(_Team(len(members)))), list[Member]()
        try:
            while running := [m for m in running if getgeneratorstate(m) != GEN_CLOSED]:
                had_blocks, training = training, []
                for member in had_blocks or running:
                    interrupts.in_step = bool(had_blocks)  # a block is not over until it is counted
                    if block := next(member, None):
                        team.add(block.calls)
                        training.append(member)
                interrupts.in_step = True
                team.finish()
                yield
        except (KeyboardInterrupt, Terminated) as stop:
            if not interrupts.in_step:  # else this is a second Ctrl-C, which does not wait
                interrupts.spread(stop)
                interrupts.in_step = True
                team.finish()
                for member in (m for m in running if getgeneratorstate(m) == GEN_SUSPENDED):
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
