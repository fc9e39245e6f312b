"""Blocks of batches against single steps, and what ``fit`` does for a GPU, on the CPU."""

import signal
from collections import Counter
from dataclasses import dataclass
from unittest import mock

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode

import d3rl
from d3rl.agent.compat import overrides
from d3rl.core import devices
from d3rl.core.randomness import RandomStreams
from d3rl.dataset import (
    BasicTransitionPicker,
    Episode,
    FrameStackTransitionPicker,
    MultiStepTransitionPicker,
    create_fifo_replay_buffer,
)
from d3rl.dataset.samplers.steps import transitions
from d3rl.engine import BaseLearner, feed
from d3rl.engine.backends import device_columns, replay
from d3rl.engine.batches import TorchMiniBatch
from d3rl.preprocessing import (
    MinMaxActionScaler,
    MultiplyRewardScaler,
    StandardObservationScaler,
)
from tests.helpers import (
    LEARNERS,
    QUIET,
    assert_same_state,
    dataset_for,
    losses,
    observations,
    small,
)

# They search, imagine or count tokens on the host, between their updates.
NEED_THE_HOST = ["prdc", "mopo", "combo", "discrete_decision_transformer"]
PICKERS = [
    BasicTransitionPicker(),
    FrameStackTransitionPicker(3),
    MultiStepTransitionPicker(3, 0.5),
]
STEP_BY_STEP = {"callback": lambda *_: None}


class HostReads(TorchFunctionMode):
    NAMES = ("item", "tolist", "numpy", "cpu", "__bool__", "__float__", "__int__", "__array__")
    count = 0

    def __torch_function__(self, func, types, args=(), kwargs=None):
        self.count += getattr(func, "__name__", None) in self.NAMES
        return func(*args, **kwargs or {})


def assert_same_history(a, b):
    assert [(epoch, losses(m)) for epoch, m in a] == [(epoch, losses(m)) for epoch, m in b]
    assert a[0][1].keys() == b[0][1].keys()


@given(
    st.sampled_from(PICKERS),
    st.sampled_from(["vector", "image", "dict"]),
    st.lists(st.tuples(st.integers(2, 5), st.booleans(), st.booleans()), min_size=1, max_size=4),
    st.integers(1, 20),
    st.sampled_from([0, 10**9]),
    st.sampled_from([1, 100, 10**6]),
)
def test_blocks_are_the_batches_of_single_steps(picker, kind, ends, limit, memory, room):
    rng, episodes = np.random.default_rng(0), []
    for size, terminated, has_final in ends:
        final = d3rl.core.trees.take(observations(kind, 1, rng), 0) if has_final else None
        columns = observations(kind, size, rng), *rng.normal(size=(2, size, 1))
        episodes.append(Episode(*columns, terminated, final_observation=final))
    dataset = create_fifo_replay_buffer(limit, episodes, picker)

    def to_tensors(batch):
        return TorchMiniBatch.from_batch(
            batch, 0.9, True, "cpu", None, None, MultiplyRewardScaler(3)
        )

    streams, single = RandomStreams("cpu", 0), RandomStreams("cpu", 0)
    with (
        mock.patch.object(devices, "spare_memory", return_value=memory),
        mock.patch.object(feed, "_BLOCK_VALUES", room),
    ):
        blocks = feed.Feed(streams, "cpu", 1000).batches(transitions(dataset), to_tensors, 5, 3)
        for found in (block.take(1) for block in blocks for _ in range(len(block))):
            with single.numpy("batches"):
                expected = to_tensors(dataset.sample_transition_batch(3))
            torch.testing.assert_close(found._tensors(), expected._tensors(), rtol=0, atol=0)
            assert streams.counts == single.counts
    assert single.counts == {"batches": 5}


@pytest.mark.parametrize(("memory", "n_steps", "copies"), [(720, 8, 1), (719, 8, 0), (720, 7, 0)])
def test_observations_move_if_they_fit_and_the_run_is_long_enough(memory, n_steps, copies):
    with (
        mock.patch.object(devices, "spare_memory", return_value=memory),
        mock.patch.object(
            device_columns, "DeviceColumn", wraps=device_columns.DeviceColumn
        ) as column,
    ):
        small("bc").fit(dataset_for("bc"), n_steps, 4, **QUIET)  # 60 rows of 12 bytes
    assert column.call_count == copies


@pytest.mark.parametrize("name", LEARNERS)
def test_blocks_single_steps_and_a_wrapped_update_give_the_same(name, like_a_gpu):
    settings = {"batch_size": 7, "observation_scaler": StandardObservationScaler()}
    quick, slow, wrapped = (small(name, **settings) for _ in range(3))
    wrapped.update = lambda batch: type(wrapped).update(wrapped, batch)
    options = {"seed": 0, "logging_steps": 3, **QUIET}
    with mock.patch.object(overrides, "call_update", side_effect=AssertionError):
        history = quick.fit(dataset_for(name), 12, 6, **options)
    assert_same_history(history, wrapped.fit(dataset_for(name), 12, 6, **options))
    assert_same_state(quick, wrapped)
    assert_same_history(history, slow.fit(dataset_for(name), 12, 6, **options, **STEP_BY_STEP))
    assert_same_state(quick, slow)
    assert quick.engine_state.streams.counts == slow.engine_state.streams.counts


@pytest.mark.parametrize("name", [n for n in LEARNERS if n not in NEED_THE_HOST and "fqe" not in n])
def test_the_host_reads_only_at_log_points(name, like_a_gpu):
    def reads(n_steps, logging_steps):
        algo = small(name)
        algo.fit(dataset_for(name), 2, **QUIET)
        with HostReads() as seen:
            algo.fit(dataset_for(name), n_steps, logging_steps=logging_steps, **QUIET)
        return seen.count

    assert reads(4, 100) == reads(12, 100) == reads(12, 4) - 2


