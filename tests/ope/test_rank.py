import math

import numpy as np
import pytest

import d3rl
from d3rl.ope import OffPolicyEvaluator, evaluate, rank
from d3rl.ope.networks import FoldLearner
from tests.helpers import QUIET, dataset_for, small
from tests.ope.tasks import guesser, guessing


def test_policies_are_ordered_and_told_apart(hasty):
    policies = [guesser(0.3), guesser(0.7), guesser(0.5)]
    ranking = rank(policies, guessing(500))
    assert ranking.best is policies[1]
    assert [c.name for c in ranking] == ["<lambda> #1", "<lambda> #2", "<lambda> #0"]
    assert (ranking.estimator, ranking.decisive, ranking.warnings) == (None, True, ())
    last = ranking.candidates[2]
    assert (last.shortfall.low, last.shortfall.high) == pytest.approx((1.19, 1.21), abs=0.025)
    assert last.estimate == evaluate(policies[0], guessing(500)).estimate


def test_what_does_not_depend_on_the_policy_is_fitted_once(hasty, monkeypatch):
    fitted, fit = [], FoldLearner.fit
    monkeypatch.setattr(FoldLearner, "fit", lambda *args: fitted.append(fit(*args)))
    rank([guesser(0.3), guesser(0.7), guesser(0.5)], guessing(30))
    evaluator = OffPolicyEvaluator(guessing(30))
    assert evaluator(guesser(0.7)) > evaluator(guesser(0.3))
    assert len(fitted) == 2 * 4  # each has a behaviour model and a forecaster in two folds


def test_long_work_shows_progress_on_standard_error(hasty, monkeypatch, capsys):
    monkeypatch.setattr("d3rl.ope.options._SECONDS_BEFORE_A_BAR", 0)
    logs = guessing(10)
    capsys.readouterr()
    rank([guesser(0.5)], logs, show_progress=False)
    assert capsys.readouterr() == ("", "")
    rank([guesser(0.5)], logs)
    out, err = capsys.readouterr()
    assert out == "" and "Policies" in err and "Estimating" in err


def test_equally_good_policies_are_tied(hasty):
    def always(action):
        return lambda x: np.tile(np.roll([0.7, 0.3], action), (len(x), 1))

    ranking = rank({"heads": always(0), "tails": always(1)}, guessing(500), estimator="wpdis")
    assert not ranking.decisive
    assert "cannot tell" in ranking.warnings[0] and "beats the logged" in ranking.warnings[1]


def test_the_models_rank_where_whole_episodes_are_too_few():
    ranking = rank({"wrong": guesser(0.0), "right": guesser(1.0)}, guessing(60, steps=8))
    assert (ranking.candidates[0].report.estimator, ranking.decisive) == ("dice", True)
    assert [c.score for c in ranking] == pytest.approx([8, 0], abs=0.4)


@pytest.mark.filterwarnings("ignore:1 of the 3 actions have no data")
def test_uncovered_actions_count_as_the_worst_return():

    def half_lost(x):
        return np.column_stack([guesser(1.0)(x) / 2, np.full(len(x), 0.5)])

    def plain(x):
        return np.column_stack([guesser(0.8)(x), np.zeros(len(x))])

    ranking = rank([half_lost, plain], guessing(400, 1, action_size=3), estimator="fqe")
    lost = ranking.candidates[1]
    assert ranking.best is plain and lost.tied
    assert (
        lost.score == pytest.approx((3 * lost.estimate.value + lost.estimate.low) / 8)
        and lost.score > 0.2
    )


def test_missing_weight_is_no_gain_when_rewards_are_negative(hasty):
    for seed in range(4):
        logs = guessing(100, steps=8, offset=-2, chance=0.7, seed=seed)
        assert (
            rank({"bad": guesser(0.02), "good": guesser(0.72)}, logs, estimator="pdis")
            .candidates[0]
            .name
            == "good"
        )
    with pytest.raises(TypeError, match="no option estimators"):
        rank([guesser(0.5)], logs, estimators=["is"])


def test_a_policy_without_an_estimate_comes_last(hasty):
    ranking = rank([guesser(1.0), guesser(0.5)], guessing(20, steps=20), estimator="wis")
    assert ranking.candidates[1].score == -math.inf
    assert ranking.to_dict()["candidates"][1]["score"] is None


def test_a_run_keeps_and_ranks_its_checkpoints(hasty):
    train, valid = guessing(400, 1).split(0.5)
    scaler = d3rl.preprocessing.StandardObservationScaler()
    algo = small("dqn", learning_rate=0.05, observation_scaler=scaler)

    def unlearn(algo, epoch, step):
        if epoch > 1:
            for weights in algo.impl.q_function.parameters():
                weights.data.zero_()

    history = algo.fit(
        train,
        n_steps=1000,
        n_steps_per_epoch=40,
        evaluators={"value": OffPolicyEvaluator(valid, "wis")},
        epoch_callback=unlearn,
        keep_best="value",
        early_stopping=d3rl.algos.EarlyStopping("value", patience=1),
        seed=0,
        show_progress=False,
    )
    ranking = rank(algo.log_dir, valid, estimator="wis")
    assert [c.name for c in ranking] == ["model_40.d3", "model_80.d3"]
    assert [c.score for c in ranking] == [metrics["value"] for _, metrics in history]
    ranking.best.unlink()
    assert rank(algo.log_dir, valid, estimator="wis").best == algo.log_dir / "best.d3"


def test_the_evaluator_refuses_before_training_and_warns_once(hasty):
    algo, evaluator = small("dqn"), OffPolicyEvaluator(guessing(5), "wis", soften=0.5)
    with pytest.raises(ValueError, match="The policy takes"):
        algo.fit(dataset_for("dqn"), 5, evaluators={"value": evaluator}, **QUIET)
    assert algo.grad_step == 0
    with pytest.warns(UserWarning, match="only 5 episodes"):
        evaluator(guesser(0.5))
    evaluator(guesser(0.5))


def test_the_evaluator_holds_out_what_each_model_has_not_seen(hasty):
    rng, first_half = np.random.default_rng(0), np.arange(80) < 40
    arrays = rng.normal(size=(80, 1)), np.arange(80) % 2, np.where(first_half, 1, 5), np.ones(80)
    evaluator = OffPolicyEvaluator(d3rl.dataset.MDPDataset(*arrays), "dice")
    for trained_on, other_reward in ((first_half, 5), (~first_half, 1)):
        model = small("dqn")
        model.fit(d3rl.dataset.MDPDataset(*(array[trained_on] for array in arrays)), 1, **QUIET)
        assert evaluator(model) == pytest.approx(other_reward)


def test_what_cannot_be_ranked_is_refused(tmp_path):
    other = small("dqn")
    other.build_with_dataset(dataset_for("dqn"))
    for policies, message in (
        ([], "no policies"),
        (tmp_path, "no checkpoints"),
        (other, "use evaluate"),
        ({"fine": guesser(0.5), "odd": other}, "odd: The policy takes"),
    ):
        with pytest.raises(ValueError, match=message):
            rank(policies, guessing(10))
    with pytest.raises(FileNotFoundError, match="not a folder"):
        rank(tmp_path / "missing", guessing(10))
