"""lerobot itself reads what d3rl writes. It is part of ``make check-writers``."""

import os
import subprocess
from pathlib import Path

import numpy as np
import pytest

from d3rl.core import trees
from d3rl.dataset import MDPDataset
from d3rl.datasets import load, save
from d3rl.datasets.formats.lerobot import recorder, writer
from d3rl.datasets.lerobot_dataset import LeRobotDataset
from tests.conftest import ROOT
from tests.datasets.formats.lerobot_files import make
from tests.datasets.formats.test_lerobot_recorder import filmed
from tests.helpers import KINDS, random_dataset


def unusual():
    values = np.random.default_rng(0).uniform(0, 255, (6, 4, 2, 3))
    seen = {"stack": values.astype(np.uint8), "map": values[:, 0] > 99, "one": values[:, :1, :1, 0]}
    extras = {"small": values[:, 0, 0].astype(np.float16), "count": np.arange(6, dtype=np.uint16)}
    return MDPDataset(seen, values[:, 0, 0, :1], np.ones(6), [1, 0, 0, 0, 0, 1], extras=extras)


@pytest.mark.exhaustive
@pytest.mark.filterwarnings("ignore:.*become a dict")
def test_lerobot_reads_what_was_written(monkeypatch):
    python = ROOT / ".venv-lerobot/bin/python"
    if not python.exists():
        pytest.skip("needs lerobot's environment: make .venv-lerobot/.ready")
    monkeypatch.setattr(writer, "_FILE_BYTES", 3000)
    monkeypatch.setattr(writer, "_FILES_PER_CHUNK", 2)
    datasets = {kind: random_dataset(kind == "tuple", kind) for kind in KINDS}
    datasets |= {"unusual": unusual(), "robot": load(make("source"))}
    for name, dataset in datasets.items():
        save(dataset, name, "lerobot")
    monkeypatch.setattr(recorder, "_FILE_SECONDS", 1)
    for fps in (10, 29.97):
        datasets[name := f"video at {fps}"] = filmed()
        save(datasets[name], name, "lerobot", video=True, fps=fps, task="Push the T.")
    offline = {
        "HF_HUB_OFFLINE": "1",
        "HF_DATASETS_OFFLINE": "1",
        "HF_HOME": str(Path("hf").resolve()),
    }
    script = ROOT / "tests/datasets/formats/lerobot_judge.py"
    subprocess.run([python, script, *datasets], check=True, env=os.environ | offline)

    for name, dataset in datasets.items():
        theirs = dict(np.load(f"{name}.npz"))
        actions = np.concatenate([episode.actions for episode in dataset.episodes])
        np.testing.assert_allclose(theirs["action"][:, 0].reshape(actions.shape), actions, 1e-6)
        np.testing.assert_allclose(theirs["mean/action"], actions.mean(0), 1e-6)
        is_terminal = (theirs["next.done"] & ~theirs["next.truncated"])[theirs["next.done"]]
        assert is_terminal.tolist() == [episode.terminated for episode in dataset.episodes]
        fps = LeRobotDataset(root=name).fps
        items = list(LeRobotDataset(root=name, delta_timestamps={"action": [0, 1 / fps]}))
        assert theirs.pop("task").tolist() == [item.pop("task") for item in items]
        ours = trees.stack([{key: value.numpy() for key, value in item.items()} for item in items])
        assert ours.keys() == {key for key in theirs if not key.startswith("mean/")}
        for key, value in ours.items():
            assert theirs[key].shape == value.shape, key
            np.testing.assert_array_equal(theirs[key], value.astype(theirs[key].dtype), key)
