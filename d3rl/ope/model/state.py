"""What the models know at each row: the row itself and, where they matter, its step and history.

A model that takes a noisy row for the whole state is confidently wrong. The logs can show this,
because the history then helps to predict the reward and the next row.
"""

import math
from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from d3rl.ope.logs import Logs, in_chunks
from d3rl.ope.model.regression import Motion, Prediction, RandomUnits, leading, spread_over
from d3rl.ope.networks import Standard, StateInputs
from d3rl.types import NDArray

_MOST_COMPONENTS, _MOST_REMEMBERED, _MOST_ACTION_CODES = 64, 12, 128
_NUMBERS_FOR_COMPONENTS, _ROWS_FOR_TESTS = 2**24, 30_000
_NEGLIGIBLE_VARIANCE, _LEAST_CHANGE, _TINY_CHANGE = 1e-4, 0.02, 1e-6
_DECAYS, _SLOW_DECAY, _LONG_EPISODE = (0.4, 0.8, 0.95), 0.99, 400
_SMALLEST_SPREAD = 0.05
_UNITS_FOR_TESTS = 200
_SHORT_EPISODE = 10
_FORESEEN = 0.8  # the share of the news in a next row that counts as no noise
_EXACT = 0.97  # the same for the whole change, in each direction
_EVIDENT_STEP = 0.8  # a row tells its step if it explains this share of the step's variance


