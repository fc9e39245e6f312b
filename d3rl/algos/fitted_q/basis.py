"""Random features, and the network that a weighted sum of them is."""

import torch
from torch import Tensor, nn

_SAMPLE_ROWS, _TINY = 1000, 1e-6


class Head(nn.Module):
    """A linear function of the inputs (B, K), plus one of ReLUs of them. It gives (B, Y)."""

    def __init__(self, n_inputs: int, n_units: int, n_outputs: int) -> None:
        super().__init__()
        self.direct = nn.Linear(n_inputs, n_outputs)
        self.hidden = nn.Linear(n_inputs, n_units)
        self.output = nn.Linear(n_units, n_outputs, bias=False)
        for parameter in self.requires_grad_(False).parameters():
            parameter.zero_()

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.direct(inputs) + self.output(self.hidden(inputs).relu())
        return outputs


class Basis:
    """The features of ``inputs`` (N, K): a 1, some of the inputs, and centred random ReLUs.

    Args:
        relevance: (K, K). The ReLUs' directions are drawn mostly where it is large.
        columns: The inputs that are features themselves. By default all are.

    Attributes:
        features: (N, 1 + columns + ``n_units``).
        groups: For each feature, 0 for the 1, 1 for an input and 2 for a ReLU.
    """

    def __init__(
        self, inputs: Tensor, n_units: int, relevance: Tensor, columns: Tensor | None = None
    ) -> None:
        self._columns = torch.arange(inputs.shape[1]) if columns is None else columns
        self._sample = inputs[torch.randint(len(inputs), (_SAMPLE_ROWS,))]
        sizes, axes = torch.linalg.eigh(relevance.double())
        directions = (axes * sizes.clamp(min=0).sqrt()).float() @ torch.randn(len(axes), n_units)
        spread = (self._sample @ directions).std(0)
        self._directions = directions * (spread > _TINY) / spread.clamp(min=_TINY)
        kinks = self._sample[torch.randint(_SAMPLE_ROWS, (n_units,))]
        self._biases = -(kinks * self._directions.T).sum(1)
        units = self._heights(inputs).relu_()
        self._centre = units.mean(0)
        parts = [torch.ones(len(inputs), 1), inputs[:, self._columns], units.sub_(self._centre)]
        self.features = torch.cat(parts, 1)
        self.groups = torch.arange(3).repeat_interleave(torch.tensor([p.shape[1] for p in parts]))

    def relevance(self, weights: Tensor) -> Tensor:
        """Return the mean outer product (K, K) of the gradients of a fit, scaled to a trace of 1.

        Features that are drawn by it ignore the inputs that do not matter (Radhakrishnan et al.,
        2024). ``weights`` is (features, Y).
        """
        _, direct, of_units = self._split(weights)
        is_active = (self._heights(self._sample) > 0).float()
        of_each = self._directions[..., None] * of_units
        slopes = direct + torch.einsum("bu,kuy->bky", is_active, of_each)
        outer = torch.einsum("bky,bly->kl", *[slopes.double()] * 2)
        return outer / outer.trace() if outer.any() else torch.eye(len(outer)) / len(outer)

    def write(self, weights: Tensor, head: Head) -> None:
        """Make ``head`` the function with these ``weights`` (features, Y)."""
        (intercept, direct, of_units), used = self._split(weights), len(self._biases)
        head.direct.weight.copy_(direct.T)
        head.direct.bias.copy_(intercept - self._centre @ of_units)
        head.hidden.weight[:used], head.hidden.bias[:used] = self._directions.T, self._biases
        head.output.weight.zero_()[:, :used] = of_units.T

    def _heights(self, inputs: Tensor) -> Tensor:
        return torch.addmm(self._biases, inputs, self._directions)

    def _split(self, weights: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        direct = torch.zeros(len(self._directions), weights.shape[1])
        direct[self._columns] = weights[self.groups == 1]
        return weights[0], direct, weights[self.groups == 2]
