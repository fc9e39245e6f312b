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
from d3rl.engine.averaging import Average, Tally
from d3rl.engine.batches import TorchChunks
from d3rl.functional import Velocity, flow_matching_errors, follow_flow
from d3rl.models import CameraEncoderFactory, EncoderFactory
from d3rl.models.encoders import WIDTHS
from d3rl.models.torch.encoders import repeat_rows
from d3rl.models.torch.flows import Components, ModulatedField, Trend, VelocityField
from d3rl.optimizers import OptimizerFactory
from d3rl.types import Shape, TorchObservation

_ROWS_FOR_THE_TREND = 4096
_FIELDS = {"film": ModulatedField, "mlp": VelocityField}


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
        network: ``"film"``, the default, has residual blocks, which are scaled and shifted by the
            encoder's features and by the states' principal components. ``"mlp"`` is a plain MLP of
            the features. It is faster, but generalises worse from few episodes.
        tau: The policy acts with a running average of the weights, which each update moves by this
            fraction. By default it is 50 divided by the run's length.
        fresh_noise: The share of the remaining noise's variance that is drawn anew after each step
            of the flow. 0 follows the flow exactly, and 1 favours the likeliest chunks.
        noise_draws: The number of draws of z and t for each row of a batch, which share one pass
            through the encoder. By default it is 256 divided by ``batch_size``, and at most 8.
    """

    learning_rate: NonNegative = 3e-4
    optim_factory: OptimizerFactory = adam()
    encoder_factory: EncoderFactory = field(default_factory=CameraEncoderFactory)
    hidden_units: Annotated[Sequence[int], WIDTHS] = field(default_factory=lambda: [512] * 3)
    flow_steps: Multiple = 10
    detrend: bool = True
    network: Annotated[str, one_of(*_FIELDS)] = defaults.replacing("mlp", by="film")
    tau: Fraction = defaults.averaging_rate()
    fresh_noise: Fraction = 0.0
    noise_draws: Multiple = defaults.noise_draws()

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "FlowBC":
        return FlowBC(self, device, enable_ddp)


class FlowBCImpl(ChunkLearner[FlowBCConfig]):
    """FlowBC's encoder, velocity field and trend. H is the history size."""

    def build(self, make: Builder) -> Plan:
        c = self.config
        encoder, width = make.encoder(c.encoder_factory)
        self.encoder, self.components = encoder.to(self.device), None
        size, conditions = c.chunk_size * self.action_size, c.history_size * width
        inputs = c.history_size * state_size(self.observation_shape)
        if c.network == "film" and inputs:
            self.components = Components(inputs).to(self.device)
            conditions += self.components.size
        self.flow = _FIELDS[c.network](conditions, size, c.hidden_units).to(self.device)
        self.targ_encoder, self.targ_flow = make.target(self.encoder), make.target(self.flow)
        self.trend, self.tally = Trend(inputs, size).to(self.device), Tally().to(self.device)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.encoder, self.flow)
        return [
            Minimize(self.loss, self.optim),
            Average(
                (self.targ_encoder, self.targ_flow), (self.encoder, self.flow), c.tau, self.tally
            ),
        ]

    def conditions(self, encoder: nn.Module, histories: TorchObservation) -> Tensor:
        """Return what the flow is told of ``histories`` (B, H, ...), as (B, F).

        That is each observation's features, and any principal components of the states.
        """
        each: Tensor = encoder(trees.apply(lambda part: part.flatten(0, 1), histories))
        features = torch.unflatten(each, 0, (-1, self.config.history_size)).flatten(1)
        if self.components is None:
            return features
        return torch.cat([features, self.components(states(histories))], dim=1)

    def loss(self, b: TorchChunks) -> Loss:
        """Return the flow matching error, in which the steps after an episode's end count as 0."""
        given, draws = self.conditions(self.encoder, b.observations), self.config.noise_draws
        velocity: Velocity = partial(self.flow, repeat_rows(given, draws))
        residuals = self.trend.remove(states(b.observations), b.actions.flatten(1))
        errors = flow_matching_errors(velocity, repeat_rows(residuals, draws))
        masks = repeat_rows(b.masks, draws)[..., None]
        return Loss((masks * errors.view(len(masks), -1, self.action_size)).mean())

    def inner_predict_chunk(self, histories: TorchObservation) -> Tensor:
        """Return chunks (B, chunk_size, A), sampled by following the flow from new noise."""
        c, given = self.config, self.conditions(self.targ_encoder, histories)
        noise = torch.randn((given.shape[0], c.chunk_size * self.action_size), device=given.device)
        residuals = follow_flow(partial(self.targ_flow, given), noise, c.flow_steps, c.fresh_noise)
        chunk = self.trend.restore(states(histories), residuals)
        return torch.unflatten(chunk.clamp(-1.0, 1.0), 1, (c.chunk_size, self.action_size))

    def fit_linear_parts(self, x: Tensor, chunks: Tensor, distinct: int) -> None:
        """Fit the components and the trend to states (N, H * S) and their chunks (N, L * A)."""
        if self.components is not None:
            self.components.fit(x)
        if not self.config.detrend:
            return
        # Earlier observations would make the trend extrapolate the motion. A policy that starts
        # from that copies its own last steps, and heeds the scene less.
        is_latest = torch.arange(length := self.config.history_size, device=x.device) == length - 1
        flags = trees.map_shape(
            lambda shape: is_latest.view(1, -1, *[1] * len(shape)).expand(-1, -1, *shape),
            self.observation_shape,
        )
        self.trend.fit(x, chunks, states(flags)[0], distinct)

    def take_state(self, saved: dict[str, Any], config: object) -> None:
        """A file without averaged weights gets its latest ones in their place."""
        modules = saved["modules"]
        latest = {f"targ_{name}": modules[name] for name in modules.keys() & {"encoder", "flow"}}
        latest["tally"] = Tally().state_dict()
        super().take_state(saved | {"modules": latest | modules}, config)


