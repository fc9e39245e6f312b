"""Behaviour cloning by flow matching (Lipman et al., 2023) over chunks of actions."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Annotated, Any

import torch
from torch import Tensor, nn

from d3rl.agent import DeviceArg
from d3rl.agent.chunked.base import ChunkedAlgoBase, ChunkedConfig, ChunkLearner
from d3rl.algos import defaults
from d3rl.algos.settings import adam
from d3rl.core import trees
from d3rl.core.auto import Auto
from d3rl.core.randomness import RandomStreams
from d3rl.core.rules import Fraction, Multiple, NonNegative, one_of
from d3rl.dataset import ReplayBufferBase
from d3rl.engine import Builder, Loss, Minimize, Plan
from d3rl.engine.batches import TorchChunks
from d3rl.engine.plan import Average
from d3rl.functional import Velocity, flow_matching_errors, follow_flow
from d3rl.models import CameraEncoderFactory, EncoderFactory
from d3rl.models.encoders import WIDTHS
from d3rl.models.torch.flows import Trend, VelocityField
from d3rl.optimizers import OptimizerFactory
from d3rl.types import Shape, TorchObservation

_ROWS_FOR_THE_TREND = 4096


@dataclass
class FlowBCConfig(ChunkedConfig, type_name="flow_bc"):
    """Settings of FlowBC, which clones chunks of consecutive actions with a generative model.

    It learns a velocity field v(s, x, t) that carries Gaussian noise z to the logged chunk a, by
    minimising E[(v(s, (1 - t) z + t a, t) - (a - z))^2]. Where the demonstrations go two ways, the
    policy samples one of them. A regression would take their average.

    Args:
        encoder_factory: The encoder that is applied to each observation of the history.
        hidden_units: The widths of the velocity field's blocks or layers.
        flow_steps: The number of Euler steps from noise to a chunk.
        detrend: Whether the flow learns the standardised residual of a linear regression of the
            chunk on the latest observation without its images. ``fit`` or ``build_with_dataset``
            fits that regression, the trend, once.
        network: ``"residual"``, which is the default, or a plain ``"mlp"``.
        tau: The policy acts with a running average of the weights, which each update moves by this
            fraction. By default it is 50 divided by the run's length.
    """

    learning_rate: NonNegative = 3e-4
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = field(default_factory=CameraEncoderFactory)
    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [512] * 3)
    flow_steps: Multiple = 10
    detrend: bool = True
    network: Annotated[str, one_of("residual", "mlp")] = defaults.replacing("mlp", by="residual")
    tau: Fraction = defaults.averaging_rate()

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "FlowBC":
        return FlowBC(self, device, enable_ddp)


class FlowBCImpl(ChunkLearner[FlowBCConfig]):
    """FlowBC's encoder, velocity field and trend. H is the history size."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        encoder, width = make.encoder(c.encoder_factory)
        self.encoder = encoder.to(self.device)
        size = c.chunk_size * self.action_size
        residual = c.network == "residual"
        self.flow = VelocityField(c.history_size * width, size, c.hidden_units, residual).to(
            self.device
        )
        self.targ_encoder, self.targ_flow = make.target(self.encoder), make.target(self.flow)
        inputs = c.history_size * state_size(self.observation_shape)
        self.trend = Trend(inputs, size).to(self.device)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.encoder, self.flow)
        return [
            Minimize(self.loss, self.optim),
            Average(self.targ_encoder, self.encoder, c.tau),
            Average(self.targ_flow, self.flow, c.tau),
        ]

    def take_state(self, saved: dict[str, Any], config: object) -> None:
        """A file without averaged weights gets its latest ones in their place."""
        modules = saved["modules"]
        latest = {f"targ_{name}": modules[name] for name in modules.keys() & {"encoder", "flow"}}
        super().take_state(saved | {"modules": latest | modules}, config)

    def features(self, encoder: nn.Module, histories: TorchObservation) -> Tensor:
        """Encode each observation of ``histories`` (B, H, ...), and join them as (B, H * F)."""
        each: Tensor = encoder(trees.apply(lambda part: part.flatten(0, 1), histories))
        return torch.unflatten(each, 0, (-1, self.config.history_size)).flatten(1)

    def loss(self, b: TorchChunks) -> Loss:
        """Return the flow matching error, in which the steps after an episode's end count as 0."""
        velocity: Velocity = partial(self.flow, self.features(self.encoder, b.observations))
        residuals = self.trend.remove(states(b.observations), b.actions.flatten(1))
        errors = flow_matching_errors(velocity, residuals).view_as(b.actions)
        return Loss((b.masks[..., None] * errors).mean())

    def inner_predict_chunk(self, histories: TorchObservation) -> Tensor:
        """Return chunks (B, chunk_size, A), sampled by following the flow from new noise."""
        c, features = self.config, self.features(self.targ_encoder, histories)
        size = c.chunk_size * self.action_size
        noise = torch.randn((features.shape[0], size), device=features.device)
        residuals = follow_flow(partial(self.targ_flow, features), noise, c.flow_steps)
        chunk = self.trend.restore(states(histories), residuals)
        return torch.unflatten(chunk.clamp(-1.0, 1.0), 1, (c.chunk_size, self.action_size))


