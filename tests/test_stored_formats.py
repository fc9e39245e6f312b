"""Files of every format version must open for ever. Never write them again; add new ones."""

import json
import shutil
import subprocess
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest
import torch

import d3rl
from tests.conftest import ROOT
from tests.helpers import QUIET, random_dataset

FILES = Path(__file__).parent / "files"
EXPECTED = json.loads((FILES / "v1/expected.json").read_text())


def config():
    return d3rl.algos.BCConfig(
        batch_size=2,
        observation_scaler=d3rl.preprocessing.StandardObservationScaler(),
        action_scaler=d3rl.preprocessing.MinMaxActionScaler(),
        encoder_factory=d3rl.models.VectorEncoderFactory([4]),
    )


def test_a_version_1_dataset():
    first, second = d3rl.datasets.load(FILES / "v1/dataset.h5").episodes
    assert first.observations["arm"].tolist() == [[1, 2], [3, 5]]
    assert first.final_observation["grip"].tolist() == [9]
    assert (first.terminated, second.terminated) == (False, True)
    assert second.extras["propensity"].tolist() == [0.75]
    assert first.id is second.id is None


def test_a_version_2_dataset():
    episodes = d3rl.datasets.load(FILES / "v2/dataset.h5").episodes
    found = [(e.id, e.terminated, e.compute_return()) for e in episodes]
    assert found == [("Zoë/1", False, 3), (None, True, 4)]


def test_a_version_2_dataset_of_flat_columns():
    first, second = d3rl.datasets.load(FILES / "v2/columns.h5").episodes
    assert first.observations["arm"].tolist() == [[1, 2], [3, 5]]
    assert first.final_observation["grip"].tolist() == [9]
    assert second.extras["propensity"].tolist() == [0.75]
    assert [(e.id, e.terminated) for e in (first, second)] == [("Zoë/1", False), (None, True)]


def test_version_1_models():
    x = d3rl.datasets.load(FILES / "v1/dataset.h5").episodes[0].observations
    from_weights = config().create()
    from_weights.load_model(FILES / "v1/model.pt")
    for algo in (d3rl.load_learnable(FILES / "v1/run/model_2.d3"), from_weights):
        np.testing.assert_allclose(algo.predict(x), EXPECTED["predict"], rtol=1e-5)


def test_version_1_files_of_a_table_and_of_an_fqe_with_its_policy():
    dataset = d3rl.datasets.load(FILES / "v1/table.h5")
    assert dataset.dataset_info.metadata["table"]["labels"] == [["aspirin"], ["rest"]]
    fqe = d3rl.load_learnable(FILES / "v1/table_fqe.d3")
    assert fqe.algo.predict_table({"ward": ["north", "south"]}).tolist() == ["rest", "aspirin"]
    assert fqe.predict_value([[1, 0], [0, 1]], [1, 0]) == pytest.approx([1, 2], abs=0.01)


def test_version_1_models_remember_their_cameras_and_masks():
    flow = d3rl.load_learnable(FILES / "v1/flow_bc.d3")
    for image in (np.full((1, 3, 4, 4), 100, np.uint8), np.full((1, 3, 4, 4), 100 / 255)):
        torch.manual_seed(0)
        chunk = flow.predict_chunk({"observation.image": image, "observation.state": [[20.0]]})
        assert chunk.ravel() == pytest.approx([21.6577, 19.955], abs=2e-4)
    assert flow.data_schema.cameras == ("observation.image",)
    with pytest.warns(UserWarning, match="trained with action masks"):
        d3rl.load_learnable(FILES / "v1/masked_dqn.d3").predict([[0.0]])


def test_a_built_model_takes_the_networks_that_a_version_1_camera_policy_has():
    camera = d3rl.models.CameraEncoderFactory([2], keypoints=1, hidden_units=[2])
    flow = d3rl.algos.FlowBCConfig(chunk_size=2, hidden_units=[4], encoder_factory=camera).create()
    flow.create_impl({"observation.image": (3, 4, 4), "observation.state": (1,)}, 1)
    flow.load_model(FILES / "v1/flow_bc.d3")
    torch.manual_seed(0)
    seen = {"observation.image": np.full((1, 3, 4, 4), 100), "observation.state": [[20.0]]}
    assert flow.predict_chunk(seen).ravel() == pytest.approx([21.6577, 19.955], abs=2e-4)
    assert (flow.config.encoder_factory.norm, flow.config.noise_draws) == ("group", 1)


