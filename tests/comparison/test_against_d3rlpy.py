"""From a model that d3rlpy saved, d3rl must predict, lose and learn what d3rlpy did.

`make compare` records every case afresh. Otherwise the kept records are used.
"""

import json
import os
import zipfile

import numpy as np
import pytest

import d3rl
from tests.comparison import cases
from tests.conftest import ROOT
from tests.helpers import ALGORITHMS

FRESH = os.environ.get("D3RLPY_RECORDS")
RECORDS = ROOT / (FRESH or "tests/files/d3rlpy-2.8.1")

# What only d3rlpy has, and what only d3rl reports. docs/migrating.md lists each.
ONLY_THEIRS = {"NFQ": ["targ_q_funcs"], "AWAC": ["log_temp", "temp", "temp_loss"]}
ONLY_OURS = ["alpha_loss", "temp", "temp_loss"]
NOT_IN_D3RLPY = ["FlowBC", "SACN", "EDAC", "XQL", "DiscreteIQL", "FQL", "RLPD", "MOPO", "COMBO"]


def unpack(name):
    with zipfile.ZipFile(RECORDS / f"{name}.zip") as archive:
        archive.extractall()
        return json.loads(archive.read("numbers.json"))


@pytest.mark.parametrize("name", cases.CASES if FRESH else cases.MAIN)
def test_the_same_start_batches_and_noise_give_the_same_numbers(name):
    case, theirs = cases.CASES[name], unpack(name)
    dataset, algo = cases.make_dataset(d3rl, case), d3rl.load_learnable("model.d3")
    assert type(algo).__name__ == case.algorithm
    if case.algorithm.endswith("FQE"):
        algo = type(algo)(d3rl.load_learnable("policy.d3"), cases.make_config(d3rl, case))
        algo.load_model("model.d3")
    algo.build_with_dataset(dataset)
    ours = cases.run(d3rl, case, algo, dataset)

    for key in theirs.keys() - ours.keys():
        assert set(key.split("/")) & set(ONLY_THEIRS.get(case.algorithm, [])), key
    assert [k for k in ours.keys() - theirs.keys() if k.split("/")[1] not in ONLY_OURS] == []
    for key in (key for key in theirs if key in ours):
        if case.settings.get("temp_learning_rate") == 0 and key.endswith(("/temp", "/temp_loss")):
            continue  # d3rlpy reports zeros
        np.testing.assert_allclose(ours[key], theirs[key], rtol=2e-4, atol=2e-5, err_msg=key)


def test_every_algorithm_that_learns_has_a_case():
    learners = {c.__name__.removesuffix("Config") for c in ALGORITHMS.values()} | {"DiscreteFQE"}
    assert learners - cases.MAIN.keys() == {"RandomPolicy", "DiscreteRandomPolicy", *NOT_IN_D3RLPY}
