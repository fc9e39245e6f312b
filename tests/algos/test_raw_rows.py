"""Models that were trained on a table take its raw rows."""

import warnings

import numpy as np
import pandas as pd
import pytest

import d3rl
from d3rl.dataset import FrameStackTransitionPicker
from d3rl.datasets import UnusualValuesWarning, from_table
from tests.datasets import clinic
from tests.helpers import LEARNERS, QUIET, is_discrete, small

ROW = {
    **{"Seen": "2024-02-03 10:00", "Temp": 37.0, "Pulse": None},
    **{"Diagnosis": "J77.7", "Ward": "Nord", "Smoker": "no"},
}


@pytest.fixture(scope="module")
def table():
    return clinic.stays(120)


@pytest.fixture(scope="module")
def model(table):
    model = small("discrete_cql")
    model.fit(from_table(table, **clinic.COLUMNS), 3, seed=0, **QUIET)
    return model


def trained(name, table, **options):
    settings = {"history_size": 2} if name == "flow_bc" else {}
    columns = clinic.COLUMNS | ({} if is_discrete(name) else {"action": "Dose"}) | options
    dataset, model = from_table(table.assign(Dose=table["Price"] / 100), **columns), None
    if name.endswith("fqe"):
        model, _ = trained("dqn" if is_discrete(name) else "td3", table)
    model = small(name, algo=model, **settings)
    model.fit(dataset, 2, seed=0, **QUIET)
    return model, dataset


def test_rows_in_any_form_and_order_are_encoded_as_in_training(model, table):
    logs = {e.id: e.observations for e in from_table(table, **clinic.COLUMNS).episodes}
    expected = np.concatenate([logs[id] for id in table["Patient"].unique()])
    shuffled = table.sample(frac=1, random_state=0)
    for rows in (shuffled, shuffled.to_dict("records"), clinic.save(shuffled, "rows.csv")):
        np.testing.assert_array_equal(model.encode_table(rows), expected[shuffled.index])
    labels = np.array(clinic.DRUGS)[model.predict(expected)]
    assert model.predict_table(table).tolist() == labels.tolist()
    assert model.predict_table(ROW).tolist() == model.predict_table([ROW]).tolist()


def test_values_and_probabilities_take_raw_rows_and_labels(model):
    x = model.encode_table(ROW)
    assert model.action_labels == clinic.DRUGS
    np.testing.assert_array_equal(model.q_values(pd.DataFrame([ROW])), model.q_values(x))
    np.testing.assert_array_equal(model.action_probabilities(ROW), model.action_probabilities(x))
    np.testing.assert_allclose(model.predict_value([ROW], ["rest"]), model.q_values(x)[:, 2], 1e-5)
    assert model.log_prob(ROW, model.predict_table(ROW)) == 0
    with pytest.raises(ValueError, match="'tea'.* is not an action"):
        model.predict_value(ROW, ["tea"])


def test_a_far_value_is_not_acted_on_and_the_caller_learns_where_it_is(model):
    rows = [ROW, ROW | {"Temp": 98.6}, ROW | {"Pulse": -999, "Ward": "Ost"}, ROW | {"Temp": 41}]
    with pytest.warns(UnusualValuesWarning, match="'Temp' has values far.*98.6, in row 1") as seen:
        found = model.encode_table(rows)
    expected = {"Temp": [1], "Pulse": [2], "Ward": [2]}
    for listed in (seen[0].message.rows, model.unusual_rows(rows)):
        assert {name: rows.tolist() for name, rows in listed.items()} == expected
    np.testing.assert_array_equal(found[1], model.encode_table(ROW | {"Temp": None})[0])
    assert 98.6 in model.encode_table(rows, unusual="keep")[1]
    with pytest.raises(ValueError, match="'Pulse' has values far outside the logs"):
        model.predict_table(rows, unusual="refuse")


def test_the_same_far_value_is_reported_every_time(model):
    with warnings.catch_warnings(record=True) as seen:
        warnings.simplefilter("default")
        for _ in range(2):
            model.predict_table(ROW | {"Temp": 98.6})
    assert len(seen) == 2


@pytest.mark.parametrize("name", LEARNERS)
def test_every_kind_of_policy_acts_on_raw_rows_in_the_tables_own_terms(name, table):
    few = table[:30]
    model, _ = trained(name, few)
    model.save("model.d3")
    model = d3rl.load_learnable("model.d3")
    for actions in (
        model.predict_table(few[:4]),
        model.actor()(few.groupby("Patient").head(1)[:4]),
    ):
        assert actions.shape == (4,)
        if is_discrete(name):
            assert set(actions) <= set(clinic.DRUGS)
        else:
            assert (actions > -1).all() and (actions < 21).all() and actions.max() > 1


def in_turn(act, table):
    """Give the actor the first row of every episode, then the second rows, and so on."""
    turns = table.groupby(table.groupby("Patient").cumcount())
    return pd.concat(pd.Series(act(rows), rows.index) for _, rows in turns).sort_index().to_numpy()


