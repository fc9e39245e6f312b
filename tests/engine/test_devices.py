"""What d3rl decides for a GPU, as far as a machine without one can show it."""

from unittest import mock

import numpy as np
import pytest
import torch

from d3rl.core import devices
from d3rl.core.ranks import own_device
from d3rl.engine.backends import precision
from d3rl.preprocessing import StandardObservationScaler


def test_a_scaler_uploads_its_statistics_once_and_follows_their_changes(like_a_gpu):
    scaler, x = (
        StandardObservationScaler(np.array([1.0]), np.array([2.0]), 0),
        torch.tensor([[7.0]]),
    )
    scaler.transform(x)
    with mock.patch("torch.tensor") as made, mock.patch("torch.as_tensor") as converted:
        assert scaler.transform(x).item() == 3
    assert not (made.called or converted.called)
    scaler.mean[0] = 3
    assert scaler.transform(x).item() == 2


def test_cudnn_is_exact_only_within_an_update(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "benchmark", True)

    def flags():
        return cudnn.enabled, cudnn.deterministic, cudnn.benchmark, cudnn.allow_tf32

    with devices.exact_convolutions("cuda:0"):
        assert flags() == (True, True, False, False)
    assert flags() == (True, False, True, True)


def test_a_gpu_without_a_number_is_the_ranks_own(monkeypatch):
    monkeypatch.setenv("LOCAL_RANK", "3")
    found = map(own_device, [True, "cuda", torch.device("cuda"), "cuda:1", 1, "cpu"])
    assert list(found) == [*["cuda:3"] * 3, "cuda:1", "cuda:1", "cpu"]


def test_a_gpu_before_ampere_gets_a_notice_about_bfloat16(monkeypatch):
    monkeypatch.setattr(
        torch.cuda, "get_device_capability", {"cuda:0": (7, 5), "cuda:1": (8, 0)}.get
    )
    assert precision.has_bfloat16.__wrapped__("cuda:1")
    with pytest.warns(UserWarning, match="This GPU cannot multiply bfloat16"):
        assert not precision.has_bfloat16.__wrapped__("cuda:0")
