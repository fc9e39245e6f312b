"""Decision Transformer (Chen et al., 2021) for discrete actions."""

import math
from dataclasses import dataclass

from d3rl.agent import DeviceArg
from d3rl.agent.transformer.base import TransformerAlgoBase
from d3rl.agent.transformer.impl import TransformerLearner, Windows
from d3rl.algos.transformer.decision_transformer import DecisionTransformerSettings
from d3rl.constants import ActionSpace, PositionEncodingType
from d3rl.core.auto import auto
from d3rl.core.rules import (
    Index,
    Multiple,
    NonNegative,
    Size,
)
from d3rl.engine import Builder, Loss, Minimize, Plan
from d3rl.functional import forbid, masked_mean
from d3rl.models.torch.layers import Activation
from d3rl.models.torch.transformers import Counter

_LOWEST_SHARE_OF_RATE = 0.1
_SHORTEST_SCHEDULE = 100  # updates


def _tokens_in_run(n_updates: int, config: DecisionTransformerSettings) -> int | None:
    """Return the most logged steps that a run can see, which is the default ``final_tokens``."""
    per_update = config.batch_size * config.context_size
    return max(n_updates, _SHORTEST_SCHEDULE) * per_update if n_updates else None


@dataclass
class DiscreteDecisionTransformerConfig(
    DecisionTransformerSettings, type_name="discrete_decision_transformer"
):
    """Settings of the Decision Transformer that classifies discrete actions.

    The learning rate follows a schedule over the number of tokens seen, where a token is one logged
    step. ``DecisionTransformerConfig`` describes the other settings.

    Args:
        embed_activation_type: The activation applied to the embeddings before their positions are
            added.
        warmup_tokens: The learning rate rises linearly until this many tokens have been seen.
        final_tokens: After the warm-up the rate falls along a cosine, and is a tenth of
            ``learning_rate`` at this many tokens. Beyond that, the cosine rises again. By default
            it is the most tokens that the run can see.
    """

    batch_size: Size = 128
    learning_rate: NonNegative = 6e-4
    num_heads: Multiple = 8
    num_layers: Multiple = 6
    activation_type: Activation = "gelu"
    embed_activation_type: Activation = "tanh"
    position_encoding_type: PositionEncodingType = PositionEncodingType.GLOBAL
    warmup_tokens: Index = 10240
    final_tokens: Index = auto(30000000, _tokens_in_run)

    def create(
        self, device: DeviceArg = False, enable_ddp: bool = False
    ) -> "DiscreteDecisionTransformer":
        return DiscreteDecisionTransformer(self, device, enable_ddp)


class DiscreteDecisionTransformerImpl(TransformerLearner[DiscreteDecisionTransformerConfig]):
    """The transformer, its loss and its learning rate schedule."""

    needs_rewards = False
    obeys_masks = True

    def build(self, make: Builder) -> Plan:
        c = self.config
        self.transformer = make.transformer(c.encoder_factory, self.architecture, discrete=True)
        self.optim = make.optimizer(c.optim_factory, c.learning_rate, self.transformer)
        self.tokens = Counter().to(self.device)
        return [Minimize(self.loss, self.optim)]

    def loss(self, w: Windows) -> Loss:
        """Return the mean cross-entropy of the logged actions, over the steps that are real."""
        log_probs = forbid(self.outputs(w), w.action_masks).log_softmax(2)
        return Loss(-masked_mean(log_probs.gather(2, w.actions.long())[..., 0], w.masks))

    def after_update(self, batch: Windows, grad_step: int) -> dict[str, float]:
        """Count the tokens that all processes have seen, and set the next learning rate."""
        tokens = sum(self.runner.ranks.gather(int(batch.masks.sum())))
        rate = self.config.learning_rate * self.share_of_rate(self.tokens.add(tokens))
        for group in self.optim.optim.param_groups:
            group["lr"] = rate
        return {"learning_rate": rate}

    def share_of_rate(self, tokens: int) -> float:
        """Return the factor on ``learning_rate`` after ``tokens`` have been seen."""
        c = self.config
        if tokens < c.warmup_tokens:
            return tokens / c.warmup_tokens
        progress = (tokens - c.warmup_tokens) / max(1, c.final_tokens - c.warmup_tokens)
        return max(_LOWEST_SHARE_OF_RATE, (1 + math.cos(math.pi * progress)) / 2)


class DiscreteDecisionTransformer(
    TransformerAlgoBase[DiscreteDecisionTransformerImpl, DiscreteDecisionTransformerConfig]
):
    """Decision Transformer for discrete actions; see ``DiscreteDecisionTransformerConfig``."""

    learner_class, action_type = DiscreteDecisionTransformerImpl, ActionSpace.DISCRETE
