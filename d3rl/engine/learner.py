"""The base of everything that the engine trains: networks, and a plan for updating them."""

from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any, ClassVar, Generic, TypeVar

from torch import nn

from d3rl.core.auto import Auto
from d3rl.core.overrides import is_built_in_method, is_stock
from d3rl.core.randomness import RandomStreams
from d3rl.engine.block import Block
from d3rl.engine.feed import Batches
from d3rl.engine.impl import ImplBase
from d3rl.engine.modules import Modules, Stateful
from d3rl.engine.plan import Plan
from d3rl.engine.plan_checks import check_plan
from d3rl.engine.readings import Metrics, Unread
from d3rl.engine.runner import Runner, Shortcuts
from d3rl.models.builder import NetworkBuilder
from d3rl.optimizers import OptimizerFactory, OptimizerWrapper
from d3rl.types import Shape

Config = TypeVar("Config")


@dataclass(frozen=True)
class Builder(NetworkBuilder):
    """Makes networks and optimisers for the learner's shapes, on its device."""

    def optimizer(
        self, factory: OptimizerFactory, lr: float, *networks: nn.Module
    ) -> OptimizerWrapper:
        """Return one optimiser for all parameters of ``networks``."""
        if not all(isinstance(network, nn.Module) for network in networks):
            raise TypeError("make.optimizer takes the networks themselves, not their parameters.")
        modules = [named for network in networks for named in network.named_modules()]
        optimizer = factory.create(modules, float(lr), False)
        if isinstance(lr, Auto):
            optimizer.undecided_rate = lr
        return optimizer


class _FoundModules(Modules):
    def __init__(self, owner: Any) -> None:
        parts = vars(owner).items()
        vars(self).update({k: v for k, v in parts if isinstance(v, Stateful)})


class BaseLearner(ImplBase, ABC, Generic[Config]):
    """Networks, and a plan that the engine runs on them, eagerly or compiled.

    ``build`` sets networks and optimisers as attributes, which makes them part of the saved
    state. The target network of ``x`` must be called ``targ_x``.

    A loss must be a pure function of the batch and the weights. It steps no optimiser, changes no
    attribute, calls no ``item()``, and draws its noise with ``torch.randn`` or ``torch.rand``.
    Work that breaks these rules belongs in ``before_update`` or ``after_update``.

    Attributes:
        needs_rewards: Whether it refuses data without rewards. Imitation sets it to false.
        needs_next_masks: Whether its losses read the action masks of the next states.
        stacks_critics: Whether ``build_actor_critic`` joins the critics into one network. That
            pays for large ensembles, and gains nothing for two critics.
        widest_values: The span of returns that suits its defaults, which sets the reward unit.
    """

    needs_rewards: ClassVar[bool] = True
    needs_next_masks: ClassVar[bool] = True
    stacks_critics: ClassVar[bool] = False
    widest_values: ClassVar[float] = 100

    def __init__(
        self, config: Config, observation_shape: Shape, action_size: int, device: str
    ) -> None:
        super().__init__(observation_shape, action_size, Modules(), device)
        self.config = config
        plan = self.build(Builder(observation_shape, action_size, device))
        check_plan(plan, self)
        self._modules = _FoundModules(self)
        self.runner = Runner(plan, self.all_layers, config, self)
        self.runner.request_compilation(bool(getattr(config, "compile_graph", False)))

    @abstractmethod
    def build(self, make: Builder) -> Plan:
        """Make the networks and optimisers, and return the phases of one update, in order."""

    def build_actor_critic(self, make: Builder, *actors: nn.Module, discrete: bool = False) -> None:
        """Make the critics, their targets and both optimisers from the config's usual fields."""
        c: Any = self.config
        critics = make.stacked_critics if self.stacks_critics else make.critics
        self.q_funcs = critics(c.critic_encoder_factory, c.q_func_factory, c.n_critics, discrete)
        self.targ_q_funcs = make.target(self.q_funcs)
        self.actor_optim = make.optimizer(c.actor_optim_factory, c.actor_learning_rate, *actors)
        self.critic_optim = make.optimizer(
            c.critic_optim_factory, c.critic_learning_rate, self.q_funcs
        )

    def before_update(self, batch: Any, grad_step: int) -> Any:
        """Return the batch that the losses get. This is ordinary Python, and is never compiled."""
        return batch

    def after_update(self, batch: Any, grad_step: int) -> Metrics:
        """Run after the plan, like ``before_update``, and return further metrics."""
        return {}

    def launch(self, batch: Any, grad_step: int, shortcuts: Shortcuts | None = None) -> Unread:
        """Make one update, and return its metrics without waiting for the device."""
        batch = self.before_update(batch, grad_step)
        if self.has_hooks:  # they may have asked for a prediction
            self.set_training(True)
        metrics = self.runner.launch(batch, grad_step, shortcuts)
        metrics.known.update(self.after_update(batch, grad_step))
        return metrics

    def block(
        self, batches: Batches, grad_step: int, streams: RandomStreams, shortcuts: Shortcuts | None
    ) -> Block | None:
        """Prepare some updates as a block, unless other code has to run between them."""
        if shortcuts is None or self.runner.ranks.size > 1:
            return None
        if not is_stock(self, BaseLearner, "before_update", "after_update"):  # type: ignore[type-abstract]
            return None
        return self.runner.block(batches, grad_step, streams, shortcuts)

    def inner_update(self, batch: Any, grad_step: int) -> Metrics:
        return self.launch(batch, grad_step).read()

    def shortcuts(self) -> Shortcuts | None:
        """Return a cache for consecutive updates, or ``None`` if they may change a setting."""
        return {} if self.runner.compiled and not self.has_hooks and self.runner.is_pure() else None

    @property
    def has_hooks(self) -> bool:
        """Whether ``before_update`` or ``after_update`` is a user's own."""
        return not all(map(is_built_in_method, (self.before_update, self.after_update)))


def is_compiled(impl: ImplBase) -> bool:
    """Whether the updates of ``impl`` are compiled. A user's own ``inner_update`` never is."""
    return isinstance(impl, BaseLearner) and impl.runner.compiled
