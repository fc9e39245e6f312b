"""d3rlpy's module paths, names, argument order and defaults, and the import of d3rl itself.

The facts about d3rlpy are recorded by tests/comparison/api.py. `make compare` records them afresh.
"""

import importlib
import json
import subprocess
import sys
from operator import attrgetter

import pytest

from tests.comparison import api, missing
from tests.comparison.test_against_d3rlpy import RECORDS
from tests.conftest import ROOT

RECORD = json.loads((RECORDS / "api.json").read_text())
API = {path.removeprefix("d3rlpy").removeprefix("."): facts for path, facts in RECORD.items()}
IMPLS = [path for path in API if "torch" in path.split(".") and not path.startswith("models.")]
PRESENT = [path for path in API if path not in IMPLS and path not in missing.MODULES]


def module_at(path):
    return importlib.import_module(f"d3rl.{path}".rstrip("."))


def lacks(path, name):
    owner = module_at(path)
    for part in name.split("."):
        if not hasattr(owner, part):
            return part not in getattr(owner, "__annotations__", ())  # as a protocol declares it
        owner = getattr(owner, part)
    return False


def run(code):
    result = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True)
    assert (result.returncode, result.stdout, result.stderr) == (0, "", "")


def test_the_record_is_whole_and_is_the_one_that_is_kept():
    assert len(RECORD) == 125
    assert json.loads((ROOT / "tests/files/d3rlpy-2.8.1/api.json").read_text()) == RECORD


@pytest.mark.parametrize("path", PRESENT)
def test_a_module_has_all_names_but_those_known_to_be_missing(path):
    absent = {name for name in API[path] if lacks(path, name) and not name.endswith(".schema")}
    absent -= {name for name in absent if name.rpartition(".")[0] in absent}
    # A package passes on the names of the modules within it, so it lacks what they lack.
    for inner in (other for other in API if other.startswith(f"{path}.") or (other and not path)):
        absent -= set(
            API[inner] if inner in missing.MODULES else missing.NAMES.get(inner, "").split()
        )
    assert absent == set(missing.NAMES.get(path, "").split())


@pytest.mark.parametrize("path", PRESENT)
def test_a_name_is_the_same_object_in_its_module_and_in_its_package(path):
    package = path.rpartition(".")[0]
    for name in API[path].keys() & API[package].keys():
        if not lacks(path, name):
            assert getattr(module_at(path), name) is getattr(module_at(package), name), name


@pytest.mark.parametrize("path", missing.MODULES)
def test_a_module_that_is_known_to_be_missing_is(path):
    assert path in API
    with pytest.raises(ModuleNotFoundError):
        module_at(path)


@pytest.mark.parametrize("path", IMPLS)
def test_an_impl_module_points_to_the_porting_guide(path):
    with pytest.raises(ImportError, match="docs/extending.md#porting-a-d3rlpy-impl"):
        module_at(path)


def test_functions_and_classes_take_d3rlpys_arguments():
    checked = 0
    for path in PRESENT:
        for name, theirs in API[path].items():
            if theirs is None or lacks(path, name):
                continue
            ours = api.parameters(attrgetter(name)(module_at(path)))
            theirs = [p.replace("compile_graph=False", "compile_graph=None") for p in theirs]
            assert ours[: len(theirs)] == theirs, name
            assert all("=" in p or "*" in p for p in ours[len(theirs) :]), name
            checked += 1
    assert checked > 330


def test_every_path_is_an_attribute_after_a_plain_import():
    names = [
        f"{path}.{name}".lstrip(".")
        for path in PRESENT
        if path != "cli"
        for name in API[path]
        if "." not in name and not lacks(path, name)
    ]
    run(f"import d3rl, operator; operator.attrgetter(*{names})(d3rl)")


def test_the_manual_names_every_missing_module():
    page = (ROOT / "docs/migrating.md").read_text()
    outermost = [path for path in missing.MODULES if path.rpartition(".")[0] not in missing.MODULES]
    assert [path for path in outermost if f"`{path}`" not in page] == []


def test_importing_prints_nothing_and_changes_no_setting():
    run("""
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
assert not {"d3rlpy", "gym", "gymnasium", "h5py", "torch._dynamo"} & set(sys.modules)
""")
