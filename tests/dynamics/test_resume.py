"""A dynamics model goes on from its checkpoint, by itself and within MOPO."""

import shutil
import signal
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from unittest import mock

import pytest
import torch

import d3rl
from d3rl.dynamics import DynamicsConfig
from d3rl.dynamics.ensemble import Ensemble
from tests.helpers import assert_same_state, random_dataset, small
from tests.test_stored_formats import FILES

CONFIG = DynamicsConfig(3, 2, [4], batch_size=8, max_epochs=4, n_steps_per_epoch=3)


@contextmanager
def counting_steps(interrupt_at=None):
    def loss(ensemble, rows):
        if counter.call_count == interrupt_at:
            signal.raise_signal(signal.SIGINT)
        return original(ensemble, rows)

    original = Ensemble.loss
    with mock.patch.object(Ensemble, "loss", autospec=True, side_effect=loss) as counter:
        yield counter


def fitted(dataset=None, config=CONFIG, **options):
    model = config.create()
    history = model.fit(dataset or random_dataset(), show_progress=False, **options)
    return model.ensemble.state_dict(), history


@pytest.mark.parametrize("step", [5, 6, 12])
def test_an_interrupted_training_ends_with_the_weights_of_an_unbroken_one(step):
    whole, history = fitted(seed=3)
    with counting_steps(step), pytest.raises(KeyboardInterrupt):
        fitted(seed=3, resume="run")
    with counting_steps() as steps:
        resumed, rest = fitted(resume="run")
    assert steps.call_count == 12 - step
    assert rest == history[-len(rest) :]
    torch.testing.assert_close(resumed, whole, rtol=0, atol=0)


def test_a_finished_training_is_not_done_again():
    whole, _ = fitted(seed=3, resume="run")
    again, history = fitted(seed=3, resume="run")
    assert history == []
    torch.testing.assert_close(again, whole, rtol=0, atol=0)
    with pytest.raises(ValueError, match="is a checkpoint"):
        d3rl.dynamics.load("run/model_12.d3")


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"seed": 4}, "seed is 4 here and 3 there"),
        ({"dataset": random_dataset(n=40)}, "data_checksum"),
        ({"config": DynamicsConfig(3, 2, [5])}, "hidden_units"),
    ],
)
def test_the_checkpoint_of_another_training_is_refused(change, cause):
    fitted(seed=3, resume="run")
    with pytest.raises(ValueError, match=cause):
        fitted(resume="run", **change)


def test_mopo_that_is_interrupted_while_it_learns_the_dynamics_goes_on_from_there():
    whole, first, second = (small("mopo", dynamics=CONFIG) for _ in range(3))
    options = {"seed": 0, "show_progress": False}
    whole.fit(random_dataset(), 3, **options)
    with counting_steps(7), pytest.raises(KeyboardInterrupt):
        first.fit(random_dataset(), 3, experiment_name="broken", **options)
    with counting_steps() as steps:
        second.fit(random_dataset(), 3, resume=first.log_dir, **options)
    assert steps.call_count == 5
    assert_same_state(whole, second)


def test_a_stored_version_2_checkpoint_resumes():
    """The file was written after 5 of the 12 steps. Never write it again."""
    Path("run").mkdir()
    shutil.copy(FILES / "v2/dynamics_checkpoint.d3", "run/model_5.d3")
    with counting_steps() as steps:
        _, history = fitted(resume="run")
    assert (steps.call_count, len(history)) == (7, 3)
    assert history[-1]["held_out_error"] == pytest.approx(0.880459, rel=1e-4)


def test_a_resumed_training_may_go_on_for_more_epochs():
    fitted(config=replace(CONFIG, max_epochs=2), seed=3, resume="run")
    torch.testing.assert_close(fitted(resume="run")[0], fitted(seed=3)[0], rtol=0, atol=0)
