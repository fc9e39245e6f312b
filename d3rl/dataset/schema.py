"""What a model knows about the data that it was trained on, beyond the shapes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, replace
from typing import Any

import numpy as np

from d3rl.dataset.action_parts import ACTION_PARTS, ActionParts, as_indices, check_same_parts
from d3rl.dataset.cameras import cameras_of, dataset_cameras
from d3rl.dataset.components import DatasetInfo, signature_of
from d3rl.dataset.spaces import observation_bounds
from d3rl.dataset.table_schema import TableSchema, check_same, schema_of
from d3rl.dataset.tabular.features import Number, widened
from d3rl.dataset.tabular.unusual import about_a_new_unit
from d3rl.types import GymEnv


@dataclass
class Schema:
    """The description of a model's inputs and outputs, which is saved with the model.

    Attributes:
        table: How the columns of the training table were encoded, if the data was a table.
        cameras: The observation keys that held images from 0 to 255.
        action_parts: The discrete parts in which the model gives actions, if there are several.
        has_masks: Whether the model has learned from batches with action masks.
        n_frames: How many rows of a table the dataset stacked into one observation.
        best_return: For a transformer, the highest return in its logs.
    """

    table: TableSchema | None = None
    cameras: tuple[str, ...] = ()
    action_parts: ActionParts | None = None
    has_masks: bool = False
    has_warned_of_masks: bool = False
    n_frames: int = 1
    best_return: float | None = None

    @property
    def known_table(self) -> TableSchema:
        """The same as ``table``, but it raises if there is none."""
        if self.table is None:
            raise ValueError("This model was not trained on a table. Call predict with arrays.")
        return self.table

    def check_table(self, info: DatasetInfo) -> None:
        """Raise if the dataset came from a table that was encoded differently."""
        check_same(self.table, theirs := schema_of(info.metadata), "The model")
        if self.table and theirs and not theirs.is_inherited:  # a dump has no cells to check
            for a, b in zip(self.table.features, theirs.features, strict=True):
                if (
                    isinstance(a, Number)
                    and isinstance(b, Number)
                    and a.is_far(np.array(b.fill or np.nan)).any()
                ):
                    raise ValueError(f"In this dataset, {about_a_new_unit(a.name)}")

    def take_dataset(self, info: DatasetInfo) -> None:
        """Fill in what is not known yet from a dataset's description."""
        table = schema_of(info.metadata)
        self.cameras, self.table = self.cameras or dataset_cameras(info), self.table or table
        if self.table and table:
            features = widened(self.table.features, table.features)
            self.table = replace(
                self.table, features=features, masks=table.masks or self.table.masks
            )

    def check_parts(self, info: DatasetInfo) -> None:
        """Raise if the dataset's actions have other parts than the model's."""
        check_same_parts(model=self.action_parts, dataset=ActionParts.stored_in(info.metadata))

    def take_env(self, env: GymEnv) -> None:
        """Fill in the cameras from an env's observation space, unless they are known."""
        self.cameras = self.cameras or cameras_of(signature_of(observation_bounds(env).low))

    def state_dict(self) -> dict[str, Any]:
        table = self.table and self.table.to_json()
        parts = {ACTION_PARTS: asdict(self.action_parts)} if self.action_parts else {}
        of_tables = {"table": table, "n_frames": self.n_frames, "best_return": self.best_return}
        return of_tables | {"action_masks": self.has_masks, "cameras": self.cameras} | parts

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.table = TableSchema.from_json(saved.get("table"))
        self.n_frames, self.best_return = saved.get("n_frames", 1), saved.get("best_return")
        self.has_masks = saved.get("action_masks", False)
        self.cameras = tuple(saved.get("cameras", self.cameras))
        self.action_parts = ActionParts.stored_in(saved)


def model_schema(model: object) -> Schema:
    """Return the schema of a model. A user's function or wrapper gets an empty one."""
    return getattr(model, "data_schema", None) or Schema()


def index_actions(model: object, actions: Any) -> Any:
    """Return a batch of the model's ``actions`` as datasets hold them, with an index for parts."""
    return as_indices(model_schema(model).action_parts, actions)
