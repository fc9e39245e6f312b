"""Decision Transformer (Chen et al., 2021)."""

from dataclasses import dataclass

from d3rl.agent import DeviceArg
from d3rl.agent.transformer.base import TransformerAlgoBase
from d3rl.agent.transformer.impl import TransformerConfig, TransformerLearner, Windows
from d3rl.algos.settings import adam, default_encoder
from d3rl.constants import ActionSpace, PositionEncodingType
from d3rl.core.rules import (
    Fraction,
    Multiple,
    NonNegative,
    Size,
)
from d3rl.engine import Builder, Loss, Minimize, Plan
from d3rl.models import EncoderFactory
from d3rl.models.torch.layers import Activation
from d3rl.optimizers import OptimizerFactory


@dataclass
class DecisionTransformerSettings(TransformerConfig):
    """The settings that the continuous and the discrete Decision Transformer share."""

    batch_size: Size = 64
    learning_rate: NonNegative = 1e-4
    encoder_factory: EncoderFactory = default_encoder()
    optim_factory: OptimizerFactory = adam()
    num_heads: Multiple = 1
    num_layers: Multiple = 3
    attn_dropout: Fraction = 0.1
    resid_dropout: Fraction = 0.1
    embed_dropout: Fraction = 0.1
    activation_type: Activation = "relu"


@dataclass
class DecisionTransformerConfig(DecisionTransformerSettings, type_name="decision_transformer"):
    """Settings of the Decision Transformer, which imitates actions given a desired return.

    A causal transformer reads a window of (return-to-go, state, action) tokens, and predicts each
    action from the tokens before it. Training minimises the squared error.

    Args:
        encoder_factory: Makes the encoder that embeds the states. Its feature size is the
            transformer's width.
        position_encoding_type: ``SIMPLE`` embeds each step's time in the episode. ``GLOBAL`` adds
            an embedding of the window's last time to an embedding of each place in the window.
    """

    position_encoding_type: PositionEncodingType = PositionEncodingType.SIMPLE

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "DecisionTransformer":
        return DecisionTransformer(self, device, enable_ddp)


class DecisionTransformerImpl(TransformerLearner[DecisionTransformerConfig]):
    """The transformer and its loss."""

    needs_rewards = False

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.transformer = make.transformer(c.encoder_factory, self.architecture)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.transformer)
        return [Minimize(self.loss, self.optim)]

    def loss(self, w: Windows) -> Loss:
        """Return the squared error of the predicted actions, in which padding counts as 0."""
        return Loss((w.masks * (self.outputs(w) - w.actions).square().sum(2)).mean())


class DecisionTransformer(TransformerAlgoBase[DecisionTransformerImpl, DecisionTransformerConfig]):
    """Decision Transformer; see ``DecisionTransformerConfig``."""

    learner_class, action_type = DecisionTransformerImpl, ActionSpace.CONTINUOUS