class FlowBC(ChunkedAlgoBase[FlowBCImpl, FlowBCConfig]):
    """Behaviour cloning by flow matching; see ``FlowBCConfig``."""

    learner_class = FlowBCImpl

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        if isinstance(self._config.network, Auto):  # the networks cannot wait for fit to choose
            self.model_settings.choose(network="residual")
        super().inner_create_impl(observation_shape, action_size)

    def load_checkpoint_state(self, saved: dict[str, Any]) -> None:
        """Unless the user has set ``network``, it follows the file, also in a built model."""
        stored = saved.get("config", {}).get("params", {}).get("network", "mlp")
        if "network" in self.model_settings.choices and stored != self._config.network:
            self._discard_networks()
        super().load_checkpoint_state(saved)

    def build_with_dataset(self, dataset: ReplayBufferBase) -> None:
        """Build new networks, fit the scalers, and then fit the trend to the scaled data."""
        super().build_with_dataset(dataset)
        if dataset.transition_count:
            self.fit_open_scalers(dataset)
            self._fit_trend(dataset)

    def prepare_offline(self, dataset: ReplayBufferBase) -> None:
        super().prepare_offline(dataset)
        self._fit_trend(dataset)

    def _fit_trend(self, dataset: ReplayBufferBase) -> None:
        if not self._config.detrend or self.model_settings.has_learned:
            return  # a trained flow is only right for the trend that it was trained with
        interface = replace(self.data_interface, vision=None)  # the trend ignores the images
        with RandomStreams(self._device, seed=0).numpy("trend"):
            count = math.ceil(_ROWS_FOR_THE_TREND / self.batch_size)
            batches: Any = (interface.tensors(self.sample_batch(dataset)) for _ in range(count))
            pairs = [(states(b.observations), b.actions.flatten(1)) for b in batches]
        x, chunks = map(torch.cat, zip(*pairs, strict=True))
        # Earlier observations would make the trend extrapolate the motion. A policy that starts
        # from that copies its own last steps, and heeds the scene less.
        is_latest = torch.arange(length := self._config.history_size) == length - 1
        flags = trees.map_shape(
            lambda shape: is_latest.view(1, -1, *[1] * len(shape)).expand(-1, -1, *shape),
            self.built_learner.observation_shape,
        )
        used = states(flags)[0].to(x.device)
        self.built_learner.trend.fit(x, chunks, used, min(len(x), dataset.transition_count))


def states(histories: TorchObservation) -> Tensor:
    """Return all parts of ``histories`` except the images, flattened and joined as (B, H * S)."""
    parts = trees.leaves(histories)
    return torch.cat([part.flatten(1)[:, : 0 if part.dim() >= 5 else None] for part in parts], 1)


def state_size(shape: Shape) -> int:
    """Return S, the number of values in an observation of ``shape`` outside its images."""
    return sum(math.prod(part) for part in trees.flatten_shape(shape)[0] if len(part) < 3)
