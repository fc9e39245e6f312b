import signal
import subprocess
import sys
import time
from pathlib import Path

import gymnasium
import numpy as np
import pytest
import torch

import d3rl
from d3rl import LoggingStrategy
from d3rl.algos import EarlyStopping, NonFiniteLossError, StopTraining
from d3rl.dataset import MDPDataset, MixedReplayBuffer, TransitionMiniBatch
from d3rl.metrics import EnvironmentEvaluator
from tests.helpers import (
    QUIET,
    SamplingEnv,
    assert_same_state,
    losses,
    random_dataset,
    small,
    state_of,
)

DATA = random_dataset()


@pytest.fixture(autouse=True)
def _ctrl_c_interrupts():
    """A shell's background job starts with Ctrl-C ignored."""
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    yield
    signal.signal(signal.SIGINT, before)


def fit(algo, *args, **options):
    return algo.fit(DATA, *args, show_progress=False, **options)


def logged_steps(algo, metric="critic_loss"):
    return np.loadtxt(algo.log_dir / f"{metric}.csv", delimiter=",", ndmin=2)[:, 1].tolist()


def saved(algo):
    return sorted(path.name for path in algo.log_dir.glob("*.d3"))


def scripted(*scores):
    """An evaluator that gives the next score for every two updates."""
    return {"score": lambda algo, _: scores[algo.grad_step // 2 - 1]}


@pytest.mark.parametrize(
    ("n_steps", "per_epoch", "ends"), [(100, 10_000, [100]), (25, 10, [10, 20, 25]), (0, 5, [])]
)
def test_exactly_the_steps_asked_for(n_steps, per_epoch, ends):
    algo, steps, epochs = small("bc"), [], []
    callbacks = {
        "callback": lambda _, *at: steps.append(at),
        "epoch_callback": lambda _, *at: epochs.append(at),
    }
    history = fit(algo, n_steps, per_epoch, **callbacks)
    assert algo.grad_step == n_steps
    assert steps == [((step - 1) // per_epoch + 1, step) for step in range(1, n_steps + 1)]
    assert epochs == list(enumerate(ends, 1))
    assert [epoch for epoch, _ in history] == [epoch for epoch, _ in epochs]


@pytest.mark.parametrize(
    ("every", "expected"), [(500, [5, 10]), (5, [5, 10]), (3, [3, 5, 6, 9, 10])]
)
def test_stepwise_logging_loses_nothing(every, expected):
    algo, strategy = small("sac"), LoggingStrategy.STEPS
    history = fit(
        algo, 10, 5, logging_strategy=strategy, logging_steps=every, evaluators={"e": lambda *_: 7}
    )
    assert (logged_steps(algo), logged_steps(algo, "e")) == (expected, [5, 10])
    assert all(metrics["e"] == 7 and "critic_loss" in metrics for _, metrics in history)


def test_a_wrapped_update_sees_every_batch_and_metrics_are_its_means():
    algo, seen = small("td3"), []
    update = algo.update

    def wrapped(batch):
        assert isinstance(batch, TransitionMiniBatch)
        seen.append(update(batch))
        return seen[-1]

    algo.update = wrapped
    ((_, metrics),) = fit(algo, 4)
    assert metrics["critic_loss"] == pytest.approx(np.mean([m["critic_loss"] for m in seen]))
    assert metrics["actor_loss"] == pytest.approx(np.mean([m["actor_loss"] for m in seen[::2]]))


def test_fitter_trains_only_as_far_as_it_is_read():
    algo = small("bc")
    epochs = algo.fitter(DATA, 100, 3, **QUIET)
    assert (next(epochs)[0], algo.grad_step) == (1, 3)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_evaluators_and_callbacks_do_not_disturb_training():
    env = SamplingEnv(gymnasium.spaces.Box(-1, 1, (3,)), gymnasium.spaces.Box(-1, 1, (2,)))
    plain, watched = small("sac"), small("sac")
    fit(plain, 6, 2, seed=0)
    evaluators = {"env": EnvironmentEvaluator(env, 2, epsilon=0.5)}
    fit(
        watched,
        6,
        2,
        seed=0,
        evaluators=evaluators,
        callback=lambda *_: (np.random.rand(), torch.rand(1)),
    )
    assert_same_state(plain, watched)


def test_a_seeded_run_leaves_the_callers_generators_alone():
    expected = (np.random.rand(), torch.rand(1))
    d3rl.seed(0)
    fit(small("sac"), 3, seed=5)
    assert (np.random.rand(), torch.rand(1)) == expected


def test_the_global_seed_decides_a_run_even_of_a_loaded_model():
    def run(seed, make):
        d3rl.seed(seed)
        algo = make()
        metrics = losses(fit(algo, 3)[0][1])
        algo.save("last.d3")
        return metrics

    def new():
        return small("sac")

    def loaded():
        return d3rl.load_learnable("first.d3")

    assert run(1, new) == run(1, new) != run(2, new)
    Path("last.d3").rename("first.d3")
    assert run(1, loaded) == run(1, loaded) != run(2, loaded)


def test_a_mixed_buffer_builds_a_model():
    algo = small("iql", observation_scaler=d3rl.preprocessing.StandardObservationScaler())
    algo.fit(MixedReplayBuffer(*DATA.split(0.5), 0.5), 2, **QUIET)
    assert (algo.observation_shape, algo.grad_step) == ((3,), 2)


@pytest.mark.parametrize(("goal", "step"), [("score", 4), ("min:score", 8)])
def test_keep_best_and_keep_last_hold_across_a_resume(goal, step):
    options = {"evaluators": scripted(np.nan, 9, 5, 1, 2), "keep_best": goal, "keep_last": 2}
    first, algo = small("bc"), small("bc")
    fit(first, 4, 2, **options)
    fit(algo, 10, 2, resume=first.log_dir, **options)
    assert saved(algo) == ["best.d3", "model_10.d3", "model_8.d3"]
    assert d3rl.load_learnable(algo.log_dir / "best.d3").grad_step == step


def test_early_stopping_counts_epochs_without_a_real_gain():
    options = {
        "evaluators": scripted(1, 1, 2, 2.05, 0, 9),
        "early_stopping": EarlyStopping("score", 2, 0.1),
    }
    algo = small("bc")
    assert len(fit(algo, 12, 2, save_interval=100, **options)) == 5
    assert saved(algo) == ["model_10.d3"]
    assert fit(small("bc"), 12, 2, resume=algo.log_dir, **options) == []


def test_a_callback_can_stop_in_the_middle_of_an_epoch():
    def stop(algo, epoch, step):
        if step == 7:
            raise StopTraining

    algo = small("bc")
    assert [epoch for epoch, _ in fit(algo, 100, 5, callback=stop)] == [1, 2]
    assert saved(algo) == ["model_5.d3", "model_7.d3"]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"n_steps": -1}, "n_steps"),
        ({"n_steps_per_epoch": 0}, "n_steps_per_epoch"),
        ({"seed": -1}, "A seed is"),
        ({"keep_best": "loss"}, "min:loss"),
        ({"keep_best": "reward"}, "no metric 'reward'"),
        ({"keep_last": 1, "logger_adapter": QUIET["logger_adapter"]}, "FileAdapterFactory"),
        ({"early_stopping": 3}, "an EarlyStopping"),
        ({"evaluators": {"a": 3}}, "evaluator 'a'"),
    ],
)
def test_bad_arguments_are_refused_at_the_start(options, message):
    algo = small("bc")
    with pytest.raises(ValueError, match=message):
        fit(algo, **{"n_steps": 50} | options)
    assert algo.grad_step <= (32 if "no metric" in message else 0)


