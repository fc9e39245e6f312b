"""Episodes, the buffers that hold them, and the batches that are drawn from them."""

from d3rl.dataset.batches import TrajectoryMiniBatch, TransitionMiniBatch
from d3rl.dataset.buffers import BufferProtocol, FIFOBuffer, InfiniteBuffer
from d3rl.dataset.components import (
    DatasetInfo,
    Episode,
    EpisodeBase,
    PartialTrajectory,
    Signature,
    Transition,
)
from d3rl.dataset.d3rlpy_v1 import load_v1
from d3rl.dataset.dump_file import dump, load
from d3rl.dataset.env_spec import EnvSpec
from d3rl.dataset.flat_logs import EpisodeGenerator
from d3rl.dataset.mixed import MixedReplayBuffer
from d3rl.dataset.pickers import (
    BasicTransitionPicker,
    FrameStackTransitionPicker,
    MultiStepTransitionPicker,
    SparseRewardTransitionPicker,
    TransitionPickerProtocol,
)
from d3rl.dataset.replay_buffer import (
    MDPDataset,
    ReplayBuffer,
    create_fifo_replay_buffer,
    create_infinite_replay_buffer,
)
from d3rl.dataset.replay_buffer_base import ReplayBufferBase
from d3rl.dataset.slicers import (
    BasicTrajectorySlicer,
    FrameStackTrajectorySlicer,
    TrajectorySlicerProtocol,
    batch_pad_array,
    batch_pad_observations,
)
from d3rl.dataset.trajectory_data import TrajectoryData
from d3rl.dataset.transition_data import TransformationResultedToDifferentShapeError, TransitionData
from d3rl.dataset.writers import (
    BasicWriterPreprocess,
    LastFrameWriterPreprocess,
    WriterPreprocessProtocol,
)

__all__ = [
    "BasicTrajectorySlicer",
    "BasicTransitionPicker",
    "BasicWriterPreprocess",
    "BufferProtocol",
    "DatasetInfo",
    "EnvSpec",
    "Episode",
    "EpisodeBase",
    "EpisodeGenerator",
    "FIFOBuffer",
    "FrameStackTrajectorySlicer",
    "FrameStackTransitionPicker",
    "InfiniteBuffer",
    "LastFrameWriterPreprocess",
    "MDPDataset",
    "MixedReplayBuffer",
    "MultiStepTransitionPicker",
    "PartialTrajectory",
    "ReplayBuffer",
    "ReplayBufferBase",
    "Signature",
    "SparseRewardTransitionPicker",
    "TrajectoryData",
    "TrajectoryMiniBatch",
    "TrajectorySlicerProtocol",
    "TransformationResultedToDifferentShapeError",
    "Transition",
    "TransitionData",
    "TransitionMiniBatch",
    "TransitionPickerProtocol",
    "WriterPreprocessProtocol",
    "batch_pad_array",
    "batch_pad_observations",
    "create_fifo_replay_buffer",
    "create_infinite_replay_buffer",
    "dump",
    "load",
    "load_v1",
]
