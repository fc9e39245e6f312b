import sys
from pathlib import Path

import pytest
from tensorboard.backend.event_processing.data_provider import MultiplexerDataProvider
from tensorboard.backend.event_processing.event_accumulator import EventAccumulator
from tensorboard.backend.event_processing.plugin_event_multiplexer import EventMultiplexer
from tensorboard.context import RequestContext
from tensorboard.plugins.base_plugin import TBContext
from tensorboard.plugins.hparams.backend_context import Context
from tensorboard.plugins.hparams.metadata import parse_session_start_info_plugin_data

from d3rl.logging import CombineAdapterFactory, FileAdapterFactory, TensorboardAdapterFactory
from tests.helpers import random_dataset, small

FOLDER = Path("tensorboard_logs/runs/x")


def run(n_steps, **options):
    algo, loggers = small("bc"), [FileAdapterFactory(), TensorboardAdapterFactory()]
    options |= {"logger_adapter": CombineAdapterFactory(loggers), "show_progress": False}
    return algo, algo.fit(random_dataset(), n_steps, 2, "x", with_timestamp=False, **options)


def points(folder, tag):
    return [(e.step, e.value) for e in EventAccumulator(str(folder)).Reload().Scalars(tag)]


def test_metrics_gradients_and_settings_can_be_read_back():
    algo, history = run(4, evaluators={"score": lambda algo, _: algo.grad_step})
    losses = [(epoch, pytest.approx(scores["loss"])) for epoch, scores in history]
    assert points(FOLDER, "metrics/loss") == points(FOLDER / "x", "loss") == losses
    assert points(FOLDER, "metrics/score") == [(1, 2), (2, 4)]

    events = EventAccumulator(str(FOLDER), {"histograms": 0}).Reload()
    gradients = dict(algo.impl.modules.get_gradients())
    assert set(events.Tags()["histograms"]) == {f"histograms/{name}_grad" for name in gradients}
    for name, gradient in gradients.items():
        last = events.Histograms(f"histograms/{name}_grad")[-1].histogram_value
        assert (last.num, last.min, last.max) == (gradient.size, gradient.min(), gradient.max())

    tab = EventAccumulator(str(FOLDER / "x")).Reload().PluginTagToContent("hparams")
    settings = parse_session_start_info_plugin_data(tab["_hparams_/session_start_info"]).hparams
    assert settings["action_size"].number_value == 2
    assert settings["config.batch_size"].number_value == 8
    assert settings["config.optim_factory.type"].string_value == "adam"


def test_the_hparams_tab_has_the_columns_of_every_run():
    for name, setting, metric in [("a", "alpha", "loss"), ("b", "beta", "score")]:
        adapter = TensorboardAdapterFactory().create(None, name, 1)
        adapter.write_params({setting: 1})
        adapter.write_metric(1, 1, metric, 0.5)
        adapter.after_write_metric(1, 1)
        adapter.close()
    runs = EventMultiplexer().AddRunsFromDirectory("tensorboard_logs")
    runs.Reload()
    tab = Context(TBContext(data_provider=MultiplexerDataProvider(runs, "tensorboard_logs")))
    request = RequestContext(), ""
    columns = tab.experiment_from_metadata(*request, True, tab.hparams_metadata(*request), None)
    assert {info.name for info in columns.hparam_infos} == {"alpha", "beta"}
    assert {info.name.tag for info in columns.metric_infos} == {"loss", "score"}


def test_a_resumed_run_hides_what_was_logged_after_its_checkpoint():
    first, _ = run(6, save_interval=2, evaluators={"run": lambda *_: 1})
    (first.log_dir / "model_6.d3").unlink()
    for path in list(
        FOLDER.rglob("events.*")
    ):  # files are read by name, which starts with the time
        path.rename(path.with_name("events.out.tfevents.0"))
    run(8, resume=first.log_dir, evaluators={"run": lambda *_: 2})
    expected = [(1, 1), (2, 1), (3, 2), (4, 2)]
    assert points(FOLDER, "metrics/run") == points(FOLDER / "x", "run") == expected


def test_gradients_that_are_not_finite_do_not_stop_the_logger():
    algo, _ = run(2)
    gradients = {name: p.grad for name, p in algo.impl.modules.imitator.named_parameters()}
    gradients["_fc.weight"][:] = float("nan")
    gradients["_fc.bias"][0] = float("inf")
    adapter = TensorboardAdapterFactory("other").create(algo, "y", 2)
    adapter.watch_model(1, 2)
    adapter.close()
    events = EventAccumulator("other/runs/y").Reload()
    assert events.Histograms("histograms/imitator._fc.bias_grad")[0].histogram_value.num == 1


def test_without_the_package_the_error_names_the_extra(monkeypatch):
    monkeypatch.setitem(sys.modules, "tensorboard", None)
    with pytest.raises(ImportError, match=r"\[tensorboard\]"):
        run(2)