def test_a_dataset_without_transitions_is_refused():
    with pytest.raises(ValueError, match="no transitions"):
        small("bc").fit(MDPDataset([0, 1], [0.5, 0.5], [0, 0], [0, 0], [1, 1]), 1)


@pytest.mark.parametrize(
    ("at", "message"), [(5, "critic_loss is nan at step 6"), (8, "non-finite weights")]
)
def test_divergence_stops_the_run_and_keeps_the_last_good_checkpoint(at, message):
    def poison(algo, epoch, step):
        if step == at:
            algo.impl.q_function[0]._fc.bias.data.fill_(np.nan)

    algo = small("sac")
    with pytest.raises(NonFiniteLossError, match=f"{message}.*model_4.d3"):
        fit(algo, 20, 4, callback=poison, keep_last=1)
    assert saved(algo) == ["model_4.d3"]
    assert all(
        x.isfinite().all()
        for x in state_of(d3rl.load_learnable(algo.log_dir / "model_4.d3")).values()
    )


@pytest.mark.parametrize("where", ["update", "evaluator"])
def test_ctrl_c_leaves_a_checkpoint_to_resume_from_exactly(where):
    whole, first, second = (small("sac") for _ in range(3))
    fit(whole, 12, 4, seed=0)

    def interrupt(*_):
        if first.grad_step == {"update": 5, "evaluator": 8}[where]:
            signal.raise_signal(signal.SIGINT)

    first.fit(DATA, 0, seed=0, **QUIET)
    if where == "update":  # between the critics' step and the actor's
        first.impl.q_function_optim.register_step_post_hook(interrupt)
    with pytest.raises(KeyboardInterrupt):
        fit(
            first,
            12,
            4,
            seed=0,
            evaluators={"e": lambda *_: (where == "evaluator" and interrupt()) or 0},
        )
    assert saved(first) == ["model_4.d3", "model_6.d3" if where == "update" else "model_8.d3"]
    fit(second, 12, 4, resume=first.log_dir)
    assert_same_state(whole, second)
    assert logged_steps(second) == [4, 8, 12]


