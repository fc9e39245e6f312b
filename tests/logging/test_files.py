import json
from pathlib import Path

import pytest

from d3rl.logging import CombineAdapterFactory, FileAdapterFactory, NoopAdapter
from tests.helpers import random_dataset, small


def run(n_steps=4, **options):
    algo = small("bc")
    history = algo.fit(random_dataset(), n_steps, 2, show_progress=False, **options)
    return algo, history


def test_the_folder_has_d3rlpys_layout():
    algo, history = run(experiment_name="x", with_timestamp=False)
    folder = Path("d3rlpy_logs/x")
    assert algo.log_dir == folder
    assert (folder / "loss.csv").read_text() == "".join(
        f"{e},{2 * e},{m['loss']}\n" for e, m in history
    )
    assert (
        (folder / "imitator._fc.bias_grad.csv")
        .read_text()
        .startswith("epoch,step,min,max,mean,std\n1,2,")
    )
    assert sorted(path.name for path in folder.glob("*.d3")) == ["model_2.d3", "model_4.d3"]
    params = json.loads((folder / "params.json").read_text())
    assert (params["observation_shape"], params["action_size"], params["config"]["type"]) == (
        [3],
        2,
        "bc",
    )
    assert params["config"]["params"]["reward_scaler"] == {"type": "none", "params": {}}


def test_an_earlier_run_of_the_same_name_is_moved_aside_whole():
    first, _ = run(experiment_name="x", with_timestamp=False)
    before = {path.name: path.read_bytes() for path in first.log_dir.iterdir()}
    with pytest.warns(UserWarning, match=r"now in .*x\.1"):
        second, _ = run(2, experiment_name="x", with_timestamp=False)
    assert {path.name: path.read_bytes() for path in Path("d3rlpy_logs/x.1").iterdir()} == before
    assert [path.name for path in second.log_dir.glob("*.d3")] == ["model_2.d3"]


def test_runs_that_start_in_one_second_get_their_own_folders():
    adapters = [FileAdapterFactory().create(None, "BC_20260101000000", 1) for _ in range(2)]
    assert [Path(a.logdir).name for a in adapters] == ["BC_20260101000000", "BC_20260101000000.1"]


def test_a_metrics_name_is_never_a_path():
    algo, _ = run(evaluators={"../val/score": lambda *_: 1})
    assert (algo.log_dir / "..%2Fval%2Fscore.csv").read_text() == "1,2,1.0\n2,4,1.0\n"


def test_other_loggers_are_kept_on_a_resume():
    events = []

    class Mine(NoopAdapter):
        def create(self, algo, experiment_name, n_steps_per_epoch):
            return self

        def after_write_metric(self, epoch, step):
            events.append(step)

        def close(self):
            events.append("closed")

    loggers = CombineAdapterFactory([Mine(), FileAdapterFactory("elsewhere")])
    first, _ = run(2, logger_adapter=loggers)
    second, _ = run(4, logger_adapter=loggers, resume=first.log_dir)
    assert events == [2, "closed", 4, "closed"]
    assert list(Path("elsewhere").iterdir()) == [second.log_dir]


def test_a_prepared_folder_is_used_whatever_its_name():
    Path("d3rlpy_logs/x_20260101000000").mkdir(parents=True)
    algo, _ = run(experiment_name="x_20260101000000", with_timestamp=False)
    assert algo.log_dir.name == "x_20260101000000"
