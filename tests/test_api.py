"""Names, argument order and defaults against d3rlpy's, and the import itself."""

import importlib
import inspect
import re
import subprocess
import sys
from operator import attrgetter
from types import SimpleNamespace

import d3rl
from d3rl.core.auto import Auto

DEEPER = {
    "models.encoders": ["EncoderFactory", "VectorEncoderFactory", "register_encoder_factory"],
    "models.q_functions": ["QFunctionFactory", "QRQFunctionFactory"],
    "models.torch": ["Encoder", "EncoderWithAction"],
    "dataset.components": ["Episode", "Transition"],
    "constants": ["ActionSpace", "LoggingStrategy", "PositionEncodingType"],
    "types": ["Shape", "Observation", "TorchObservation", "NDArray", "GymEnv"],
    "base": ["DeviceArg"],
    "logging": ["LOG"],
    "algos.utility": ["assert_action_space_with_env", "build_scalers_with_transition_picker"],
}


def listed(samples):
    """(module, name, member, arguments) for each line of the list."""
    module = name = None
    for line in (samples.parent / "d3rlpy-api.txt").read_text().splitlines():
        if section := re.fullmatch(r"\[(.*)\]", line):
            module = section[1]
        elif entry := re.match(r"(\s+\.)?(\w+)(?:\((.*)\))?", line.partition("#")[0]):
            name = name if entry[1] else entry[2]
            yield module, name, entry[2] if entry[1] else None, entry[3]


def test_every_name_on_the_list_is_there_and_takes_d3rlpys_arguments(samples):
    scope = {
        **vars(d3rl),
        **vars(d3rl.dataset),
        **vars(d3rl.models),
        **vars(d3rl.optimizers),
        **vars(d3rl.logging),
    }
    checked = 0
    for module, name, member, arguments in listed(samples):
        package = attrgetter(module)(SimpleNamespace(d3rl=d3rl))
        assert name in package.__all__, name
        target = getattr(package, name)
        target = getattr(target, member) if member else target
        if arguments is None:
            continue
        expected = inspect.signature(eval(f"lambda {arguments}: 0", scope)).parameters
        found = [p for p in inspect.signature(target).parameters.values() if p.name != "self"]
        assert [p.name for p in found[: len(expected)]] == list(expected), (name, member)
        assert all(
            p.default is not p.empty or p.kind in (p.VAR_KEYWORD, p.VAR_POSITIONAL)
            for p in found[len(expected) :]
        )
        for ours, theirs in zip(found, expected.values(), strict=False):
            default = ours.default
            if repr(default) == "<factory>":
                default = target.__dataclass_fields__[ours.name].default_factory()
            if ours.name == "logger_adapter":
                assert vars(default) == vars(theirs.default)
            else:
                wanted = None if ours.name == "compile_graph" else theirs.default
                default = default.fallback if isinstance(default, Auto) else default
                assert default == wanted, (name, member, ours.name)
        checked += 1
    assert checked > 330


def test_the_deeper_paths_import():
    for path, names in DEEPER.items():
        assert set(names) <= set(dir(importlib.import_module(f"d3rl.{path}")))


def test_importing_prints_nothing_and_changes_no_setting():
    code = """
import logging, sys, warnings
import numpy, structlog, torch

def settings():
    return (
        torch.get_num_threads(), torch.get_default_dtype(), torch.get_rng_state().tolist(),
        numpy.random.get_state()[1].tolist(), numpy.geterr(), list(warnings.filters),
        structlog.is_configured(), list(logging.root.handlers), logging.root.level,
    )

before = settings()
import d3rl
assert settings() == before
assert not {"gym", "gymnasium", "h5py", "torch._dynamo"} & set(sys.modules)
"""
    run = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (run.returncode, run.stdout, run.stderr) == (0, "", "")
