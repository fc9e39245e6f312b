"""The import hook. tests/test_api.py checks each path and name that it serves."""

import importlib
import inspect
import pickle
import subprocess
import sys
from pathlib import Path

import pytest

import d3rl


def run(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")


@pytest.fixture
def real_d3rlpy():
    """A package of that name, in the folder in which ``run`` starts Python."""
    Path("d3rlpy").mkdir()
    Path("d3rlpy/__init__.py").touch()
    Path("d3rlpy/interface.py").write_text("IS_REAL = True")


def test_each_form_of_import_gives_d3rls_own_classes():
    import d3rl.algos.qlearning.base
    from d3rl.tokenizers.tokenizers import FloatTokenizer

    from d3rl.datasets import MDPDataset
    from d3rl.envs.wrappers import Atari

    assert d3rl.algos.qlearning.base.QLearningAlgoBase is d3rl.algos.QLearningAlgoBase
    assert (MDPDataset, Atari) == (d3rl.dataset.MDPDataset, d3rl.envs.Atari)
    assert type(pickle.loads(pickle.dumps(FloatTokenizer(4)))) is d3rl.tokenizers.FloatTokenizer
    scope = {}
    exec("from d3rl.metrics.evaluators import *\nfrom d3rl.algos.transformer import *", scope)
    assert scope["TDErrorEvaluator"] is d3rl.metrics.TDErrorEvaluator
    assert {"make_batches", "DecisionTransformerConfig"} <= scope.keys()


def test_a_real_module_keeps_its_own_names_and_its_source():
    assert d3rl.datasets.load is d3rl.datasets.files.load is not d3rl.dataset.load
    assert "MDPDataset" not in d3rl.datasets.__all__
    assert "class FrameStack" in inspect.getsource(d3rl.envs.wrappers)
    assert d3rl.datasets.get_minari.__module__.startswith("d3rl.datasets.")


def test_unknown_names_and_modules_fail_as_usual():
    for module in (d3rl, d3rl.datasets, d3rl.metrics.evaluators):
        with pytest.raises(AttributeError, match=f"'{module.__name__}' has no attribute 'absent'"):
            _ = module.absent
    with pytest.raises(ModuleNotFoundError, match="d3rl.algos.qlearning.absent"):
        importlib.import_module("d3rl.algos.qlearning.absent")


def test_every_way_to_an_impl_points_to_the_porting_guide():
    for statement in (
        "from d3rl.algos.qlearning.torch.cql_impl import CQLImpl",
        "from d3rl.algos.qlearning import torch",
        "d3rl.ope.torch.fqe_impl",
    ):
        with pytest.raises(ImportError, match="porting-a-d3rlpy-impl"):
            exec(statement)


def test_the_real_d3rlpy_imports_beside_d3rl_and_then_cannot_be_replaced(real_d3rlpy):
    run("""
import sys, d3rl, pytest
import d3rlpy.interface
assert d3rlpy.interface.IS_REAL
with pytest.raises(RuntimeError, match="imported already.*before you import"):
    d3rl.compat.replace_d3rlpy()
assert sys.modules["d3rlpy"] is d3rlpy
""")


def test_after_the_call_d3rlpy_and_its_modules_are_d3rls(real_d3rlpy):
    run("""
import sys, d3rl, pytest
d3rl.compat.replace_d3rlpy()
d3rl.compat.replace_d3rlpy()
from d3rlpy.algos.qlearning.dqn import DQN
from d3rlpy.dataset.components import Episode
from d3rlpy.envs.wrappers import FrameStack
import d3rlpy.interface

assert d3rlpy is d3rl and not hasattr(d3rlpy.interface, "IS_REAL")
assert (DQN, Episode, FrameStack) == (d3rl.algos.DQN, d3rl.dataset.Episode, d3rl.envs.FrameStack)
for name in [name for name in sys.modules if name.startswith("d3rlpy.")]:
    ours = name.replace("d3rlpy", "d3rl")
    assert sys.modules[name] is sys.modules[ours] and sys.modules[ours].__spec__.name == ours
with pytest.raises(ImportError, match="porting-a-d3rlpy-impl"):
    import d3rlpy.algos.qlearning.torch.sac_impl
with pytest.raises(ModuleNotFoundError, match="d3rlpy.models.builders"):
    import d3rlpy.models.builders
""")
