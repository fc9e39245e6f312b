"""Bootstrapping Error Accumulation Reduction (Kumar et al., 2019)."""

from dataclasses import dataclass, replace
from typing import Annotated

import torch
from torch import Tensor

from d3rl.agent import DeviceArg, QLearningAlgoBase
from d3rl.algos import defaults
from d3rl.algos.sac import SACImpl
from d3rl.algos.settings import adam, default_encoder, mean_q
from d3rl.algos.vae import DecoderSetting, WithVAE
from d3rl.constants import ActionSpace
from d3rl.core.rules import Count, Finite, Fraction, Index, NonNegative, Positive, one_of
from d3rl.engine import Batch, Builder, Clamp, Loss, Minimize, Plan, once_per_update
from d3rl.functional import best_of, mmd, soft_value
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation

_LOG_ALPHA_RANGE = (-5.0, 10.0)


@dataclass
class BEARConfig(DecoderSetting, type_name="bear"):
    """SAC whose actor stays within a maximum mean discrepancy (MMD) of a VAE of the data.

    Args:
        alpha_learning_rate: Of the constraint's Lagrange multiplier. 0 fixes it.
        initial_temperature: By default 0, which leaves out SAC's entropy terms, as the paper does.
            They work against the constraint, and the temperature then grows without end.
        alpha_threshold: The MMD that the multiplier aims at.
        lam: The share of the lowest target critic in the backup; the highest has the rest.
        n_action_samples: ``predict`` takes the best of this many samples, so it is random.
        n_target_samples: The backup takes the best of this many.
        n_mmd_action_samples: The MMD compares this many actions from each side.
        mmd_kernel: ``"laplacian"`` or ``"gaussian"``, of the width ``mmd_sigma``.
        warmup_steps: Updates in which the actor only reduces the MMD; by default 4% of the run.
    """

    actor_learning_rate: NonNegative = 1e-4
    critic_learning_rate: NonNegative = 3e-4
    imitator_learning_rate: NonNegative = 3e-4
    temp_learning_rate: NonNegative = 1e-4
    alpha_learning_rate: NonNegative = 1e-3
    actor_optim_factory: OptimizerFactory = adam()
    critic_optim_factory: OptimizerFactory = adam()
    imitator_optim_factory: OptimizerFactory = adam()
    temp_optim_factory: OptimizerFactory = adam()
    alpha_optim_factory: OptimizerFactory = adam()
    actor_encoder_factory: EncoderFactory = default_encoder()
    critic_encoder_factory: EncoderFactory = default_encoder()
    imitator_encoder_factory: EncoderFactory = default_encoder()
    q_func_factory: QFunctionFactory = mean_q()
    tau: Fraction = defaults.sync_rate()
    n_critics: Count = 2
    initial_temperature: NonNegative = defaults.replacing(1.0, by=0.0)
    initial_alpha: Positive = 1.0
    alpha_threshold: Finite = 0.05
    lam: Fraction = 0.75
    n_action_samples: Count = 100
    n_target_samples: Count = 10
    n_mmd_action_samples: Count = 4
    mmd_kernel: Annotated[str, one_of("laplacian", "gaussian")] = "laplacian"
    mmd_sigma: Positive = 20.0
    vae_kl_weight: NonNegative = 0.5
    warmup_steps: Index = defaults.warm_up(40000, share=0.04)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "BEAR":
        return BEAR(self, device, enable_ddp)


class BEARImpl(SACImpl[BEARConfig], WithVAE[BEARConfig]):
    def build(self, make: Builder) -> Plan:
        c = self.config
        critic, temperature, actor, track = super().build(make)
        self.build_vae(make)
        self.log_alpha = make.multiplier(c.initial_alpha)
        self.alpha_optim = make.optimizer(
            c.alpha_optim_factory, c.alpha_learning_rate, self.log_alpha
        )
        multiplier = [
            Minimize(self.alpha_loss, self.alpha_optim),
            Clamp(self.log_alpha, *_LOG_ALPHA_RANGE),
        ]
        return [
            Minimize(self.imitator_loss, self.vae_optim),
            critic,
            Minimize(self.warmup_loss, self.actor_optim, name="actor_loss", stop=c.warmup_steps),
            *(replace(phase, start=c.warmup_steps) for phase in (temperature, *multiplier, actor)),
            track,
        ]

    @once_per_update
    def excess(self, b: Batch) -> Tensor:
        """How far the mean MMD, taken before the tanh, lies above its threshold."""
        c, count = self.config, self.config.n_mmd_action_samples
        with torch.no_grad():
            latents = self.prior(count, len(b.actions)).transpose(0, 1)
            logged = self.decode(b.observations, latents, squash=False)
        ours = self.policy_now(b).unsquashed(count)
        return mmd(ours, logged, c.mmd_kernel, c.mmd_sigma).mean() - c.alpha_threshold

    @once_per_update  # so the actor meets the multiplier as it was before its step
    def penalty(self, b: Batch) -> Tensor:
        return (self.log_alpha.value.detach() * self.excess(b)).mean()

    @torch.no_grad()
    def next_value(self, b: Batch) -> Tensor:
        c = self.config
        actions, log_probs = self.policy_next(b).sample_many(c.n_target_samples)
        each = self.next_q(b, actions).blend(c.lam)
        each = each.unflatten(0, (-1, c.n_target_samples))
        return best_of(soft_value(each, log_probs, self.temperature), each)

    def imitator_loss(self, b: Batch) -> Loss:
        return self.vae_error(b, self.config.vae_kl_weight)

    def warmup_loss(self, b: Batch) -> Loss:
        return Loss(self.penalty(b))

    def alpha_loss(self, b: Batch) -> Loss:
        loss = -(self.log_alpha.value * self.excess(b).detach()).mean()
        return Loss(loss, mmd_loss=self.penalty(b))

    def actor_loss(self, b: Batch) -> Loss:
        soft = super().actor_loss(b)
        return Loss(soft.value + self.penalty(b), **soft.metrics, alpha=self.log_alpha.value)

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions = self.policy(x).candidates(self.config.n_action_samples)
        return best_of(actions, self.q_funcs.first(x, actions))


class BEAR(QLearningAlgoBase[BEARImpl, BEARConfig]):
    """Bootstrapping Error Accumulation Reduction; see ``BEARConfig``."""

    learner_class, action_type = BEARImpl, ActionSpace.CONTINUOUS
