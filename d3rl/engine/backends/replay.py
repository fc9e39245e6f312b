"""Replaying a compiled update as a CUDA graph, which takes one launch for all of its kernels."""

from collections.abc import Callable, Sequence

import torch
from torch import Tensor

from d3rl.core.notices import first_line, warn
from d3rl.engine.backends.undo import undone

Function = Callable[..., Sequence[Tensor]]


class Replayed:
    """Calls ``function(*state, *inputs)``, where ``state`` is the first ``n_state`` tensors.

    A CUDA graph records memory addresses. So the inputs are copied to fixed tensors, each call
    overwrites the outputs of the last, and the graph is recorded again when the state has moved.
    """

    def __init__(self, function: Function, n_state: int) -> None:
        self._function, self._n_state = function, n_state
        self._addresses: list[int] | None = None
        self._inputs: list[Tensor] = []
        self._replay: Callable[[], Sequence[Tensor]] | None = None

    def __call__(self, *tensors: Tensor) -> Sequence[Tensor]:
        state, inputs = tensors[: self._n_state], tensors[self._n_state :]
        if (addresses := [tensor.data_ptr() for tensor in state]) != self._addresses:
            self._addresses, self._inputs = addresses, [tensor.clone() for tensor in inputs]
            self._replay = self._record(state)
        if self._replay is None:
            return self._function(*tensors)
        torch._foreach_copy_(self._inputs, list(inputs))
        return self._replay()

    def _record(self, state: Sequence[Tensor]) -> Callable[[], Sequence[Tensor]] | None:
        arguments = (*state, *self._inputs)
        try:
            with undone(state):
                return record(lambda: self._function(*arguments), state[0].device)
        except RuntimeError as error:
            warn(f"The update cannot be replayed as a CUDA graph: {first_line(error)}")
            return None


def can_record(tensors: Sequence[Tensor]) -> bool:
    """Whether all are on a GPU. A graph skips work on the host, such as RMSprop's step count."""
    return all(tensor.is_cuda for tensor in tensors)


def record(
    call: Callable[[], Sequence[Tensor]], device: torch.device
) -> Callable[[], Sequence[Tensor]]:
    """Record ``call`` and return its replay. Only this part of the engine needs a GPU to test."""
    with torch.cuda.device(device):
        stream, graph = torch.cuda.Stream(), torch.cuda.CUDAGraph()
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            call()  # kernels are loaded and tuned on first use, which cannot be recorded
        torch.cuda.current_stream().wait_stream(stream)
        generator = torch.cuda.default_generators[torch.cuda.current_device()]
        before = generator.clone_state()
        # By default, a CUDA call in any other thread, such as a data loader's, would spoil it.
        recording = torch.cuda.graph(graph, stream=stream, capture_error_mode="thread_local")
        try:
            with torch.cuda.stream(stream), recording:  # the first restores the stream if it fails
                outputs = call()
        except RuntimeError:
            generator.graphsafe_set_state(before)  # some releases leave it in capture mode
            raise

    def replay() -> Sequence[Tensor]:
        graph.replay()
        return outputs

    return replay
