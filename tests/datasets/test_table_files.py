import bz2
import csv
import datetime
import gzip
import json
import lzma
import pickle
import zipfile
from pathlib import Path

import h5py
import numpy as np
import openpyxl
import pandas as pd
import pyarrow as pa
import pytest
import torch

from d3rl.core import limits
from d3rl.datasets import formats, load
from d3rl.datasets.formats import flat
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.formats.table.sources import open_frame

LOG = pd.DataFrame(
    {"state": [0.5, 1.5, 7.5], "action": [1, 0, 1], "reward": [1, 2, 3], "done": [0, 1, 1]}
)
CSV = LOG.to_csv(index=False).encode()
EXPECTED = [([[0.5], [1.5]], [1, 0], [1, 2], True), ([[7.5]], [1], [3], True)]


def contents(source, **options):
    return [
        (
            e.observations.tolist(),
            e.actions.ravel().tolist(),
            e.rewards.ravel().tolist(),
            e.terminated,
        )
        for e in load(source, **options).episodes
    ]


def cells(source, decimal=None, encoding=None, sheet=None):
    return open_frame(source, ["action", "reward"], decimal, encoding, sheet).table.to_pydict()


def write(name, content):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(content)
    return name


def archive(name, members):
    with zipfile.ZipFile(name, "w", zipfile.ZIP_DEFLATED) as file:
        for member, content in members.items():
            file.writestr(member, content)
    return name


def workbook(merge=None, **sheets):
    book = openpyxl.Workbook()
    for name, rows in sheets.items():
        sheet = book.create_sheet(name)
        for row in rows:
            sheet.append(row)
    if merge:
        sheet.merge_cells(merge)
    book.save("a.xlsx")
    return "a.xlsx"


def hdf5(name, **arrays):
    with h5py.File(name, "w") as file:
        file.update(arrays)
    return name


def npz(name, **arrays):
    np.savez_compressed(name, **arrays)
    return name


