"""Members of a population against the same models trained alone."""

import signal
from pathlib import Path
from unittest import mock

import pytest
import torch

import d3rl
from d3rl.algos import NonFiniteLossError, fit_together
from d3rl.engine.backends import inductor, mapping, native
from d3rl.optimizers import AdamFactory, CosineAnnealingLRFactory, SGDFactory
from tests.helpers import LEARNERS, QUIET, assert_same_state, dataset_for, losses, small

STEADY = {"optim_factory": AdamFactory(eps=1e-3), "compile_graph": True}
DIVERGING = {"optim_factory": SGDFactory(), "learning_rate": 1e30}
SCHEDULED = AdamFactory(0.5, CosineAnnealingLRFactory(20), eps=1e-3)
# They work on the host between their updates, or draw dropout masks within them.
IN_TURN = ["prdc", "mopo", "combo", *(n for n in LEARNERS if "transformer" in n or n == "tacr")]
inductor_compiled = inductor._compiled


@pytest.fixture(params=[1, 2])
def threads(request):
    torch.set_num_threads(request.param)
    yield
    torch.set_num_threads(1)


def assert_as_alone(name, settings, n_steps, tolerance=0, device="cpu", **options):
    dataset, seeds = dataset_for(name), range(5, 5 + len(settings))
    members, singles = ([small(name, device=device, **STEADY | s) for s in settings] for _ in "12")
    histories = fit_together(members, dataset, n_steps, seeds=seeds, **QUIET, **options)
    for member, single, seed, history in zip(members, singles, seeds, histories, strict=True):
        expected = single.fit(dataset, n_steps, seed=seed, **QUIET, **options)
        assert history.error is None and member.compiled
        for (epoch, ours), (same, theirs) in zip(history, expected, strict=True):
            assert (epoch, ours.keys()) == (same, theirs.keys())
            assert losses(ours) == pytest.approx(losses(theirs), rel=10 * tolerance, abs=tolerance)
        assert_same_state(member, single, tolerance=tolerance)
        gradients = [dict(algo.impl.modules.get_gradients()) for algo in (member, single)]
        torch.testing.assert_close(*gradients, rtol=10 * tolerance, atol=tolerance)


VARIED = [{}, {"gamma": 0.9, "tau": 0.25}, {"learning_rate": 0.01, "target_smoothing_clip": 0.1}]


def test_members_with_their_own_settings_end_exactly_as_alone(threads):
    settings = [*VARIED, {"optim_factory": SCHEDULED}, {"batch_size": 5}]
    with mock.patch.object(
        native.Series, "run", autospec=True, side_effect=native.Series.run
    ) as run:
        assert_as_alone("td3_plus_bc", settings, 23, n_steps_per_epoch=10, logging_steps=7)
    assert max(len(call.args[0].functions) for call in run.call_args_list) == 6  # 15 to 20


def test_blocks_give_what_single_compiled_steps_give():
    blocks, singles = (small("sac", **STEADY | {"optim_factory": SCHEDULED}) for _ in range(2))
    ours = blocks.fit(dataset_for("sac"), 12, 5, seed=0, **QUIET)
    theirs = singles.fit(dataset_for("sac"), 12, 5, seed=0, callback=lambda *_: None, **QUIET)
    assert [losses(m) for _, m in ours] == [losses(m) for _, m in theirs]
    assert_same_state(blocks, singles)
    assert blocks.engine_state.streams.counts == singles.engine_state.streams.counts


def test_members_that_make_no_blocks_take_turns():
    class Own(d3rl.algos.BC):
        def fit(self, *args, **options):
            return [*super().fit(*args, **options), "mine"]

    def create():
        return [small("decision_transformer"), small("iql"), Own(small("bc").config, False, False)]

    members, singles, dataset = create(), create(), dataset_for("iql")
    histories = fit_together(members, dataset, 4, seeds=[1, 2, 3], **QUIET)
    assert histories[2][-1] == "mine"
    for seed, (member, single) in enumerate(zip(members, singles, strict=True), 1):
        single.fit(dataset, 4, seed=seed, **QUIET)
        assert_same_state(member, single)