class FlowBC(ChunkedAlgoBase[FlowBCImpl, FlowBCConfig]):
    """Behaviour cloning by flow matching; see ``FlowBCConfig``."""

    learner_class, structural_setting = FlowBCImpl, "network"

    def inner_create_impl(self, observation_shape: Shape, action_size: int) -> None:
        if isinstance(self._config.network, Auto):  # the networks cannot wait for fit to choose
            self.model_settings.choose(network="film")
        super().inner_create_impl(observation_shape, action_size)

    def build_with_dataset(self, dataset: ReplayBufferBase) -> None:
        """Build new networks, fit the scalers, and then fit the trend to the scaled data."""
        super().build_with_dataset(dataset)
        if dataset.transition_count:
            self.fit_open_scalers(dataset)
            self._fit_linear_parts(dataset)

    def prepare_offline(self, dataset: ReplayBufferBase) -> None:
        super().prepare_offline(dataset)
        self._fit_linear_parts(dataset)

    def _fit_linear_parts(self, dataset: ReplayBufferBase) -> None:
        if self.model_settings.has_learned:
            return  # a trained flow is only right for those that it was trained with
        interface = replace(self.data_interface, vision=None)  # they ignore the images
        with RandomStreams(self._device, seed=0).use("trend"):
            count = math.ceil(_ROWS_FOR_THE_TREND / self.batch_size)
            batches: Any = (interface.tensors(self.sample_batch(dataset)) for _ in range(count))
            pairs = [(states(b.observations), b.actions.flatten(1)) for b in batches]
            x, chunks = map(torch.cat, zip(*pairs, strict=True))
            self.built_learner.fit_linear_parts(x, chunks, min(len(x), dataset.transition_count))


def states(histories: TorchObservation) -> Tensor:
    """Return all parts of ``histories`` except the images, flattened and joined as (B, H * S)."""
    parts = trees.leaves(histories)
    return torch.cat([part.flatten(1)[:, : 0 if part.dim() >= 5 else None] for part in parts], 1)


def state_size(shape: Shape) -> int:
    """Return S, the number of values in an observation of ``shape`` outside its images."""
    return sum(math.prod(part) for part in trees.flatten_shape(shape)[0] if len(part) < 3)
