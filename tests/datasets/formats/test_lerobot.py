import io
import json
import shutil
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from d3rl import ActionSpace
from d3rl.datasets import formats, load
from d3rl.datasets.formats.interface import Request
from d3rl.datasets.lerobot_dataset import LeRobotDataset
from tests.datasets.formats.lerobot_files import (
    CAMERA,
    PHOTO,
    TASKS,
    assert_episodes,
    edit_info,
    files,
    grey,
    make,
    write_table,
    write_video,
)

ROWS = np.arange(16)


@pytest.fixture(scope="module")
def originals(tmp_path_factory):
    return {v: make(tmp_path_factory.mktemp("lerobot"), v) for v in ("v2.1", "v3.0")}


@pytest.fixture(params=["v2.1", "v3.0"])
def root(request, originals):
    return shutil.copytree(originals[request.param], Path("copy"))


def test_everything_is_read(root):
    dataset = load(root)
    assert_episodes(dataset)
    episode, info = dataset.episodes[1], dataset.dataset_info
    shapes = {name: (array.shape, array.dtype) for name, array in episode.observations.items()}
    assert shapes.keys() == {CAMERA, PHOTO, "observation.state"}
    assert (shapes[CAMERA], shapes[PHOTO]) == (((7, 3, 16, 32), "uint8"), ((7, 3, 4, 6), "uint8"))
    assert episode.observations[PHOTO][0, :, 0, 0].tolist() == [grey(5), 0, 255]
    assert episode.extras.keys() == {"task_index", "time", "timestamp"}
    assert episode.extras["time"][1] == 1.7e9 + 0.006
    assert episode.compute_return() == sum(range(5, 12))
    assert (info.action_space, info.has_rewards) == (ActionSpace.CONTINUOUS, True)
    assert (info.metadata["lerobot"]["fps"], info.metadata["lerobot"]["tasks"]) == (10, TASKS)
    assert_episodes(load(root, episodes=[2, 0], mmap=True, cache_dir="cache"), [2, 0])


def test_only_what_is_asked_for_is_opened(root):
    files(root, ".mp4")[0].unlink()
    files(root, ".parquet")[0].write_text("damaged")
    assert_episodes(load(root, episodes=[2]), [2])
    with pytest.raises(ValueError, match="no episode 3, only 0 to 2"):
        load(root, episodes=[3])


def test_options_choose_features_by_their_whole_names():
    root = make("d", more={"action_gripper": ROWS % 2.0, "score": -ROWS, "next.reward": None})
    with pytest.raises(ValueError, match=r"action=\['action', 'action_gripper'\]"):
        load(root)
    plain = load(root, action="action")
    assert (plain.dataset_info.action_size, plain.dataset_info.has_rewards) == (2, False)
    assert "action_gripper" in plain.episodes[0].extras
    options = {"action": ["action_gripper", "action"], "reward": "score", "image_size": (2, 4)}
    episode = load(root, observations=PHOTO, **options).episodes[0]
    assert (episode.actions[3].tolist(), episode.compute_return()) == ([1, 3, 6], -10)
    assert list(episode.observations) == [PHOTO]
    np.testing.assert_array_equal(episode.observations[PHOTO][1, 0], np.full((2, 4), grey(1)))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"observations": ["observation"]}, "'observation' cannot be the observations"),
        ({"action": CAMERA}, "it is a camera"),
        ({"reward": "action"}, "one number, but action"),
        ({"image_size": (1, 2, 3)}, "image_size must be"),
        ({"ending": "never"}, "ending must be one of"),
        ({"action_space": "both"}, "action_space must be one of"),
    ],
)
def test_wrong_options(originals, options, message):
    with pytest.raises(ValueError, match=message):
        load(originals["v3.0"], **options)


def test_whole_numbers_are_discrete_unless_the_user_says_otherwise():
    root = make("d", more={"action": ROWS % 3})
    assert load(root).dataset_info.action_size == 3
    assert load(root, action_space="continuous").dataset_info.action_size == 1


@pytest.mark.parametrize(
    ("flags", "options", "terminated"),
    [
        ({"next.done": np.isin(ROWS, [3, 4, 8])}, {}, [True, False, False]),
        ({"next.success": ROWS == 11}, {}, [False, True, False]),
        ({"next.truncated": ROWS == 11, "next.success": ROWS < 0}, {}, [True, False, True]),
        ({"next.terminated": ROWS == 15}, {}, [False, False, True]),
        ({"next.success": ROWS < 0}, {"ending": "terminal"}, [True] * 3),
        ({"next.done": None}, {"ending": "timeout"}, [False] * 3),
        ({"next.done": None, "next.reward": None}, {}, [True] * 3),
        ({"next.done": None, "next.reward": 1.0 * (ROWS == 11)}, {}, [True] * 3),
        ({"next.done": None, "is_terminal": ROWS == 4, "is_last": ROWS < 99}, {}, [1, 0, 0]),
        ({"TimeLimit.truncated": ROWS == 4}, {}, [False, True, True]),
        ({"game_over": ROWS == 4}, {"terminal": "game_over"}, [True, False, False]),
    ],
)
def test_which_ends_are_terminals(flags, options, terminated):
    assert [e.terminated for e in load(make("d", more=flags), **options).episodes] == terminated


