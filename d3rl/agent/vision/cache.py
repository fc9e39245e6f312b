"""The features of a dataset's frames under a frozen backbone, computed once and kept on disk."""

import hashlib
import json
import math
import shutil
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import torch
from tqdm import tqdm

from d3rl.agent.vision.shared import FRAMES_AT_ONCE
from d3rl.core import trees
from d3rl.core.files import cache_folder, write_bytes
from d3rl.dataset.samplers.base import ColumnSampler, Sampler
from d3rl.engine.batches import to_tensors
from d3rl.models.torch.backbone import Backbone, is_colour_image
from d3rl.types import NDArray

_FRAMES_BETWEEN_SAVES = 32 * FRAMES_AT_ONCE


class FeatureCache:
    """Lets the samplers of one dataset read features in place of images. It starts empty."""

    _images: Any = None

    def fill(self, backbone: Backbone, sampler: Sampler[Any], show_progress: bool) -> None:
        """Encode the frames that ``sampler`` reads, unless it needs them for a user's picker."""
        if not isinstance(sampler, ColumnSampler):
            return
        self._images, self._count = sampler.observations, sampler.row_count

        def encoded(column: Any) -> Any:
            is_camera = is_colour_image(column.shape[1:])
            return _features(backbone, column, self._count, show_progress) if is_camera else column

        self._features = trees.apply(encoded, self._images)

    def serve(self, sampler: Sampler[Any]) -> Sampler[Any]:
        """Return ``sampler`` reading the features, unless its dataset has grown meanwhile."""
        if self._images is None or not isinstance(sampler, ColumnSampler):
            return sampler
        if sampler.observations is not self._images or sampler.row_count != self._count:
            return sampler
        return replace(sampler, columns={**sampler.columns, "observations": self._features})


def _features(backbone: Backbone, images: Any, count: int, show_progress: bool) -> NDArray:
    """Return the features of the first ``count`` images, mapped from their file.

    A second file tells how many are done, so an interrupted run goes on from there.
    """
    import filelock

    path = cache_folder() / "features" / f"{_digest(backbone, images, count)}.npy"
    path.parent.mkdir(parents=True, exist_ok=True)
    progress, shape = path.with_suffix(".done"), (count, *backbone.feature_shape(images.shape[1:]))
    device = str(next(backbone.parameters()).device)
    with filelock.FileLock(path.with_suffix(".lock")):  # the trials of a sweep share the work
        done = int(progress.read_text()) if progress.exists() and path.exists() else 0
        if done < count:
            _check_room(path, 4 * (count - done) * math.prod(shape[1:]))
            write_bytes(progress, str(done).encode())
            file = np.lib.format.open_memmap(path, "r+" if done else "w+", np.float32, shape)
            bar = tqdm(desc="Encoding frames", total=count, initial=done, disable=not show_progress)
            with bar, torch.no_grad():
                for first in range(done, count, FRAMES_AT_ONCE):
                    stop = min(first + FRAMES_AT_ONCE, count)
                    file[first:stop] = (
                        backbone(to_tensors(images[first:stop], device)).cpu().numpy()
                    )
                    bar.update(stop - first)
                    if stop == count or stop % _FRAMES_BETWEEN_SAVES == 0:
                        file.flush()
                        write_bytes(progress, str(stop).encode())
    return np.asarray(np.load(path, mmap_mode="r"))


def _digest(backbone: Backbone, images: Any, count: int) -> str:
    """Return a hash of all that the features depend on: each weight, and each pixel."""
    layout = backbone.description, count, images.shape[1:], images.dtype.str
    digest = hashlib.sha256(json.dumps(layout, sort_keys=True).encode())
    for weights in backbone.state_dict().values():
        digest.update(weights.cpu().numpy().tobytes())
    for first in range(0, count, FRAMES_AT_ONCE):
        digest.update(np.ascontiguousarray(images[first : min(first + FRAMES_AT_ONCE, count)]).data)
    return digest.hexdigest()[:32]


def _check_room(path: Path, needed: int) -> None:
    """A full disk would kill the process when it writes to the mapped file."""
    if needed > shutil.disk_usage(path.parent).free:
        raise OSError(
            f"The frames' features need {needed / 1e9:.1f} GB in {path.parent}. Free some space, "
            "set D3RL_CACHE to a folder on another disk, or lower the encoder's grid."
        )
