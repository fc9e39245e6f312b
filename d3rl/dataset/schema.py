"""What a model knows about the data that it was trained on, beyond the shapes."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Any

from d3rl.dataset.cameras import cameras_of, dataset_cameras
from d3rl.dataset.components import DatasetInfo, signature_of
from d3rl.dataset.spaces import observation_bounds
from d3rl.dataset.table_schema import TableSchema, check_same, schema_of
from d3rl.types import GymEnv


@dataclass
class Schema:
    """The description of a model's inputs and outputs, which is saved with the model.

    Attributes:
        table: How the columns of the training table were encoded, if the data was a table.
        cameras: The observation keys that held images from 0 to 255.
        has_masks: Whether the model has learned from batches with action masks.
    """

    table: TableSchema | None = None
    cameras: tuple[str, ...] = ()
    has_masks: bool = False
    has_warned_of_masks: bool = False

    def check_table(self, info: DatasetInfo) -> None:
        """Raise if the dataset came from a table that was encoded differently."""
        check_same(self.table, schema_of(info.metadata), "The model")

    def take_dataset(self, info: DatasetInfo) -> None:
        """Fill in what is not known yet from a dataset's description."""
        table = schema_of(info.metadata)
        self.cameras, self.table = self.cameras or dataset_cameras(info), self.table or table
        if self.table and table and table.masks:
            self.table = replace(self.table, masks=table.masks)

    def take_env(self, env: GymEnv) -> None:
        """Fill in the cameras from an env's observation space, unless they are known."""
        self.cameras = self.cameras or cameras_of(signature_of(observation_bounds(env).low))

    def state_dict(self) -> dict[str, Any]:
        table = self.table and self.table.to_json()
        return {"table": table, "action_masks": self.has_masks, "cameras": self.cameras}

    def load_state_dict(self, saved: Mapping[str, Any]) -> None:
        self.table = TableSchema.from_json(saved.get("table"))
        self.has_masks = saved.get("action_masks", False)
        self.cameras = tuple(saved.get("cameras", self.cameras))


def model_schema(model: object) -> Schema:
    """Return the schema of a model. A user's function or wrapper gets an empty one."""
    return getattr(model, "data_schema", None) or Schema()
