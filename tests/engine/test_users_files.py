"""A run changes only the files that it wrote, and leaves a model however it ends."""

import resource
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import d3rl
from d3rl.cli.run_folder import chosen_model
from d3rl.core import files
from d3rl.dataset import MDPDataset
from d3rl.ope.ranking import checkpoints_of
from tests.helpers import QUIET, CountingEnv, dataset_for, needs_torchscript, small
from tests.test_stored_formats import FILES, config

NAMED = {"experiment_name": "run", "with_timestamp": False, "show_progress": False}
RUN = Path("d3rlpy_logs/run")
TABLE = "".join(f"{row // 10},{row},{row / 7}\n" for row in range(1000))


def put(files, folder=RUN):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    return lambda: {name: (folder / name).read_text() for name in files} == files


@pytest.mark.filterwarnings("ignore:.*starts again")
@pytest.mark.parametrize("earlier", ["no run", "a run", "a run without a checkpoint"])
def test_resume_leaves_a_table_that_looks_like_a_log(earlier):
    if earlier != "no run":
        small("bc").fit(dataset_for("bc"), 4, 2, **NAMED)
    if earlier == "a run without a checkpoint":
        [path.unlink() for path in RUN.glob("*.d3")]
    is_intact = put(
        {"mine.csv": TABLE, "scores.csv": "1,2,0.5\n2,4,0.7\n3,6,0.9", ".a.partial": ""}
    )
    small("bc").fit(dataset_for("bc"), 6, 2, resume=RUN, show_progress=False)
    assert is_intact()
    assert [row.split(",")[1] for row in (RUN / "loss.csv").read_text().split()] == ["2", "4", "6"]


def test_a_run_of_version_1_rewinds_its_own_logs_only():
    shutil.copytree(FILES / "v1/run", RUN)
    with (RUN / "loss.csv").open("a") as log:
        log.write("2,4,99\n")
    is_intact = put({"mine.csv": TABLE, "notes.csv": "1,2,0.1\nmy own note"})
    dataset = d3rl.datasets.load(FILES / "v1/dataset.h5")
    config().create().fit(dataset, 4, 2, resume=RUN, show_progress=False)
    rows = (RUN / "loss.csv").read_text().split()
    assert is_intact() and len(rows) == 2 and rows[1] != "2,4,99"


def test_a_users_file_with_the_name_of_one_of_the_runs_stays():
    is_intact = put({"loss.csv": TABLE, "params.json": "{}", "best.d3": "x", "steps/99.npz": "x"})
    options = {"keep_best": "min:loss", "resume": RUN, "show_progress": False}
    with pytest.warns(UserWarning, match="is not this run's file"):
        small("dqn").fit_online(CountingEnv(), n_steps=12, **options)
    small("dqn").fit_online(CountingEnv(), n_steps=24, **options)
    assert is_intact()
    assert len((RUN / "loss.1.csv").read_text().split()) == 2
    assert d3rl.load_learnable(RUN / "best.1.d3").grad_step > 0


@pytest.mark.filterwarnings("ignore:.*is not this run's file")
def test_a_run_is_read_from_its_own_models_where_the_users_have_their_names():
    def put_models(algo, _, step):
        if step == 1:
            put({"best.d3": "x", "model_2.d3": "x"})

    small("bc").fit(dataset_for("bc"), 2, keep_best="min:loss", callback=put_models, **NAMED)
    assert chosen_model(RUN) == RUN / "best.1.d3"
    assert checkpoints_of(RUN) == [RUN / "model_2.1.d3"]
    history = small("bc").fit(dataset_for("bc"), 4, 1, resume=RUN, show_progress=False)
    assert len(history) == 2


def test_keep_last_spares_a_model_that_was_saved_by_hand():
    def save(algo, _, step):
        if step == 1:
            algo.save(RUN / "model_1.d3")

    small("bc").fit(dataset_for("bc"), 6, 2, keep_last=1, callback=save, **NAMED)
    assert sorted(path.name for path in RUN.glob("*.d3")) == ["model_1.d3", "model_6.d3"]


def test_models_saved_from_a_run_move_with_it_and_other_files_stay():
    is_intact = put({"pretrained.d3": "there before the run"})
    first = small("bc")
    first.fit(dataset_for("bc"), 2, **NAMED)
    first.save(RUN / "final.d3"), first.save_model(RUN / "weights.pt")
    table_is_intact = put({"mine.csv": TABLE})
    with pytest.warns(UserWarning, match="held an earlier run"):
        small("dqn").fit(dataset_for("dqn"), 3, **NAMED)
    moved = {path.name for path in RUN.with_name("run.1").iterdir()}
    assert {"final.d3", "weights.pt", "model_2.d3", "params.json", "loss.csv"} <= moved
    assert sorted(path.name for path in RUN.glob("*.[dp][3t]")) == ["model_3.d3", "pretrained.d3"]
    assert is_intact() and table_is_intact()


