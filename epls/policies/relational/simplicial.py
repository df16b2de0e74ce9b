"""2-simplicial attention (Clift et al. 2020)."""

import torch
from torch import Tensor, nn

_EPSILON = 1e-8  # added inside the square root, whose gradient at zero is infinite


def compute_triple_products(queries: Tensor, first_keys: Tensor, second_keys: Tensor) -> Tensor:
    """Return |(a.b)c - (a.c)b + (b.c)a| for every query a, first key b and second key c.

    The result is shaped (batch, first_keys, second_keys, queries).
    """
    ab, ac = (first_keys @ queries.mT)[:, :, None], (second_keys @ queries.mT)[:, None]
    bc = (first_keys @ second_keys.mT)[..., None]
    aa, bb, cc = (vectors.square().sum(dim=-1) for vectors in (queries, first_keys, second_keys))
    partial_sum = (
        ab * (ab * cc[:, None, :, None] - 2 * ac * bc) + ac.square() * bb[:, :, None, None]
    )
    return ((partial_sum + bc.square() * aa[:, None, None]).relu() + _EPSILON).sqrt()


class SimplicialHead(nn.Module):
    """An attention head in which each standard entity attends to pairs of virtual entities."""

    def __init__(self, input_size: int, width: int) -> None:
        super().__init__()
        self.to_query = nn.Linear(input_size, width, bias=False)
        self.to_keys_and_value = nn.Linear(input_size, 3 * width, bias=False)
        self.pairing = nn.Linear(width * width, width, bias=False)

    def forward(self, standard: Tensor, virtual: Tensor) -> Tensor:
        """Return the outputs, shaped (batch, standard + virtual, width), virtual entities last."""
        first_keys, second_keys, values = self.to_keys_and_value(virtual).chunk(3, dim=-1)
        logits = compute_triple_products(self.to_query(standard), first_keys, second_keys)
        attention = logits.flatten(1, 2).softmax(dim=1)
        pairs = (values[:, :, None, :, None] * values[:, None, :, None]).flatten(3).flatten(1, 2)
        return torch.cat([attention.mT @ self.pairing(pairs), values], dim=1)
