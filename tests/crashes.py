"""Kill training and conversion at random moments, and fill the disk: nothing may be lost.

    python -m tests.crashes FOLDER KILLS [SMALL_DISK]

Each victim is a fork of this process, so that it starts at once. The disk is filled with a limit on
the size of files, and for real if SMALL_DISK is an empty folder on a disk of a few megabytes.
"""

import errno
import json
import logging
import multiprocessing
import re
import resource
import shutil
import sys
import time
import warnings
from collections import Counter
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
import structlog

import d3rl
from d3rl.logging.run_folder import checkpoints
from tests.helpers import CountingEnv, assert_same_state, random_dataset, small

FORMATS = ["d3rlpy", "minari", "lerobot"]
RNG, SEEN = np.random.default_rng(0), Counter()
OLD, NEW = random_dataset(n=40), random_dataset(n=200)


def train(folder, n_steps=24):
    folder.mkdir(exist_ok=True)
    algo = small("sac")
    options = {"seed": 0, "keep_last": 2, "keep_best": "min:critic_loss", "show_progress": False}
    algo.fit(NEW, n_steps, 3, resume=folder, **options)
    return algo


def explore(folder):
    folder.mkdir(exist_ok=True)
    env, options = CountingEnv(7), {"resume": folder, "show_progress": False}
    buffer = d3rl.dataset.create_infinite_replay_buffer(env=env)
    small("dqn").fit_online(env, buffer, n_steps=60, n_steps_per_epoch=10, **options)
    return buffer


def convert(target, format, dataset=NEW):
    d3rl.datasets.save(dataset, target, format, force=True)


def timed(work, *arguments):
    started = time.perf_counter()
    return work(*arguments), time.perf_counter() - started


def forked(work, *arguments):
    victim = multiprocessing.get_context("fork").Process(target=work, args=arguments)
    victim.start()
    return victim


def was_killed(longest_wait, work, *arguments):
    victim = forked(work, *arguments)
    victim.join(RNG.uniform(0, longest_wait))
    victim.kill()
    victim.join()
    assert victim.exitcode <= 0, "it failed by itself"
    return victim.exitcode < 0


def check_files(folder):
    """All but hidden files are whole."""
    SEEN["kills within a write"] += any(folder.rglob("*.partial"))
    for path in folder.rglob("[!.]*.*"):
        if path.suffix == ".d3":
            d3rl.load_learnable(path)
        elif path.suffix == ".json":
            json.loads(path.read_text())
        elif path.suffix == ".csv":
            assert re.fullmatch(r"(epoch,.*\n)?(\d+,\d+,.+\n)+", path.read_text()), path
        elif path.suffix == ".npz":
            with np.load(path) as file:
                dict(file)


def assert_same_run(folder, reference, algo):
    assert_same_state(train(folder), algo)
    for name in ("critic_loss.csv", "policy._mu.weight_grad.csv"):
        assert (folder / name).read_text() == (reference / name).read_text()
    assert_same_state(*(d3rl.load_learnable(run / "best.d3") for run in (folder, reference)))
    assert not any(folder.rglob("*.partial"))


def assert_every_step_once(folder):
    """Step t of an episode shows t, and pays t + 1."""
    episodes = explore(folder).episodes
    assert sum(episode.size() for episode in episodes) == 60
    for episode in episodes:
        shown = [*episode.observations.ravel(), *episode.final_observation]
        assert shown == [0, *episode.rewards.ravel()] == list(range(episode.size() + 1))


def kill_runs(root, kind, kills, work, seconds, judge):
    """A run is killed again and again, until it gets to its end."""
    while SEEN[kind] < kills:
        folder = root / f"{kind}-{SEEN[kind]}-{RNG.integers(10**9)}"
        while SEEN[kind] < kills and was_killed(seconds / 2, work, folder):
            SEEN[kind] += 1
            check_files(folder)
        judge(folder)


def steps_in(target):
    return sum(episode.size() for episode in d3rl.datasets.load(target).episodes)


def kill_conversions(root, kills):
    for format in FORMATS:
        target, wanted = root / format / "data-v0", SEEN["conversion"] + -(-kills // len(FORMATS))
        convert(target, format, OLD)
        old, (_, seconds) = steps_in(target), timed(convert, target, format)
        new = steps_in(target)
        while SEEN["conversion"] < wanted:
            shutil.rmtree(target.parent)
            convert(target, format, OLD)
            SEEN["conversion"] += was_killed(2 * seconds, convert, target, format)
            SEEN["kills within a write"] += any(target.parent.glob("*.partial"))
            assert all(steps_in(path) in (old, new) for path in target.parent.glob("data-v0*"))
            assert any(target.parent.glob("data-v0*"))


@contextmanager
def size_limit(folder, room):
    resource.setrlimit(resource.RLIMIT_FSIZE, (room, room))
    yield


@contextmanager
def ballast(folder, room):
    path = folder / ".ballast"
    with suppress(OSError), path.open("wb", buffering=0) as file:
        file.write(bytes(shutil.disk_usage(folder).free - room))
    try:
        yield
    finally:
        path.unlink()


def fill_the_disk(root, full, reference, algo):
    def refused(room, work, *arguments):
        def victim():
            with full(root, room):
                try:
                    work(*arguments)
                except OSError as error:
                    sys.exit(7 if error.errno in (errno.ENOSPC, errno.EFBIG) else repr(error))

        (process := forked(victim)).join()
        assert process.exitcode == 7, (process.exitcode, room, arguments)
        SEEN["full disks"] += 1

    for room in (30, 5000):
        train(folder := root / f"full-{room}", 6)
        refused(room, train, folder)
        check_files(folder)
        assert checkpoints(folder)[-1].name == "model_6.d3"
        assert_same_run(folder, reference, algo)
        for format in FORMATS:
            convert(target := folder / format / "data-v0", format, OLD)
            old = steps_in(target)
            refused(room, convert, target, format)
            assert [*target.parent.iterdir()] == [target] and steps_in(target) == old
        shutil.rmtree(folder)


def main(root, kills, small_disk=None):
    warnings.simplefilter("ignore")  # of all that a format cannot hold
    structlog.configure(wrapper_class=structlog.make_filtering_bound_logger(logging.ERROR))
    root, kills = Path(root), int(kills)
    root.mkdir(parents=True, exist_ok=True)
    train(root / "first", 3)  # the imports
    algo, seconds = timed(train, reference := root / "reference")
    kill_runs(root, "offline", kills, train, seconds, lambda f: assert_same_run(f, reference, algo))
    _, seconds = timed(explore, root / "online")
    kill_runs(root, "online", kills, explore, seconds, assert_every_step_once)
    kill_conversions(root, kills)
    fill_the_disk(root, size_limit, reference, algo)
    if small_disk:
        fill_the_disk(Path(small_disk), ballast, reference, algo)
    print(json.dumps(SEEN))


if __name__ == "__main__":
    main(*sys.argv[1:])
