"""Skips the tests of a simulator that is not installed."""

import importlib.util
import os

import pytest


def needs(robot):
    is_absent = importlib.util.find_spec(f"gym_{robot}") is None
    return pytest.mark.skipif(
        is_absent and not os.environ.get("D3RL_REQUIRE_SIMULATORS"),
        reason=f"gym-{robot} is not installed; see docs/robots.md",
    )
