"""An optimiser together with its gradient clipping and its schedule."""

import copy
from collections.abc import Mapping, Sequence
from typing import Any

from torch import nn
from torch.optim import Adam, AdamW, Optimizer
from torch.optim.lr_scheduler import LRScheduler

from d3rl.core.auto import Auto
from d3rl.core.ranks import Ranks
from d3rl.optimizers import direct

# These options depend on the machine, so loading a saved state does not change them.
_KERNEL_CHOICES = ("fused", "foreach", "capturable")
_SWITCHES = ("amsgrad", "centered", "momentum")  # each adds a moment to the state
_MOMENTS = {"exp_avg", "exp_avg_sq", "max_exp_avg_sq"}


class OptimizerWrapper:
    """A ``torch.optim`` optimiser with its gradient clipping and its learning-rate schedule.

    ``step`` clips the joint norm of the gradients of ``params``, updates the parameters, and
    advances the schedule.

    As in d3rlpy, ``zero_grad`` fills the gradients with zeros, or drops them if ``compiled``.
    """

    ranks = Ranks()  # in a data-parallel run, the gradients are averaged over these ranks
    undecided_rate: Auto | None = None  # the learning-rate setting, until fit chooses its value

    def __init__(
        self,
        params: Sequence[nn.Parameter],
        optim: Optimizer,
        compiled: bool,
        clip_grad_norm: float | None = None,
        lr_scheduler: LRScheduler | None = None,
    ) -> None:
        self.params, self._optim = list(params), optim
        self._compiled = compiled
        self._clip_grad_norm, self.lr_scheduler = clip_grad_norm, lr_scheduler

    @property
    def optim(self) -> Optimizer:
        return self._optim

    def zero_grad(self) -> None:
        self._optim.zero_grad(set_to_none=self._compiled)

    def step(self) -> None:
        self.finish_gradients()
        if not direct.step(self._optim):
            self._optim.step()
        self.tick()

    def state_dict(self) -> dict[str, Any]:
        schedule = self.lr_scheduler.state_dict() if self.lr_scheduler else None
        return {"optim": direct.method(self._optim, "state_dict")(), "lr_scheduler": schedule}

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        _load(self._optim, state_dict["optim"])
        if self.lr_scheduler and state_dict["lr_scheduler"]:
            self.lr_scheduler.load_state_dict(copy.deepcopy(state_dict["lr_scheduler"]))

    def take_up_chosen_rate(self, config: object) -> None:
        """Switch to the learning rate in ``config``, if it was chosen after this was created."""
        default = self.undecided_rate
        if default is None or isinstance(chosen := getattr(config, default.name), Auto):
            return
        self.undecided_rate = None
        for number, group in enumerate(self._optim.param_groups):
            if group.get("initial_lr", group["lr"]) == default.fallback:  # else it was set by hand
                group["lr"] = chosen * (group["lr"] / default.fallback)
                if self.lr_scheduler:
                    group["initial_lr"] = self.lr_scheduler.base_lrs[number] = chosen

    def finish_gradients(self) -> None:
        """Average the gradients over the ranks, and clip them."""
        if self.ranks.size > 1:
            self.ranks.average([p.grad for p in self.params if p.grad is not None])
        if self._clip_grad_norm:
            nn.utils.clip_grad_norm_(self.params, self._clip_grad_norm)

    def tick(self) -> None:
        """Advance the learning rate schedule by one step."""
        if self.lr_scheduler:
            # The update may have bypassed ``optim.step``, of which the scheduler would warn.
            vars(self._optim)["_opt_called"] = True
            self.lr_scheduler.step()


def copy_optimizer_state(source: Optimizer, target: Optimizer) -> None:
    """Copy the moments from ``source`` to ``target``, which keeps its own settings.

    Either optimiser may have more parameters after those that the two have in common.
    """
    problem = "The optimisers differ in kind, or in the networks that they train."
    if _kind(source) != _kind(target):
        raise ValueError(problem)
    state: dict[str, Any] = target.state_dict() | {"state": {}}
    groups = zip(source.param_groups, target.param_groups, state["param_groups"], strict=True)
    for theirs, ours, numbered in groups:
        for a, b, number in zip(theirs["params"], ours["params"], numbered["params"], strict=False):
            if a.shape != b.shape:
                raise ValueError(problem)
            if source.state.get(a):
                state["state"][number] = source.state[a]
    _load(target, state)


def _kind(optim: Optimizer) -> tuple[object, ...]:
    """Return a value that is equal for two optimisers if they keep the same moments."""
    switches = [[bool(group.get(name)) for name in _SWITCHES] for group in optim.param_groups]
    return Adam if isinstance(optim, (Adam, AdamW)) else type(optim), switches


def check_optimizer_state(optim: Optimizer, state: Mapping[str, Any]) -> None:
    """Raise ``ValueError`` if the saved ``state`` does not fit ``optim``.

    torch would load moments of the wrong shape, and its fused kernels do not check them.
    """
    problem = f"The saved optimiser is not a {type(optim).__name__} of these networks."
    groups = state["param_groups"]
    if [len(g["params"]) for g in groups] != [len(g["params"]) for g in optim.param_groups]:
        raise ValueError(problem)
    for saved, ours in zip(groups, optim.param_groups, strict=True):
        if not ours.keys() & {"betas", "momentum"} <= saved.keys():
            raise ValueError(problem)
        for number, parameter in zip(saved["params"], ours["params"], strict=True):
            moments = state["state"].get(number, {})
            if any(moments[name].shape != parameter.shape for name in _MOMENTS & moments.keys()):
                raise ValueError(problem)


def _load(optim: Optimizer, state_dict: dict[str, Any]) -> None:
    check_optimizer_state(optim, state_dict)
    state = copy.deepcopy(state_dict)  # torch would share the tensors with their owner
    for saved, ours in zip(state["param_groups"], optim.param_groups, strict=True):
        saved.update({name: ours[name] for name in _KERNEL_CHOICES if name in ours})
    direct.method(optim, "load_state_dict")(state)