def test_a_version_1_run_resumes():
    shutil.copytree(FILES / "v1/run", "run")
    dataset = d3rl.datasets.load(FILES / "v1/dataset.h5")
    ((epoch, metrics),) = config().create().fit(dataset, 4, 2, resume="run", show_progress=False)
    assert (epoch, metrics["loss"]) == (2, pytest.approx(EXPECTED["next_loss"], rel=1e-4))


def version_2_logs():
    x = np.c_[np.arange(4.0), np.full(4, 1.5)]
    return d3rl.dataset.MDPDataset(x, np.arange(4) % 2, np.array([0, 300, 0, 150]), x[:, 0] % 2)


def version_2_config():
    return d3rl.algos.DQNConfig(batch_size=2, encoder_factory=d3rl.models.VectorEncoderFactory([4]))


@pytest.mark.parametrize("name", ["run/model_2.d3", "model.pt"])
def test_version_2_models_keep_what_was_chosen_and_seen(name):
    dqn, expected = (
        version_2_config().create(),
        json.loads((FILES / "v2/expected.json").read_text()),
    )
    dqn.load_model(FILES / "v2" / name)
    assert (dqn.config.target_update_interval, dqn.config.reward_unit) == (20, 10)
    for constant in (1.5, 99):
        np.testing.assert_allclose(dqn.q_values([[1, constant]]), expected["q_values"], rtol=1e-5)
    report = d3rl.ope.evaluate(dqn, version_2_logs(), estimators=["wis"])
    assert "was trained on these episodes" in str(report)


def test_a_version_2_model_keeps_its_tables_encoding():
    dqn = d3rl.load_learnable(FILES / "v2/table_dqn.d3")
    row = {"Seen": "2024-02-03 06:00", "Temp": None, "Pulse": 70, "Diagnosis": "J99"}
    row |= {"Ward": "Süd", "Smoker": "yes"}
    parts = dict(
        zip(dqn.data_schema.table.names()["feature_names"], *dqn.encode_table(row), strict=True)
    )
    assert (parts["Temp"], parts["Seen: Sat"], parts["Diagnosis=J*"]) == (37.5, 1, 1)
    assert dqn.q_values(row)[0] == pytest.approx([0.131916, 0.127642, -0.711795], abs=1e-5)


def test_a_version_1_model_of_a_table_trains_on_a_later_one():
    columns = {"episode": False, "reward": "r"}
    dqn = d3rl.load_learnable(FILES / "v1/table_fqe.d3").algo
    table = {"ward": ["north", "south"], dqn.data_schema.table.actions[0].name: dqn.action_labels}
    dqn.fit(d3rl.datasets.from_table(table | {"r": [0, 1]}, like=dqn, **columns), 1, **QUIET)
    assert dqn.encode_table({"ward": "south"}).tolist() == [[0, 1]]


def test_a_version_2_run_resumes_beside_a_users_file():
    shutil.copytree(FILES / "v2/run", "run")
    dqn, expected = (
        version_2_config().create(),
        json.loads((FILES / "v2/expected.json").read_text()),
    )
    ((epoch, metrics),) = dqn.fit(version_2_logs(), 4, 2, resume="run", show_progress=False)
    assert (epoch, metrics["loss"]) == (2, pytest.approx(expected["next_loss"], rel=1e-4))
    assert Path("run/mine.csv").read_text() == "1,2,0.5\n2,4,0.7\n"


@pytest.mark.exhaustive
@pytest.mark.parametrize("kind", ["vector", "image", "tuple", "dict"])
def test_d3rlpy_reads_a_dump(kind):
    python = ROOT / ".venv-d3rlpy/bin/python"
    if not python.exists():
        pytest.skip("needs d3rlpy's environment: make .venv-d3rlpy/.ready")
    dataset = random_dataset(kind=kind)
    named = [replace(episode, id=f"e{i}") for i, episode in enumerate(dataset.episodes)]
    d3rl.dataset.create_infinite_replay_buffer(named).dump("a.h5")
    code = """
from d3rlpy.dataset import InfiniteBuffer, ReplayBuffer
data = ReplayBuffer.load(open("a.h5", "rb"), InfiniteBuffer())
print(data.size(), data.transition_count, data.episodes[3].compute_return())
"""
    found = subprocess.check_output([python, "-c", code], text=True).splitlines()[-1].split()
    assert list(map(float, found)) == pytest.approx([6, 57, dataset.episodes[3].compute_return()])
