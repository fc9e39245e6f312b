import json
import struct
import sys

import pytest
import wandb
from wandb.proto.wandb_internal_pb2 import Record

from d3rl.algos import fit_together
from d3rl.logging import CombineAdapterFactory, FileAdapterFactory, WanDBAdapterFactory
from tests.helpers import random_dataset, small


@pytest.fixture(autouse=True)
def _offline(tmp_path, monkeypatch):
    monkeypatch.setenv("WANDB_MODE", "offline")
    monkeypatch.setenv("WANDB_ERROR_REPORTING", "false")
    monkeypatch.setenv("WANDB_CONSOLE", "off")
    # Without these settings, W&B collects metadata about the machine and its cloud provider.
    monkeypatch.setenv("WANDB_X_DISABLE_STATS", "true")
    monkeypatch.setenv("WANDB_X_DISABLE_META", "true")
    for name in ("DIR", "CACHE_DIR", "CONFIG_DIR", "DATA_DIR", "ARTIFACT_DIR"):
        monkeypatch.setenv(f"WANDB_{name}", str(tmp_path))
    yield
    wandb.teardown()


def run(n_steps, **options):
    algo, loggers = small("bc"), [FileAdapterFactory(), WanDBAdapterFactory("study")]
    options |= {"logger_adapter": CombineAdapterFactory(loggers), "show_progress": False}
    return algo, algo.fit(random_dataset(), n_steps, 2, "x", with_timestamp=False, **options)


def records(path):
    """A LevelDB log: blocks of 32 KiB, in which each piece of a record has a 7-byte header."""
    data, position, pieces = path.read_bytes(), 7, b""
    while position + 7 <= len(data):
        if (room := -position % 32768) < 7:
            position += room
        _, size, kind = struct.unpack_from("<IHB", data, position)
        pieces += data[position + 7 : (position := position + 7 + size)]
        if kind in (1, 4):  # a whole record, or its last piece
            yield Record.FromString(pieces)
            pieces = b""


def as_dict(items):
    return {item.key or ":".join(item.nested_key): json.loads(item.value_json) for item in items}


def test_a_run_and_its_resumption_can_be_read_back(tmp_path):
    open_steps = []  # W&B has sent the rows of all earlier steps
    first, history = run(4, epoch_callback=lambda *_: open_steps.append(wandb.run.step))
    assert open_steps == [0, 3]
    (first_file,) = tmp_path.glob("wandb/offline-run-*/*.wandb")
    second, rest = run(6, resume=first.log_dir)
    assert wandb.run is None
    wandb.teardown()  # the files are complete once W&B's service has stopped
    (second_file,) = set(tmp_path.glob("wandb/offline-run-*/*.wandb")) - {first_file}

    for path, algo, epochs in [(first_file, first, history), (second_file, second, rest)]:
        written = list(records(path))
        about = next(r.run for r in written if r.HasField("run"))
        assert (about.project, about.display_name) == ("study", "x")
        config = as_dict(item for r in written for item in r.config.update)
        assert (config["action_size"], config["config"]["params"]["batch_size"]) == (2, 8)
        rows = [as_dict(r.history.item) for r in written if r.HasField("history")]
        logged = [(row["_step"], row["epoch"], row["loss"]) for row in rows]
        assert logged == [(2 * epoch, epoch, scores["loss"]) for epoch, scores in epochs]
        for name, gradient in algo.impl.modules.get_gradients():
            assert sum(rows[-1][f"gradients/{name}:values"]) == gradient.size
            assert rows[-1][f"gradients/{name}:bins"][-1] == gradient.max()


def test_each_member_of_a_population_has_its_own_run(tmp_path):
    members = [small("bc", compile_graph=True) for _ in range(2)]
    options = {"logger_adapter": WanDBAdapterFactory(), "with_timestamp": False}
    histories = fit_together(members, random_dataset(), 4, **options)
    wandb.teardown()
    found = {}
    for written in map(list, map(records, tmp_path.glob("wandb/offline-run-*/*.wandb"))):
        name = next(r.run for r in written if r.HasField("run")).display_name
        found[name] = [as_dict(r.history.item)["loss"] for r in written if r.HasField("history")]
    assert found == {f"BC/member_{i}": [h[0][1]["loss"]] for i, h in enumerate(histories)}


def test_without_the_package_the_error_names_the_extra(monkeypatch):
    with monkeypatch.context() as patch, pytest.raises(ImportError, match=r"\[wandb\]"):
        patch.setitem(sys.modules, "wandb", None)
        run(2)
