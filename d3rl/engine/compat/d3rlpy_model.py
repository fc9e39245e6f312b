"""Models that d3rlpy saved: reading its ``.d3`` file, and fitting its state to d3rl's modules."""

import copy
import io
import pickle
from collections.abc import Mapping
from typing import Any, NoReturn

from torch import nn

from d3rl.core.bounds import parse_json
from d3rl.core.notices import warn
from d3rl.engine import torch_file
from d3rl.engine.modules import Stateful
from d3rl.optimizers import GPTAdamWFactory, OptimizerWrapper
from d3rl.types import PathLike

MAGIC = b"\x80"

# d3rlpy makes no optimiser for a learning rate of 0, and does not save its count of tokens.
_MAY_BE_ABSENT = ("temp_optim", "alpha_optim", "tokens")


class _NamesCode(pickle.UnpicklingError):
    pass


class _PlainUnpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> NoReturn:
        raise _NamesCode(f"{module}.{name}")


def read(content: bytes, path: PathLike) -> dict[str, Any]:
    """Return a file's contents. It is a pickle of one plain dict, so any code in it is refused."""
    try:
        parts = _PlainUnpickler(io.BytesIO(content)).load()
    except _NamesCode as error:
        raise ValueError(
            f"{path} is not a model of d3rlpy's: it is a pickle that refers to {error}. "
            "Nothing in it was run."
        ) from None
    except Exception as error:  # pickle has many ways to fail on random bytes
        raise ValueError(f"{path} is damaged or cut short: {error}") from error
    if not isinstance(parts, dict) or not isinstance(parts.get("torch"), bytes):
        raise ValueError(f"{path} is a pickle, but not a model of d3rlpy's.")
    try:
        params = parse_json(parts["config"])
        saved = {key: params[key] for key in ("observation_shape", "action_size", "config")}
        algorithm, settings = saved["config"]["type"], saved["config"]["params"]
        if algorithm in ("plas", "plas_with_perturbation"):  # the one that its VAE really got
            settings["imitator_optim_factory"] = settings["critic_optim_factory"]
    except (KeyError, TypeError, ValueError) as error:
        raise ValueError(f"{path} is damaged: its config cannot be read ({error!r}).") from error
    return saved | torch_file.read(parts["torch"], path)


def adapt(
    theirs: Mapping[str, Any], ours: Mapping[str, Stateful], config: object
) -> dict[str, Any]:
    """Return d3rlpy's state dicts ``theirs`` in the form that the modules ``ours`` load."""
    state = {name: ours[name].state_dict() for name in _MAY_BE_ABSENT if name in ours}
    for name in ours.keys() & theirs.keys():
        module, saved = ours[name], theirs[name]
        if isinstance(module, nn.Module):
            wanted = module.state_dict()
            saved = copy.copy(saved)  # with torch's record of the layers' versions
            for key in [k for k in saved if k.endswith("_attention._mask") and k not in wanted]:
                del saved[key]
        elif isinstance(module, OptimizerWrapper):
            saved = saved if "optim" in saved else {"optim": saved, "lr_scheduler": None}  # < 2.7
            factory = getattr(config, f"{name.replace('vae', 'imitator')}_factory", None)
            if isinstance(factory, GPTAdamWFactory):
                saved = saved | {"optim": _unsorted(saved["optim"], module, ours, name)}
        state[name] = saved
    return state


def _unsorted(
    saved: dict[str, Any], optimizer: OptimizerWrapper, modules: Mapping[str, Stateful], name: str
) -> dict[str, Any]:
    """Renumber the state of d3rlpy's GPTAdamW, which sorts by name and skips a repeated name."""
    keys: dict[nn.Parameter, str] = {}
    for module in modules.values():
        if isinstance(module, nn.Module):
            keys = {parameter: key for key, parameter in module.named_parameters()} | keys
    groups = []
    for theirs, ours in zip(saved["param_groups"], optimizer.optim.param_groups, strict=False):
        names = [keys[parameter] for parameter in ours["params"]]
        if len(names) != len(theirs["params"]):
            warn(f"d3rlpy's {name} left some parameters untrained, so it starts afresh here.")
            return optimizer.optim.state_dict()
        numbers = dict(zip(sorted(names), theirs["params"], strict=True))
        groups.append(theirs | {"params": [numbers[key] for key in names]})
    return saved | {"param_groups": groups}