class State:
    """The inputs of the models for all N rows, as float32 tensors with scales near 1.

    Attributes:
        row: The leading principal components of each observation, (N, at most 64).
        changing: The components of ``row`` that change most within an episode.
        motion: How each row leads to the next.
        codes: The code of each discrete action, (A, E).
        actions: The code of each logged action, (N, E).
        rewards: The standardised rewards, (N, 1).
        history: Running averages of the earlier rows and actions, (N, H).
        step: How late each row is in its episode, (N, 2). It is (N, 0) for a series without end.
        needs_history: Whether the history tells more than the row does.
        needs_step: Whether the task changes with the step, or the rows give their step away.
        is_mechanical: Whether a row and its action fix the next row, with hardly any noise, for
            enough steps that small differences can add up.
    """

    def __init__(self, logs: Logs, is_endless: bool) -> None:
        self._logs, steps = logs, logs.steps
        self.row = _components(logs)
        self.changing = self.row @ _directions_of_change(self.row, logs)
        self.codes = _action_codes(logs) if logs.discrete else torch.zeros(0, 0)
        self._standard = Standard(logs.actions, "cpu")
        self.actions = self.coded(logs.actions[:, None], np.ones((len(logs), 1)))[0]
        self._reward_units = Standard(logs.rewards[:, None], "cpu")
        self.rewards = self._reward_units(logs.rewards[:, None])
        self.motion = Motion(self.row, steps.goes_on)

        brief = self.actions @ leading(self.actions, _MOST_REMEMBERED, _NEGLIGIBLE_VARIANCE)
        self.history = self.remembered(torch.cat([self.changing, brief], 1))
        late = np.stack([steps.t, steps.t == steps.horizon - 1], 1)
        self.step = _standardised(late[:, : 0 if is_endless else 2])

        self.needs_history = self.needs_step = self.is_mechanical = False
        if steps.horizon > 1:
            rows = spread_over(len(logs), _ROWS_FOR_TESTS)
            from_row = self._prediction(rows)
            self.needs_history = from_row.gains_from(self.history[rows])
            self.needs_step = not is_endless and (
                from_row.gains_from(self._effects_of_step(rows, brief))
                or float(from_row.explains(self.step[rows, :1])) > _EVIDENT_STEP
            )
        if steps.horizon > _SHORT_EPISODE and not self.needs_history:
            self.is_mechanical = self._foresees_motion(from_row, rows)

    def context(self, with_history: bool) -> Tensor:
        """Return what the models need to know besides the row, (N, C)."""
        parts = [self.step] * self.needs_step + [self.history] * with_history
        return torch.cat([self.row[:, :0], *parts], 1)

    def drift(self, visits: NDArray, with_history: bool) -> float:
        """Return by how many standard deviations the weights (N,) move a column's mean at most."""
        columns = torch.cat([self.changing, *[self.history] * with_history], 1).numpy()
        shifts = (visits / visits.sum()).astype(np.float32) @ columns - columns.mean(0)
        return float((abs(shifts) / columns.std(0).clip(_SMALLEST_SPREAD)).max(initial=0))

    def coded(self, actions: NDArray, probabilities: NDArray) -> Tensor:
        """Return the codes (draws, B, E) of a choice among M actions, (B, M) or (B, M, A).

        The models are linear in the code of a discrete action, so its mean is a single draw.
        """
        if not self._logs.discrete:
            return self._standard(actions).transpose(0, 1)
        return (self.chances(actions, probabilities) @ self.codes)[None]

    def chances(self, actions: NDArray, probabilities: NDArray) -> Tensor:
        """Return the probability (B, A) of each discrete action, from a choice among M, (B, M)."""
        shares = torch.zeros(len(actions), len(self.codes))
        return shares.scatter_add_(1, torch.tensor(actions), torch.tensor(probabilities).float())

    def raw_rewards(self, standardised: Tensor) -> Tensor:
        """Return rewards in the units of the logs."""
        return standardised * float(self._reward_units.std[0]) + float(self._reward_units.mean[0])

    def outcomes(self, rows: NDArray) -> Sequence[tuple[Tensor, Tensor]]:
        """Return what follows ``rows``, as pairs of values (B, K) and flags (B,) of those known."""
        steps = self._logs.steps
        goes_on = torch.tensor(steps.goes_on[rows])
        may_end = torch.tensor((steps.t[rows] < steps.horizon - 1) & bool(self.step.shape[1]))
        return [
            (self.rewards[rows], torch.ones_like(goes_on)),
            (goes_on[:, None].float(), may_end),
            (self.changing[rows + steps.goes_on[rows]], goes_on),
        ]

    def remembered(self, values: Tensor) -> Tensor:
        """Return running averages (N, decays * K) of ``values`` (N, K) before each row."""
        steps = self._logs.steps
        decays = [*_DECAYS, *[_SLOW_DECAY] * bool(steps.lengths.mean() > _LONG_EPISODE)]
        return torch.from_numpy(steps.past_averages(values.numpy(), decays)).flatten(1)

    def _prediction(self, rows: NDArray) -> Prediction:
        """Return a regression of what follows ``rows`` on the rows and their actions alone."""
        inputs = torch.cat([self.row[rows], self.actions[rows]], 1)
        units = RandomUnits(inputs, min(_UNITS_FOR_TESTS, len(rows) // 10))
        return Prediction(torch.cat([inputs, units(inputs)], 1), *self.outcomes(rows))

    def _foresees_motion(self, from_row: Prediction, rows: NDArray) -> bool:
        """Return whether most of the news is foreseen, or the rest is tiny beside the change."""
        goes_on = self._logs.steps.goes_on[rows]
        known, change = torch.tensor(goes_on), self.row[rows + goes_on] - self.row[rows]
        foreseen = from_row.explains(self.motion.news[rows], known)
        if not (foreseen > _FORESEEN).any():  # The row is noisy, or it is only a clock.
            return False
        change = change @ torch.linalg.eigh(change.T @ change)[1]
        exact = from_row.explains(change, known)[change[known].var(0) > _TINY_CHANGE] > _EXACT
        return bool(foreseen.median() > _FORESEEN or exact.all())

    def _effects_of_step(self, rows: NDArray, actions: Tensor) -> Tensor:
        """Return the step, and its products with the actions and the main components."""
        step = self.step[rows]
        others = [step[:, :1], actions[rows], self.row[rows, :_MOST_REMEMBERED]]
        return torch.cat([step, (step[:, :, None] * torch.cat(others, 1)[:, None]).flatten(1)], 1)


def _components(logs: Logs) -> Tensor:
    inputs = StateInputs(logs, np.zeros((len(logs), 0)), np.random.permutation(len(logs)), "cpu")

    def flat(rows: NDArray) -> Tensor:
        return torch.cat([part.flatten(1) for part in inputs.observations(rows)], 1)

    count = max(_NUMBERS_FOR_COMPONENTS // max(inputs.row_size, 1), _MOST_COMPONENTS)
    sample = flat(spread_over(len(logs), min(count, _ROWS_FOR_TESTS)))
    directions = leading(sample, _MOST_COMPONENTS, _NEGLIGIBLE_VARIANCE)
    # Each component of an image sums over many pixels.
    directions /= (sample @ directions).square().mean().nan_to_num().clamp(min=1).sqrt()
    return torch.cat([flat(rows) @ directions for rows in in_chunks(np.arange(len(logs)))])


def _directions_of_change(row: Tensor, logs: Logs) -> Tensor:
    rows = spread_over(len(logs), _ROWS_FOR_TESTS)
    return leading(
        row[rows] - row[logs.steps.first[logs.steps.episode[rows]]], _MOST_REMEMBERED, _LEAST_CHANGE
    )


def _action_codes(logs: Logs) -> Tensor:
    """Return a centred code (A, E) for each action: one-hot, or random if there are very many."""
    size = logs.action_size
    codes = (
        torch.eye(size)
        if size <= _MOST_ACTION_CODES
        else (torch.randn(size, _MOST_ACTION_CODES) / math.sqrt(_MOST_ACTION_CODES))
    )
    shares = torch.tensor(np.bincount(logs.actions, minlength=size) / len(logs)).float()
    return 2 * (codes - shares @ codes)


def _standardised(values: NDArray) -> Tensor:
    return Standard(values.astype(float), "cpu")(values)
