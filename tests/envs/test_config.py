from types import SimpleNamespace

import numpy as np
import pytest

import d3rl
from d3rl.envs.config import resolve


def test_a_config_may_be_any_object_with_its_fields():
    config = resolve(SimpleNamespace(name="simxarm", pixels_only=True, batch_size=3))
    assert (config.name, config.pixels_only, config.image_size) == ("xarm", True, (84, 84))


def test_a_task_in_the_name_is_refused():
    with pytest.raises(ValueError, match="task='insertion' separately"):
        resolve("aloha:insertion")


@pytest.mark.parametrize(("reach", "words"), [(1, "0 to 1"), (1000, "0 to 1e.03")])
def test_a_dataset_in_other_units_gets_a_warning(reach, words):
    seen = {
        "observation.state": np.full((2, 2), 256.0),
        "observation.environment_state": np.ones((2, 16)),
    }
    d3rl.dataset.MDPDataset(seen, reach * np.eye(2), [0, 0], [0, 1]).dump("logs.h5")
    with pytest.warns(
        UserWarning, match=f"action goes from {words} in the dataset, but from 0 to 512"
    ):
        d3rl.datasets.make_offline_buffer(
            {"name": "pusht", "from_pixels": False, "dataset": "logs.h5"}
        )