def test_a_resume_drops_the_rows_logged_after_its_checkpoint():
    first, second = small("sac"), small("sac")
    fit(first, 6, 2, save_interval=2)
    (first.log_dir / "mine.csv").write_text("a,b\n1,99,x\n")
    with (first.log_dir / "critic_loss.csv").open("a") as file:
        file.write("4,")
    fit(second, 8, 2, resume=first.log_dir)
    assert logged_steps(second) == [2, 4, 6, 8]
    assert (first.log_dir / "mine.csv").read_text() == "a,b\n1,99,x\n"


def test_a_resume_with_other_settings_is_refused():
    first = small("sac")
    fit(first, 4, seed=1)
    cases = [
        (small("sac", tau=0.5), {}, "tau is 0.5 here and 0.05 there"),
        (small("sac", hidden=(9,)), {}, "actor_encoder_factory.hidden_units"),
        (small("td3"), {}, "td3 here and sac there"),
        (small("sac"), {"seed": 2}, "seed is 2"),
        (small("sac"), {"n_steps": 2}, "already at step 4"),
        (small("sac"), {"resume": "d3rlpy_logs"}, "several runs"),
    ]
    for algo, options, message in cases:
        with pytest.raises(ValueError, match=message):
            fit(algo, **{"n_steps": 8, "resume": first.log_dir} | options)
    with pytest.raises(FileNotFoundError, match="log_dir"):
        fit(small("sac"), 8, resume="nowhere")


def test_a_killed_run_resumes_to_the_same_weights():
    code = """
import sys
sys.path.insert(0, sys.argv[1])
from tests.helpers import *
small("sac").fit(random_dataset(), 10**4, 7, "run", False, show_progress=False, seed=3, keep_last=2)
"""
    root, folder = Path(__file__).parents[2], Path("d3rlpy_logs/run")
    with subprocess.Popen([sys.executable, "-c", code, root]) as run:
        while run.poll() is None and len(list(folder.glob("model_*.d3"))) < 2:
            time.sleep(0.05)
        run.kill()
    assert run.returncode == -signal.SIGKILL
    total = max(int(path.stem[6:]) for path in folder.glob("model_*.d3")) + 14
    whole = small("sac", tau=100 / 10**4, compile_graph=True)  # the killed run's choices
    resumed = small("sac")
    fit(whole, total, 7, seed=3)
    fit(resumed, total, 7, resume=folder)
    assert_same_state(whole, resumed)
    assert (folder / "actor_loss.csv").read_text() == (whole.log_dir / "actor_loss.csv").read_text()


def test_whole_numbers_may_be_written_as_floats():
    algo = small("td3", update_actor_interval=1e1, batch_size=4.0)
    assert len(fit(algo, 1e1, 5.0, save_interval=float("inf"))) == 2
    assert saved(algo) == ["model_10.d3"]


def test_a_delayed_loss_or_a_new_goal_can_be_kept():
    first, second = small("td3"), small("td3")
    fit(first, 3, keep_best="high", evaluators={"high": lambda *_: 1e9})
    fit(second, 40, resume=first.log_dir, keep_best="min:actor_loss")
    assert d3rl.load_learnable(second.log_dir / "best.d3").grad_step == 40
