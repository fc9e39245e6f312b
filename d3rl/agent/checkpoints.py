"""A model's whole state as a tree of tensors and JSON values, and the way back into a model."""

from dataclasses import replace
from typing import Any

from d3rl.core.auto import AUTO, Auto


def state_of(algo: Any) -> dict[str, Any]:
    """Return what a file stores of the ``LearnableBase`` ``algo``."""
    state: dict[str, Any] = algo.describe_params() | {
        "has_learned": algo.model_settings.has_learned,
        "modules": algo.checkpointer().state_dict(),
    }
    if algo._vision:
        state["backbone"] = algo._vision.backbone.description
    for part in (algo.engine_state, algo.data_schema, algo.seen_data):
        state |= part.state_dict()
    return state


def load_into(algo: Any, saved: dict[str, Any]) -> None:
    """The inverse of ``state_of``. d3rlpy's files have only a part of those entries."""
    settings = algo.model_settings
    stored = saved["config"]["params"] if "config" in saved else None
    scalers = settings.scaling_for_file(stored)
    algo._suit_networks_to(scalers.get("observation_scaler", algo.observation_scaler))
    if stored is not None:
        _follow_structure(algo, saved)
        settings.choices.choose(**settings.choices.stored_values(stored))
        algo._take_up_choices()
        if algo.impl is None:
            algo.engine_state.streams.seed = 0  # loading draws nothing from the caller
            settings.overwrite(**scalers)  # they decide the width of the networks
            with algo._limited(saved["modules"]):
                algo._build_vision(saved["observation_shape"], saved.get("backbone"))
                algo.create_impl(saved["observation_shape"], saved["action_size"])
    if algo._vision:
        algo._vision.check(saved.get("backbone"), saved["modules"].get("vision", {}))
    algo.built_learner.take_state(saved, algo.config)
    if algo._vision:
        algo._vision.load(saved["modules"])
    settings.overwrite(**scalers)
    settings.has_learned = False
    if saved.get("has_learned", True):
        settings.note_learning()
    algo.seen_data.load_state_dict(saved)
    if "run" in saved:
        algo.data_schema.load_state_dict(saved)
        algo.engine_state.load_state_dict(saved)
    algo._loaded_at = algo.grad_step


def _follow_structure(algo: Any, saved: dict[str, Any]) -> None:
    """Take over the settings that decide which networks ``saved`` has, and drop any other ones."""
    settings, stored = algo.model_settings, saved["config"]
    changes = settings.encoders_for_file(stored["params"]) | _structural_change(algo, stored)
    if changes and algo.impl is not None:
        left_open = {key: AUTO for key in vars(algo.config) if key in settings.choices}
        load_into(replace(algo.config, **left_open).create(), saved)  # a failure loses nothing
        algo._impl = None
    settings.overwrite(**changes)


def _structural_change(algo: Any, stored: dict[str, Any]) -> dict[str, Any]:
    """Return the ``structural_setting`` of the config ``stored``, if d3rl chose another here."""
    config, name = algo.config, algo.structural_setting
    if name is None or stored["type"] != config.get_type():
        return {}
    ours = getattr(config, name)
    theirs = stored["params"].get(name, getattr(type(config), name).fallback)
    if isinstance(ours, Auto) or ours == theirs:
        return {}
    if name not in algo.model_settings.choices:
        raise ValueError(
            f"The file has {name}={theirs!r}, but this model has {ours!r}. Leave it out."
        )
    return {name: theirs}