@pytest.mark.parametrize("name", ["../../x", "a/../../../x", "ABSOLUTE"])
def test_a_runs_name_cannot_lead_out_of_the_log_folder(name, tmp_path):
    root, algo = tmp_path / "a/b/logs", small("bc")
    loggers = [d3rl.logging.FileAdapterFactory(root), d3rl.logging.TensorboardAdapterFactory(root)]
    algo.fit(
        dataset_for("bc"),
        1,
        experiment_name=name.replace("ABSOLUTE", str(tmp_path / "x")),
        logger_adapter=d3rl.logging.CombineAdapterFactory(loggers),
    )
    files = [path for path in tmp_path.rglob("*") if path.is_file()]
    assert files and all(root in path.parents for path in files)


def test_the_last_weights_are_saved_whatever_the_interval():
    offline, online = small("bc"), small("dqn")
    offline.fit(dataset_for("bc"), 4, 1, save_interval=5, show_progress=False)
    online.fit_online(CountingEnv(), None, None, 4, 1, save_interval=5, show_progress=False)
    for algo in (offline, online):
        assert [path.name for path in algo.log_dir.glob("*.d3")] == ["model_4.d3"]


@pytest.mark.parametrize("number", [signal.SIGTERM, signal.SIGHUP])
def test_a_signal_to_end_finishes_the_step_and_leaves_a_checkpoint(number, request):
    before = signal.signal(number, signal.SIG_DFL)
    request.addfinalizer(lambda: signal.signal(number, before))
    algo = small("bc")
    update = algo.update

    def signalled(batch):
        for _ in range(2 * (algo.grad_step == 2)):  # from the scheduler, and from a launcher
            signal.raise_signal(number)
        return update(batch)

    algo.update = signalled
    with pytest.raises(SystemExit) as ended:
        algo.fit(dataset_for("bc"), 100, **NAMED)
    assert (ended.value.code, signal.getsignal(number)) == (128 + number, signal.SIG_DFL)
    assert d3rl.load_learnable(RUN / "model_3.d3").grad_step == 3


@pytest.mark.parametrize("changed", ["observations", "actions"])
def test_a_resume_notices_data_that_changed_before_its_last_episode(changed):
    def logs(shift):
        columns = {"observations": np.arange(100.0), "actions": np.linspace(-1, 0, 100)}
        columns[changed][1:9] += shift
        return MDPDataset(**columns, rewards=np.ones(100), terminals=np.arange(100) % 10 == 9)

    small("bc").fit(logs(0), 2, **NAMED)
    small("bc").fit(logs(0), 3, resume=RUN, show_progress=False)
    with pytest.warns(UserWarning, match="other transitions"):
        small("bc").fit(logs(0.5), 4, resume=RUN, show_progress=False)


@needs_torchscript
@pytest.mark.parametrize("name", ["p.pt", "p.pt2"])
def test_an_export_to_a_full_disk_leaves_the_old_file(name):
    algo, limits = small("bc"), resource.getrlimit(resource.RLIMIT_FSIZE)
    algo.fit(dataset_for("bc"), 0, **QUIET)
    Path(name).write_text("old")
    resource.setrlimit(resource.RLIMIT_FSIZE, (1000, limits[1]))
    try:
        with pytest.raises(OSError, match=f"no room for .*{name}"):
            algo.save_policy(name)
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert {path.name: path.read_text() for path in Path().iterdir()} == {name: "old"}


def test_a_read_only_folder_is_named(monkeypatch):
    def refuse(path, _):  # modes do not bind root
        raise PermissionError(13, "Permission denied", str(path))

    algo = small("bc")
    algo.fit(dataset_for("bc"), 0, **QUIET)
    monkeypatch.setattr(Path, "write_bytes", refuse)
    with pytest.raises(PermissionError, match=r"Cannot write .*p\.pt2, as its folder is read-only"):
        algo.save_policy("p.pt2")


def test_the_next_write_removes_a_killed_writers_partial_but_not_a_living_ones():
    program = """
import sys, types, pathlib
sys.modules["d3rl.types"] = types.SimpleNamespace(PathLike=str)  # spares the import of torch
files = {}
exec(pathlib.Path(sys.argv[1]).read_text(), files)
with files["atomic_target"](pathlib.Path("slow").resolve()) as partial:
    (partial / "data").mkdir(parents=True)
    print(partial, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen([sys.executable, "-c", program, files.__file__], **pipes) as writer:
        partial = Path(writer.stdout.readline().strip())
        d3rl.datasets.save(dataset_for("bc"), "a.h5")
        assert partial.is_dir()
        writer.kill()
    d3rl.datasets.save(dataset_for("bc"), "b.h5")
    assert sorted(path.name for path in Path().iterdir()) == ["a.h5", "b.h5"]