WRITERS = {
    "A.CSV.GZ": lambda name: write(name, gzip.compress(CSV)),
    "a.csv.bz2": lambda name: write(name, bz2.compress(CSV)),
    "a.csv.xz": lambda name: write(name, lzma.compress(CSV)),
    "a.csv.zst": lambda name: write(name, pa.compress(CSV, "zstd", asbytes=True)),
    "a.zip": lambda name: archive(name, {"x/a.csv": CSV, "__MACOSX/a": "?", "README.txt": "Hi"}),
    "a.feather": LOG.to_feather,
    "a.xlsx": lambda name: LOG.to_excel(name, index=False, startrow=2, startcol=1),
    "lines.json": lambda name: LOG.to_json(name, orient="records", lines=True),
    "lists.json": lambda name: write(name, json.dumps(LOG.to_dict("list")).encode("utf-16")),
    "default.json.gz": LOG.to_json,
    "records.json": lambda name: LOG.to_json(name, orient="records", indent=2),
    "index.json": lambda name: LOG.to_json(name, orient="index"),
    "split.json": lambda name: LOG.to_json(name, orient="split"),
    "table.json": lambda name: LOG.to_json(name, orient="table", index=False),
    "a.npz": lambda name: npz(name, **LOG),
    "a.h5": lambda name: hdf5(name, **LOG.astype(">f4")),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_kind_of_file_gives_the_same_dataset(name):
    WRITERS[name](name)
    assert contents(name) == EXPECTED


def test_the_parts_of_a_folder_are_joined_in_order_with_their_partitions():
    write("log/ward=a%20b/part-10.parquet", LOG[1:2].to_parquet(index=False))
    write("log/ward=a%20b/part-9.parquet", LOG[:1].to_parquet(index=False))
    write("log/ward=c/part-0.parquet", LOG[2:].astype({"reward": float}).to_parquet(index=False))
    write("log/ward=c/part-1.parquet", LOG[:0].to_parquet(index=False))
    for other in ("_SUCCESS", ".part-9.parquet.crc", "_temporary/part-3.parquet"):
        write(f"log/{other}", b"?")
    assert contents("log", observations="state") == EXPECTED
    assert cells("log")["ward"] == ["a b", "a b", "c"]
    write("log/_delta_log/0.json", b"{}")
    with pytest.raises(ValueError, match="Delta Lake"):
        load("log")


def test_different_tables_are_not_joined():
    with pytest.raises(ValueError, match="a.csv and b.csv are not parts of one table.*'age'"):
        load(archive("a.zip", {"a.csv": CSV, "b.csv": CSV.replace(b"state", b"age")}))


def test_a_sheet_keeps_its_types_its_merged_cells_and_its_row_numbers():
    day, noon = datetime.datetime(2024, 3, 1), datetime.datetime(2024, 3, 2, 12)
    rows = [["Action plan"], [], ["id", "when", "dose", "code", "action"]]
    rows += [
        [7, day.date(), 1.234, 401, "a"],
        [None, noon, "n/a", "V10", "b"],
        [8, None, 2, 5, "a"],
    ]
    path = workbook(notes=[["Made in May"]], log=rows, merge="A4:A5")
    assert cells(path) == {
        "id": [7, 7, 8],
        "when": [day, noon, None],
        "dose": ["1.234", "n/a", "2"],
        "code": ["401", "V10", "5"],
        "action": ["a", "b", "a"],
    }
    assert cells(path, decimal=",")["dose"][0] == "1,234"
    assert open_frame(path, ["action"], None, None).rows.tolist() == [4, 5, 6]


def test_sheets_that_fit_equally_well_are_asked_about():
    path = workbook(may=[["action"], ["a"]], june=[["action"], ["b"]])
    with pytest.raises(ValueError, match=r"\['may', 'june'\]. Pass sheet="):
        cells(path)
    assert cells(path, sheet="june") == cells(path, sheet=2) == {"action": ["b"]}
    with pytest.raises(ValueError, match="no sheet 'july'"):
        cells(path, sheet="july")


@pytest.mark.parametrize(
    ("encoding", "words"),
    [
        ("cp1252", ["Süd", "Größe"]),
        ("cp1252", ["fièvre", "déjà traité", "hôpital"]),
        ("cp1252", ["37 °C", "5 µg"]),
        ("cp1250", ["Łódź", "gorączka", "ból głowy"]),
        ("cp1251", ["север", "аспирин"]),
        ("cp1254", ["İstanbul", "ağr\u0131", "ateş"]),
        ("gbk", ["北京", "阿司匹林", "休息"]),
        ("cp949", ["서울", "아스피린", "휴식"]),
        ("mac_roman", ["Süd", "Größe", "Übelkeit"]),
        ("utf-16-le", ["north", "south"]),
        ("utf-8", ["é"]),
    ],
)
def test_text_is_decoded(encoding, words):
    text = "action,reward\n" + "".join(f"{word},0.25\n" for word in words * 50)
    assert cells(write("a.csv", text.encode(encoding)))["action"] == words * 50


def test_a_stray_byte_does_not_garble_utf8_and_an_encoding_overrules():
    path = write("a.csv", ("action,note\n" + "Süd,a\n" * 9 + "Süd,").encode() + b"\xe9\n")
    with pytest.warns(UserWarning, match="Line 11 has a byte that is not utf-8"):
        assert cells(path)["action"] == ["Süd"] * 10
    assert cells(path, encoding="cp1252")["action"][0] == "SÃ¼d"


@pytest.mark.parametrize("note", ["x" * 200_000, "a, b\nc, " + "d, " * 1_500_000], ids=["kB", "MB"])
def test_a_long_cell_is_no_fault(note):
    before = csv.field_size_limit()
    LOG.assign(note=[note, "", note]).to_csv("a.csv", index=False)
    assert contents("a.csv", observations="state") == EXPECTED
    assert csv.field_size_limit() == before


def test_a_header_may_be_long_and_too_many_columns_are_refused():
    names = [f"{'x' * 300}{i}" for i in range(1000)]
    path = write("a.csv", f"{','.join(names)},action\n{'1,' * 1000}a\n".encode())
    assert list(cells(path)) == [*names, "action"]
    with pytest.raises(ValueError, match="200,001 columns, and the limit"):
        load(write("a.csv", b"x," * 200_000 + b"y\n"))


def test_a_file_that_expands_too_far_is_refused(monkeypatch):
    monkeypatch.setattr(limits, "MAX_FREE_EXPANSION_BYTES", 1 << 20)
    zeros = b"0" * (5 << 20)
    for path in (write("a.csv.gz", gzip.compress(zeros)), archive("a.zip", {"a.csv": zeros})):
        with pytest.raises(ValueError, match="more than 200 times its size"):
            load(path)


@pytest.mark.parametrize("make", [list, tuple, np.array, torch.tensor, lambda v: [*np.array(v)]])
def test_printed_vectors_are_vectors(make):
    vectors = [[-0.5, 1e-3, *range(30)], [2.0, 3e3, *range(30)], [4.0, 5.0, *range(30)]]
    LOG.assign(state=[str(make(v)) for v in vectors]).to_csv("a.csv", index=False)
    np.testing.assert_allclose([row for e in contents("a.csv") for row in e[0]], vectors, 1e-6)


def test_what_only_looks_like_a_vector_is_not_one():
    def state(cell):
        frame = open_frame({"state": ["", cell]}, [], None, None)
        return frame.with_decimals_of(["state"]).table["state"].to_pylist()

    assert state("[1,234]") == [None, [1, 234]]
    for cell in ("(1,234)", "[70-80]", "(0, 2]", "[a, b]"):
        assert state(cell) == ["", cell]
    with pytest.raises(ValueError, match="'state' has long vectors"):
        state(str(np.arange(2000)))


def test_rows_in_memory():
    rows = [{"a": 1, "b": "x"}, {"b": float("nan"), "c": [1, 2]}, {"a": None, "b": "y"}]
    assert cells(rows) == {"a": [1, None, None], "b": ["x", None, "y"], "c": [None, [1, 2], None]}
    row = {"a": np.float32(2), "b": np.ones(2), "c": {"d": 3}}
    assert cells(row) == {"a": [2], "b": [[1, 1]], "c.d": [3]}
    assert cells({"a": None}) == {"a": [None]}
    assert cells(LOG.to_dict()) == LOG.to_dict("list")
    assert cells(LOG.iloc[2]) == {"state": [7.5], "action": [1], "reward": [3], "done": [1]}
    with pytest.raises(ValueError, match="row 0 does not name its columns"):
        cells([[1, 2]])


def batch(ids, steps, dones, **more):
    obs = [[10 * i + t, 0.5] for i, t in zip(ids, steps, strict=True)]
    return {
        **{"eps_id": ids, "t": steps, "obs": obs, "new_obs": [[x + 1, y] for x, y in obs]},
        **{"actions": steps, "rewards": ids, "dones": dones, "action_prob": [0.25] * len(ids)},
        **{"state_in_0": obs, "seq_lens": [2], "infos": [{}] * len(ids)},
    } | more


def rllib(*lines):
    return write("a.json", "\n".join(map(json.dumps, lines)).encode())


def test_an_episode_of_rllib_may_span_batches():
    first = batch([1, 2], [0, 0], [True, False], type="SampleBatch")
    second = batch([2], [1], [True], infos=[{"TimeLimit.truncated": True}])
    path = rllib(first, {"type": "MultiAgentBatch", "count": 1, "policy_batches": {"p": second}})
    assert contents(path) == [
        ([[10, 0.5]], [0], [1], True),
        ([[20, 0.5], [21, 0.5]], [0, 1], [2, 2], False),
    ]
    episode = load(path).episodes[1]
    assert episode.final_observation.tolist() == [22, 0.5]
    assert episode.extras["propensity"].tolist() == [0.25, 0.25]
    with pytest.raises(ValueError, match="several policies: p, q"):
        load(rllib({"type": "MultiAgentBatch", "policy_batches": {"p": second, "q": second}}))


def test_every_pickle_is_called_one():
    torch.save({"obs": torch.ones(2)}, "a.pt")
    np.save("a.npy", {"obs": [1]})
    paths = [
        *("a.pt", "a.npy", write("a.dat", pickle.dumps([]))),
        write("a.pkl.gz", gzip.compress(pickle.dumps([]))),
        npz("a.npz", **LOG.astype({"state": object})),
        rllib(batch([1], [0], [True], type="SampleBatch", obs="BCJNGGhAwAAAAA")),
    ]
    for path in paths:
        with pytest.raises(ValueError, match=f"{path}: .*a pickle"):
            load(path)


def test_imitations_trajectories_keep_their_final_observations_and_their_ends():
    obs, acts, rews = [[[0.5], [1.5], [2.5]], [[7.5], [8.5]]], [[1, 0], [1]], [[1, 2], [3]]
    lists = {"obs": obs, "acts": acts, "rews": rews}
    joined = {name: np.concatenate(parts) for name, parts in lists.items()}
    npz("a.npz", **joined, terminal=[False, True], indices=[2], infos=np.array([{}] * 3))
    table = pa.table(lists | {"terminal": [False, True]})
    write("saved/state.json", b"{}")
    with pa.ipc.new_stream("saved/data-00000-of-00001.arrow", table.schema) as stream:
        stream.write(table)
    for path in ("a.npz", "saved"):
        assert contents(path) == [(*EXPECTED[0][:3], False), EXPECTED[1]]
        assert load(path).episodes[0].final_observation.tolist() == [2.5]
    with pytest.raises(ValueError, match="describe different trajectories"):
        load(npz("a.npz", **joined, terminal=[False, True], indices=[1, 2]))


def test_stable_baselines_longest_episodes_were_cut_off():
    def ends(starts, **options):
        arrays = {"obs": np.ones((5, 2)), "actions": np.full(5, 0.5), "rewards": np.ones(5)}
        path = npz("a.npz", **arrays, episode_starts=starts, episode_returns=np.ones(sum(starts)))
        return [(e.size(), e.terminated) for e in load(path, **options).episodes]

    assert ends([1, 0, 1, 1, 0]) == [(2, False), (1, True), (2, False)]
    assert ends([1, 0, 0, 1, 0]) == [(3, True), (2, True)]
    assert ends([1, 0, 0, 1, 0], timeout=False, ending="timeout") == [(3, False), (2, False)]


@pytest.mark.parametrize(("save", "name"), [(npz, "a.npz"), (hdf5, "a.h5")])
def test_images_keep_their_shape_and_are_streamed(save, name, monkeypatch):
    images = np.arange(4 * 12, dtype=np.uint8).reshape(4, 3, 2, 2)
    save(name, states=images, act=[0, 1, 1, 0], done=[0, 0, 0, 1], episode=[5, 6, 6, 6])
    dataset = load(name)
    assert [(e.size(), e.terminated) for e in dataset.episodes] == [(1, False), (3, True)]
    np.testing.assert_array_equal(dataset.episodes[1].observations, images[1:], strict=True)
    assert not dataset.dataset_info.has_rewards
    monkeypatch.setattr(flat, "_BLOCK_BYTES", 1)
    assert len(list(formats.read(Path(name), "d4rl", Request(stream=True), {}).blocks)) == 2


def test_arrays_under_other_names_take_the_options_of_a_table():
    path = npz("a.npz", s=LOG.state, a=LOG.action, r=LOG.reward, d=LOG.done, seed=3)
    with pytest.warns(UserWarning, match=r"\['seed'\] are left out"):
        assert contents(path, observations="s", action="a", reward="r", terminal="d") == EXPECTED
    with pytest.raises(ValueError, match="obs has 4, act has 3"):
        load(npz("a.npz", obs=np.ones(4), act=LOG.action, done=LOG.done))
