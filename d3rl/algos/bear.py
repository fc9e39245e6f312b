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
from d3rl.core.rules import (
    Finite,
    Fraction,
    Index,
    Multiple,
    NonNegative,
    Positive,
    one_of,
)
from d3rl.engine import Batch, Builder, Clamp, Loss, Minimize, Plan, once_per_update
from d3rl.functional import best_of, mmd, soft_value
from d3rl.models import EncoderFactory, QFunctionFactory
from d3rl.optimizers import OptimizerFactory
from d3rl.types import TorchObservation

_LOG_ALPHA_RANGE = (-5.0, 10.0)


@dataclass
class BEARConfig(DecoderSetting, type_name="bear"):
    """Settings of BEAR, which keeps the actor within the support of the logged actions.

    A VAE learns the distribution of the logged actions. The actor maximises Q as in SAC, subject to
    a bound on the maximum mean discrepancy (MMD) between its samples and the VAE's. A learned
    Lagrange multiplier, alpha, enforces the bound.

    Args:
        alpha_learning_rate: The learning rate of the multiplier. 0 keeps it at ``initial_alpha``.
        initial_temperature: By default it is 0, which leaves out SAC's entropy terms, as the paper
            does. Those terms work against the constraint, so the temperature would grow without
            bound.
        alpha_threshold: The bound on the MMD.
        lam: The TD target uses lam * min Q' + (1 - lam) * max Q' over the target critics.
        n_action_samples: ``predict`` takes the best of this many sampled actions, so it is random.
        n_target_samples: The TD target takes the best of this many sampled actions.
        n_mmd_action_samples: The MMD compares this many actions of the policy with as many of the
            VAE.
        mmd_kernel: The MMD's kernel, ``"laplacian"`` or ``"gaussian"``.
        mmd_sigma: The width of the kernel.
        vae_kl_weight: The weight of the KL term in the VAE's loss.
        warmup_steps: The number of updates at the start in which the actor only minimises the MMD.
            By default it is 4% of the run, and at most 40,000.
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
    n_critics: Multiple = 2
    initial_temperature: NonNegative = defaults.replacing(1.0, by=0.0)
    initial_alpha: Positive = 1.0
    alpha_threshold: Finite = 0.05
    lam: Fraction = 0.75
    n_action_samples: Multiple = 100
    n_target_samples: Multiple = 10
    n_mmd_action_samples: Multiple = 4
    mmd_kernel: Annotated[str, one_of("laplacian", "gaussian")] = "laplacian"
    mmd_sigma: Positive = 20.0
    vae_kl_weight: NonNegative = 0.5
    warmup_steps: Index = defaults.warm_up(40000, share=0.04)

    def create(self, device: DeviceArg = False, enable_ddp: bool = False) -> "BEAR":
        return BEAR(self, device, enable_ddp)


class BEARImpl(SACImpl[BEARConfig], WithVAE[BEARConfig]):
    """SAC's learner, extended by the VAE and the multiplier of the MMD constraint."""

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
        """Return the mean MMD minus its threshold. Actions are compared before the final tanh."""
        c, count = self.config, self.config.n_mmd_action_samples
        with torch.no_grad():
            latents = self.prior(count, len(b.actions)).transpose(0, 1)
            logged = self.decode(b.observations, latents, squash=False)
        ours = self.policy_now(b).unsquashed(count)
        return mmd(ours, logged, c.mmd_kernel, c.mmd_sigma).mean() - c.alpha_threshold

    @once_per_update  # so the actor's loss uses alpha from before alpha's own step
    def penalty(self, b: Batch) -> Tensor:
        """Return alpha times the excess MMD. The gradient reaches the policy, and not alpha."""
        return (self.log_alpha.value.detach() * self.excess(b)).mean()

    @torch.no_grad()
    def next_value(self, b: Batch) -> Tensor:
        """Return the soft target value (B, K) of the best of the actions sampled in s'."""
        c = self.config
        actions, log_probs = self.policy_next(b).sample_many(c.n_target_samples)
        each = self.next_q(b, actions).blend(c.lam)
        each = each.unflatten(0, (-1, c.n_target_samples))
        return best_of(soft_value(each, log_probs, self.temperature), each)

    def imitator_loss(self, b: Batch) -> Loss:
        return self.vae_error(b, self.config.vae_kl_weight)

    def warmup_loss(self, b: Batch) -> Loss:
        """Return the actor's loss during the warm-up, which is the MMD penalty alone."""
        return Loss(self.penalty(b))

    def alpha_loss(self, b: Batch) -> Loss:
        """Raise alpha while the MMD is above its threshold, and lower it otherwise."""
        loss = -(self.log_alpha.value * self.excess(b).detach()).mean()
        return Loss(loss, mmd_loss=self.penalty(b))

    def actor_loss(self, b: Batch) -> Loss:
        """Return SAC's actor loss plus the MMD penalty."""
        soft = super().actor_loss(b)
        return Loss(soft.value + self.penalty(b), **soft.metrics, alpha=self.log_alpha.value)

    def inner_predict_best_action(self, x: TorchObservation) -> Tensor:
        actions = self.policy(x).candidates(self.config.n_action_samples)
        return best_of(actions, self.q_funcs.first(x, actions))


class BEAR(QLearningAlgoBase[BEARImpl, BEARConfig]):
    """Bootstrapping Error Accumulation Reduction; see ``BEARConfig``."""

    learner_class, action_type = BEARImpl, ActionSpace.CONTINUOUS
