from unittest import mock

import pytest
import torch

from d3rl.core import devices
from d3rl.engine.backends import compiling, inductor, replay


@pytest.fixture
def like_a_gpu(monkeypatch):
    """The CUDA path without Inductor, and with a recording that calls the function again."""

    def record(call, device):
        outputs = call()

        def again():
            torch._foreach_copy_(outputs, call())
            return outputs

        recordings.append(mock.Mock(wraps=again))
        return recordings[-1]

    recordings = []
    monkeypatch.setattr(devices, "runs_ahead", lambda device: True)
    monkeypatch.setattr(devices, "spare_memory", lambda device: 10**9)
    monkeypatch.setattr(compiling, "backend_for", lambda device: inductor)
    monkeypatch.setattr(inductor, "_compiled", lambda graph, arguments: graph)
    monkeypatch.setattr(replay, "can_record", lambda tensors: True)
    monkeypatch.setattr(replay, "record", record)
    return recordings
