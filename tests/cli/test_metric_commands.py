import json
import sys
from pathlib import Path

import matplotlib
import numpy as np
import pytest
from matplotlib import pyplot
from matplotlib.figure import Figure

from tests.helpers import random_dataset, small

ROWS = "1,10,1\n2,20,5\n3,30,3\n4,40,9\n5,50,2\n"
SUMMARY = {
    "file_name": "a.csv",
    "epoch": 5,
    "total_steps": 50,
    "max_value": 9,
    "min_value": 1,
    "std_value": pytest.approx(8**0.5),
}


@pytest.fixture(autouse=True)
def _files_and_no_screen():
    matplotlib.use("agg")
    Path("a.csv").write_text(ROWS)
    Path("b.csv").write_text("1,10,2\n2,20,nan\n3,30,4\n")


@pytest.fixture
def saved(monkeypatch):
    figures, save = [], Figure.savefig

    def savefig(figure, *args, **options):
        figures.append(figure)
        save(figure, *args, **options)

    monkeypatch.setattr(Figure, "savefig", savefig)
    return figures


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        "\ufeffEpoch,Step,Loss\r\n" + ROWS.replace("\n", "\r\n") + ",,\r\n",
        ROWS.replace("5,50,2\n", "5.0,5e1,2,"),
    ],
)
def test_stats(command, text):
    Path("a.csv").write_bytes(text.encode())
    status, out, err = command("stats a.csv --json")
    assert (status, json.loads(out), err) == (0, SUMMARY, "")
    assert "TOTAL STEPS:  50\nMAX VALUE  :  9.0\n" in command("stats a.csv")[1]


def test_stats_says_what_is_odd_about_a_file(command):
    _, out, err = command("stats b.csv --json")
    assert json.loads(out)["std_value"] == 1
    assert "1 of 3 values are not finite" in err
    Path("b.csv").write_text("2,20,nan\n1,10,inf\n")
    _, out, err = command("stats b.csv --json")
    assert json.loads(out)["max_value"] is None
    assert "several runs" in err


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "no rows"),
        (b"1,10,1\n\n2,20\n", "line 3"),
        (b"1;10;0,5\n", "expected epoch,step,value"),
        (b"epoch,step,min,max,mean,std\n1,2,0,0,0,0\n", "gradients"),
        (ROWS.encode("utf-16"), "UTF-8"),
    ],
)
def test_other_files_are_refused(mistake, content, message):
    Path("a.csv").write_bytes(content)
    assert message in mistake("stats a.csv")


def test_plot_draws_moving_averages(command, saved):
    options = "--window 2 --show-steps --show-max --ylim 0 10 --save chart --json"
    status, out, _ = command(f"plot a.csv b.csv {options}")
    assert (status, json.loads(out)[0]) == (0, SUMMARY)
    assert Path("chart.png").read_bytes().startswith(b"\x89PNG")
    (axes,) = saved[0].axes
    a, b, peak = axes.lines
    assert a.get_xydata().tolist() == [[10, 1], [20, 3], [30, 4], [40, 6], [50, 5.5]]
    np.testing.assert_array_equal(b.get_ydata(), [2, np.nan, 4])
    assert (peak.get_ydata(), axes.get_ylim(), axes.get_xlabel()) == ([9, 9], (0, 10), "steps")
    assert [text.get_text() for text in axes.get_legend().get_texts()] == ["a.csv", "b.csv"]


def test_a_users_text_is_drawn_as_it_is(command):
    with matplotlib.rc_context({"svg.fonttype": "none"}):
        command(r"plot a.csv --title '$5 to $9' --label '_$\no$' --ylabel '$x^2$' --save a.svg")
    drawn = Path("a.svg").read_text()
    assert all(f">{text}</text>" in drawn for text in ("$5 to $9", r"_$\no$", "$x^2$"))


def test_without_save_the_figure_is_shown(command, monkeypatch):
    shown = []
    monkeypatch.setattr(
        "matplotlib.backend_bases.FigureCanvasBase.required_interactive_framework", "headless"
    )
    monkeypatch.setattr(pyplot, "show", lambda: shown.append(pyplot.gca().lines[0].get_xdata()))
    assert command("plot a.csv")[0] == 0
    pyplot.close("all")
    assert shown[0].tolist() == [1, 2, 3, 4, 5]


def test_plot_all_draws_the_metrics_of_a_real_run(command, saved):
    algo = small("bc")
    history = algo.fit(
        random_dataset(), 4, 2, show_progress=False, evaluators={r"$\$": lambda *_: 1}
    )
    (algo.log_dir / "notes.csv").write_text("name,age\n")
    status, out, err = command(f"plot-all {algo.log_dir} --title '$\\no$' --save all.png --json")
    assert (status, json.loads(out)["config"]["type"]) == (0, "bc")
    assert len(err.splitlines()) == 1 and "notes.csv" in err
    panels = {axes.get_title(): axes.lines[0].get_xydata().tolist() for axes in saved[0].axes}
    assert len(panels) == len(history[0][1])
    assert panels["loss.csv"] == [[epoch, scores["loss"]] for epoch, scores in history]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("stats nowhere.csv", "does not exist"),
        ("plot", "Missing argument"),
        ("plot a.csv", "--save"),
        ("plot a.csv --window 0", "--window"),
        ("plot a.csv a.csv --label x", "one --label for each"),
        ("plot a.csv --save a.word", "not supported"),
        ("plot a.csv --save nowhere/a.png", "create the folder"),
        ("plot-all empty", "holds no metrics"),
    ],
)
def test_mistakes(mistake, line, message):
    Path("empty").mkdir()
    assert message in mistake(line)
    assert sorted(path.name for path in Path().iterdir()) == ["a.csv", "b.csv", "empty"]


def test_a_missing_extra_is_a_mistake_too(mistake, monkeypatch):
    monkeypatch.setitem(sys.modules, "matplotlib.pyplot", None)
    assert ".[plot]" in mistake("plot a.csv --save a.png")