def test_each_member_has_its_logs_and_resumes_from_them():
    whole, first, second, third = ([small("bc", **STEADY) for _ in "12"] for _ in range(4))
    dataset, options = dataset_for("bc"), {"seeds": [3, 4], "n_steps_per_epoch": 4}
    fit_together(whole, dataset, 12, **options, **QUIET)
    fit_together(first, dataset, 4, experiment_name="a", with_timestamp=False, **options)
    assert [algo.log_dir for algo in first] == [Path(f"d3rlpy_logs/a/member_{i}") for i in (0, 1)]
    fit_together(second, dataset, 8, resume="d3rlpy_logs/a", **options)
    histories = fit_together(third, dataset, 12, resume=[a.log_dir for a in first], **options)
    for algo, expected, history in zip(first, whole, histories, strict=True):
        assert_same_state(d3rl.load_learnable(algo.log_dir / "model_12.d3"), expected)
        assert len((algo.log_dir / "loss.csv").read_text().splitlines()) == 3
        assert [epoch for epoch, _ in history] == [3]


def test_an_epoch_callback_finds_all_members_at_the_end_of_that_epoch(threads):
    def look(algo, epoch, step):
        counts = (int(next(iter(m.impl.policy_optim.state.values()))["step"]) for m in members)
        seen.append({step, *counts, *(member.grad_step for member in members)})

    members, seen = [small("bc", **STEADY), small("bc"), small("bc", batch_size=9000, **STEADY)], []
    fit_together(members, dataset_for("bc"), 20, n_steps_per_epoch=10, epoch_callback=look, **QUIET)
    assert seen == [{10}] * 3 + [{20}] * 3


def test_one_that_diverges_or_stops_early_stops_no_other(threads):
    def stop_the_last(algo, epoch, step):
        if algo is members[2]:
            raise d3rl.algos.StopTraining

    members = [small("dqn", **STEADY | s) for s in (DIVERGING, {}, {})]
    single, dataset = small("dqn", **STEADY), dataset_for("dqn")
    options = {"n_steps_per_epoch": 10, **QUIET}
    with pytest.warns(UserWarning, match="Member 0 has diverged. .* at step [2-4]"):
        found = fit_together(
            members, dataset, 30, seeds=range(3), epoch_callback=stop_the_last, **options
        )
    assert [len(history) for history in found] == [0, 3, 1]
    assert [type(history.error) for history in found] == [NonFiniteLossError, *[type(None)] * 2]
    single.fit(dataset, 30, seed=1, **options)
    assert_same_state(members[1], single)
    with pytest.raises(NonFiniteLossError), pytest.warns(UserWarning, match="diverged"):
        fit_together([small("dqn", **DIVERGING)], dataset, 30, **QUIET)


@pytest.mark.parametrize("where", ["block", "callback", "raised"])
def test_ctrl_c_saves_every_member_and_the_resume_is_exact(where, threads):
    def interrupt(*_):
        if members[1].grad_step > 6 and not signals:
            signals.append(where)
            if where == "raised":
                raise KeyboardInterrupt
            signal.raise_signal(signal.SIGINT)

    def prepare(series):
        set_up(series)
        if where == "block":
            interrupt()

    whole, members, again = ([small("sac", **STEADY) for _ in range(3)] for _ in range(3))
    dataset, signals, set_up = dataset_for("sac"), [], native.Series.__post_init__
    options = {"seeds": range(3), "n_steps_per_epoch": 10, "logging_steps": 3}
    fit_together(whole, dataset, 30, **options, **QUIET)
    callback = None if where == "block" else interrupt
    with (
        mock.patch.object(native.Series, "__post_init__", prepare),
        pytest.raises(KeyboardInterrupt),
    ):
        fit_together(members, dataset, 30, epoch_callback=callback, **options)
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler
    for algo in members:
        assert 6 <= algo.grad_step < 30 and (algo.log_dir / f"model_{algo.grad_step}.d3").exists()
    fit_together(again, dataset, 30, resume=members[0].log_dir.parent, **options)
    for resumed, expected in zip(again, whole, strict=True):
        assert_same_state(resumed, expected)


