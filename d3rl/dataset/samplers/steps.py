"""The samplers of single transitions, and of windows of steps."""

from functools import partial

from d3rl.core.overrides import is_stock
from d3rl.dataset.batches import TrajectoryMiniBatch, TransitionMiniBatch
from d3rl.dataset.masks import ACTION_MASK
from d3rl.dataset.pickers import WindowPicker
from d3rl.dataset.replay_buffer import columns_behind
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.samplers.base import FunctionSampler, Sampler, StoreSampler, observation_size
from d3rl.dataset.slicers import WindowSlicer

# An extra column (B, A) or (B,) with what another policy does in each next state.
POLICY_ACTIONS = "policy_next_actions"


def transitions(dataset: ReplayBufferBase) -> Sampler[TransitionMiniBatch]:
    """Return the sampler of what the dataset's transition picker gives."""
    buffer, picker = columns_behind(dataset, "sample_transition"), dataset.transition_picker
    if buffer is None or not is_stock(picker, WindowPicker, "__call__", "gather"):
        return FunctionSampler(dataset.sample_transition_batch)
    sampler = StoreSampler(buffer, picker.gather)
    # With action masks a row depends on its batch, within which the loss weights are normalised.
    if ACTION_MASK not in sampler.rows.columns["extras"]:
        sampler.row_size = observation_size(dataset, picker.n_frames)
    return sampler


def windows(dataset: ReplayBufferBase, length: int) -> Sampler[TrajectoryMiniBatch]:
    """Return the sampler of what the dataset's trajectory slicer gives for ``length`` steps."""
    buffer, slicer = columns_behind(dataset, "sample_trajectory"), dataset.trajectory_slicer
    if buffer is None or not is_stock(slicer, WindowSlicer, "__call__"):
        return FunctionSampler(lambda size: dataset.sample_trajectory_batch(size, length))
    return StoreSampler(buffer, partial(slicer.gather, size=length))
