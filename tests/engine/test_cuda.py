import numpy as np
import pytest
import torch

import d3rl
from tests.algos.test_contract import SAMPLE_IN_PREDICT, stateful
from tests.helpers import (
    MODEL_BASED,
    MODELS,
    QUIET,
    CountingEnv,
    assert_same_state,
    dataset_for,
    greedy_actions,
    small,
)

pytestmark = [pytest.mark.cuda, pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")]


@pytest.mark.parametrize("name", MODELS)
def test_a_gpu_run_resumes_exactly_and_opens_on_the_cpu(name):
    kind = "tuple" if name in MODEL_BASED else "dict"  # they take no images
    dataset = dataset_for(name, kind=kind)
    whole, first, second = (stateful(name, device="cuda", kind=kind) for _ in range(3))
    whole.fit(dataset, 8, seed=0, **QUIET)
    first.fit(dataset, 4, seed=0, show_progress=False)
    second.fit(dataset, 8, resume=first.log_dir, show_progress=False)
    assert_same_state(whole, second)

    on_cpu, x = d3rl.load_learnable(second.log_dir / "model_8.d3"), dataset.episodes[0].observations
    if name not in SAMPLE_IN_PREDICT:
        np.testing.assert_allclose(greedy_actions(on_cpu, x), greedy_actions(second, x), atol=1e-4)
    on_cpu.fit(dataset, 2, show_progress=False)
    back = d3rl.load_learnable(on_cpu.log_dir / "model_2.d3", "cuda:0")
    back.fit(dataset, 2, **QUIET)
    assert back.grad_step == 12


@pytest.mark.parametrize("name", ["bc", "discrete_cql", "iql"])
def test_algorithms_without_noise_give_the_cpus_weights(name):
    algos = [small(name, device=device) for device in ("cpu", "cuda")]
    for algo in algos:
        algo.fit(dataset_for(name), 6, seed=0, **QUIET)
    assert_same_state(*algos, tolerance=1e-4)


def test_an_online_run_leaves_the_gpus_generator_alone():
    before, algo = torch.cuda.get_rng_state(), small("dqn", device=True)
    algo.fit_online(CountingEnv(), n_steps=20, seed=0, **QUIET)
    assert algo.grad_step > 0 and torch.equal(torch.cuda.get_rng_state(), before)


def test_a_noisy_policy_on_the_last_gpu_is_saved_and_no_generator_changes():
    algo = small("bcq", device=torch.cuda.device_count() - 1)
    algo.fit(dataset_for("bcq"), 2, **QUIET)
    before = torch.cuda.get_rng_state_all()
    algo.save_policy("policy.pt")
    assert all(map(torch.equal, before, torch.cuda.get_rng_state_all()))