def test_a_compiled_step_is_one_replay_and_follows_its_state(like_a_gpu):
    class Operations(TorchDispatchMode):
        def __torch_dispatch__(self, func, types, args=(), kwargs=None):
            seen.append(func.overloadpacket.__name__)
            return func(*args, **kwargs or {})

    optimizer = d3rl.optimizers.AdamFactory(eps=1e-3)
    settings = {"optim_factory": optimizer, "action_scaler": MinMaxActionScaler()}
    eager, compiled = (small("sac", compile_graph=c, **settings) for c in (False, True))
    dataset, seen, histories = dataset_for("sac"), [], []
    for algo in (eager, compiled):
        histories.append(algo.fit(dataset, 10, 5, seed=0, **QUIET))
        algo.save("m.d3")
        algo.load_model("m.d3")  # the optimisers' state moves
        algo.fit(dataset, 4, seed=1, **QUIET)
    assert [recording.call_count for recording in like_a_gpu] == [9, 4]
    assert_same_state(eager, compiled, tolerance=1e-4)
    for (_, a), (_, b) in zip(*histories, strict=True):
        assert losses(b) == pytest.approx(losses(a), rel=1e-3, abs=1e-5)

    def around_the_replay(n_steps):
        seen.clear()
        like_a_gpu[-1].return_value = outputs
        with Operations():
            compiled.fit(dataset, n_steps, **QUIET)
        return Counter(seen)

    outputs = torch.no_grad()(like_a_gpu[-1])()
    more = around_the_replay(20) - around_the_replay(10)
    assert more == {"randn": 20, "_foreach_copy_": 10, "clone": 10}


def test_a_graph_that_cannot_be_recorded_still_runs():
    def double(state, x):
        return [state.mul_(x)]

    def refuse(call, device):
        call()
        raise RuntimeError("operation not permitted when stream is capturing")

    function, state = replay.Replayed(double, 1), torch.ones(())
    with mock.patch.object(replay, "record", refuse), pytest.warns(UserWarning) as notices:
        found = [function(state, torch.tensor(x))[0].item() for x in (2.0, 3.0)]
    assert found == [2, 6] and len(notices) == 1


def test_a_loss_that_is_read_late_is_blamed_on_its_own_step(like_a_gpu):
    def message(**options):
        algo = small("dqn", optim_factory=d3rl.optimizers.SGDFactory(), learning_rate=1e30)
        with pytest.raises(d3rl.algos.NonFiniteLossError, match="at step [2-4]") as error:
            algo.fit(dataset_for("dqn"), 20, seed=0, **QUIET, **options)
        return str(error.value)

    assert message() == message(**STEP_BY_STEP)


def test_a_run_that_is_interrupted_within_a_block_resumes_exactly(like_a_gpu):
    def interrupted(learner, batch, grad_step, shortcuts):
        if grad_step == 4:
            signal.raise_signal(signal.SIGINT)
        return launch(learner, batch, grad_step, shortcuts)

    whole, first, second = (small("sac") for _ in range(3))
    dataset, launch = dataset_for("sac"), BaseLearner.launch
    expected = whole.fit(dataset, 9, seed=0, **QUIET)
    with mock.patch.object(BaseLearner, "launch", interrupted), pytest.raises(KeyboardInterrupt):
        first.fit(dataset, 9, seed=0, show_progress=False)
    assert first.grad_step == 5
    assert_same_history(second.fit(dataset, 9, resume=first.log_dir, **QUIET), expected)
    assert_same_state(whole, second)


def test_changes_between_epochs_reach_the_next_batch(like_a_gpu):
    def trained(**options):
        def change(algo, epoch, step):
            algo.reward_scaler.multiplier *= 2
            algo.reset_optimizer_states()
            if epoch == 1:
                dataset.append_episode(dataset.episodes[0])
            dataset.episodes[2].observations[:] += 1

        algo, dataset = small("iql", reward_scaler=MultiplyRewardScaler(2.0)), dataset_for("iql")
        algo.fit(dataset, 15, 5, epoch_callback=change, seed=0, **QUIET, **options)
        return algo

    assert_same_state(trained(), trained(**STEP_BY_STEP))


@pytest.mark.parametrize("method", ["update", "sample_batch", "sample_transition_batch"])
def test_a_method_that_a_program_has_patched_is_called_on_every_step(method):
    algo, dataset = small("bc"), dataset_for("bc")
    owner = type(algo if hasattr(algo, method) else dataset)
    original = getattr(owner, method)
    with mock.patch.object(owner, method, autospec=True, side_effect=original) as patched:
        algo.fit(dataset, 5, **QUIET)
    assert patched.call_count == 5


def test_a_users_scaler_sees_single_batches():
    @dataclass
    class Watching(MultiplyRewardScaler):
        def transform(self, x):
            sizes.append(len(x))
            return x

    sizes = []
    small("dqn", reward_scaler=Watching(1.0)).fit(dataset_for("dqn"), 3, **QUIET)
    assert sizes == [8] * 3


def test_a_schedule_that_moves_more_than_the_rate_is_watched_on_every_step():
    @dataclass
    class OneCycle(d3rl.optimizers.LRSchedulerFactory):
        def create(self, optim):
            return torch.optim.lr_scheduler.OneCycleLR(optim, 0.1, total_steps=10)

    def shortcuts(**settings):
        algo = small("bc", compile_graph=True, **settings)
        algo.build_with_dataset(dataset_for("bc"))
        return algo.impl.shortcuts()

    assert shortcuts() == {}
    assert (
        shortcuts(optim_factory=d3rl.optimizers.AdamFactory(lr_scheduler_factory=OneCycle()))
        is None
    )
