"""Video is decoded once: each frame once in a load, and not at all while its cache holds."""

from contextlib import contextmanager
from pathlib import Path

import numpy as np
import pytest

from d3rl.datasets import load
from d3rl.datasets.formats.lerobot import pictures
from tests.datasets.formats.lerobot_files import CAMERA, assert_episodes, files, make, write_video

# The second video holds two episodes. The later starts at 7, three frames after a keyframe.
ONE_PASS = [*range(5), *range(7), *range(4, 11)]


@pytest.fixture
def decoded(monkeypatch):
    """The number in its file of each frame that leaves a decoder."""
    numbers, opening = [], pictures._open

    class Watched:
        def __init__(self, container):
            self._container, self.seek, self.demux = container, container.seek, container.demux

        def decode(self, stream):
            for frame in self._container.decode(stream):
                numbers.append(round(frame.time * 10))
                yield frame

    @contextmanager
    def watching(path):
        with opening(path) as (container, stream):
            yield Watched(container), stream

    monkeypatch.setattr(pictures, "_open", watching)
    return numbers


def cached(cache_dir="cache", **options):
    return load("d", mmap=True, cache_dir=cache_dir, **options)


@pytest.mark.parametrize("mmap", [False, True])
def test_loading_decodes_in_order_and_sampling_decodes_nothing(decoded, mmap):
    dataset = load(make("d"), mmap=mmap, cache_dir="cache", image_size=(4, 6))
    assert decoded == ONE_PASS
    batch = dataset.sample_transition_batch(64)
    assert decoded == ONE_PASS
    frames, rows = batch.observations[CAMERA], batch.actions[:, 0]
    assert dataset.episodes[0].observations[CAMERA].dtype == np.uint8
    assert frames.shape == (64, 3, 4, 6)
    np.testing.assert_allclose(frames.mean((1, 2, 3)), 20 + 12 * rows, atol=3)


def test_each_size_and_choice_of_features_has_its_own_cache(decoded):
    make("d")
    for expected in (ONE_PASS, []):
        for options, count, shape in [
            ({}, 3, (3, 16, 32)),
            ({"image_size": 8}, 3, (3, 8, 8)),
            ({"image_size": (8, 4)}, 3, (3, 8, 4)),
            ({"image_size": 8, "observations": [CAMERA]}, 1, (3, 8, 8)),
        ]:
            decoded.clear()
            assert_episodes(dataset := cached(**options))
            seen = dataset.episodes[0].observations
            assert (len(seen), seen[CAMERA].shape[1:], decoded) == (count, shape, expected)
    cached(observations="observation.state")
    assert not decoded


@pytest.mark.parametrize("cache_dir", ["cache", ".", "d", "d/cache"])
@pytest.mark.parametrize("is_linked", [False, True])
def test_only_a_changed_video_is_decoded_again(decoded, is_linked, cache_dir):
    video = files(make("d"), ".mp4")[0]
    if is_linked:
        Path("d/videos").rename("other disk")
        Path("d/videos").symlink_to(Path("other disk").resolve())
        Path("other disk/dataset").symlink_to(Path("d").resolve())
    for _ in range(2):
        assert_episodes(cached(cache_dir))
    assert decoded == ONE_PASS
    write_video(video, [200] * 5)
    np.testing.assert_allclose(cached(cache_dir).episodes[0].observations[CAMERA], 200, atol=3)


@pytest.mark.parametrize("channels", [1, 3, 4])
def test_a_smaller_picture_has_the_mean_of_each_box(channels):
    picture = np.random.default_rng(0).integers(256, size=(channels, 4, 9), dtype=np.uint8)
    means = picture.reshape(channels, 2, 2, 3, 3).mean((2, 4))
    np.testing.assert_allclose(pictures.stack([picture], 1, (2, 3))[0], means, atol=1)