@pytest.mark.parametrize(
    ("names", "options", "message"),
    [
        ([], {}, "list of models"),
        (["bc", "bc"], {"seeds": [1]}, "2 members, but seeds has 1"),
        (["bc", "bc"], {"seeds": 2}, r"seeds=range\(2\)"),
        (["bc", "bc"], {"seed": 0}, r"seeds=range\(2\)"),
        (["bc", "bc"], {"seeds": [0, -1]}, "A seed is"),
        (["bc", "bc"], {"resume": ["a"]}, "resume has 1"),
        (["bc", "dqn"], {}, "discrete"),
        (["bc"], {"n_steps_per_epoch": 0}, "n_steps_per_epoch"),
    ],
)
def test_mistakes_are_refused_before_any_member_trains(names, options, message):
    members = [small(name) for name in names]
    with pytest.raises(ValueError, match=message):
        fit_together(members, dataset_for("bc"), 2, **options)
    assert not any(algo.grad_step for algo in members) and not Path("d3rlpy_logs").exists()


def test_a_model_twice_a_misspelt_option_and_a_single_runs_folder_are_refused():
    algo, dataset = small("bc"), dataset_for("bc")
    with pytest.raises(ValueError, match="twice"):
        fit_together([algo] * 2, dataset, 2)
    with pytest.raises(TypeError, match="n_step_per_epoch"):
        fit_together([algo], dataset, 2, n_step_per_epoch=1)
    algo.fit(dataset, 2)
    with pytest.raises(ValueError, match="has one run"):
        fit_together([small("bc")], dataset, 4, resume=algo.log_dir)


# The path for GPUs


@pytest.fixture
def mapped(monkeypatch):
    sizes, make = [], mapping._mapped

    def counted(programs, examples):
        sizes.append(len(programs))
        return make(programs, examples)

    monkeypatch.setattr(mapping, "_mapped", counted)
    return sizes


def test_seeds_and_settings_are_mapped_into_one_graph_for_each_set_of_phases(like_a_gpu, mapped):
    assert_as_alone("td3_plus_bc", VARIED, 9, 1e-5, n_steps_per_epoch=5)
    assert mapped == [3, 3]
    assert [recording.call_count for recording in like_a_gpu[:2]] == [4, 4]


def test_a_mapped_graph_outlives_a_member(like_a_gpu, mapped):
    settings = STEADY | {"optim_factory": SGDFactory()}
    members = [small("bc", **settings | {"learning_rate": lr}) for lr in (float("3e38"), 0.1, 0.1)]
    with pytest.warns(UserWarning, match="Member 0 has diverged"):
        fit_together(members, dataset_for("bc"), 12, seeds=range(3), logging_steps=4, **QUIET)
    single = small("bc", **settings | {"learning_rate": 0.1})
    single.fit(dataset_for("bc"), 12, seed=2, **QUIET)
    assert_same_state(members[2], single, tolerance=1e-5)
    assert mapped == [3]


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", [name for name in LEARNERS if name not in IN_TURN])
def test_every_algorithm_is_mapped(name, like_a_gpu, mapped):
    assert_as_alone(name, [{}, {"gamma": 0.9}], 8, 1e-4)
    assert mapped


@pytest.mark.exhaustive
def test_inductor_compiles_a_mapped_graph(like_a_gpu, mapped, monkeypatch):
    monkeypatch.setattr(inductor, "_compiled", inductor_compiled)
    assert_as_alone("iql", [{}, {"gamma": 0.9, "expectile": 0.9}], 6, 1e-4)
    assert mapped == [2]


@pytest.mark.cuda
@pytest.mark.skipif(not torch.cuda.is_available(), reason="no GPU")
def test_a_population_on_a_gpu(mapped):
    assert_as_alone("td3_plus_bc", VARIED, 9, 1e-4, device="cuda")
    assert mapped == [3, 3]
