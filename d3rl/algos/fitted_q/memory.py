"""Running averages of an episode's earlier rows and actions."""

import torch
from torch import Tensor, nn

from d3rl.dataset.flat_steps import Steps

DECAYS = (0.4, 0.85)
_MOST_OF_ROWS, _MOST_OF_ACTIONS = 12, 8
_LEAST_PERSISTENCE, _LEAST_VARIANCE, _SMALLEST_SPREAD = 0.05, 1e-6, 0.02


class Memory(nn.Module):
    """Averages, at each of ``DECAYS``, a few components of rows (B, K) and action vectors (B, A).

    A memory is (B, ``size``), and all 0 at the start of an episode.
    """

    of_rows: Tensor
    of_actions: Tensor
    usual_action: Tensor
    decays: Tensor
    spread: Tensor

    def __init__(self, row_size: int, action_size: int) -> None:
        super().__init__()
        widths = min(row_size, _MOST_OF_ROWS), min(action_size, _MOST_OF_ACTIONS)
        self.size = len(DECAYS) * sum(widths)
        self.register_buffer("of_rows", torch.zeros(row_size, widths[0]))
        self.register_buffer("of_actions", torch.zeros(action_size, widths[1]))
        self.register_buffer("usual_action", torch.zeros(action_size))
        self.register_buffer("decays", torch.tensor(DECAYS).repeat_interleave(sum(widths)))
        self.register_buffer("spread", torch.ones(self.size))

    def fit(self, rows: Tensor, actions: Tensor, steps: Steps) -> None:
        """Keep the components of a row that change within an episode, and are not mere noise."""
        episode, goes_on = torch.tensor(steps.episode), torch.tensor(steps.goes_on)[:-1]
        sums = torch.zeros(len(steps.lengths), rows.shape[1]).index_add_(0, episode, rows)
        swings = rows - (sums / torch.tensor(steps.lengths)[:, None])[episode]
        lasting = swings[:-1][goes_on].T @ swings[1:][goes_on] / len(rows)
        _keep_largest(lasting + lasting.T, _LEAST_PERSISTENCE, self.of_rows)
        centred = actions - self.usual_action.copy_(actions.mean(0))
        _keep_largest(centred.T @ centred / len(rows), _LEAST_VARIANCE, self.of_actions)
        self.spread.fill_(1)
        spread = self.along(rows, actions, steps).std(0, correction=0)
        self.spread.copy_(spread.clamp(min=_SMALLEST_SPREAD))

    def forward(self, rows: Tensor, actions: Tensor) -> Tensor:
        """Return what these rows and actions add to the averages, (B, ``size``)."""
        news = torch.cat([rows @ self.of_rows, (actions - self.usual_action) @ self.of_actions], 1)
        return news.repeat(1, len(DECAYS)) * (1 - self.decays) / self.spread

    def after(self, memory: Tensor, rows: Tensor, actions: Tensor) -> Tensor:
        """Return the memory one step later."""
        return torch.addcmul(self(rows, actions), self.decays, memory)

    def along(self, rows: Tensor, actions: Tensor, steps: Steps) -> Tensor:
        """Return the memory (N, ``size``) at each row of whole episodes."""
        news: Tensor = self(rows, actions)
        memory = torch.zeros_like(news)
        for later in map(torch.from_numpy, steps.rows_by_step[1:]):
            memory[later] = torch.addcmul(news[later - 1], self.decays, memory[later - 1])
        return memory

    def at_last(self, rows: Tensor, actions: Tensor) -> Tensor:
        """Return the memory (1, ``size``) at the last of one episode's rows, without a loop."""
        ages = torch.ones_like(rows[:, :1]).cumsum(0).flip(0) - 2
        weights = (ages >= 0) * self.decays ** ages.clamp(min=0)
        return torch.sum(weights * self(rows, actions), 0, keepdim=True)


def _keep_largest(matrix: Tensor, least: float, kept: Tensor) -> None:
    """Write the leading eigenvectors of ``matrix`` into ``kept``, or 0 for one below ``least``."""
    sizes, axes = torch.linalg.eigh(matrix)
    kept.copy_((axes * (sizes > least))[:, -kept.shape[1] :])