@pytest.mark.parametrize(
    ("flags", "question"),
    [
        ({"next.done": None}, "ending='terminal'.*ending='timeout'"),
        ({"game_over": ROWS == 4}, "terminal='game_over'"),
    ],
)
def test_an_ending_that_the_flags_leave_open_is_asked_for(flags, question):
    with pytest.raises(ValueError, match=question):
        load(make("d", more=flags))


def test_a_loose_writer():
    late = np.concatenate([np.arange(1, n + 1) for n in (5, 7, 4)]) / 10
    root = make("d", "v2.0", {"frame_index": None, "timestamp": late})
    odd = {"gone": {"dtype": "int64", "shape": [1]}, "language_events": {"dtype": "language"}}
    odd["observation.images.none"] = {"dtype": "video", "shape": [8, 8, 3]}
    edit_info(root, lambda info: info.update(fps=10.0, features=info["features"] | odd))
    with pytest.warns(UserWarning, match="gone.*language_events.*images.none .a camera") as caught:
        assert_episodes(load(root))
    assert [each.category for each in caught].count(UserWarning) == 1


def test_rows_in_any_order(root):
    for path in files(root, ".parquet"):
        table = pq.read_table(path)
        write_table(table.take(np.random.default_rng(0).permutation(len(table))), path)
    assert_episodes(load(root))


def test_values_that_are_not_finite_pass_only_unchecked():
    root = make("d", more={"next.reward": np.where(ROWS == 6, np.nan, 0)})
    blocks = list(formats.read(root, "lerobot", Request(check=False), {}).blocks)
    assert np.isnan(blocks[1][0].rewards[1, 0])
    with pytest.raises(ValueError, match="episode 1: rewards has nan in row 1"):
        load(root, skip_flawed=False)


def test_a_video_with_more_frames_than_rows_goes_by_timestamps():
    root = make("d", "v2.1")
    path = files(root, ".mp4")[0]
    write_video(path, grey(range(5)).repeat(2))
    table = pq.read_table(data := files(root, ".parquet")[0]).drop_columns("timestamp")
    write_table(table.append_column("timestamp", pa.array(np.arange(5) / 5)), data)
    with pytest.warns(UserWarning, match="10 frames for the 5 rows"):
        assert_episodes(load(root, episodes=[0]), [0])
    write_video(path, grey(range(6)))
    with pytest.raises(ValueError, match="000000.mp4 has 6 frames.*timestamps do not say"):
        load(root, skip_flawed=False)


def test_depth_is_millimetres_and_never_rgb():
    root = make("d", "v2.1")
    write_video(files(root, ".mp4")[2], [0, 1365, 2730, 4095], depth=True)

    def depths(**settings):
        info = {"is_depth_map": True} | {f"video.{key}": v for key, v in settings.items()}
        edit_info(root, lambda whole: whole["features"][CAMERA].update(info=info))
        return load(root, episodes=[2]).episodes[0].observations.get(CAMERA)

    linear = depths(use_log=False, depth_min=1, depth_max=4)
    assert (linear.shape, linear.dtype) == ((4, 1, 16, 32), np.float32)
    np.testing.assert_allclose(linear[:, 0, 9, 9], [1000, 2000, 3000, 4000])
    logarithmic = depths(use_log=True, depth_min=0, depth_max=7, shift=1)
    np.testing.assert_allclose(logarithmic[:, 0, 9, 9], [0, 1000, 3000, 7000], atol=0.01)
    with pytest.raises(ValueError, match="yuv420p, but depth must be gray12le"):
        load(root, episodes=[0])
    with pytest.warns(UserWarning, match="depth on an unknown scale"):
        assert depths() is None


@pytest.mark.parametrize(("unit", "stored"), [("m", np.float32(1.5)), ("mm", np.uint16(1500))])
def test_a_depth_image_is_millimetres_too(root, unit, stored):
    Image.fromarray(np.full((4, 6), stored)).save(file := io.BytesIO(), "TIFF")
    table = pq.read_table(data := files(root, ".parquet")[-1]).drop_columns(PHOTO)
    write_table(table.append_column(PHOTO, [[{"bytes": file.getvalue()}] * 4]), data)
    info = {"is_depth_map": True, "depth_unit": unit}
    edit_info(root, lambda whole: whole["features"][PHOTO].update(info=info, shape=[4, 6, 1]))
    depths = load(root, episodes=[2]).episodes[0].observations[PHOTO]
    np.testing.assert_array_equal(depths, np.full((4, 1, 4, 6), 1500, np.float32), strict=True)
    assert LeRobotDataset(root=root, episodes=[2])[0][PHOTO].unique().tolist() == [1500]


