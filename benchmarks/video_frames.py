"""Time batches from a loaded LeRobot dataset against seeking in its video for each transition.

Each way gives observations and next observations as float32. They take turns, and times are medians
of the CPU time. Without folders, it generates datasets with the video settings of lerobot.
"""

import argparse
import os
import tempfile
import time
from contextlib import ExitStack
from functools import partial
from itertools import islice
from pathlib import Path
from statistics import median

import av
import numpy as np
from av.video.reformatter import VideoReformatter
from PIL import Image

import d3rl
from d3rl.datasets.formats.lerobot.meta import Meta

CAMERA, FPS, EPISODE_LENGTH = "observation.image", 30, 200
GENERATED = {(96, 96): 10_000, (480, 640): 2_000}  # frames of each size
LEROBOT_AV1 = {"g": "2", "crf": "30", "preset": "12"}


def generate(root, height, width, count):
    """A square that moves over a smooth background."""
    # Real pictures would take gigabytes here, so blank ones stand in until the video is replaced.
    seen = {CAMERA: np.zeros((count, 3, 2, 2), np.uint8)}
    ends = np.arange(1, count + 1) % EPISODE_LENGTH == 0
    logs = d3rl.dataset.MDPDataset(seen, np.full((count, 2), 0.5), np.zeros(count), ends)
    d3rl.datasets.save(logs, root, "lerobot", video=True, fps=FPS)
    (path,) = root.rglob("*.mp4")

    colours = np.random.default_rng(0).integers(256, size=(6, 8, 3), dtype=np.uint8)
    background = np.asarray(Image.fromarray(colours).resize((width, height)))
    os.environ["SVT_LOG"] = "1"  # errors only
    with av.open(path, "w") as file:
        stream = file.add_stream("libsvtav1", FPS, LEROBOT_AV1, height=height, width=width)
        for i in range(count):
            top = int(0.4 * height * (1 + np.sin(i / 17)))
            left = int(0.4 * width * (1 + np.cos(i / 29)))
            picture = background.copy()
            picture[top : top + height // 5, left : left + height // 5] = 255
            file.mux(stream.encode(av.VideoFrame.from_ndarray(picture, "rgb24")))
        file.mux(stream.encode())
    return root


class Seeker:
    """Keeps the files open, and uses one thread and d3rl's resize."""

    def __init__(self, meta, camera, side, stack):
        self.side, self.fps, self.converter = side, meta.fps, VideoReformatter()
        files = set(meta.video_files(meta.chosen(None), camera))
        opened = {file: stack.enter_context(av.open(meta.path(file))) for file in files}
        for container in opened.values():
            container.streams.video[0].thread_count = 1
        clips = {meta.clip(number, camera): meta.lengths[number] for number in meta.chosen(None)}
        self.n_frames = sum(clips.values())
        self.places = [
            (opened[clip.file], clip.start + step / meta.fps)
            for clip, length in clips.items()
            for step in range(length - 1)
        ]

    def batch(self, size):
        pairs = [self.pair(row) for row in np.random.randint(len(self.places), size=size)]
        return [np.stack(frames).astype(np.float32) for frames in zip(*pairs, strict=True)]

    def pair(self, row):
        """A frame and the next, with one seek for both."""
        container, seconds = self.places[row]
        stream = container.streams.video[0]
        container.seek(round(seconds / stream.time_base), stream=stream)
        frames = (f for f in container.decode(stream) if f.time > seconds - 0.5 / self.fps)
        return [self.pixels(frame) for frame in islice(frames, 2)]

    def pixels(self, frame):
        pixels = self.converter.reformat(frame, format="rgb24", threads=1).to_ndarray()
        if pixels.shape[:2] != (self.side, self.side):
            image = Image.fromarray(pixels).resize((self.side, self.side), Image.Resampling.BOX)
            pixels = np.asarray(image)
        return pixels.transpose(2, 0, 1)


def timed(task):
    """Its result, and the seconds of the CPU in all threads."""
    start = time.process_time()
    return task(), time.process_time() - start


def compare(name, root, cache_dir, options):
    meta = Meta(root)
    camera = next(filter(meta.has_files, meta.videos), None)
    if camera is None:
        raise SystemExit(f"{root} has no video.")
    load = partial(d3rl.datasets.load, root, observations=camera, image_size=options.image_size)
    in_memory = load()
    _, decoding = timed(partial(load, mmap=True, cache_dir=cache_dir))
    mapped, reopening = timed(partial(load, mmap=True, cache_dir=cache_dir))

    with ExitStack() as stack:
        seeker = Seeker(meta, camera, options.image_size, stack)
        last = mapped.episodes[-1].observations[camera]
        found = [seeker.pair(row) for row in range(1 - len(last), 0)]
        if not np.array_equal(found, np.stack([last[:-1], last[1:]], axis=1)):
            raise SystemExit("Seeking gives other pictures than loading.")
        ways = (seeker.batch, in_memory.sample_transition_batch, mapped.sample_transition_batch)
        tasks = [partial(way, options.batch_size) for way in ways]
        seeking, *sampling = np.transpose(
            [[timed(task)[1] for task in tasks] for _ in range(options.rounds)]
        )

    cells = [name, f"{seeker.n_frames:,}", f"{1000 * median(seeking):.0f} ms"]
    for times in sampling:
        ratios = seeking / times
        spread = f"{min(ratios):.0f} to {max(ratios):.0f}"
        cells.append(f"{1000 * median(times):.1f} ms, {median(ratios):.0f}x ({spread})")
    return f"| {' | '.join(cells)} | {decoding:.1f} s | {1000 * reopening:.0f} ms |"


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folders", nargs="*", type=Path, help="LeRobot datasets; the first camera")
    parser.add_argument("--image-size", type=int, default=96)
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--rounds", type=int, default=15)
    options = parser.parse_args()

    with tempfile.TemporaryDirectory() as scratch:
        roots = {folder.name: folder for folder in options.folders} or {
            f"{height}x{width}": generate(Path(scratch, str(height)), height, width, count)
            for (height, width), count in GENERATED.items()
        }
        print(
            "| Video | Frames | Seeking | In memory | From the cache | First load | Later loads |"
        )
        print("|---" * 7 + "|")
        for name, root in roots.items():
            print(compare(name, root, Path(scratch, "cache"), options), flush=True)


if __name__ == "__main__":
    main()
