"""``d3rl serve``, through its application. test_tutorial.py starts the server itself."""

import json
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm

import d3rl
from d3rl.serving.app import application
from d3rl.serving.decisions import Decider
from tests.helpers import QUIET, small

LOG, ROW = Path("log.jsonl"), {"bed": 7, "temp": 39.0, "allowed": "a|b|c"}


def model(actions=("a", "b", "c"), history="none"):
    rng, is_discrete = np.random.default_rng(0), isinstance(actions[0], str)
    table = pd.DataFrame(
        {"bed": np.arange(300) // 3, "temp": rng.normal(38, 1, 300), "allowed": "a|b|c"}
    )
    table["action"] = rng.choice(actions, 300)
    table["reward"] = table.action == actions[0]
    columns = {"episode": "bed", "observations": "temp", "action_mask": is_discrete and "allowed"}
    config = d3rl.algos.DiscreteFQIConfig if is_discrete else d3rl.algos.FQIConfig
    algo = config(history=history, n_iterations=4, n_features=10).create()
    algo.fit(d3rl.datasets.from_table(table, **columns, ending="terminal"), 1, seed=0, **QUIET)
    return algo


def client(algo=None, explore=0.0, unusual="refuse", most_bytes=10**6):
    decider = Decider(algo or model(), LOG, explore, unusual, seed=0)
    return application(decider, "127.0.0.1", most_bytes).test_client()


def test_a_decision_is_answered_and_logged_without_the_rest_of_the_request():
    web = client()
    answer = web.post("/decide", json=ROW | {"password": "secret"}).json
    assert (answer["action"], answer["propensity"]) == ("a", 1)
    assert json.loads(LOG.read_text()) == ROW | answer and LOG.stat().st_mode & 0o077 == 0
    assert web.get("/").json == {"columns": ["temp", "allowed"], "actions": ["action"]}


def test_exploration_keeps_to_the_allowed_actions_at_the_logged_propensities():
    answers = pd.DataFrame(
        client(explore=0.4).post("/decide", json=[ROW | {"allowed": "a|c"}] * 2000).json
    )
    assert answers.groupby("action").propensity.mean().to_dict() == pytest.approx(
        {"a": 0.8, "c": 0.2}
    )
    assert (answers.action == "c").mean() == pytest.approx(0.2, abs=0.03)
    assert answers.decision_id.is_unique


def test_continuous_noise_stays_in_the_logged_range_and_has_its_density():
    algo = model((0.5, 2.5, 4.5))
    (own,) = algo.predict_table(ROW)
    answers = pd.DataFrame(client(algo, explore=0.25).post("/decide", json=[ROW] * 200).json)
    noise = norm(own, 0.5)
    assert answers.action.between(0.5, 4.5).all() and answers.action.std() > 0.2
    np.testing.assert_allclose(
        answers.propensity, noise.pdf(answers.action) / np.diff(noise.cdf([0.5, 4.5])), rtol=1e-3
    )
    assert "propensity" not in client(algo).post("/decide", json=ROW).json


def test_a_memory_holds_the_action_that_was_taken(monkeypatch):
    algo, remembered = model(history="policy"), []
    next_memory = algo.next_memory
    monkeypatch.setattr(
        algo, "next_memory", lambda m, x, a: remembered.append(a.item()) or next_memory(m, x, a)
    )
    web = client(algo, explore=1)
    taken = ["abc".index(web.post("/decide", json=ROW).json["action"]) for _ in range(12)]
    assert remembered == taken[:-1] and len(set(taken)) == 3
    web.post("/end", json=[ROW["bed"]])
    web.post("/decide", json=ROW)
    assert len(remembered) == 11  # a first step has nothing to remember


@pytest.mark.parametrize("column", [False, "propensity"])
def test_a_model_may_observe_nothing_but_not_a_column_that_the_server_adds(column):
    table = {"propensity": [0.1, 0.2], "action": ["a", "b"]}
    logs = d3rl.datasets.from_table(table, episode=False, observations=column, propensity=False)
    (algo := small("discrete_bc")).fit(logs, 1, **QUIET)
    if column:
        with pytest.raises(ValueError, match="Rename yours"):
            client(algo)
    else:
        assert len(client(algo).post("/decide", json=[{}, {}]).json) == 2


def test_the_log_is_a_table_for_the_next_round():
    web, temps = client(explore=0.6), np.random.default_rng(0).normal(38, 1, 90).tolist()
    web.post("/decide", json=[ROW | {"temp": t, "bed": i // 3} for i, t in enumerate(temps)])
    logs = d3rl.datasets.from_table(LOG, episode="bed", observations="temp", action_mask="allowed")
    propensities = np.concatenate([episode.extras["propensity"] for episode in logs.episodes])
    assert len(logs.episodes) == 30 and np.unique(propensities) == pytest.approx([0.2, 0.6])


@pytest.mark.parametrize(
    "body, message",
    [
        ("{", "not JSON"),
        ("[]", "one row"),
        ("[1]", "one row"),
        ("[" * 100_000, "The request"),
        ('{"temp": NaN, "allowed": "a"}', "send null"),
        ('{"temp": 1e999, "allowed": "a"}', "temp"),
        (json.dumps([ROW, {"allowed": "a"}]), "Row 2 lacks 'temp'"),
        (json.dumps({"temp": 38}), "lacks 'allowed'"),
        (json.dumps([ROW, ROW | {"temp": 102}]), "temp"),
        (json.dumps(ROW | {"temp": "hot"}), "hot"),
        (json.dumps(ROW | {"temp": {"a": 1}}), "temp"),
        (json.dumps([ROW, ROW | {"temp": [1, 2]}]), "temp"),
        (json.dumps(ROW | {"temp": True}), "must be a number"),
        (json.dumps(ROW | {"allowed": ""}), "allow"),
    ],
    ids=range(14),
)
def test_a_bad_request_gets_its_reason_and_is_not_logged(body, message):
    answer = client().post("/decide", data=body, content_type="application/json")
    assert (answer.status_code, LOG.read_text()) == (400, "") and message in answer.json["error"]


@pytest.mark.filterwarnings("ignore::d3rl.datasets.UnusualValuesWarning")
def test_an_unusual_cell_may_count_as_empty_and_is_then_named():
    answers = client(unusual="empty").post("/decide", json=[ROW, ROW | {"temp": 102}]).json
    assert [answer.get("unusual") for answer in answers] == [None, ["temp"]]
    assert json.loads(LOG.read_text().splitlines()[1])["temp"] is None


def test_large_requests_forms_and_other_host_names_are_refused():
    web = client(most_bytes=100)
    assert "100 bytes" in web.post("/decide", json=[ROW] * 9).json["error"]
    assert web.post("/decide", data=json.dumps(ROW)).status_code == 415
    assert web.post("/decide", json=ROW, headers={"Host": "shop.example"}).status_code == 400
    assert LOG.read_text() == ""


def test_a_model_or_a_log_that_cannot_be_served_is_refused_at_the_start(mistake):
    plain = small("bc")
    plain.create_impl((3,), 2)
    plain.save("plain.d3")
    model().save("model.d3")
    assert "trained on a table" in mistake("serve plain.d3")
    assert ".jsonl" in mistake("serve model.d3 --log model.d3")
    assert "nowhere" in mistake("serve model.d3 --log nowhere/log.jsonl")
