"""The external memory of a differentiable neural computer (DNC, Graves et al. 2016)."""

from typing import NamedTuple

import torch
from torch import Tensor, nn


class MemoryState(NamedTuple):
    """The DNC state. The first axis of each tensor is the batch; all zeros is an empty memory."""

    rows: Tensor
    usage: Tensor
    links: Tensor
    precedence: Tensor
    write_weights: Tensor
    read_weights: Tensor


class Memory(nn.Module):
    """A DNC memory of `slots` rows of size `width`, with one write head and `heads` read heads."""

    def __init__(self, controller_units: int, slots: int, width: int, heads: int) -> None:
        super().__init__()
        self.head_count, self.width = heads, width
        self.shapes = [
            (slots, width),
            (slots,),
            (slots, slots),
            (slots,),
            (slots,),
            (heads, slots),
        ]
        # Interface layout: keys and strengths (write head first), write vector, gates, read modes.
        self.interface_sizes = [
            (1 + heads) * width,
            1 + heads,
            width,
            width + heads + 2,
            3 * heads,
        ]
        self.interface = nn.Linear(controller_units, sum(self.interface_sizes))
        self.off_diagonal: Tensor
        self.register_buffer("off_diagonal", 1 - torch.eye(slots), persistent=False)

    def forward(self, controller_output: Tensor, state: MemoryState) -> tuple[Tensor, MemoryState]:
        """Write, then read. Return the read vectors (batch, heads, width) and the next state."""
        keys, strengths, write_vector, gates, read_modes = self.interface(controller_output).split(
            self.interface_sizes, dim=1
        )
        erase_vector, free_gates, allocation_gate, write_gate = gates.sigmoid().split(
            [self.width, self.head_count, 1, 1], 1
        )
        keys = (
            _normalize_vectors(keys.view(len(keys), -1, self.width))
            * nn.functional.softplus(strengths)[..., None]
        )

        # As in the reference DNC, usage passes no gradient to the previous write weights.
        usage = state.usage + (1 - state.usage) * state.write_weights.detach()
        for head in range(self.head_count):
            usage = usage * (1 - free_gates[:, head, None] * state.read_weights[:, head])
        write_weights = write_gate * _compute_content_weights(keys[:, :1], state.rows)[:, 0].lerp(
            compute_allocation(usage), allocation_gate
        )
        column, row = write_weights[:, :, None], write_weights[:, None]
        rows = state.rows + column * (write_vector[:, None] - state.rows * erase_vector[:, None])
        links = (
            (1 - column - row) * state.links + column * state.precedence[:, None]
        ) * self.off_diagonal
        precedence = (1 - write_weights.sum(dim=1, keepdim=True)) * state.precedence + write_weights

        backward, forward, content = (
            read_modes.view(-1, self.head_count, 3).softmax(dim=-1).split(1, dim=-1)
        )
        previous_read_weights = state.read_weights
        read_weights = backward * (previous_read_weights @ links) + forward * (
            previous_read_weights @ links.mT
        )
        read_weights = read_weights + content * _compute_content_weights(keys[:, 1:], rows)
        return read_weights @ rows, MemoryState(
            rows, usage, links, precedence, write_weights, read_weights
        )


def compute_allocation(usage: Tensor) -> Tensor:
    """Return the allocation weighting of `usage`, shaped (batch, slots).

    A slot's weight is (1 - usage) times the product of the usages of all less used slots.
    """
    sorted_usage, order = (1e-6 + (1 - 1e-6) * usage).sort(dim=1, stable=True)
    log_usage = sorted_usage.log()
    return torch.zeros_like(usage).scatter(
        1, order, (1 - sorted_usage) * (log_usage.cumsum(1) - log_usage).exp()
    )


def _normalize_vectors(vectors: Tensor) -> Tensor:
    return vectors * (vectors.square().sum(dim=-1, keepdim=True) + 1e-6).rsqrt()


def _compute_content_weights(keys: Tensor, rows: Tensor) -> Tensor:
    """Return content weightings (batch, keys, slots). `keys` are already scaled by strength."""
    return (keys @ _normalize_vectors(rows).mT).softmax(dim=-1)