@pytest.mark.parametrize("n_frames", [1, 3])
def test_an_actor_remembers_the_times_and_the_frames_of_each_episode(table, n_frames):
    few = table[:30]
    model, dataset = trained("bc", few, transition_picker=FrameStackTransitionPicker(n_frames))
    episodes = {e.id: e for e in dataset.episodes}
    places = zip(few["Patient"], few.groupby("Patient").cumcount(), strict=True)
    x = np.array([dataset.transition_picker(episodes[id], t).observation for id, t in places])
    expected, act = model.predict(x)[:, 0], model.actor()
    np.testing.assert_allclose(in_turn(act, few), expected, 1e-5)
    np.testing.assert_allclose(model.predict_table(few), expected, 1e-5)
    act.end("P1-0")
    np.testing.assert_allclose(act(few[:1]), expected[:1], 1e-5)


def test_a_transformer_sees_the_logged_history_or_its_own(table):
    model, dataset = trained("decision_transformer", table[:30])
    episode = dataset.episodes[0]
    rows = table[table["Patient"] == episode.id].assign(Dose=episode.actions[:, 0])
    paid = np.append(0, episode.rewards[:-1, 0])
    returns, times = 4 - np.cumsum(paid)[:, None], np.arange(1, len(rows) + 1)
    whole = d3rl.algos.TransformerInput(episode.observations, episode.actions, paid, returns, times)
    logged = model.predict_table(rows, target_return=4)
    np.testing.assert_allclose(logged[-1], model.predict(whole), 1e-5)
    np.testing.assert_allclose(in_turn(model.actor(target_return=4), rows), logged, 1e-5)

    act, wrapper = model.actor(target_return=4), model.as_stateful_wrapper(4)
    live = rows.drop(columns=["Dose", "Benefit"]).to_dict("records")
    for row, x, reward in zip(live, episode.observations, paid, strict=True):
        np.testing.assert_allclose(act(row, reward), wrapper.predict(x, reward), 1e-5)
    with pytest.raises(ValueError, match="id in the column 'Patient'"):
        act(rows.drop(columns="Patient"))


@pytest.mark.filterwarnings("ignore:1 of the 3 actions have no data")
def test_a_table_that_was_loaded_by_itself_is_encoded_anew_for_a_model(model):
    later = clinic.stays(60, seed=1, month=2).query("Drug != 'aspirin'")
    datasets = from_table(later, **clinic.COLUMNS), from_table(later, like=model)
    model.save("model.d3")
    results = []
    for dataset in datasets:
        copy = d3rl.load_learnable("model.d3")
        report = d3rl.ope.evaluate(copy, dataset, estimators=["wis"])
        error = d3rl.metrics.TDErrorEvaluator()(copy, dataset)
        copy.fit(dataset, 2, seed=0, **QUIET)
        results.append((report["wis"].value, error, copy.q_values(ROW).tolist()))
    np.testing.assert_equal(*results)


def test_training_episodes_are_recognised_in_the_whole_table(table):
    logs = from_table(table, **clinic.COLUMNS)
    train, _ = logs.split(0.5)
    model = small("dqn")
    model.fit(train, 1, **QUIET)
    report = d3rl.ope.evaluate(model, logs, estimators=["wis"])
    assert (
        f"The {train.size()} episodes that were used in training are left out." in report.warnings
    )


def test_a_cell_that_cannot_be_read_fails_no_other_row(model):
    odd = {"Temp": "<5", "Pulse": np.inf, "Smoker": "unknown", "Seen": "00/00/0000"}
    rows = [ROW | {"Temp": "37"}, *(ROW | {name: value} for name, value in odd.items())]
    with pytest.warns(UnusualValuesWarning, match="cannot be read") as seen:
        assert np.isfinite(model.encode_table(rows)).all()
    found = {name: rows.tolist() for name, rows in seen[0].message.rows.items()}
    assert found == {name: [i] for i, name in enumerate(odd, 1)}
    with pytest.raises(ValueError, match="'00/00/0000' in row 4"):
        model.predict_table(rows, unusual="keep")


def test_a_frame_with_a_misnamed_column_is_not_read_by_position():
    model = small("dqn")
    table = {"x": [1, 2], "u": [3, 4], "action": [0, 1], "reward": [0, 1]}
    model.fit(from_table(table, observations=["x", "u"], episode=False), 1, **QUIET)
    with pytest.raises(ValueError, match="there is no column 'u'"):
        model.q_values(pd.DataFrame({"U (kg)": [3], "x": [1]}))


def test_end_flags_divide_rows_without_ids_as_in_training():
    days = np.datetime64("2024-01-01") + np.array([0, 1, 20, 23])
    table = {"when": days, "action": [0, 1] * 2, "done": [0, 1] * 2}
    model, logs = small("discrete_bc"), from_table(table, observations="when")
    model.fit(logs, 1, **QUIET)
    expected = np.concatenate([episode.observations for episode in logs.episodes])
    np.testing.assert_array_equal(model.encode_table(table), expected)


def test_an_evaluators_episodes_in_another_encoding_are_refused(model):
    train, test = from_table(clinic.stays(60, seed=1), **clinic.COLUMNS).split(0.5)
    with pytest.raises(ValueError, match="like="):
        model.fit(train, 1, evaluators={"td": d3rl.metrics.TDErrorEvaluator(test.episodes)})
