"""What single algorithms do that the contract does not reach."""

from dataclasses import replace

import gymnasium
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import d3rl
from d3rl.dataset import (
    BasicTransitionPicker,
    MDPDataset,
    MixedReplayBuffer,
    MultiStepTransitionPicker,
    SparseRewardTransitionPicker,
    TransitionMiniBatch,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from d3rl.dataset.memo import EpisodeMemo
from d3rl.engine.batches import returns_to_go
from d3rl.models import VectorEncoderFactory
from d3rl.optimizers import AdamWFactory, SGDFactory
from d3rl.preprocessing import ConstantShiftRewardScaler, MinMaxActionScaler
from tests.helpers import (
    QUIET,
    CountingEnv,
    all_transitions,
    dataset_for,
    episode,
    random_dataset,
    small,
    state_of,
)


def built(name, **settings):
    algo = small(name, **settings)
    algo.fit(dataset_for(name), 0, seed=0, **QUIET)
    return algo


def test_bears_actor_feels_the_constraint_while_the_multiplier_learns():
    batch, gradients = dataset_for("bear").sample_transition_batch(8), []
    for alpha in (1, 2, 3):
        algo = built("bear", warmup_steps=0, initial_alpha=alpha, mmd_sigma=0.5)
        algo.update(batch)
        gradients.append(algo.impl.policy._mu.bias.grad)
    first, second, third = gradients
    assert (second - first).abs().max() > 0.01
    torch.testing.assert_close(third - second, second - first)


def test_bears_multiplier_is_bounded():
    settings = {"alpha_learning_rate": 100, "warmup_steps": 0}
    algos = [built("bear", alpha_threshold=threshold, **settings) for threshold in (-9, 9)]
    batch = dataset_for("bear").sample_transition_batch(8)
    assert [np.log(algo.update(batch)["alpha"]) for algo in algos] == pytest.approx([10, -5])


def test_plas_acts_within_bounds_and_trains_its_vae_with_the_imitators_optimiser():
    algo = built("plas", action_scaler=None, imitator_optim_factory=SGDFactory())
    algo.impl.vae_decoder._fc.bias.data.fill_(50)
    assert algo.predict(np.ones((1, 3))).tolist() == [[1, 1]]
    assert type(algo.impl.vae_optim.optim) is torch.optim.SGD


@pytest.mark.parametrize("name", ["plas", "bear", "bcq"])
def test_a_run_that_ends_within_the_warm_up_says_so(name):
    algo, dataset = small(name, warmup_steps=40, rl_start_step=40), dataset_for(name)
    with pytest.warns(UserWarning, match="ends within the warm-up of 40 updates"):
        algo.fit(dataset, 2, **QUIET)


@pytest.mark.parametrize("name", ["plas", "bear", "bcq", "rlpd"])
def test_a_loss_that_starts_late_or_is_rare_chooses_the_best_epoch(name):
    """The first of four epochs is the warm-up. RLPD's actor learns only once in each epoch."""
    algo, states = small(name, warmup_steps=40, rl_start_step=40, utd_ratio=40), {}

    def raise_the_values_in_epoch_3(algo, epoch, step):
        for key, parameter in algo.impl.q_funcs.named_parameters():
            if key.endswith("bias") and parameter.shape[-1] == 1:
                parameter.data += {2: 10, 3: -10}.get(epoch, 0)
        states[epoch] = state_of(algo)

    options = {"epoch_callback": raise_the_values_in_epoch_3, "keep_best": "min:actor_loss"}
    history = algo.fit(dataset_for(name), 160, 40, seed=0, show_progress=False, **options)
    second, third, fourth = (metrics["actor_loss"] for _, metrics in history[1:])
    assert third < min(second, fourth)
    best = d3rl.load_learnable(algo.log_dir / "best.d3")
    assert best.grad_step == 120
    torch.testing.assert_close(state_of(best), states[3], rtol=0, atol=0)


def test_each_prdc_has_its_own_neighbours():
    algos = [small("prdc", action_scaler=None) for _ in range(2)]
    for algo, action in zip(algos, (0.25, -0.75), strict=True):
        algo.fit(MDPDataset([0, 1], [action] * 2, [0, 0], [0, 1]), 1, **QUIET)
    found = [algo.impl.nearest(torch.zeros(1, 1), torch.zeros(1, 1)).item() for algo in algos]
    assert found == [0.25, -0.75]


def test_prdc_says_when_it_has_no_rows():
    dataset, env = dataset_for("prdc"), CountingEnv(action_space=gymnasium.spaces.Box(-1, 1, (1,)))
    built("prdc").save("m.d3")
    with pytest.raises(ValueError, match="build_with_dataset"):
        d3rl.load_learnable("m.d3").update(dataset.sample_transition_batch(8))
    algo = small("prdc")
    with pytest.raises(ValueError, match="needs logged rows"):
        algo.fit_online(env, n_steps=1, **QUIET)
    logs = algo.collect(env, n_steps=9, show_progress=False)
    algo.fit_online(env, logs, n_steps=2, **QUIET)
    assert algo.grad_step == 2


@pytest.mark.parametrize("picker", [BasicTransitionPicker(), MultiStepTransitionPicker(2, 1.0)])
def test_rebrac_pays_nothing_for_the_action_after_a_final_observation(picker):
    cut = episode([1.0, 1.0, 1.0], terminated=False, final_observation=np.array([4.0]))
    dataset = create_infinite_replay_buffer([cut], picker)
    mixed = MixedReplayBuffer(dataset, dataset, 0.5).sample_transition_batch(20)
    np.testing.assert_array_equal(mixed.cut_off, mixed.next_observations == 4)

    def loss(row, critic_beta):
        algo = small("rebrac", critic_beta=critic_beta)
        algo.fit(dataset, 0, seed=0, **QUIET)
        batch = TransitionMiniBatch.from_transitions([all_transitions(dataset)[row]])
        return algo.update(batch)["critic_loss"]

    assert loss(2, 0) == loss(2, 100)
    assert loss(0, 0) != loss(0, 100)


PICKERS = [
    BasicTransitionPicker(),
    MultiStepTransitionPicker(3, 0.5),
    SparseRewardTransitionPicker(-7),
]


@given(
    st.sampled_from(PICKERS),
    st.lists(st.tuples(st.sampled_from([0, 0, 1, 2]), st.sampled_from("---tc")), max_size=50),
)
def test_remembered_returns_to_go_follow_a_growing_buffer(picker, steps):
    logs = create_infinite_replay_buffer([episode([1.0, 0.0, 0.0])], picker)
    buffer = create_fifo_replay_buffer(6, list(logs.episodes), picker)
    memo, scaler = EpisodeMemo(), ConstantShiftRewardScaler(-1)
    for i, (reward, end) in enumerate(steps):
        buffer.append(np.ones(1), np.full(1, 0.5), reward)
        if end != "-":
            buffer.clip_episode(end == "t", np.ones(1) if reward else None)
        scaler.shift = -1 - i // 20
        batch = MixedReplayBuffer(buffer, logs, 0.25).sample_transition_batch(8)
        expected = [
            [sum(0.5**k * (r + scaler.shift) for k, r in enumerate(t.rewards_to_go.ravel()))]
            for t in batch.transitions
        ]
        np.testing.assert_allclose(returns_to_go(batch, 0.5, scaler, memo), expected, atol=1e-6)
        plain = replace(batch, transitions=list(batch.transitions))
        np.testing.assert_allclose(returns_to_go(plain, 0.5, scaler, memo), expected, atol=1e-6)


def test_cal_ql_sums_each_episode_once():
    class Counting(ConstantShiftRewardScaler):
        def transform_numpy(self, x):
            lengths.append(len(x))
            return super().transform_numpy(x)

    lengths = []
    small("cal_ql", reward_scaler=Counting(1)).fit(random_dataset(), 20, **QUIET)
    assert lengths == [10] * 6


def test_discrete_bcq_runs_its_shared_encoder_once_and_never_picks_an_unlikely_action():
    algo, calls = built("discrete_bcq", encoder=VectorEncoderFactory([8])), []
    for head, bias in [(algo.impl.imitator, [0, 0, 9.0]), (algo.impl.q_funcs[0], [1e4, 0, -1e4])]:
        head._fc.bias.data[:] = torch.tensor(bias)
    algo.impl.q_funcs[0].encoder.register_forward_hook(lambda *_: calls.append(1))
    assert (algo.predict(np.zeros((1, 3))).tolist(), calls) == ([2], [1])


def test_discrete_sac_samples_its_policy():
    algo = built("discrete_sac")
    algo.impl.policy._fc.weight.data.zero_()
    algo.impl.policy._fc.bias.data[:] = torch.tensor([0.1, 0.6, 0.3]).log()
    shares = np.bincount(algo.sample_action(np.ones((4000, 3)))) / 4000
    assert shares == pytest.approx([0.1, 0.6, 0.3], abs=0.03)


def test_random_policies_fill_their_ranges():
    x, scaler = np.ones((5000, 3)), MinMaxActionScaler([0, 10], [4, 30])
    uniform = built("random_policy", action_scaler=scaler).predict(x)
    np.testing.assert_allclose(
        np.quantile(uniform, [0, 0.25, 1], axis=0), [[0, 10], [1, 15], [4, 30]], rtol=0.1, atol=0.01
    )
    narrow, wide = (
        built("random_policy", distribution="normal", normal_std=std).predict(x) for std in (0.1, 9)
    )
    assert (narrow.std(), abs(wide).max()) == pytest.approx((0.1, 1), rel=0.05)
    shares = np.bincount(built("discrete_random_policy").sample_action(x)) / len(x)
    assert shares == pytest.approx([1 / 3] * 3, abs=0.03)


def test_prdc_keeps_its_offline_neighbours_online():
    env, algo = (
        CountingEnv(action_space=gymnasium.spaces.Box(-1, 1, (1,))),
        small("prdc", action_scaler=None),
    )
    algo.fit(MDPDataset([0, 1], [0.25] * 2, [0, 0], [0, 1]), 1, **QUIET)
    algo.fit_online(env, algo.collect(env, n_steps=9, show_progress=False), n_steps=2, **QUIET)
    assert algo.impl.nearest(torch.ones(1, 1), -torch.ones(1, 1)).item() == 0.25


@pytest.mark.parametrize(("source", "target"), [("iql", "sac"), ("cql", "iql"), ("td3", "td3")])
def test_copying_an_optimiser_takes_its_moments_and_leaves_the_learning_rate(source, target):
    old = small(source, learning_rate=0.5, optim_factory=AdamWFactory(weight_decay=0.1))
    old.fit(dataset_for(source), 3, **QUIET)
    new = built(target, learning_rate=0.01)
    new.copy_q_function_optim_from(old)
    ours, theirs = (
        [algo.impl.q_function_optim.state[p] for p in algo.impl.q_function.parameters()]
        for algo in (new, old)
    )
    torch.testing.assert_close(ours, theirs)
    (group,) = new.impl.q_function_optim.param_groups
    assert (group["lr"], group["weight_decay"]) == (0.01, 0)
    new.fit(dataset_for(target), 2, **QUIET)
    assert (ours[0]["step"], theirs[0]["step"]) == (5, 3)


def test_a_cap_may_be_infinite():
    built("iql", max_weight=float("inf")).save("m.d3")
    assert d3rl.load_learnable("m.d3").config.max_weight == float("inf")


@pytest.mark.parametrize("name", ["plas", "plas_with_perturbation", "fql"])
def test_a_copied_policy_acts_and_is_restrained_as_its_source(name):
    source, copy, dataset = small(name), small(name), random_dataset()
    found = []
    for algo in (source, copy):
        algo.build_with_dataset(dataset)
    copy.copy_policy_from(source)
    for algo in (source, copy):
        torch.manual_seed(0)
        found.append([algo.predict(dataset.episodes[0].observations)])
        if name == "fql":
            found[-1] += [weight.detach().numpy() for weight in algo.impl.flow.parameters()]
    np.testing.assert_equal(*found)