@pytest.mark.parametrize("suffix", [".mp4", ".parquet"])
@pytest.mark.parametrize(
    ("damage", "message"),
    [
        (lambda path: path.unlink(), "is missing"),
        (lambda path: path.write_text("version https://git-lfs.github.com/spec/v1"), "Git LFS"),
        (lambda path: path.write_bytes(path.read_bytes()[:-300]), "cut short|no video|damaged"),
        (lambda path: path.write_text("ffconcat version 1.0\nfile other.mp4\n"), "damaged"),
    ],
)
def test_a_bad_file_is_named(root, suffix, damage, message):
    damage(path := files(root, suffix)[-1])
    with pytest.raises((ValueError, FileNotFoundError), match=f"{path}.*({message})"):
        load(root, skip_flawed=False)


def test_lengths_that_disagree(root):
    write_video(video := files(root, ".mp4")[0], grey(range(4)))
    with pytest.raises(ValueError, match=f"{video} has 4 frames for the 5 rows of episode 0"):
        load(root, skip_flawed=False)
    write_table(pq.read_table(data := files(root, ".parquet")[0])[1:], data)
    with pytest.raises(ValueError, match=f"{data} has 4 rows of episode 0.*length 5"):
        load(root, skip_flawed=False)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"data_path": "../elsewhere.parquet"}, "info.json: data_path.*outside the folder"),
        ({"video_path": "/elsewhere/{video_key}.mp4"}, "video_path.*outside the folder"),
        ({"video_path": "{video_key.__class__}"}, "may only have the fields"),
        ({"data_path": "{file_index:9999999999d}{episode_index:9999999999d}"}, "may only have"),
        ({"video_path": "all.mp4"}, "the same part of all.mp4"),
        ({"codebase_version": "v1.6"}, "codebase_version must be one of"),
        ({"total_episodes": 10**15}, "declares 10+ episodes.*only 3"),
        ({"features": {"action": {"dtype": "int8", "shape": [1 << 40]}}}, "beyond the limit"),
    ],
)
def test_bad_metadata(root, change, message):
    shutil.copy(files(root, ".mp4")[0], root / "all.mp4")
    edit_info(root, lambda info: info.update(change))
    with pytest.raises(ValueError, match=message):
        load(root)


ODD = [None, True, -1, 0, 1, 2, 0.5, 1e308, 2**62, "", "video", "image", "string", "{", "../x"]
ODD += [[], [1], [3], [2, 1], [[]], {}, {"a": None}, float("nan"), 10**400]


def _places(node):
    keys = node if isinstance(node, dict) else range(len(node)) if isinstance(node, list) else ()
    return [place for key in keys for place in [(node, key), *_places(node[key])]]


@pytest.mark.parametrize("name", ["info", "episodes", "tasks"])
@given(data=st.data())
def test_changed_metadata_gives_the_right_data_or_a_clear_error(originals, name, data):
    source = originals[data.draw(st.sampled_from(sorted(originals)))]
    root = shutil.copytree(source, Path(tempfile.mkdtemp(dir="."), "copy"))
    path = next(p for p in root.glob("meta/**/*.*") if name in str(p.relative_to(root)))
    if path.suffix == ".parquet":
        content = pq.read_table(path).to_pylist()
    else:
        content = [json.loads(line) for line in path.read_text().splitlines()]
    node, key = data.draw(st.sampled_from(_places(content)))
    node[key] = data.draw(st.sampled_from(ODD))
    if path.suffix == ".parquet":
        try:
            write_table(pa.Table.from_pylist(content), path)
        except (pa.ArrowException, OverflowError, TypeError, AttributeError):
            return  # no Parquet file can hold it
    else:
        path.write_text("\n".join(map(json.dumps, content)))
    with warnings.catch_warnings(record=True) as notices:
        warnings.simplefilter("always", UserWarning)
        try:
            dataset, frame = load(root), LeRobotDataset(root=root).frame(1, 2)
        except (ValueError, FileNotFoundError) as error:
            assert str(root) in str(error)
            return
        except IndexError:  # right only if episode 1 is flawed now, and the user is told
            assert any("Episode 1: " in str(n.message) for n in notices)
            return
    assert frame["index"] == 7 if "index" in frame else notices
    if not notices:
        assert_episodes(dataset)
