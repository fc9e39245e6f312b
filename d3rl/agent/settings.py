"""A model's own copy of its config, in which d3rl fills in what the user has left open."""

import copy
from collections.abc import Iterator
from typing import Any, Generic

from d3rl.agent.config import RAW, SCALERS, Config
from d3rl.core import configs
from d3rl.core.auto import AUTO, Auto, Choices
from d3rl.core.notices import warn
from d3rl.logging import LOG
from d3rl.models import CameraEncoderFactory
from d3rl.preprocessing import Scaler


class Settings(Generic[Config]):
    """Keeps ``config``, a copy of the user's, consistent with the weights that depend on it.

    A later change to the user's config reaches the copy until the networks are built. After that,
    the scalers follow until the model has learned, an open setting follows until it is chosen,
    and ``batch_size`` always follows.

    Attributes:
        has_learned: Whether the weights have been updated, loaded or copied from a trained model.
        is_leader: Whether this is rank 0, or the only process. Other ranks choose no scalers.
    """

    def __init__(self, config: Config, is_leader: bool) -> None:
        self.config, self.is_leader = copy.copy(config), is_leader
        vars(self.config).update({name: _unshared(getattr(config, name)) for name in SCALERS})
        self.choices = Choices(self.config)
        self.is_built = self.has_learned = False
        config._add_follower(self)

    @property
    def may_choose_scalers(self) -> bool:
        """Scalers belong to the weights that were trained through them, so they are chosen once."""
        return self.is_leader and not self.has_learned

    def follow(self, name: str, value: Any) -> None:
        """Take over a change to the user's config, if it can still apply."""
        is_in_time = not self.is_built or (name in SCALERS and not self.has_learned)
        if is_in_time or name in self.choices.undecided or name == "batch_size":
            setattr(self.config, name, _unshared(value))

    def choose(self, **values: Any) -> None:
        """Set and log those of ``values`` that the user has left open."""
        if (chosen := self.choices.choose(**values)) and self.is_leader:
            LOG.info("Chose a default", **{name: _shown(value) for name, value in chosen.items()})

    def choose_for_run(self, n_updates: int) -> None:
        """Decide the settings that have a rule. A run without updates leaves the schedules open."""
        defaults = self.choices.undecided.items()
        values = {name: d.rule(n_updates, self.config) for name, d in defaults if d.rule}
        self.choose(**{name: value for name, value in values.items() if value is not None})

    def choose_no_scalers(self) -> None:
        """Settle the scalers that are still open, so that the networks get raw values."""
        self.choices.choose(**{name: RAW[name] for name in self.choices.undecided.keys() & RAW})

    def note_learning(self) -> None:
        """Record that from now on the weights depend on the scalers as they are."""
        if not self.has_learned:
            self.has_learned = True
            self.choose_no_scalers()

    def overwrite(self, **values: Any) -> None:
        """Set all of ``values``. Those that were d3rl's to choose remain so."""
        self.choices.choose(**values)
        vars(self.config).update(values)

    def scalers_to_fit(self, *names: str) -> Iterator[Scaler]:
        """Yield and log those of the named scalers that have no statistics yet."""
        for name in names:
            if is_unfitted(scaler := getattr(self.config, name)):
                LOG.debug(f"Fitting the {name.replace('_', ' ')}", **{name: scaler.get_type()})
                yield scaler

    def differences(self, theirs: dict[str, Any]) -> list[str]:
        """Describe each setting in which the serialised config ``theirs`` differs."""
        ours = configs.to_choice(self.config)
        if ours["type"] != theirs["type"]:
            return [f"the algorithm is {ours['type']} here and {theirs['type']} there"]
        for name, factory in self.encoders_for_file(theirs["params"]).items():
            ours["params"][name] = configs.to_choice(factory)
        unfitted = [name for name in SCALERS if is_unfitted(getattr(self.config, name))]
        # What the user has left to d3rl is taken from the other side, so it cannot differ.
        skipped = {"compile_graph", *self.choices.undecided, *(n for n in RAW if n in self.choices)}
        return [
            difference
            for name, value in ours["params"].items()
            if name not in skipped and name in theirs["params"]
            for difference in configs.differences(
                value, theirs["params"][name], name in unfitted, name
            )
        ]

    def encoders_for_file(self, stored: dict[str, Any]) -> dict[str, CameraEncoderFactory]:
        """Return the factories that must change here for weights whose config was ``stored``."""
        return {
            name: needed
            for name, ours in vars(self.config).items()
            if isinstance(ours, CameraEncoderFactory)
            and stored.get(name, {}).get("type") == ours.get_type()
            and (needed := ours.for_weights_of(stored[name]["params"])) != ours
        }

    def scaling_for_file(self, stored: dict[str, Any] | None) -> dict[str, Any]:
        """Return the settings that must change here for weights whose config was ``stored``."""
        if stored is None:  # d3rlpy's bare weights had no scaler that the user does not give here
            return {name: value for name, value in RAW.items() if name in self.choices}
        scaling: dict[str, Any] = {}
        for name, family in SCALERS.items():
            ours: Any = getattr(self.config, name) or None
            choice = stored[name]
            if choice == AUTO:  # those weights have learned nothing yet
                continue
            mine = configs.to_choice(ours)
            is_ours = not configs.differences(mine, choice, unset_matches=is_unfitted(ours))
            is_open = name in self.choices
            if not is_open and (choice == mine or (name == "reward_scaler" and not is_ours)):
                continue
            if choice["type"] == "none":
                if not is_open:
                    raise ValueError(f"The weights were trained with no {name}. Remove it here.")
                scaling[name] = None
            elif is_ours:  # its class need not be registered
                scaling[name] = type(ours).deserialize_from_dict(choice["params"])
            else:
                if ours is not None and not is_open:
                    warn(f"The {name} is replaced by the one that the weights were trained with.")
                scaling[name] = configs.from_choice(choice, family)
        if (unit := stored.get("reward_unit", 1.0)) == AUTO:
            return scaling
        has_scaler = scaling.get("reward_scaler", self.config.reward_scaler)
        return scaling | {"reward_unit": 1.0 if has_scaler else unit}

    def scaling_for_copy(self, source: "Settings[Any]", *names: str) -> dict[str, Any]:
        """Return the settings that must change here for weights that are copied from ``source``.

        A scaler that the user has given with its statistics stays, and so does an explicit None.
        """
        scaling = {}
        for name in names:
            theirs, ours = getattr(source.config, name), getattr(self.config, name)
            if name == "reward_unit":
                scaling[name] = 1.0 if self.config.reward_scaler else float(theirs)
            elif name in self.choices or (is_unfitted(ours) and theirs):
                if self.has_learned and configs.to_choice(ours) != configs.to_choice(theirs):
                    warn(f"The {name} is replaced by the one that the copied weights need.")
                scaling[name] = theirs
            elif ours is None and theirs:
                warn(f"The copied weights were trained with an {name}, but here it is None.")
        return scaling


def is_unfitted(scaler: Any) -> bool:
    return not isinstance(scaler, Auto | None) and not scaler.built


def _unshared(value: Any) -> Any:
    """Return a copy of a scaler that is yet to be fitted, and anything else as it is."""
    return copy.deepcopy(value) if isinstance(value, Scaler) and not value.built else value


def _shown(value: Any) -> Any:
    if isinstance(value, float):
        return float(f"{value:.3g}")
    return value.get_type() if hasattr(value, "get_type") else value
